// Rows of a table at indices that the step computes. An index outside the table gives 0.
//   y[o, p, i] = input[o, indices[o % LISTS, p] - FIRST_ROW, i]

fn compute(i: u32) {
    let outer = i / INNER / PICKS;
    let row = indices(outer % LISTS * PICKS + i / INNER % PICKS) - f32(FIRST_ROW);
    let inside = row >= 0.0 && row < f32(TABLE_ROWS) && !is_nan(row);
    let picked = input((outer * TABLE_ROWS + u32(select(0.0, row, inside))) * INNER + i % INNER);
    finish(i, select(Value(0.0), picked, inside));
}

{% include "each.wgsl" %}
