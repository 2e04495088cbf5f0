// An affine warp with bilinear sampling, and its backward pass. Points are (x, y), and the outside is 0.
//   forward:  y[q] = Σ tent(M·q − p) · x[p], over the four pixels p round M·q
//   backward: dx[p] = Σ tent(M·q − p) · dy[q], over the pixels q near M⁻¹·p

fn compute(i: u32) {
    let pixel = i / CHANNELS;
    let picture = pixel / RESULT.y / RESULT.x;
    let here = vec2f(f32(pixel % RESULT.y), f32(pixel / RESULT.y % RESULT.x));
    let m = picture * 6u;
    let linear = mat2x2f(matrices(m), matrices(m + 3u), matrices(m + 1u), matrices(m + 4u));
    let shift = vec2f(matrices(m + 2u), matrices(m + 5u));
    {% if backward %}
    let undo = mat2x2f(linear[1].y, -linear[0].y, -linear[1].x, linear[0].x) * (1.0 / determinant(linear));
    let centre = undo * (here - shift);
    let reach = abs(undo[0]) + abs(undo[1]);
    {% else %}
    let centre = linear * here + shift;
    let reach = vec2f(1.0);
    {% endif %}
    let first = vec2u(clamp(ceil(centre - reach), vec2f(), vec2f(SIZE.yx)));
    let end = min(vec2u(clamp(centre + reach + 1.0, vec2f(), vec2f(SIZE.yx))), SIZE.yx);
    var sum = Value(0.0);
    for (var y = first.y; y < end.y; y++) {
        for (var x = first.x; x < end.x; x++) {
            let there = vec2f(vec2u(x, y));
            let tent = max(1.0 - abs({{ "linear * there + shift - here" if backward else "centre - there" }}), vec2f());
            sum += tent.x * tent.y * input(((picture * SIZE.x + y) * SIZE.y + x) * CHANNELS + i % CHANNELS);
        }
    }
    finish(i, sum);
}

{% include "each.wgsl" %}
