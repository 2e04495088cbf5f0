// The product core in its shape for hardware GPUs.
// A workgroup stages SLAB steps of the depth in workgroup memory, and each invocation keeps OWN_ROWS × OWN_COLUMNS sums
// in registers. Its rows and columns come in fours that are spread across the tile, so that neighbouring invocations
// read neighbouring vectors of workgroup memory and write neighbouring vectors of C. The next slab is fetched into
// registers while this one is multiplied.

{% include "product.wgsl" %}

{% set row_vectors = OWN_ROWS // 4 %}
{% set column_vectors = OWN_COLUMNS // 4 %}
{% set a_loads = TILE_ROWS * SLAB // 4 // THREADS %}
{% set b_loads = TILE_COLUMNS * SLAB // 4 // THREADS %}
const ACROSS = TILE_COLUMNS / OWN_COLUMNS;
const DOWN = TILE_ROWS / OWN_ROWS;

// A is kept transposed, [k][m]. It is written a number at a time, and so cannot be an array of vectors; the padding
// spreads those writes over the banks.
const A_PITCH = TILE_ROWS + 4u;
var<workgroup> a_slab: array<f32, SLAB * A_PITCH>;
var<workgroup> b_slab: array<vec4f, SLAB * TILE_COLUMNS / 4u>;

// The row and the first step of the depth of a slab's nth four elements of A, in the order in which they lie in memory.
fn a_place(n: u32) -> vec2u {
    return {{ "vec2u(n % TILE_ROWS, n / TILE_ROWS * 4u)" if a_transposed else "vec2u(n / (SLAB / 4u), n % (SLAB / 4u) * 4u)" }};
}

fn b_place(n: u32) -> vec2u { return vec2u(n / (TILE_COLUMNS / 4u), n % (TILE_COLUMNS / 4u) * 4u); }

fn a_vector(i: u32) -> vec4f { return vec4f(a_slab[i], a_slab[i + 1u], a_slab[i + 2u], a_slab[i + 3u]); }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = locate_tile(group_index(group));
    if tile.split >= SPLITS { return; }
    let first = tile.split * SPAN;
    let end = min(first + SPAN, DEPTH);
    {% for i in range(a_loads) %}
    let a_at{{ i }} = a_place(thread + {{ i }}u * THREADS);
    let row{{ i }} = locate_a(tile.batch, min(tile.row + a_at{{ i }}.x, ROWS - 1u));
    var a_next{{ i }} = load_a(row{{ i }}, first + a_at{{ i }}.y);
    {% endfor %}
    {% for i in range(b_loads) %}
    let b_at{{ i }} = b_place(thread + {{ i }}u * THREADS);
    var b_next{{ i }} = load_b(tile.batch, first + b_at{{ i }}.x, tile.column + b_at{{ i }}.y);
    {% endfor %}
    let x = thread % ACROSS;
    let y = thread / ACROSS;
    {% for r in range(OWN_ROWS) %}
    {% for c in range(column_vectors) %}
    var sum{{ r }}_{{ c }} = vec4f();
    {% endfor %}
    {% endfor %}

    for (var slab = first; slab < end; slab += SLAB) {
        {% for i in range(a_loads) %}
        {% for j in range(4) %}
        a_slab[(a_at{{ i }}.y + {{ j }}u) * A_PITCH + a_at{{ i }}.x] = a_next{{ i }}[{{ j }}];
        {% endfor %}
        {% endfor %}
        {% for i in range(b_loads) %}
        b_slab[thread + {{ i }}u * THREADS] = b_next{{ i }};
        {% endfor %}
        workgroupBarrier();
        if slab + SLAB < end {
            {% for i in range(a_loads) %}
            a_next{{ i }} = load_a(row{{ i }}, slab + SLAB + a_at{{ i }}.y);
            {% endfor %}
            {% for i in range(b_loads) %}
            b_next{{ i }} = load_b(tile.batch, slab + SLAB + b_at{{ i }}.x, tile.column + b_at{{ i }}.y);
            {% endfor %}
        }
        {% for k in range(SLAB) %}
        {
            {% for c in range(column_vectors) %}
            let b{{ c }} = b_slab[{{ k }}u * (TILE_COLUMNS / 4u) + {{ c }}u * ACROSS + x];
            {% endfor %}
            {% for v in range(row_vectors) %}
            let a{{ v }} = a_vector({{ k }}u * A_PITCH + ({{ v }}u * DOWN + y) * 4u);
            {% endfor %}
            {% for r in range(OWN_ROWS) %}
            {% for c in range(column_vectors) %}
            sum{{ r }}_{{ c }} = fma(vec4f(a{{ r // 4 }}[{{ r % 4 }}]), b{{ c }}, sum{{ r }}_{{ c }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }

    {% for r in range(OWN_ROWS) %}
    {% for c in range(column_vectors) %}
    store(tile, tile.row + ({{ r // 4 }}u * DOWN + y) * 4u + {{ r % 4 }}u, tile.column + ({{ c }}u * ACROSS + x) * 4u, sum{{ r }}_{{ c }});
    {% endfor %}
    {% endfor %}
}
