// Softmax of each row, its logarithm, or its backward pass.
//   forward:  p[c] = exp(x[c]) / Σ exp(x)
//   backward: dx[c] = p[c] · (dy[c] − Σ p·dy), with p in x and dy in y

{% include "row.wgsl" %}

fn compute(me: Member, share: Share) {
    {% if backward %}
    var inner = 0.0;
    for (var i = share.first; i < share.end; i += LANES) { inner += x(i) * y(i); }
    inner = team_sum(me, inner);
    for (var i = share.first; i < share.end; i += LANES) { finish(i, x(i) * (y(i) - inner)); }
    {% else %}
    let e = exponentials(me, share);
    for (var i = share.first; i < share.end; i += LANES) {
        finish(i, {{ "x(i) - e.top - log(e.total)" if logarithm else "exp(x(i) - e.top) / e.total" }});
    }
    {% endif %}
}
