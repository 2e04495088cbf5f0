// Softmax cross-entropy of logits x against probabilities y, and its gradient, in one pass over each row.
//   loss[r] = Σ y[r, c] · (logsumexp(x[r, :]) − x[r, c])
//   dx[r, c] = softmax(x[r, :])[c] · Σ y[r, :] − y[r, c]

{% include "row.wgsl" %}

fn compute(me: Member, share: Share) {
    let e = exponentials(me, share);
    var weight = 0.0;
    var loss = 0.0;
    for (var i = share.first; i < share.end; i += LANES) {
        weight += y(i);
        // A logit of −∞ that no target points at costs nothing.
        loss += gate(y(i), y(i) * (log(e.total) - (x(i) - e.top)));
    }
    weight = team_sum(me, weight);
    {% if keeps_loss %}
    loss = team_sum(me, loss);
    if share.row < ROWS && me.lane == 0u { store_loss(share.row, loss); }
    {% endif %}
    for (var i = share.first; i < share.end; i += LANES) { finish(i, exp(x(i) - e.top) / e.total * weight - y(i)); }
}
