// The product core in its shape for hardware GPUs.
// A workgroup stages SLAB steps of the depth in workgroup memory, and each invocation keeps OWN_ROWS × OWN_COLUMNS sums
// in registers. Its rows and columns come in fours that are spread across the tile, so that neighbouring invocations
// read neighbouring vectors of workgroup memory and write neighbouring vectors of C. The next slab is fetched into
// registers while this one is multiplied.
// Where tiles are too few to fill the device, the workgroup has several SLICES of invocations. Each makes the whole
// tile from its own part of every slab, and at the end each adds up and finishes its share of the results.

{% include "product.wgsl" %}

{% set row_vectors = OWN_ROWS // 4 %}
{% set column_vectors = OWN_COLUMNS // 4 %}
{% set steps = SLAB // SLICES %}
{% set a_loads = TILE_ROWS * SLAB // 4 // THREADS %}
{% set b_loads = TILE_COLUMNS * SLAB // 4 // THREADS %}
const ACROSS = TILE_COLUMNS / OWN_COLUMNS;
const DOWN = TILE_ROWS / OWN_ROWS;

// naga clamps each index that is not a constant. With an axis for each unrolled loop, the accesses share their clamps.
// A is kept transposed, as [step % 4][slice][step / 4][vector][y][row % 4]. It is written a number at a time, and the
// padding spreads those writes over the banks. B is [load][slice, step / loads][vector, x].
alias ALine = array<array<f32, 4>, DOWN + {{ 2 if SLAB == 8 else 1 }}u>;
var<workgroup> a_slab: array<array<array<array<ALine, {{ row_vectors }}>, {{ steps // 4 }}>, SLICES>, 4>;
alias BLine = array<array<vec4f, ACROSS>, {{ column_vectors }}>;
var<workgroup> b_slab: array<array<array<BLine, {{ steps // b_loads }}>, SLICES>, {{ b_loads }}>;

// The row and the first step of the depth of the four elements of A that an invocation fetches with a load.
// Neighbouring invocations take what lies next in memory.
fn a_place(thread: u32, load: u32) -> vec2u {
    {% if a_transposed %}
    return vec2u(thread % TILE_ROWS, (thread / TILE_ROWS + load * (THREADS / TILE_ROWS)) * 4u);
    {% else %}
    return vec2u(thread / (SLAB / 4u) + load * (TILE_ROWS / {{ a_loads }}u), thread % (SLAB / 4u) * 4u);
    {% endif %}
}

// The same for B: the step and the first column.
fn b_place(thread: u32, load: u32) -> vec2u {
    return vec2u(thread / (TILE_COLUMNS / 4u) * {{ b_loads }}u + load, thread % (TILE_COLUMNS / 4u) * 4u);
}

fn stage_a(thread: u32, load: u32, values: vec4f) {
    {% if a_loads == row_vectors and not a_transposed %}
    let at = a_place(thread, 0u);
    let vector = load;
    {% else %}
    let at = a_place(thread, load);
    let vector = at.x / 4u / DOWN;
    {% endif %}
    {% for j in range(4) %}
    a_slab[{{ j }}][at.y / {{ steps }}u][at.y % {{ steps }}u / 4u][vector][at.x / 4u % DOWN][at.x % 4u] = values[{{ j }}];
    {% endfor %}
}

fn stage_b(thread: u32, load: u32, values: vec4f) {
    let line = thread / (TILE_COLUMNS / 4u);
    b_slab[load][line / {{ steps // b_loads }}u][line % {{ steps // b_loads }}u][thread / ACROSS % {{ column_vectors }}u][thread % ACROSS] = values;
}

// An invocation's place in the workgroup.
struct Own { tile: Tile, slice: u32, y: u32, x: u32 }

fn a_vector(own: Own, step: u32, vector: u32) -> vec4f {
    let four = &a_slab[step % 4u][own.slice][step / 4u][vector][own.y];
    return vec4f(four[0], four[1], four[2], four[3]);
}

{% if SLICES > 1 %}
// At the end B's slab takes one sum for each slice from every invocation.
{% set place = "b_slab[line %% %du][giver][line / %du / %du][line / %du %% %du][own.x]" | format(b_loads, b_loads, column_vectors, b_loads, column_vectors) %}
fn put_share(own: Own, taker: u32, sum: vec4f) {
    let giver = own.slice;
    let line = own.y * SLICES + taker;
    {{ place }} = sum;
}

fn share_from(own: Own, giver: u32) -> vec4f {
    let line = own.y * SLICES + own.slice;
    return {{ place }};
}
{% endif %}

// The sums are numbered by row and then by vector, and the slices take them in turn.
fn spot(own: Own, result: u32) -> Spot {
    let sum = result * WIDTH / 4u * SLICES + own.slice;
    let row = sum / {{ column_vectors }}u;
    let m = (row / 4u * DOWN + own.y) * 4u + row % 4u;
    let n = (sum % {{ column_vectors }}u * ACROSS + own.x) * 4u + result * WIDTH % 4u;
    return sum_spot(own.tile, own.tile.row + m, own.tile.column + n);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = locate_tile(group_index(group));
    if tile.split >= SPLITS { return; }
    let own = Own(tile, thread / ACROSS / DOWN % SLICES, thread / ACROSS % DOWN, thread % ACROSS);
    // A phase may end before this split starts. A branch here would make the loop work out its addresses again.
    let last = (max(tile.end, 1u) - 1u) / SLAB * SLAB;
    let first = min(tile.first, last);
    {% for i in range(a_loads) %}
    let row{{ i }} = locate_a(tile.batch, min(tile.row + a_place(thread, {{ i }}u).x, ROWS - 1u));
    stage_a(thread, {{ i }}u, load_a(row{{ i }}, first + a_place(thread, {{ i }}u).y));
    {% endfor %}
    {% for i in range(b_loads) %}
    let b_at{{ i }} = b_place(thread, {{ i }}u);
    stage_b(thread, {{ i }}u, load_b(tile.batch, first + b_at{{ i }}.x, tile.column + b_at{{ i }}.y));
    {% endfor %}
    {% for sum in range(OWN_ROWS * column_vectors) %}
    var sum{{ sum }} = vec4f();
    {% endfor %}

    for (var slab = tile.first; slab < tile.end; slab += SLAB) {
        workgroupBarrier();
        // The last slab is fetched twice. With a branch here, compilers copy the fetched registers about.
        let next = min(slab + SLAB, last);
        {% for i in range(a_loads) %}
        let a_next{{ i }} = fetch_a(row{{ i }}, next + a_place(thread, {{ i }}u).y);
        {% endfor %}
        {% for i in range(b_loads) %}
        let b_next{{ i }} = fetch_b(tile.batch, next + b_at{{ i }}.x, tile.column + b_at{{ i }}.y);
        {% endfor %}
        {% for step in range(steps) %}
        {
            {% for c in range(column_vectors) %}
            let b{{ c }} = b_slab[{{ step % b_loads }}][own.slice][{{ step // b_loads }}][{{ c }}][own.x];
            {% endfor %}
            {% for v in range(row_vectors) %}
            let a{{ v }} = a_vector(own, {{ step }}u, {{ v }}u);
            {% endfor %}
            {% for r in range(OWN_ROWS) %}
            {% for c in range(column_vectors) %}
            sum{{ r * column_vectors + c }} = fma(vec4f(a{{ r // 4 }}[{{ r % 4 }}]), b{{ c }}, sum{{ r * column_vectors + c }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
        {% for i in range(a_loads) %}
        stage_a(thread, {{ i }}u, vec4f(masked_a(a_next{{ i }})));
        {% endfor %}
        {% for i in range(b_loads) %}
        stage_b(thread, {{ i }}u, vec4f(masked_b(b_next{{ i }})));
        {% endfor %}
    }

    {% for share in range(OWN_ROWS * column_vectors // SLICES) %}
    {% if SLICES == 1 %}
    let total{{ share }} = sum{{ share }};
    {% else %}
    workgroupBarrier();
    {% for slice in range(SLICES) %}
    put_share(own, {{ slice }}u, sum{{ share * SLICES + slice }});
    {% endfor %}
    workgroupBarrier();
    let total{{ share }} = {% for slice in range(SLICES) %}{{ " + " if slice else "" }}share_from(own, {{ slice }}u){% endfor %};
    {% endif %}
    {% for j in range(4 // WIDTH) %}
    let result{{ share * 4 // WIDTH + j }} = total{{ share }}{{ "" if WIDTH == 4 else "[" ~ j ~ "]" }};
    {% endfor %}
    {% endfor %}
    {% include "rounds.wgsl" %}
}
