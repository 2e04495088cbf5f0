// Attention's two products on cooperative matrices (tensor cores): halves in, sums in single precision; see
// attention.wgsl. Each is a matrix of TILE × BLOCK, which SUBGROUPS share out. A cooperative matrix hides which
// invocation holds which element, so the sums come back through workgroup memory, and the softmax stays in singles.
// The slabs are laid out as in product_cooperative.wgsl.

{% set matrix = "coop_mat" ~ SIDE ~ "x" ~ SIDE %}
{% set each = 4 * DOWN * 4 * ACROSS // (SIDE * SIDE) // SUBGROUPS %}
{% set across = [each, 4 * ACROSS // SIDE] | min %}
{% set down = each // across %}

const BLOCK_PITCH = (BLOCK + 8u) / ELEMENT;
const TILE_PITCH = (TILE + 8u) / ELEMENT;
const SUMS_PITCH = BLOCK + 4u;
alias Element = {{ "vec4<f16>" if ELEMENT == 4 else "f16" }};
var<workgroup> own_halves: array<Element, max(TILE * BLOCK_PITCH, BLOCK * TILE_PITCH)>;
var<workgroup> other_halves: array<Element, BLOCK * BLOCK_PITCH>;
var<workgroup> block_sums: array<f32, TILE * SUMS_PITCH>;

var<private> own_subgroup: u32;

{% for name in ["own", "other"] %}
// Puts four numbers into the line of a slab that starts at `line`, from the `first` of its halves on.
fn stage_{{ name }}(line: u32, first: u32, values: vec4f) {
    let halves = to_halves(values);
    {% for j in range(4 // ELEMENT) %}
    {{ name }}_halves[line + first / ELEMENT + {{ j }}u] = halves{{ "" if ELEMENT == 4 else "[" ~ j ~ "]" }};
    {% endfor %}
}
{% endfor %}

// The first row and column of the subgroup's matrices.
fn corner() -> vec2u {
    const in_a_row = BLOCK / {{ across * SIDE }}u;
    let subgroup = own_subgroup % SUBGROUPS;
    return vec2u(subgroup / in_a_row * {{ down * SIDE }}u, subgroup % in_a_row * {{ across * SIDE }}u);
}

// If the driver has chosen smaller subgroups than it might have, those past the first few only fetch and store.
fn multiplies() -> bool { return {{ "own_subgroup < SUBGROUPS" if may_have_more_subgroups else "true" }}; }

{% macro stage_others(other, column) %}
    {% for i in range(4 * ACROSS // DOWN) %}
    let line{{ i }} = {{ i * DOWN }}u + me.y;
    let start{{ i }} = {{ other }}_row(me.head, min(first + line{{ i }}, OTHERS - 1u));
    stage_other(line{{ i }} * BLOCK_PITCH, 4u * me.x, {{ other }}_vector(start{{ i }}, {{ column }}));
    {% endfor %}
{% endmacro %}

{# In a comparison, the lines of both slabs run along the depth. In a sum, each line is one step of the depth. #}
{% macro multiply(along_depth) %}
    workgroupBarrier();
    if multiplies() {
        let at = corner();
        {% for k in range(0, 4 * ACROSS, SIDE) %}
        {
            {% for c in range(across) %}
            {% if along_depth %}
            let right{{ c }} = coopLoad<{{ matrix }}<f16, B>>(&other_halves[(at.y + {{ c * SIDE }}u) * BLOCK_PITCH + {{ k }}u / ELEMENT], BLOCK_PITCH);
            {% else %}
            let right{{ c }} = coopLoadT<{{ matrix }}<f16, B>>(&other_halves[{{ k }}u * BLOCK_PITCH + (at.y + {{ c * SIDE }}u) / ELEMENT], BLOCK_PITCH);
            {% endif %}
            {% endfor %}
            {% for r in range(down) %}
            {% if along_depth %}
            let left{{ r }} = coopLoadT<{{ matrix }}<f16, A>>(&own_halves[(at.x + {{ r * SIDE }}u) * BLOCK_PITCH + {{ k }}u / ELEMENT], BLOCK_PITCH);
            {% else %}
            let left{{ r }} = coopLoad<{{ matrix }}<f16, A>>(&own_halves[{{ k }}u * TILE_PITCH + (at.x + {{ r * SIDE }}u) / ELEMENT], TILE_PITCH);
            {% endif %}
            {% for c in range(across) %}
            sum{{ r * across + c }} = coopMultiplyAdd(left{{ r }}, right{{ c }}, sum{{ r * across + c }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
    }
    workgroupBarrier();
{% endmacro %}

{% macro begin_sums() %}
    {% for sum in range(each) %}
    var sum{{ sum }} = {{ matrix }}<f32, C>();
    {% endfor %}
{% endmacro %}

{% macro share_sums() %}
    if multiplies() {
        let at = corner();
        {% for r in range(down) %}
        {% for c in range(across) %}
        coopStoreT(sum{{ r * across + c }}, &block_sums[(at.x + {{ r * SIDE }}u) * SUMS_PITCH + at.y + {{ c * SIDE }}u], SUMS_PITCH);
        {% endfor %}
        {% endfor %}
    }
    workgroupBarrier();
{% endmacro %}

// Four of the block's sums, this far apart.
fn four_sums(first: u32, gap: u32) -> vec4f {
    return vec4f(block_sums[first], block_sums[first + gap], block_sums[first + 2u * gap], block_sums[first + 3u * gap]);
}

{% for own, other, depth in comparisons %}
fn {{ own }}_by_{{ other }}(me: Place, first: u32) -> Sums {
    {{ begin_sums() }}
    for (var done = 0u; done < {{ depth }}u; done += BLOCK) {
        let column = done + 4u * me.x;
        {% for r in range(4) %}
        let own{{ r }} = {{ own }}_vector({{ own }}_row(me.head, min(me.rows[{{ r }}], OWN - 1u)), column);
        stage_own((4u * me.y + {{ r }}u) * BLOCK_PITCH, 4u * me.x, own{{ r }});
        {% endfor %}
        {{ stage_others(other, "column") }}
        {{ multiply(true) }}
    }
    {{ share_sums() }}
    let start = 4u * me.y * SUMS_PITCH + me.x;
    return Sums({% for c in range(4) %}four_sums(start + {{ c * ACROSS }}u, SUMS_PITCH), {% endfor %});
}
{% endfor %}

{% for other in summed %}
fn add_{{ other }}(me: Place, first: u32, weights: Sums, first_column: u32, before: Sums) -> Sums {
    {{ begin_sums() }}
    {% for c in range(4) %}
    stage_own(({{ c * ACROSS }}u + me.x) * TILE_PITCH, 4u * me.y, weights.v{{ c }});
    {% endfor %}
    {{ stage_others(other, "first_column + 4u * me.x") }}
    {{ multiply(false) }}
    {{ share_sums() }}
    let start = 4u * me.y * SUMS_PITCH + 4u * me.x;
    return Sums({% for r in range(4) %}before.v{{ r }} + four_sums(start + {{ r }}u * SUMS_PITCH, 1u), {% endfor %});
}
{% endfor %}
