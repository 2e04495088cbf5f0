// The product core for a single row, where each weight is used once and memory is the limit.
// An invocation has four columns, and LANES of them share the depth. A zero of A, as after a ReLU, can skip its row of B.

{% include "product.wgsl" %}

const ACROSS = TILE_COLUMNS / 4u;

{% if LANES > 1 %}
var<workgroup> shares: array<vec4f, THREADS>;
{% endif %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = locate_tile(group_index(group));
    if tile.split >= SPLITS { return; }
    let row = locate_a(tile.batch, tile.row);
    let n = tile.column + thread % ACROSS * 4u;
    var sums = vec4f();
    for (var k = tile.first{{ " + thread / ACROSS * 4u" if LANES > 1 else "" }}; k < tile.end; k += 4u * LANES) {
        let left = load_a(row, k);
        {% for j in range(4) %}
        {% if packed and skips_zeros %}if left[{{ j }}] != 0.0 {% endif %}{ sums = fma(vec4f(left[{{ j }}]), load_b(tile.batch, k + {{ j }}u, n), sums); }
        {% endfor %}
    }
    {% if LANES > 1 %}
    shares[thread] = sums;
    workgroupBarrier();
    if thread >= ACROSS { return; }
    for (var lane = 1u; lane < LANES; lane++) { sums += shares[lane * ACROSS + thread]; }
    {% endif %}
    store(sum_spot(tile, tile.row, n), sums);
}
