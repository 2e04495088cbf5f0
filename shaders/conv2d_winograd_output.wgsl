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

// The first pixel of an invocation's tile, its channel, and whether it is one of the dispatch's LEN.
struct Own { picture: u32, corner: vec2u, channel: u32, live: bool }

fn spot(own: Own, result: u32) -> Spot {
    let at = own.corner + vec2u(result / SIDE, result % SIDE);
    let pixel = (own.picture * GRID.x + at.x) * GRID.y + at.y;
    return Spot(pixel * CHANNELS + own.channel, own.channel, own.live & all(at < GRID));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let invocation = group_index(group) * THREADS + thread;
    let i = min(invocation, LEN - 1u);
    let tile = FIRST_TILE + i / CHANNELS;
    let corner = vec2u(tile / TILES.y % TILES.x, tile % TILES.y) * SIDE;
    let own = Own(tile / TILES.y / TILES.x, corner, i % CHANNELS, invocation < LEN);
    {% for x in range(n) %}
    let column{{ x }} = transform(Line({% for y in range(n) %}point({{ y * n + x }}u * LEN + i), {% endfor %}));
    {% endfor %}
    {% for y in range(SIDE) %}
    let row{{ y }} = transform(Line({% for x in range(n) %}column{{ x }}[{{ y }}], {% endfor %}));
    {% for x in range(SIDE) %}
    let result{{ y * SIDE + x }} = row{{ y }}[{{ x }}];
    {% endfor %}
    {% endfor %}
    {% include "rounds.wgsl" %}
}
