// The backward pass of a window. Each input pixel gathers from the windows that cover it, so no atomics are needed.
// The including file defines `share(reader, tap, channel)`: what output pixel `reader` hands back through that tap.

{% include "window.wgsl" %}

fn compute(i: u32) {
    let pixel = locate(i, INPUT);
    let reach = (SIZE - 1u) * DILATION;
    let first = (max(pixel.at + BEFORE, reach) - reach + STRIDE - 1u) / STRIDE;
    let end = min((pixel.at + BEFORE) / STRIDE + 1u, OUTPUT);
    var sum = Value(0.0);
    for (var y = first.x; y < end.x; y++) {
        for (var x = first.y; x < end.y; x++) {
            let distance = pixel.at + BEFORE - vec2u(y, x) * STRIDE;
            let tap = distance / DILATION;
            // The pixel may fall between dilated taps.
            if all(tap * DILATION == distance) {
                sum += share(pixel_index(pixel.picture, vec2u(y, x), OUTPUT), tap.x * SIZE.y + tap.y, pixel.channel);
            }
        }
    }
    finish(i, sum);
}

{% include "each.wgsl" %}
