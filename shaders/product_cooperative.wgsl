// The product core on cooperative matrices (tensor cores): halves in, sums in single precision.
// A workgroup is 2 × 2 subgroups. It stages SLAB steps of the depth in workgroup memory, and each subgroup keeps
// its quarter of the tile as matrices of SIDE × SIDE. The sums reach the fused expression through workgroup memory,
// one matrix for each subgroup at a time, because a cooperative matrix hides which invocation holds which element.

{% include "product.wgsl" %}

{% set matrix = "coop_mat" ~ SIDE ~ "x" ~ SIDE %}
{% set down = TILE_ROWS // 2 // SIDE %}
{% set across = TILE_COLUMNS // 2 // SIDE %}
{% set a_loads = TILE_ROWS * SLAB // 4 // THREADS %}
{% set b_loads = TILE_COLUMNS * SLAB // 4 // THREADS %}

// The padding keeps rows 16 bytes aligned, and spreads them over the banks.
const A_PITCH = SLAB + 8u;
const B_PITCH = TILE_COLUMNS + 8u;
var<workgroup> a_slab: array<f16, TILE_ROWS * A_PITCH>;
var<workgroup> b_slab: array<f16, SLAB * B_PITCH>;
var<workgroup> results: array<f32, 4u * SIDE * SIDE>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let tile = locate_tile(group_index(group));
    {% for i in range(a_loads) %}
    let a_at{{ i }} = vec2u((thread + {{ i }}u * THREADS) / (SLAB / 4u), thread % (SLAB / 4u) * 4u);
    let row{{ i }} = locate_a(tile.batch, min(tile.row + a_at{{ i }}.x, ROWS - 1u));
    {% endfor %}
    let corner = vec2u(subgroup / 2u * TILE_ROWS, subgroup % 2u * TILE_COLUMNS) / 2u;
    {% for r in range(down) %}
    {% for c in range(across) %}
    var sum{{ r }}_{{ c }} = {{ matrix }}<f32, C>();
    {% endfor %}
    {% endfor %}

    let end = min(tile.split * SPAN + SPAN, DEPTH);
    for (var slab = tile.split * SPAN; slab < end; slab += SLAB) {
        {% for i in range(a_loads) %}
        let a{{ i }} = to_halves(load_a(row{{ i }}, slab + a_at{{ i }}.y));
        {% for j in range(4) %}
        a_slab[a_at{{ i }}.x * A_PITCH + a_at{{ i }}.y + {{ j }}u] = a{{ i }}[{{ j }}];
        {% endfor %}
        {% endfor %}
        {% for i in range(b_loads) %}
        let b_at{{ i }} = vec2u((thread + {{ i }}u * THREADS) / (TILE_COLUMNS / 4u), thread % (TILE_COLUMNS / 4u) * 4u);
        let b{{ i }} = vec4<f16>(load_b(tile.batch, slab + b_at{{ i }}.x, tile.column + b_at{{ i }}.y));
        {% for j in range(4) %}
        b_slab[b_at{{ i }}.x * B_PITCH + b_at{{ i }}.y + {{ j }}u] = b{{ i }}[{{ j }}];
        {% endfor %}
        {% endfor %}
        workgroupBarrier();
        {% for k in range(0, SLAB, SIDE) %}
        {
            {% for c in range(across) %}
            let right{{ c }} = coopLoadT<{{ matrix }}<f16, B>>(&b_slab[{{ k }}u * B_PITCH + corner.y + {{ c * SIDE }}u], B_PITCH);
            {% endfor %}
            {% for r in range(down) %}
            let left{{ r }} = coopLoadT<{{ matrix }}<f16, A>>(&a_slab[(corner.x + {{ r * SIDE }}u) * A_PITCH + {{ k }}u], A_PITCH);
            {% for c in range(across) %}
            sum{{ r }}_{{ c }} = coopMultiplyAdd(left{{ r }}, right{{ c }}, sum{{ r }}_{{ c }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }

    {% for r in range(down) %}
    {% for c in range(across) %}
    coopStoreT(sum{{ r }}_{{ c }}, &results[subgroup * SIDE * SIDE], SIDE);
    hand_over(tile, thread, vec2u({{ r }}, {{ c }}) * SIDE);
    {% endfor %}
    {% endfor %}
}

fn hand_over(tile: Tile, thread: u32, within: vec2u) {
    workgroupBarrier();
    for (var i = thread * 4u; i < 4u * SIDE * SIDE; i += THREADS * 4u) {
        let owner = i / (SIDE * SIDE);
        let at = vec2u(owner / 2u * TILE_ROWS, owner % 2u * TILE_COLUMNS) / 2u + within + vec2u(i / SIDE % SIDE, i % SIDE);
        store(tile, tile.row + at.x, tile.column + at.y, vec4f(results[i], results[i + 1u], results[i + 2u], results[i + 3u]));
    }
    workgroupBarrier();
}
