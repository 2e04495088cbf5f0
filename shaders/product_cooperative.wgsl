// The product core on cooperative matrices (tensor cores): halves in, sums in single precision.
// A workgroup stages SLAB steps of the depth in workgroup memory, and fetches the next slab into registers while this
// one is multiplied. Each of four subgroups keeps a quarter of the tile as matrices of SIDE × SIDE. The workgroup is
// four of the largest subgroups that the driver may choose; if it chooses smaller ones, the rest only fetch and store.
// A cooperative matrix hides which invocation holds which element, so the sums reach the fused expression through
// workgroup memory, in strips of 32 columns: one word of a mask.
// With cooperative matrices, naga declares Vulkan's memory model but does not mark workgroup memory as shared, so
// formally the barriers need not order it. WGSL has no way to say more. The check of a GPU covers these kernels.

{% include "product.wgsl" %}

{% set matrix = "coop_mat" ~ SIDE ~ "x" ~ SIDE %}
{% set down = TILE_ROWS // 2 // SIDE %}
{% set across = TILE_COLUMNS // 2 // SIDE %}
{% set a_loads = TILE_ROWS * SLAB // 4 // THREADS %}
{% set b_loads = TILE_COLUMNS * SLAB // 4 // THREADS %}

// The slabs of A and of weights have a line of SLAB halves for each row or column, which is how AMD's matrices lie in registers too. The
// padding keeps lines 16 bytes aligned, and spreads them over the banks. An element is four halves where a matrix can
// be loaded from those, and else a single one. naga gives a matrix the type of its array, whatever `coopLoad` names.
const PITCH_IN_SLAB = (SLAB + 8u) / ELEMENT;
alias Element = {{ "vec4<f16>" if ELEMENT == 4 else "f16" }};
var<workgroup> a_slab: array<Element, TILE_ROWS * PITCH_IN_SLAB>;
var<workgroup> b_slab: array<Element, TILE_COLUMNS * PITCH_IN_SLAB>;
var<workgroup> strips: array<f32, 4u * SIDE * 32u>;

// The line and the first step of the depth of the four halves that an invocation fetches with a load.
fn place(thread: u32, load: u32) -> vec2u {
    return vec2u(thread / (SLAB / 4u) + load * (THREADS / (SLAB / 4u)), thread % (SLAB / 4u) * 4u);
}

{% if packed %}
const B_PITCH = PITCH_IN_SLAB;

fn b_place(thread: u32, load: u32) -> vec2u { return place(thread, load); }

// The weights are [batch][panel][slab][TILE_COLUMNS][SLAB].
fn fetch_right(tile: Tile, slab: u32, at: vec2u) -> FetchedB {
    const panels = (COLUMNS + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    let panel = tile.batch * panels + tile.column / TILE_COLUMNS;
    return FetchedB(b(first_weight() + (panel * packed_depth() + slab) * TILE_COLUMNS + at.x * SLAB + at.y), true);
}
{% else %}
// An activation lies with its columns side by side, so its slab has a line for each step of the depth.
const B_PITCH = (TILE_COLUMNS + 8u) / ELEMENT;

fn b_place(thread: u32, load: u32) -> vec2u {
    return vec2u(thread / (TILE_COLUMNS / 4u) + load * (THREADS / (TILE_COLUMNS / 4u)), thread % (TILE_COLUMNS / 4u) * 4u);
}

fn fetch_right(tile: Tile, slab: u32, at: vec2u) -> FetchedB { return fetch_b(tile.batch, slab + at.x, tile.column + at.y); }
{% endif %}

{% for name, pitch, scalar in [("a", "PITCH_IN_SLAB", a_scalar), ("b", "B_PITCH", b_scalar)] %}
fn stage_{{ name }}(at: vec2u, fetched: Fetched{{ name | upper }}) {
    let halves = {{ "to_halves" if scalar == "f32" }}(masked_{{ name }}(fetched));
    {% for j in range(4 // ELEMENT) %}
    {{ name }}_slab[at.x * {{ pitch }} + at.y / ELEMENT + {{ j }}u] = halves{{ "" if ELEMENT == 4 else "[" ~ j ~ "]" }};
    {% endfor %}
}
{% endfor %}

fn quarter_corner(quarter: u32) -> vec2u { return vec2u(quarter / 2u * TILE_ROWS, quarter % 2u * TILE_COLUMNS) / 2u; }

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let tile = locate_tile(group_index(group));
    if tile.split >= SPLITS { return; }
    let last = (max(tile.end, 1u) - 1u) / SLAB * SLAB;
    let first = min(tile.first, last);
    {% for i in range(a_loads) %}
    let a_at{{ i }} = place(thread, {{ i }}u);
    let row{{ i }} = locate_a(tile.batch, min(tile.row + a_at{{ i }}.x, ROWS - 1u));
    stage_a(a_at{{ i }}, fetch_a(row{{ i }}, first + a_at{{ i }}.y));
    {% endfor %}
    {% for i in range(b_loads) %}
    stage_b(b_place(thread, {{ i }}u), fetch_right(tile, first, b_place(thread, {{ i }}u)));
    {% endfor %}
    let multiplies = {{ "subgroup < 4u" if may_have_more_subgroups else "true" }};
    let corner = quarter_corner(subgroup % 4u);
    {% for sum in range(down * across) %}
    var sum{{ sum }} = {{ matrix }}<f32, C>();
    {% endfor %}

    for (var slab = tile.first; slab < tile.end; slab += SLAB) {
        workgroupBarrier();
        // The last slab is fetched twice, as in product_tiled.wgsl.
        let next = min(slab + SLAB, last);
        {% for i in range(a_loads) %}
        let a_next{{ i }} = fetch_a(row{{ i }}, next + a_at{{ i }}.y);
        {% endfor %}
        {% for i in range(b_loads) %}
        let b_next{{ i }} = fetch_right(tile, next, b_place(thread, {{ i }}u));
        {% endfor %}
        {% for k in range(0, SLAB, SIDE) %}
        if multiplies {
            {% for c in range(across) %}
            {% if packed %}
            let right{{ c }} = coopLoad<{{ matrix }}<f16, B>>(&b_slab[(corner.y + {{ c * SIDE }}u) * B_PITCH + {{ k }}u / ELEMENT], B_PITCH);
            {% else %}
            let right{{ c }} = coopLoadT<{{ matrix }}<f16, B>>(&b_slab[{{ k }}u * B_PITCH + (corner.y + {{ c * SIDE }}u) / ELEMENT], B_PITCH);
            {% endif %}
            {% endfor %}
            {% for r in range(down) %}
            let left{{ r }} = coopLoadT<{{ matrix }}<f16, A>>(&a_slab[(corner.x + {{ r * SIDE }}u) * PITCH_IN_SLAB + {{ k }}u / ELEMENT], PITCH_IN_SLAB);
            {% for c in range(across) %}
            sum{{ r * across + c }} = coopMultiplyAdd(left{{ r }}, right{{ c }}, sum{{ r * across + c }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
        {% for i in range(a_loads) %}
        stage_a(a_at{{ i }}, a_next{{ i }});
        {% endfor %}
        {% for i in range(b_loads) %}
        stage_b(b_place(thread, {{ i }}u), b_next{{ i }});
        {% endfor %}
    }

    {% for r in range(down) %}
    {% for strip in range(across) | batch(32 // SIDE) %}
    if multiplies {
        {% for c in strip %}
        coopStoreT(sum{{ r * across + c }}, &strips[subgroup * SIDE * 32u + {{ loop.index0 * SIDE }}u], 32u);
        {% endfor %}
    }
    finish_strips(Own(tile, thread, vec2u({{ r }}, {{ strip[0] }}) * SIDE));
    {% endfor %}
    {% endfor %}
}

// An invocation, and where the strips lie within their quarters.
struct Own { tile: Tile, thread: u32, within: vec2u }

fn spot(own: Own, result: u32) -> Spot {
    let i = (result * THREADS + own.thread) * WIDTH;
    let at = quarter_corner(i / 32u / SIDE) + own.within + vec2u(i / 32u % SIDE, i % 32u);
    return sum_spot(own.tile, own.tile.row + at.x, own.tile.column + at.y);
}

fn finish_strips(own: Own) {
    let thread = own.thread;
    workgroupBarrier();
    {% for n in range(RESULTS) %}
    let at{{ n }} = ({{ n }}u * THREADS + thread) * WIDTH;
    let result{{ n }} = Value({% for j in range(WIDTH) %}strips[at{{ n }} + {{ j }}u], {% endfor %});
    {% endfor %}
    workgroupBarrier();
    {% include "rounds.wgsl" %}
}
