// The first half of a long scatter-add: the sum of each BLOCK terms, in the order of their indices.
//   y[o, b, i] = Σ input[o, order[o % LISTS, b · BLOCK + k], i] over k < BLOCK

fn compute(i: u32) {
    let outer = i / INNER / BLOCKS;
    let first = outer % LISTS * PICKS + i / INNER % BLOCKS * BLOCK;
    var sum = Value(0.0);
    for (var k = 0u; k < BLOCK; k++) {
        sum += input((outer * PICKS + u32(order(first + k))) * INNER + i % INNER);
    }
    finish(i, sum);
}

{% include "each.wgsl" %}
