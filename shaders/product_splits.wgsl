// The second half of a product whose depth was split: adds the partial sums, always in the same order.

{% include "product_results.wgsl" %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    const len = BATCH * ROWS * PADDED_COLUMNS;
    let i = (group_index(group) * THREADS + thread) * 4u;
    if i < len {
        var sums = vec4f();
        for (var split = 0u; split < SPLITS; split++) { sums += partial(split * len + i); }
        let batch = enter_phase(i / PADDED_COLUMNS / ROWS);
        store(result_spot(batch, i / PADDED_COLUMNS % ROWS, i % PADDED_COLUMNS, true), sums);
    }
}
