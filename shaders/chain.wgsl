// Several narrow kernels in one dispatch, as in a small dense network. An invocation takes one row through each stage
// in turn, and so needs no barrier. All invocations read the same weights at the same time.
// The loops are short and of fixed length, so a driver can unroll them and keep private tensors in registers.

var<private> own_row: u32;

{% if row_file %}
{% include row_file %}
{% endif %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    own_row = group_index(group) * THREADS + thread;
    if own_row >= ROWS { return; }
    {% for stage in stages %}
    {% set vectors = (stage.width + 3) // 4 %}
    {
        let first = own_row * {{ stage.width }}u;
        {% if stage.kind == "dense" %}
        {% for c in range(vectors) %}
        var sum{{ c }} = vec4f();
        {% endfor %}
        for (var k = 0u; k < {{ stage.depth }}u; k++) {
            let left = vec4f(left{{ loop.index0 }}(own_row * {{ stage.depth }}u + k));
            {% for c in range(vectors) %}
            sum{{ c }} = fma(left, weights({{ stage.first + 4 * c }}u + k * {{ 4 * vectors }}u), sum{{ c }});
            {% endfor %}
        }
        var sums = array({% for c in range(vectors) %}sum{{ c }}, {% endfor %});
        for (var n = 0u; n < {{ stage.width }}u; n++) { {{ stage.finish }}(first + n, sums[n / 4u][n % 4u]); }
        {% elif stage.kind == "row" %}
        compute(Member(), Share(own_row, first, first + LEN));
        {% elif stage.kind == "map" %}
        for (var n = 0u; n < {{ stage.width }}u; n++) { {{ stage.finish }}(first + n, 0.0); }
        {% else %}
        var total = {{ "-infinity()" if stage.kind == "largest" else "0.0" }};
        for (var k = 0u; k < {{ stage.depth }}u; k++) {
            let term = term{{ loop.index0 }}(own_row * {{ stage.depth }}u + k);
            total = {{ "maximum(total, term)" if stage.kind == "largest" else "total + term" }};
        }
        {{ stage.finish }}(first, total);
        {% endif %}
    }
    {% endfor %}
}
