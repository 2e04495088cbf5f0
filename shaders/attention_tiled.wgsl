// Attention's two products by plain multiply-adds; see attention.wgsl.
// An invocation keeps 4 × 4 sums in registers, and the operands pass through workgroup memory 16 steps at a time.
// Nothing is fetched ahead, because the backward pass has no registers to spare.

{% for own, other, depth in comparisons %}
fn {{ own }}_by_{{ other }}(me: Place, first: u32) -> Sums {
    // Four invocations fetch the 16 steps of one row. Past the last row, the last is read again.
    let part = me.thread % 4u;
    let row = me.thread / 4u;
    {% for i in range(16 // ACROSS) %}
    let own_start{{ i }} = {{ own }}_row(me.head, min(me.first + row + {{ i * THREADS // 4 }}u, OWN - 1u));
    {% endfor %}
    {% for i in range(16 // DOWN) %}
    let other_start{{ i }} = {{ other }}_row(me.head, min(first + row + {{ i * THREADS // 4 }}u, OTHERS - 1u));
    {% endfor %}
    var sums = no_sums();
    // `first` is a multiple of 16. Given a constant bound, Mesa's compiler for Apple GPUs unrolls the loop and spills.
    for (var done = 0u; done < {{ depth }}u + first % 16u; done += 16u) {
        let column = done + 4u * part;
        {% for i in range(16 // ACROSS) %}
        own_slab[me.thread / 16u + {{ i * THREADS // 16 }}u][me.thread % 16u] = {{ own }}_vector(own_start{{ i }}, column);
        {% endfor %}
        {% for i in range(16 // DOWN) %}
        other_slab[{{ i }}][row / ACROSS * 4u + part][row % ACROSS] = {{ other }}_vector(other_start{{ i }}, column);
        {% endfor %}
        workgroupBarrier();
        {% for k in range(4) %}
        {
            {% for n in range(4) %}
            let a{{ n }} = own_slab[me.y][{{ 4 * n + k }}];
            {% endfor %}
            {% for c in range(4) %}
            let b{{ c }} = other_slab[{{ (4 * c + k) // DOWN }}][{{ (4 * c + k) % DOWN }}][me.x];
            {% for j in ["x", "y", "z", "w"] %}
            sums.v{{ c }} = fma(vec4f(a0.{{ j }}, a1.{{ j }}, a2.{{ j }}, a3.{{ j }}), vec4f(b{{ c }}.{{ j }}), sums.v{{ c }});
            {% endfor %}
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }
    return sums;
}
{% endfor %}

{% for other in summed %}
fn add_{{ other }}(me: Place, first: u32, weights: Sums, first_column: u32, before: Sums) -> Sums {
    let column = first_column + 4u * me.x;
    var sums = before;
    let slabs = (min(BLOCK, OTHERS - first) + 15u) / 16u;
    for (var slab = 0u; slab < slabs; slab++) {
        {% for i in range(16 // DOWN) %}
        let row{{ i }} = min(first + 16u * slab + {{ i * DOWN }}u + me.y, OTHERS - 1u);
        other_slab[{{ i }}][me.y][me.x] = {{ other }}_vector({{ other }}_row(me.head, row{{ i }}), column);
        {% endfor %}
        {% for c in range(4) %}
        if slab == {{ c * ACROSS // 16 }}u { own_slab[me.y][{{ c * ACROSS % 16 }}u + me.x] = weights.v{{ c }}; }
        {% endfor %}
        workgroupBarrier();
        {% for k in range(16) %}
        {
            let weight = own_slab[me.y][{{ k }}];
            let term = other_slab[{{ k // DOWN }}][{{ k % DOWN }}][me.x];
            {% for r in range(4) %}
            sums.v{{ r }} = fma(vec4f(weight[{{ r }}]), term, sums.v{{ r }});
            {% endfor %}
        }
        {% endfor %}
        workgroupBarrier();
    }
    return sums;
}
{% endfor %}
