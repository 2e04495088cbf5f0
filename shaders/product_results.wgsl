// Where the results of a product go.

{% include "phases.wgsl" %}

// Partial sums are kept in rows of whole vectors.
const PADDED_COLUMNS = (COLUMNS + 3u) / 4u * 4u;

fn result_spot(batch: u32, m: u32, n: u32, live: bool) -> Spot {
    return Spot(first_result() + out_row(batch, m) + n, n, live & has_row(m));
}

{% if not in_rounds %}
// Hands four neighbouring sums to the fused expression.
fn store(spot: Spot, sums: vec4f) {
    if spot.live {
        {% if WIDTH == 4 %}
        finish(spot.index, sums);
        {% else %}
        for (var j = 0u; j < min(4u, COLUMNS - spot.column); j++) { finish(spot.index + j, sums[j]); }
        {% endif %}
    }
}
{% endif %}
