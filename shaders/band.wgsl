// Several narrow kernels in one dispatch, as in a small dense network or a recurrent layer.
// A workgroup takes BLOCK_ROWS of the ROWS through each stage in turn, through a loop's iterations, and if the stages
// are a whole step, through many steps. What passes from one invocation to another lies in workgroup memory, so the
// workgroup's own barriers are all that it needs. Element n of a block always belongs to invocation n % THREADS.
//
// Its indices are not clamped for it, as other shaders' are, so none may depend on data without a test.
//
// A stage or a tensor with fewer rows than the band has a `share` above 1: that many of the band's rows share one of
// its own. Each workgroup among them computes that row, and the first stores it.

var<workgroup> locals: array<f32, LOCALS>;
{% if LOCAL_WORDS %}
var<workgroup> local_masks: array<atomic<u32>, LOCAL_WORDS>;
{% endif %}

var<private> first_row: u32;
var<private> step_index: u32;

// The first of the workgroup's elements, and their number, in something that has `row_len` in each of its rows.
fn block_start(share: u32, row_len: u32) -> u32 { return first_row / share * row_len; }
fn block_len(share: u32, row_len: u32) -> u32 {
    let rows = {{ "BLOCK_ROWS" if ROWS % BLOCK_ROWS == 0 else "min(BLOCK_ROWS, ROWS - first_row)" }};
    return select(1u, rows, share == 1u) * row_len;
}

// The stages reach each tensor through `read` and `write` with its number. `fetch` and `store` reach its buffer.
{% for t in tensors %}
{% set n = loop.index0 %}
{% set local = t.at ~ "u + i - block_start(" ~ t.share ~ "u, " ~ t.row_len ~ "u)" %}
{% set in_buffer = "step_index * " ~ t.len ~ "u + i" if t.is_history else "i" %}
{% if t.home == "constants" %}
fn read{{ n }}(i: u32) -> f32 { return constants({{ t.at }}u + i); }
{% elif t.home == "locals" %}
fn read{{ n }}(i: u32) -> f32 { return locals[{{ local }}]; }
fn write{{ n }}(i: u32, value: f32) { locals[{{ local }}] = value; }
{% elif t.home == "masks" %}
fn read{{ n }}(i: u32) -> f32 { return read_local_bit({{ local }}); }
fn write{{ n }}(i: u32, value: f32) { write_local_bit({{ local }}, value); }
{% else %}
{% if t.is_read %}
fn read{{ n }}(i: u32) -> f32 { return fetch{{ n }}({{ in_buffer }}); }
{% endif %}
{% if t.is_stored %}
fn write{{ n }}(i: u32, value: f32) { if first_row % {{ t.share }}u == 0u { store{{ n }}({{ in_buffer }}, value); } }
{% endif %}
{% endif %}
{% endfor %}

{% if LOCAL_WORDS %}
fn read_local_bit(at: u32) -> f32 { return f32((atomicLoad(&local_masks[at / 32u]) >> (at % 32u)) & 1u); }

// No other invocation touches this bit, so flipping it if it differs is exact whatever the order.
fn write_local_bit(at: u32, value: f32) {
    if read_local_bit(at) != f32(value != 0.0) { atomicXor(&local_masks[at / 32u], 1u << (at % 32u)); }
}
{% endif %}

