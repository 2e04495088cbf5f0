// Sums or maxima along the middle axis of [OUTER, LEN, INNER], of terms that a fused expression makes on the way.
// A team makes WIDTH results. A long axis is cut into SPLITS spans, whose results the next dispatch combines.

{% include "team.wgsl" %}

fn work(me: Member) {
    let i = me.team * WIDTH;
    let outer = i / INNER / SPLITS;
    let split = i / INNER % SPLITS;
    let first = outer * LEN * INNER + i % INNER;
    let end = select(0u, min(split * SPAN + SPAN, LEN), outer < OUTER);
    var total = Value({{ "-infinity()" if largest else "0.0" }});
    for (var position = split * SPAN + me.lane; position < end; position += LANES) {
        total = {{ "larger" if largest else "plus" }}(total, term(first + position * INNER));
    }
    total = {{ "team_max" if largest else "team_sum" }}(me, total);
    if outer < OUTER && me.lane == 0u { finish(i, total); }
}
