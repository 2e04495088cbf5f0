// The backward pass of max pooling. Each input pixel gathers from the windows that it won, so no atomics are needed.

{% include "window.wgsl" %}

fn compute(i: u32) {
    let pixel = locate(i, INPUT);
    let first = first_reader(pixel.at);
    let end = end_reader(pixel.at);
    var sum = Value();
    for (var y = first.x; y < end.x; y++) {
        for (var x = first.y; x < end.y; x++) {
            let at = pixel_index(pixel.picture, vec2u(y, x), OUTPUT) * CHANNELS + pixel.channel;
            sum += select(Value(), input(at), winner(at) == Value(f32(tap_between(vec2u(y, x), pixel.at))));
        }
    }
    finish(i, sum);
}

{% include "each.wgsl" %}
