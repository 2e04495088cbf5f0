// The adjoint of a gather, without atomics.
//   y[o, r, i] = Σ input[o, p, i] over the p with indices[o % LISTS, p] = FIRST_ROW + r, in the order of p
// `order` sorts each list of indices, so the terms of a row are neighbours in it, and two searches find them.
// Whole blocks of them have been summed by scatter_blocks.wgsl, which bounds the loop where many share an index.

// How many indices of the list that starts at `list` are below `row`.
fn count_below(list: u32, row: u32) -> u32 {
    var count = 0u;
    for (var stride = LONGEST_STRIDE; stride > 0u; stride >>= 1u) {
        let index = indices(list + u32(order(list + min(count + stride, PICKS) - 1u)));
        if count + stride <= PICKS && index < f32(row) && !is_nan(index) { count += stride; }
    }
    return count;
}

fn compute(i: u32) {
    let outer = i / INNER / TABLE_ROWS;
    let row = FIRST_ROW + i / INNER % TABLE_ROWS;
    let list = outer % LISTS * PICKS;
    let end = count_below(list, row + 1u);
    var sum = Value(0.0);
    for (var at = count_below(list, row); at < end; at++) {
        {% if has_blocks %}
        if at % BLOCK == 0u && at + BLOCK <= end {
            sum += block_sum((outer * BLOCKS + at / BLOCK) * INNER + i % INNER);
            at += BLOCK - 1u;
            continue;
        }
        {% endif %}
        sum += input((outer * PICKS + u32(order(list + at))) * INNER + i % INNER);
    }
    finish(i, sum);
}

{% include "each.wgsl" %}
