// Takes an invocation's RESULTS through the fused expression. This is part of a function's body, which has named them
// `result0` and so on, and in which `spot(own, n)` says where the nth goes. The whole workgroup must get here.
// The operands of several results are fetched before any is stored. A load behind a store, which a branch guards at
// the edges, would have to wait for the memory each time.
{% set together = 4 if WIDTH == 4 else 16 %}
{% for word in range(RESULTS) | batch(32 // WIDTH) %}
{
    var bits = vec4u();
    {% for round in word | batch(together) %}
    {% for n in round %}
    let spot{{ n }} = spot(own, {{ n }}u);
    let operands{{ n }} = fetch_operands(spot{{ n }});
    {% endfor %}
    {% for n in round %}
    bits |= finish_with(spot{{ n }}, result{{ n }}, operands{{ n }}) << vec4u({{ (n - word[0]) * WIDTH }}u);
    {% endfor %}
    {% endfor %}
    {% if MASKS %}
    let place = thread % WORD_TEAM;
    let word = spot(own, {{ word[0] }}u + place);
    store_masks(thread, bits, word.index / 32u, word.live & (place < {{ word | length }}u));
    {% endif %}
}
{% endfor %}
