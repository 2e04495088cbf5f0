// The last stage of a 3×3 convolution by Winograd's method: y = Aᵀ m A, where the product core has made
// m[point, tile, f] = Σ v[point, tile, c] · u[point, c, f]. One invocation per tile and channel.
{% set n = SIDE + 2 %}

alias Line = array<Value, {{ n }}>;
alias Results = array<Value, SIDE>;

fn transform(m: Line) -> Results {
    {% if SIDE == 2 %}
    return Results(m[0] + m[1] + m[2], m[1] - m[2] - m[3]);
    {% else %}
    return Results(
        m[0] + (m[1] + m[2]) + (m[3] + m[4]),
        (m[1] - m[2]) + 2.0 * (m[3] - m[4]),
        (m[1] + m[2]) + 4.0 * (m[3] + m[4]),
        (m[1] - m[2]) + 8.0 * (m[3] - m[4]) + m[5],
    );
    {% endif %}
}

fn store(picture: u32, at: vec2u, channel: u32, value: Value) {
    if all(at < GRID) { finish(((picture * GRID.x + at.x) * GRID.y + at.y) * CHANNELS + channel, value); }
}

fn compute(i: u32) {
    let tile = FIRST_TILE + i / CHANNELS;
    let picture = tile / TILES.y / TILES.x;
    let corner = vec2u(tile / TILES.y % TILES.x, tile % TILES.y) * SIDE;
    {% for x in range(n) %}
    let column{{ x }} = transform(Line({% for y in range(n) %}point({{ y * n + x }}u * LEN + i), {% endfor %}));
    {% endfor %}
    {% for y in range(SIDE) %}
    let row{{ y }} = transform(Line({% for x in range(n) %}column{{ x }}[{{ y }}], {% endfor %}));
    {% for x in range(SIDE) %}
    store(picture, corner + vec2u({{ y }}, {{ x }}), i % CHANNELS, row{{ y }}[{{ x }}]);
    {% endfor %}
    {% endfor %}
}

{% include "each.wgsl" %}