{# Runs its body for each element `i` of the workgroup's block that is this invocation's. It is the block's `n`th. #}
{% macro each_element(share, row_len) %}
    for (var n = thread; n < block_len({{ share }}u, {{ row_len }}u); n += THREADS) {
        let i = block_start({{ share }}u, {{ row_len }}u) + n;
        {{- caller() }}
    }
{% endmacro %}

{% for s in stages if s.kind != "begin" and s.kind != "end" %}
fn stage{{ s.id }}(thread: u32) {
    {% if s.kind == "dense" %}
    // An invocation sums one split of the depth, for a few rows and four columns. The weights are [depth][vector].
    for (var item = thread; item < {{ s.splits * s.block_rows // s.own_rows * s.vectors }}u; item += THREADS) {
        let vector = item % {{ s.vectors }}u;
        let row = item / {{ s.vectors }}u % {{ s.block_rows // s.own_rows }}u * {{ s.own_rows }}u;
        let split = item / {{ s.block_rows // s.own_rows * s.vectors }}u;
        {% for r in range(s.own_rows) %}
        let row{{ r }} = block_start({{ s.share }}u, {{ s.row_len // s.columns }}u) + row + {{ r }}u;
        let start{{ r }} = {{ "row" ~ r if ROWS % BLOCK_ROWS == 0 else "min(row" ~ r ~ ", " ~ (s.rows - 1) ~ "u)" }} * {{ s.depth }}u + split * {{ s.span }}u;
        var sum{{ r }} = vec4f(0.0);
        {% endfor %}
        let first_weight = {{ s.first_weight // 4 }}u + split * {{ s.span * s.vectors }}u + vector;
        for (var done = 0u; done < {{ s.span }}u; done += {{ s.unrolled }}u) {
            {% for j in range(s.unrolled) %}
            let weights{{ j }} = weights((first_weight + (done + {{ j }}u) * {{ s.vectors }}u) * 4u);
            {% endfor %}
            {% for j in range(s.unrolled) %}
            {% for r in range(s.own_rows) %}
            sum{{ r }} = fma(vec4f(left{{ s.id }}(start{{ r }} + done + {{ j }}u)), weights{{ j }}, sum{{ r }});
            {% endfor %}
            {% endfor %}
        }
        let at = {{ s.sums }}u + ((split * {{ s.block_rows }}u + row) * {{ s.vectors }}u + vector) * 4u;
        {% for r in range(s.own_rows) %}
        {% for j in range(4) %}
        locals[at + {{ 4 * r * s.vectors + j }}u] = sum{{ r }}[{{ j }}];
        {% endfor %}
        {% endfor %}
    }
    workgroupBarrier();
    {% call each_element(s.share, s.row_len) %}
        let at = {{ s.sums }}u + n / {{ s.columns }}u * {{ 4 * s.vectors }}u + n % {{ s.columns }}u;
        var sum = locals[at];
        {% if s.splits > 1 %}
        for (var split = 1u; split < {{ s.splits }}u; split++) { sum += locals[at + split * {{ 4 * s.vectors * s.block_rows }}u]; }
        {% endif %}
        finish{{ s.id }}(i, sum);
    {% endcall %}

    {% elif s.kind == "reduce" %}
    {% set start = "-infinity()" if s.largest else "0.0" %}
    {% set combine = "maximum" if s.largest else "plus" %}
    {% if s.splits > 1 %}
    // An invocation takes every so many terms of one result. Neighbours read neighbouring terms.
    for (var item = thread; item < block_len({{ s.share }}u, {{ s.row_len * s.splits }}u); item += THREADS) {
        let outer = block_start({{ s.share }}u, {{ s.row_len // s.inner }}u) + item / {{ s.inner * s.splits }}u;
        var part = {{ start }};
        for (var k = item / {{ s.inner }}u % {{ s.splits }}u; k < {{ s.depth }}u; k += {{ s.splits }}u) {
            part = {{ combine }}(part, term{{ s.id }}((outer * {{ s.depth }}u + k) * {{ s.inner }}u + item % {{ s.inner }}u));
        }
        locals[{{ s.sums }}u + item] = part;
    }
    workgroupBarrier();
    {% endif %}
    {% call each_element(s.share, s.row_len) %}
        var total = {{ start }};
        {% if s.splits > 1 %}
        let at = {{ s.sums }}u + n / {{ s.inner }}u * {{ s.inner * s.splits }}u + n % {{ s.inner }}u;
        for (var k = 0u; k < {{ s.splits }}u; k++) { total = {{ combine }}(total, locals[at + k * {{ s.inner }}u]); }
        {% else %}
        let at = i / {{ s.inner }}u * {{ s.inner * s.depth }}u + i % {{ s.inner }}u;
        for (var k = 0u; k < {{ s.depth }}u; k++) { total = {{ combine }}(total, term{{ s.id }}(at + k * {{ s.inner }}u)); }
        {% endif %}
        finish{{ s.id }}(i, total);
    {% endcall %}

    {% elif s.kind == "concat" %}
    {% for part in s.parts %}
    {% set name = "part" ~ s.id ~ "_" ~ loop.index0 %}
    {% call each_element(s.share, part.row_len) %}
        finish{{ s.id }}(i / {{ part.columns }}u * {{ s.columns }}u + {{ part.first }}u + i % {{ part.columns }}u, {{ name }}(i));
    {% endcall %}
    {% endfor %}

    {% else %}
    {% call each_element(s.share, s.row_len) %}
        {% if s.kind == "gather" %}
        let outer = i / {{ s.inner * s.picks }}u;
        let row = indices{{ s.id }}(outer % {{ s.lists }}u * {{ s.picks }}u + i / {{ s.inner }}u % {{ s.picks }}u) - f32({{ s.first }}u);
        let inside = row >= 0.0 && row < f32({{ s.table_rows }}u) && !is_nan(row);
        let picked = table{{ s.id }}((outer * {{ s.table_rows }}u + u32(select(0.0, row, inside))) * {{ s.inner }}u + i % {{ s.inner }}u);
        finish{{ s.id }}(i, select(0.0, picked, inside));
        {% elif s.kind == "stack" %}
        stack{{ s.id }}(min(u32(counter{{ s.id }}(0u)), {{ s.last }}u) * {{ s.len }}u + i, row{{ s.id }}(i));
        {% else %}
        finish{{ s.id }}(i, 0.0);
        {% endif %}
    {% endcall %}
    {% endif %}
}
{% endfor %}

fn plus(a: f32, b: f32) -> f32 { return a + b; }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    // The uniformity of a private variable cannot be proved, so the test is made on the value itself.
    let first = group_index(group) * BLOCK_ROWS;
    if first >= ROWS { return; }
    first_row = first;
    {% for t in tensors %}
    {% set number = loop.index0 %}
    {% if t.home in ["locals", "masks"] and t.is_loaded %}
    {% call each_element(t.share, t.row_len) %} write{{ number }}(i, fetch{{ number }}(i)); {% endcall %}
    {% endif %}
    {% endfor %}
    workgroupBarrier();

    {% if repeats %}
    let steps = step_count(0u);
    for (var step = 0u; step < steps; step++) {
    step_index = step;
    {% endif %}
    {% for s in stages %}
    {% if s.kind == "begin" %}
    for (var iteration{{ s.id }} = 0u; iteration{{ s.id }} < {{ s.iterations }}u; iteration{{ s.id }}++) {
    {% elif s.kind == "end" %}
    }
    {% else %}
    stage{{ s.id }}(thread);
    workgroupBarrier();
    {% endif %}
    {% endfor %}
    {% if repeats %}
    }
    {% endif %}

    {% for t in tensors %}
    {% set number = loop.index0 %}
    {% if t.home in ["locals", "masks"] and t.is_stored %}
    {% call each_element(t.share, t.row_len) %} if first_row % {{ t.share }}u == 0u { store{{ number }}(i, read{{ number }}(i)); } {% endcall %}
    {% endif %}
    {% endfor %}
}
