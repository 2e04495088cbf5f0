// Hands C[batch, m, n .. n + 4] to the fused expression.

const PADDED_COLUMNS = (COLUMNS + 3u) / 4u * 4u;

{% if finishes %}
fn store_result(batch: u32, m: u32, n: u32, sums: vec4f) {
    let first = out_row(batch, m) + n;
    {% if WIDTH == 4 %}
    finish(first, sums);
    {% else %}
    for (var j = 0u; j < min(4u, COLUMNS - n); j++) { finish(first + j, sums[j]); }
    {% endif %}
}
{% endif %}
