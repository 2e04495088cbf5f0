// The backward pass of a first convolution, whose 1 or 3 channels are too few for the product's tiles.
// A product has made the patches p[pixel, tap, c] = Σ dy[pixel, f] · w[tap, c, f]; this adds them up where they belong.

{% include "window.wgsl" %}

fn compute(i: u32) {
    let pixel = locate(i, INPUT);
    let first = first_reader(pixel.at);
    let end = end_reader(pixel.at);
    var sum = Value();
    for (var y = first.x; y < end.x; y++) {
        for (var x = first.y; x < end.y; x++) {
            let tap = tap_between(vec2u(y, x), pixel.at);
            if tap != NO_TAP {
                let patch_index = pixel_index(pixel.picture, vec2u(y, x), OUTPUT) * SIZE.x * SIZE.y + tap;
                sum += input(patch_index * CHANNELS + pixel.channel);
            }
        }
    }
    finish(i, sum);
}

{% include "each.wgsl" %}
