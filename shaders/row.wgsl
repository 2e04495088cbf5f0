// What functions of rows share. A team takes a row of LEN elements of x (and of y): one invocation if it is short.

{% include "team.wgsl" %}

// The elements of one invocation: from `first` to before `end`, LANES apart. Past the last row there are none.
struct Share { row: u32, first: u32, end: u32 }

fn work(me: Member) {
    let row = me.team;
    compute(me, Share(row, row * LEN + me.lane, select(0u, row * LEN + LEN, row < ROWS)));
}

// Softmax is exp(x − top) / total. The row's maximum is subtracted first, because exp overflows at 89.
struct Exponentials { top: f32, total: f32 }

fn exponentials(me: Member, share: Share) -> Exponentials {
    var top = -infinity();
    for (var i = share.first; i < share.end; i += LANES) { top = maximum(top, x(i)); }
    top = team_max(me, top);
    var total = 0.0;
    for (var i = share.first; i < share.end; i += LANES) { total += exp(x(i) - top); }
    return Exponentials(top, team_sum(me, total));
}
