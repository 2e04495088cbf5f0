// A 3×3 convolution by Winograd's method for tiles of 2 × 2 results, with both transforms inside the product:
//   y = Aᵀ [Σ over channels of (Bᵀ d B) ⊙ u] A
// Where channels are few, the transformed tiles would take longer to write and read than to multiply.
// A workgroup makes 32 tiles for 32 filters. For each slab of 8 channels, every invocation transforms one tile of one
// channel into workgroup memory. Sixteen invocations then take each of the 16 points, and keep 16 tiles × 4 filters of
// its sums. At the end they hand them over, so that each invocation has all points of one tile and 4 filters.
// As a product it has ROWS results for each of COLUMNS filters, and a DEPTH of four multiply-adds for each channel.

// The two slabs are all the workgroup memory that Metal and Direct3D have, so both are used again at the end.
// A is [point][tile / 16][tile / 4 % 4][channel][tile % 4], and B [point / 4][point % 4][channel][filter / 4].
var<workgroup> a_slab: array<array<array<array<array<u32, 4>, 8>, 4>, 2>, 16>;
var<workgroup> b_slab: array<array<array<array<vec4f, 8>, 8>, 4>, 4>;

fn put_mask_bits(mask: u32, team: u32, member: u32, bits: u32) { a_slab[mask][team / 16u][team / 4u % 4u][member][team % 4u] = bits; }
fn mask_bits_of(mask: u32, team: u32, member: u32) -> u32 { return a_slab[mask][team / 16u][team / 4u % 4u][member][team % 4u]; }

// The tile that an invocation transforms and later finishes, by its first result, and the first of its four filters.
struct Own { picture: u32, corner: vec2u, column: u32, live: bool }

fn spot(own: Own, result: u32) -> Spot {
    let at = own.corner + vec2u(result / 2u, result % 2u);
    let pixel = (own.picture * GRID.x + at.x) * GRID.y + at.y;
    return Spot(pixel * COLUMNS + own.column, own.column, own.live & all(at < GRID));
}

// Where the four rows and the four columns under a tile start, and which of them are no padding.
struct Window { rows: vec4u, columns: vec4u, has_row: vec4<bool>, has_column: vec4<bool> }

fn locate_window(own: Own, channel: u32) -> Window {
    let ys = ORIGIN.x + own.corner.x + vec4u(0, 1, 2, 3);
    let xs = ORIGIN.y + own.corner.y + vec4u(0, 1, 2, 3);
    let rows = (own.picture * SIZE.x + min(ys, vec4u(SIZE.x - 1u))) * SIZE.y * CHANNELS + channel;
    return Window(rows, min(xs, vec4u(SIZE.y - 1u)) * CHANNELS, ys < vec4u(SIZE.x), xs < vec4u(SIZE.y));
}

// Padding reads a pixel of the edge, which `stage_a` drops.
fn load_patch(window: Window, channel: u32) -> mat4x4f {
    return mat4x4f(
        {% for y in range(4) %}
        vec4f({% for x in range(4) %}input(window.rows[{{ y }}] + window.columns[{{ x }}] + channel), {% endfor %}),
        {% endfor %}
    );
}

fn stage_a(thread: u32, window: Window, pixels: mat4x4f) {
    {% for y in range(4) %}
    let d{{ y }} = select(vec4f(), pixels[{{ y }}], window.has_column & vec4(window.has_row[{{ y }}]));
    {% endfor %}
    let tile = thread / 8u;
    {% for line in ["d0 - d2", "d1 + d2", "d2 - d1", "d1 - d3"] %}
    {
        {% set y = loop.index0 %}
        let d = {{ line }};
        {% for point in ["d.x - d.z", "d.y + d.z", "d.z - d.y", "d.y - d.w"] %}
        a_slab[{{ 4 * y + loop.index0 }}][tile / 16u][tile / 4u % 4u][thread % 8u][tile % 4u] = bitcast<u32>({{ point }});
        {% endfor %}
    }
    {% endfor %}
}

