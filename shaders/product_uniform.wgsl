// The product core in its shape for software adapters, where the invocations of a workgroup are the lanes of one vector
// and a load is slow unless all of them read the same address.
// Invocations differ only in their OWN_ROWS rows, so all read the same B, and each element of A that one fetches is
// used for all TILE_COLUMNS. The sums are named and fully unrolled, which keeps them out of indexed memory.
// Where the workgroup is one subgroup, each invocation fetches one vector of B and hands it to the others.

{% include "product.wgsl" %}

{% set vectors = TILE_COLUMNS // 4 %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = locate_tile(group_index(group));
    if tile.split >= SPLITS { return; }
    {% for r in range(OWN_ROWS) %}
    let row{{ r }} = locate_a(tile.batch, min(tile.row + {{ r }}u * THREADS + thread, ROWS - 1u));
    {% for c in range(vectors) %}
    var sum{{ r }}_{{ c }} = vec4f();
    {% endfor %}
    {% endfor %}

    for (var k = tile.first; k < tile.end; k += 4u) {
        {% for r in range(OWN_ROWS) %}
        let a{{ r }} = load_a(row{{ r }}, k);
        {% endfor %}
        {% for j in range(4) if broadcasts %}
        let mine{{ j }} = load_b(tile.batch, k + {{ j }}u, tile.column + thread % {{ vectors }}u * 4u);
        {% endfor %}
        {% for c in range(vectors) %}
        {% for j in range(4) %}
        {% if broadcasts %}
        let b{{ c }}_{{ j }} = subgroupBroadcast(mine{{ j }}, {{ c }}u);
        {% else %}
        let b{{ c }}_{{ j }} = load_b(tile.batch, k + {{ j }}u, tile.column + {{ 4 * c }}u);
        {% endif %}
        {% for r in range(OWN_ROWS) %}
        sum{{ r }}_{{ c }} = fma(vec4f(a{{ r }}[{{ j }}]), b{{ c }}_{{ j }}, sum{{ r }}_{{ c }});
        {% endfor %}
        {% endfor %}
        {% endfor %}
    }

    // A loop, because a copy of the fused expression for each sum would take seconds to compile. Its bound is not a
    // constant, so the driver does not unroll it.
    var sums = array({% for r in range(OWN_ROWS) %}{% for c in range(vectors) %}sum{{ r }}_{{ c }}, {% endfor %}{% endfor %});
    let own_rows = (min(TILE_ROWS, ROWS - tile.row) + THREADS - 1u) / THREADS;
    for (var i = 0u; i < own_rows * {{ vectors }}u; i++) {
        store(sum_spot(tile, tile.row + i / {{ vectors }}u * THREADS + thread, tile.column + i % {{ vectors }}u * 4u), sums[i]);
    }
}
