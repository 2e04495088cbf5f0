// Combines one value from each of a team of LANES invocations, in a fixed order, and gives all of them the result.
// A workgroup holds THREADS / LANES teams, whose members are LANE_GAP invocations apart.
// Every invocation of the workgroup has to make the call.

fn larger(a: Value, b: Value) -> Value {
    {% if WIDTH == 4 %}
    return Value(maximum(a.x, b.x), maximum(a.y, b.y), maximum(a.z, b.z), maximum(a.w, b.w));
    {% else %}
    return maximum(a, b);
    {% endif %}
}

fn plus(a: Value, b: Value) -> Value { return a + b; }

// An invocation's team within the dispatch, and its lane within the team.
struct Member { team: u32, lane: u32, thread: u32{{ ", subgroup: u32, subgroups: u32" if subgroups else "" }} }

// The including file defines `work`. HLSL has the subgroup built-ins only as arguments, not in a struct.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    {% if subgroups %}
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    {% endif %}
) {
    let team = group_index(group) * (THREADS / LANES) + select(thread % LANE_GAP, thread / LANES, LANE_GAP == 1u);
    work(Member(team, thread / LANE_GAP % LANES, thread{{ ", subgroup, subgroups" if subgroups else "" }}));
}

{% if LANES > 1 %}
var<workgroup> shares: array<Value, THREADS>;
{% endif %}

{% for name, combine in [("team_sum", "plus"), ("team_max", "larger")] %}
fn {{ name }}(me: Member, value: Value) -> Value {
    {% if LANES == 1 %}
    return value;
    {% elif subgroups and combine == "plus" %}
    // The team is the whole workgroup. Maxima do not come this way, because subgroupMax drops NaN.
    let share = subgroupAdd(value);
    if me.thread == subgroupMin(me.thread) { shares[me.subgroup] = share; }
    workgroupBarrier();
    var total = shares[0];
    for (var other = 1u; other < me.subgroups; other++) { total += shares[other]; }
    workgroupBarrier();
    return total;
    {% else %}
    shares[me.thread] = value;
    for (var half = LANES / 2u; half > 0u; half >>= 1u) {
        workgroupBarrier();
        if me.lane < half { shares[me.thread] = {{ combine }}(shares[me.thread], shares[me.thread + half * LANE_GAP]); }
    }
    workgroupBarrier();
    let total = shares[me.thread - me.lane * LANE_GAP];
    workgroupBarrier();
    return total;
    {% endif %}
}
{% endfor %}
