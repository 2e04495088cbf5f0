// The backward pass of a first convolution, whose 1 or 3 channels are too few for the product's tiles.
// A product has made the patches p[pixel, tap, c] = Σ dy[pixel, f] · w[tap, c, f]; this adds them up where they belong.

fn share(reader: u32, tap: u32, channel: u32) -> Value {
    return input((reader * SIZE.x * SIZE.y + tap) * CHANNELS + channel);
}

{% include "window_backward.wgsl" %}
