// Convolution, forward and backward, as an implicit matrix product: the left operand of the product core.
//   y[pixel, f] = Σ x[ORIGIN + pixel·STRIDE + tap·STEP, c] · w[tap, c, f]
// A row of the matrix is a pixel of GRID, a column is (tap, channel), and the batch counts groups. The backward pass is
// the same with dy for x, transposed weights and a negative STEP. If the forward pass has a stride, the backward pass
// is stride² dispatches, each of which makes every stride-th pixel from its own share of the taps.
// Pairs are (row, column). Negative numbers wrap round, and so fail the same test as those past the picture.

struct Row { first: u32, corner: vec2u }

fn locate_a(group: u32, m: u32) -> Row {
    let corner = ORIGIN + vec2u(m / GRID.y % GRID.x, m % GRID.y) * STRIDE;
    let pixel = (m / GRID.y / GRID.x * SIZE.x + corner.x) * SIZE.y + corner.y;
    return Row(pixel * PITCH + group * CHANNELS, corner);
}

fn tap_shift(tap: u32) -> vec2u { return vec2u(tap / TAPS.y, tap % TAPS.y) * STEP; }

// Padding reads element 0 and drops it, which is cheaper than a branch.
fn load_patch(row: Row, k: u32) -> {{ "vec4f" if a_in_vectors else "f32" }} {
    let shift = tap_shift(k / CHANNELS);
    let inside = all(row.corner + shift < SIZE) & (k < DEPTH);
    let value = a(select(0u, row.first + (shift.x * SIZE.y + shift.y) * PITCH + k % CHANNELS, inside));
    return select({{ "vec4f()" if a_in_vectors else "0.0" }}, value, inside);
}

// A[m, k .. k + 4], with zeros past the depth.
fn load_a(row: Row, k: u32) -> vec4f {
    {% if a_in_vectors %}
    return load_patch(row, k);
    {% else %}
    return vec4f(load_patch(row, k), load_patch(row, k + 1u), load_patch(row, k + 2u), load_patch(row, k + 3u));
    {% endif %}
}
