// What the shapes of the product core share.
//   C[batch, m, n] = Σ A[batch, m, k] · B[batch, k, n],   m < ROWS, k < DEPTH, n < COLUMNS
// A comes from dense.wgsl or conv2d.wgsl. Bias, activation, mask and residual ride in `finish`.
// A workgroup makes a tile of TILE_ROWS × TILE_COLUMNS. When tiles are few or the depth is long, it sums only a SPAN
// of the depth, and product_splits.wgsl adds the SPLITS up in a fixed order.

{% include left %}
{% include "product_store.wgsl" %}

struct Tile { batch: u32, split: u32, row: u32, column: u32 }

// Neighbouring workgroups share their rows of A, which is the larger operand in a convolution.
fn locate_tile(group: u32) -> Tile {
    const across = (COLUMNS + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    const down = (ROWS + TILE_ROWS - 1u) / TILE_ROWS;
    let matrix = group / across / down;
    return Tile(matrix % BATCH, matrix / BATCH, group / across % down * TILE_ROWS, group % across * TILE_COLUMNS);
}

// B[k, n .. n + 4], with zeros past the depth. Past the columns it may be anything.
fn load_b(batch: u32, k: u32, n: u32) -> vec4f {
    {% if packed %}
    // [batch][panel][PACKED_DEPTH][PANEL], padded with zeros
    const panels = (COLUMNS + PANEL - 1u) / PANEL;
    let column = {{ "n" if PANEL == TILE_COLUMNS else "min(n, panels * PANEL - 4u)" }};
    return b(((batch * panels + column / PANEL) * PACKED_DEPTH + k) * PANEL + column % PANEL);
    {% elif b_in_vectors %}
    return select(vec4f(), b(b_row(batch, min(k, DEPTH - 1u)) + min(n, COLUMNS - 4u)), k < DEPTH);
    {% else %}
    let at = b_row(batch, min(k, DEPTH - 1u)) + min(n + vec4u(0, 1, 2, 3), vec4u(COLUMNS - 1u)) * B_STRIDE;
    return select(vec4f(), vec4f(b(at.x), b(at.y), b(at.z), b(at.w)), k < DEPTH);
    {% endif %}
}

fn store(tile: Tile, m: u32, n: u32, sums: vec4f) {
    if m < ROWS && n < COLUMNS && tile.split < SPLITS {
        {% if SPLITS > 1 %}
        store_split(((tile.split * BATCH + tile.batch) * ROWS + m) * PADDED_COLUMNS + n, sums);
        {% else %}
        store_result(tile.batch, m, n, sums);
        {% endif %}
    }
}
