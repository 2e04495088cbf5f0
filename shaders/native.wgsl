// What hardware may do loosely. Only exact.wgsl calls these, and the tests swap this file for a careless GPU's.

fn native_divide(a: f32, b: f32) -> f32 { return a / b; }
fn native_sqrt(x: f32) -> f32 { return sqrt(x); }
{% if half %}
fn native_half(x: f32) -> f16 { return f16(x); }
{% endif %}
