// Puts one iteration's result in its place among those of a loop.
//   stack[counter, i] = row[i]

fn compute(i: u32) { store_stack(u32(counter(0u)) * LEN + i, row(i)); }

{% include "each.wgsl" %}
