// What the kernels of attention share. No matrix of scores ever reaches memory.
//   s = mask(scale · q·kᵀ)     p = softmax(s)     y = p·v
//   ds = p ∘ (dy·vᵀ − Σ y∘dy)     dq = scale · ds·k     dk = scale · dsᵀ·q     dv = pᵀ·dy
// A workgroup owns 4·DOWN rows of one head: queries in attention_queries.wgsl, keys in attention_keys.wgsl. It goes
// through the other side's rows, 4·ACROSS at a time, with two kinds of product:
//   `a_by_b` compares own rows of a with other rows of b, and gives a block of dot products;
//   `add_b`  adds up other rows of b, each times its weight in such a block, for BLOCK columns from `first_column` on.
//            The weights of rows past the last must be 0.
// Both give each invocation 4 × 4 sums. They are in attention_tiled.wgsl or in attention_cooperative.wgsl.

const TILE = 4u * DOWN;
const BLOCK = 4u * ACROSS;
const TILES = (OWN + TILE - 1u) / TILE;

fn lowest() -> vec4f { return vec4f(from_bits(0xff7fffffu)); }

// Of scores, vector c holds the invocation's four own rows against other row c·ACROSS + x.
// Of results, vector r holds four neighbouring columns of its own row r.
struct Sums { v0: vec4f, v1: vec4f, v2: vec4f, v3: vec4f }

fn no_sums() -> Sums { return Sums(vec4f(0.0), vec4f(0.0), vec4f(0.0), vec4f(0.0)); }
fn by_row(sums: Sums, factors: vec4f) -> Sums {
    return Sums(sums.v0 * factors.x, sums.v1 * factors.y, sums.v2 * factors.z, sums.v3 * factors.w);
}

// `first` is the workgroup's first own row, and `rows` are the invocation's.
struct Place { head: u32, first: u32, rows: vec4u, thread: u32, x: u32, y: u32 }

fn locate(group: u32, thread: u32) -> Place {
    let first = group % TILES * TILE;
    let y = thread / ACROSS;
    return Place(group / TILES, first, first + 4u * y + vec4u(0, 1, 2, 3), thread, thread % ACROSS, y);
}

// naga clamps each index that is not a constant, so the slabs are nested in such a way that unrolled loads and steps
// differ only in constants. The padding spreads them over the banks. The other side's 16 lines are [load][line].
var<workgroup> own_slab: array<array<vec4f, 17>, DOWN>;
var<workgroup> other_slab: array<array<array<vec4f, ACROSS + 2u>, DOWN>, 16u / DOWN>;

{% for name, columns, in_vectors in operands %}
// Four neighbours in the row that starts at `start`, with zeros past its end.
fn {{ name }}_vector(start: u32, column: u32) -> vec4f {
    {% if in_vectors and columns % (4 * ACROSS) == 0 %}
    return {{ name }}(start + column);
    {% elif in_vectors %}
    return select(vec4f(0.0), {{ name }}(start + min(column, {{ columns - 4 }}u)), column < {{ columns }}u);
    {% else %}
    let wanted = column + vec4u(0, 1, 2, 3);
    let at = start + min(wanted, vec4u({{ columns - 1 }}u));
    let found = vec4f({{ name }}(at.x), {{ name }}(at.y), {{ name }}(at.z), {{ name }}(at.w));
    return select(vec4f(0.0), found, wanted < vec4u({{ columns }}u));
    {% endif %}
}
{% endfor %}

{% include "attention_cooperative.wgsl" if cooperative else "attention_tiled.wgsl" %}

{% for name, columns in results %}
fn store_{{ name }}(me: Place, first_column: u32, sums: Sums) {
    let column = first_column + 4u * me.x;
    {% for r in range(4) %}
    {% for j in range(4 // WIDTH) %}
    if me.rows[{{ r }}] < OWN && column + {{ j }}u < {{ columns }}u {
        result({{ name }}_row(me.head, me.rows[{{ r }}]) + column + {{ j }}u, sums.v{{ r }}{{ "[" ~ j ~ "]" if WIDTH == 1 else "" }});
    }
    {% endfor %}
    {% endfor %}
}
{% endfor %}

// A score of −∞, or one past the last row, does not count, and holds the lowest number so that no arithmetic meets an
// infinity. One that the mask has replaced does not move with q and k.
struct Scores { value: vec4f, counts: vec4<bool>, moves: vec4<bool> }

fn masked(me: Place, other: u32, products: vec4f) -> Scores {
    let query = {{ "vec4u(other)" if owns_keys else "me.rows" }};
    let key = {{ "me.rows" if owns_keys else "vec4u(other)" }};
    var value = products * score_scale();
    var counts = vec4<bool>({{ "other < OTHERS" if OTHERS % (4 * ACROSS) != 0 else "true" }});
    var moves = vec4<bool>(true);
    {% if mask == "causal" %}
    counts &= key <= query;
    {% elif mask != "none" %}
    let at = mask_row(me.head, 0u) + min(query, vec4u(QUERIES - 1u)) * MASK_ROW + min(key, vec4u(KEYS - 1u)) * MASK_COLUMN;
    let given = vec4f(mask(at.x), mask(at.y), mask(at.z), mask(at.w));
    {% if mask == "added" %}
    value += given;
    counts &= bitcast<vec4u>(given) != vec4u(0xff800000u | hidden_zero);
    {% elif mask == "closed" %}
    counts &= given == vec4f(0.0);
    {% else %}
    moves = given == vec4f(0.0);
    value = select(vec4f(filling()), value, moves);
    {% endif %}
    {% endif %}
    return Scores(select(lowest(), value, counts), counts, {{ "moves" if mask == "added" else "moves & counts" }});
}

fn exponential(scores: Scores, top: vec4f) -> vec4f {
    return select(vec4f(0.0), exp(scores.value - top), scores.counts);
}
