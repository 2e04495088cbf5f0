// The first stage of a 3×3 convolution by Winograd's method: v = Bᵀ d B, for the pixels d under each tile of
// SIDE × SIDE results. One invocation per tile and channel. v is [point, tile, channel].
{% set n = SIDE + 2 %}

alias Line = array<Value, {{ n }}>;

fn transform(d: Line) -> Line {
    {% if SIDE == 2 %}
    return Line(d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]);
    {% else %}
    return Line(
        4.0 * (d[0] - d[2]) + (d[4] - d[2]),
        (d[4] - 4.0 * d[2]) + (d[3] - 4.0 * d[1]),
        (d[4] - 4.0 * d[2]) - (d[3] - 4.0 * d[1]),
        (d[4] - d[2]) + 2.0 * (d[3] - d[1]),
        (d[4] - d[2]) - 2.0 * (d[3] - d[1]),
        (d[5] - d[3]) - 4.0 * (d[3] - d[1]),
    );
    {% endif %}
}

// Padding reads element 0 and drops it, which is cheaper than a branch.
fn pixel(picture: u32, at: vec2u, channel: u32) -> Value {
    let inside = all(at < SIZE);
    return select(Value(0.0), input(select(0u, ((picture * SIZE.x + at.x) * SIZE.y + at.y) * CHANNELS + channel, inside)), inside);
}

fn compute(i: u32) {
    let tile = FIRST_TILE + i / CHANNELS;
    let picture = tile / TILES.y / TILES.x;
    let corner = ORIGIN + vec2u(tile / TILES.y % TILES.x, tile % TILES.y) * SIDE;
    {% for x in range(n) %}
    let column{{ x }} = transform(Line({% for y in range(n) %}pixel(picture, corner + vec2u({{ y }}, {{ x }}), i % CHANNELS), {% endfor %}));
    {% endfor %}
    {% for y in range(n) %}
    let row{{ y }} = transform(Line({% for x in range(n) %}column{{ x }}[{{ y }}], {% endfor %}));
    {% for x in range(n) %}
    store_point({{ y * n + x }}u * LEN + i, row{{ y }}[{{ x }}]);
    {% endfor %}
    {% endfor %}
}

{% include "each.wgsl" %}
