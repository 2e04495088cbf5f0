// A kernel that is only its fused element-wise expression.

fn compute(i: u32) { finish(i, Value()); }

{% include "each.wgsl" %}
