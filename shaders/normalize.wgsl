// Layer normalisation of each row, or its backward pass. The mean comes off before squaring, to keep the digits.
//   forward:  u = (x − mean(x)) / s, with s = √(variance(x) + EPSILON)
//   backward: dx = (dy − mean(dy) − u · mean(u·dy)) / s, with dy in y

{% include "row.wgsl" %}

fn compute(me: Member, share: Share) {
    var mean = 0.0;
    for (var i = share.first; i < share.end; i += LANES) { mean += x(i); }
    mean = team_sum(me, mean) / f32(LEN);
    var squares = 0.0;
    for (var i = share.first; i < share.end; i += LANES) { squares += (x(i) - mean) * (x(i) - mean); }
    let scale = 1.0 / sqrt(team_sum(me, squares) / f32(LEN) + epsilon());
    {% if backward %}
    var level = 0.0;
    var along = 0.0;
    for (var i = share.first; i < share.end; i += LANES) {
        level += y(i);
        along += y(i) * (x(i) - mean) * scale;
    }
    level = team_sum(me, level) / f32(LEN);
    along = team_sum(me, along) / f32(LEN);
    {% endif %}
    for (var i = share.first; i < share.end; i += LANES) {
        let unit = (x(i) - mean) * scale;
        finish(i, {{ "(y(i) - level - unit * along) * scale" if backward else "unit" }});
    }
}