// The weights are [point][panel][PACKED_CHANNELS][32].
fn load_weights(first: u32, load: u32, channel: u32) -> vec4f {
    return weights(first + (load * 4u * PANELS * PACKED_CHANNELS + channel) * 32u);
}

fn stage_b(thread: u32, load: u32, values: vec4f) { b_slab[load][thread / 64u][thread / 8u % 8u][thread % 8u] = values; }

fn a_vector(thread: u32, channel: u32, vector: u32) -> vec4f {
    let four = &a_slab[thread / 16u][thread / 8u % 2u][vector][channel];
    return bitcast<vec4f>(vec4u(four[0], four[1], four[2], four[3]));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let panel = group_index(group) % PANELS;
    let wanted = group_index(group) / PANELS * 32u + thread / 8u;
    let tile = min(wanted, ROWS / 4u - 1u);
    let column = panel * 32u + thread % 8u * 4u;
    let corner = vec2u(tile / TILES.y % TILES.x, tile % TILES.y) * 2u;
    let own = Own(tile / TILES.y / TILES.x, corner, column, (wanted == tile) & (column < COLUMNS));
    let window = locate_window(own, thread % 8u);
    let first_weight = (thread / 64u * PANELS + panel) * PACKED_CHANNELS * 32u + thread % 64u * 4u;
    stage_a(thread, window, load_patch(window, 0u));
    {% for i in range(4) %}
    stage_b(thread, {{ i }}u, load_weights(first_weight, {{ i }}u, 0u));
    {% endfor %}
    {% for r in range(16) %}
    var sum{{ r }} = vec4f();
    {% endfor %}

    for (var channel = 0u; channel < CHANNELS; channel += 8u) {
        workgroupBarrier();
        let next = min(channel + 8u, CHANNELS - 8u);
        // Where there are registers for it, the next slab is on its way while this one is multiplied.
        {% if fetches_ahead %}
        let pixels = load_patch(window, next);
        {% for i in range(4) %}
        let b_next{{ i }} = load_weights(first_weight, {{ i }}u, next);
        {% endfor %}
        {% endif %}
        {% for step in range(8) %}
        {
            let b = b_slab[thread / 64u][thread / 16u % 4u][{{ step }}][thread % 8u];
            {% for v in range(4) %}
            let a{{ v }} = a_vector(thread, {{ step }}u, {{ v }}u);
            {% for j in range(4) %}
            sum{{ 4 * v + j }} = fma(vec4f(a{{ v }}[{{ j }}]), b, sum{{ 4 * v + j }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
        stage_a(thread, window, {% if fetches_ahead %}pixels{% else %}load_patch(window, next){% endif %});
        {% for i in range(4) %}
        stage_b(thread, {{ i }}u, {% if fetches_ahead %}b_next{{ i }}{% else %}load_weights(first_weight, {{ i }}u, next){% endif %});
        {% endfor %}
    }

    // B's slab takes one row of points at a time, as [point][tile / 8][tile % 8][filter / 4].
    {% for y in range(4) %}
    workgroupBarrier();
    if thread / 64u == {{ y }}u {
        {% for r in range(16) %}
        b_slab[thread / 16u % 4u][thread / 8u % 2u * 2u + {{ r // 8 }}u][{{ r % 8 }}][thread % 8u] = sum{{ r }};
        {% endfor %}
    }
    workgroupBarrier();
    {% for x in range(4) %}
    let m{{ y }}{{ x }} = b_slab[{{ x }}][thread / 64u][thread / 8u % 8u][thread % 8u];
    {% endfor %}
    let left{{ y }} = m{{ y }}0 + m{{ y }}1 + m{{ y }}2;
    let right{{ y }} = m{{ y }}1 - m{{ y }}2 - m{{ y }}3;
    {% endfor %}
    let result0 = left0 + left1 + left2;
    let result1 = right0 + right1 + right2;
    let result2 = left1 - left2 - left3;
    let result3 = right1 - right2 - right3;
    {% include "rounds.wgsl" %}
}
