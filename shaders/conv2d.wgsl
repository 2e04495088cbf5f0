// Convolution, forward and backward, as an implicit matrix product: the left operand of the product core.
//   y[pixel, f] = Σ x[origin + pixel·STRIDE + tap·STEP, c] · w[tap, c, f]
// A row of the matrix is a pixel of GRID, a column is (tap, channel), and the batch counts groups. The backward pass is
// the same with dy for x, transposed weights and a negative STEP; for a stride, see phases.wgsl.
// Pairs are (row, column). Negative numbers wrap round, and so fail the same test as those past the picture.

struct Row { first: u32, corner: vec2u }

fn locate_a(group: u32, m: u32) -> Row {
    let corner = origin() + vec2u(m / GRID.y % GRID.x, m % GRID.y) * STRIDE;
    let pixel = (m / GRID.y / GRID.x * SIZE.x + corner.x) * SIZE.y + corner.y;
    return Row(pixel * PITCH + group * CHANNELS, corner);
}

struct Patch { values: {{ a_four if a_in_vectors else a_scalar }}, inside: bool }

// Padding reads element 0 and drops it, which is cheaper than a branch.
fn load_patch(row: Row, k: u32) -> Patch {
    let tap = k / CHANNELS;
    let shift = vec2u(tap / taps_across(), tap % taps_across()) * STEP;
    let inside = all(row.corner + shift < SIZE) & (k < depth());
    let offset = (shift.x * SIZE.y + shift.y) * PITCH + k % CHANNELS;
    return Patch(a(select(0u, row.first + offset, inside)), inside);
}

// A[m, k .. k + 4]
fn fetch_a(row: Row, k: u32) -> FetchedA {
    {% if a_in_vectors %}
    let four = load_patch(row, k);
    return FetchedA(four.values, four.inside);
    {% else %}
    {% for j in range(4) %}
    let at{{ j }} = load_patch(row, k + {{ j }}u);
    {% endfor %}
    return FetchedA(vec4(at0.values, at1.values, at2.values, at3.values), vec4(at0.inside, at1.inside, at2.inside, at3.inside));
    {% endif %}
}
