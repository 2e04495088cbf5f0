// A kernel that is only its fused element-wise expression, or that applies it to what an earlier dispatch has made.

fn compute(i: u32) { finish(i, {{ "core(i)" if has_core else "Value(0.0)" }}); }

{% include "each.wgsl" %}
