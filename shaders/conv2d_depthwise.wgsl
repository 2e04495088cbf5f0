// Depthwise convolution, forward and backward, in the terms of conv2d.wgsl. One invocation per pixel and WIDTH channels.
//   y[pixel, c] = Σ x[origin + pixel·STRIDE + tap·STEP, c] · w[tap, c]

{% include "phases.wgsl" %}

fn compute(i: u32) {
    let m = i / PITCH % ROWS;
    let channel = i % PITCH;
    _ = enter_phase(i / PITCH / ROWS);
    let corner = origin() + vec2u(m / GRID.y % GRID.x, m % GRID.y) * STRIDE;
    var sum = Value(0.0);
    for (var tap = 0u; tap < depth(); tap++) {
        let at = corner + vec2u(tap / taps_across(), tap % taps_across()) * STEP;
        if all(at < SIZE) {
            let pixel = (m / GRID.y / GRID.x * SIZE.x + at.x) * SIZE.y + at.y;
            sum += input(pixel * PITCH + channel) * weights(first_weight() + tap * PITCH + channel);
        }
    }
    if has_row(m) { finish(first_result() + out_row(0u, m) + channel, sum); }
}

{% include "each.wgsl" %}
