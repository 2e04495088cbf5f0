// Depthwise convolution, forward and backward, in the terms of conv2d.wgsl. One invocation per pixel and WIDTH channels.
//   y[pixel, c] = Σ x[ORIGIN + pixel·STRIDE + tap·STEP, c] · w[tap, c]

fn compute(i: u32) {
    let m = i / PITCH;
    let channel = i % PITCH;
    let corner = ORIGIN + vec2u(m / GRID.y % GRID.x, m % GRID.y) * STRIDE;
    var sum = Value(0.0);
    for (var tap = 0u; tap < DEPTH; tap++) {
        let at = corner + vec2u(tap / TAPS.y, tap % TAPS.y) * STEP;
        if all(at < SIZE) {
            let pixel = (m / GRID.y / GRID.x * SIZE.x + at.x) * SIZE.y + at.y;
            sum += input(pixel * PITCH + channel) * weights(tap * PITCH + channel);
        }
    }
    finish(out_row(0u, m) + channel, sum);
}

{% include "each.wgsl" %}
