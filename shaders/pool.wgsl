// Max pooling. One invocation per output pixel and WIDTH channels.
//   y = the largest x under the window;  winner = the first tap that holds it, for the backward pass

{% include "window.wgsl" %}

fn compute(i: u32) {
    let pixel = locate(i, OUTPUT);
    var best = Value(-infinity());
    var winner = Value(0.0);
    for (var tap = 0u; tap < SIZE.x * SIZE.y; tap++) {
        // A position before the picture wraps round, and so fails the same test as one behind it.
        let at = pixel.at * STRIDE + vec2u(tap / SIZE.y, tap % SIZE.y) * DILATION - BEFORE;
        if all(at < INPUT) {
            let x = input(pixel_index(pixel.picture, at, INPUT) * CHANNELS + pixel.channel);
            let wins = (x > best) | {{ "vec4(is_nan(x.x), is_nan(x.y), is_nan(x.z), is_nan(x.w))" if WIDTH == 4 else "is_nan(x)" }};
            best = select(best, x, wins);
            winner = select(winner, Value(f32(tap)), wins);
        }
    }
    {% if keeps_winner %}
    store_winner(i, winner);
    {% endif %}
    finish(i, best);
}

{% include "each.wgsl" %}
