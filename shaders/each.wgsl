// The entry point of kernels in which each invocation works alone: it calls `compute(i)` for WIDTH elements of LEN.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let invocation = group_index(group) * THREADS + thread;
    if invocation < LEN / WIDTH { compute(invocation * WIDTH); }
}
