// The frame of every shader: the host's constants, the bindings with their accessors, the fused expressions, and
// then the kernel's own file. Double braces and percent signs are MiniJinja, which unrolls loops and picks variants.
{% if half %}
enable f16;
{% endif %}
{% if cooperative %}
enable wgpu_cooperative_matrix;
// naga does not know that a test of the subgroup's number takes whole subgroups the same way.
diagnostic(off, derivative_uniformity);
{% endif %}

{% for name, value in constants %}
const {{ name }} = {{ value }};
{% endfor %}

// What one invocation makes at a time: a number, or four neighbours.
// Its zero is `Value(0.0)`: for `Value()`, naga's HLSL defines a helper twice.
alias Value = {{ "vec4f" if WIDTH == 4 else "f32" }};

// Where a result goes: its index in the kernel's tensor, its column, and whether it lies inside the tensor at all.
struct Spot { index: u32, column: u32, live: bool }

{% for binding in bindings %}
@group(0) @binding({{ loop.index0 }}) var<storage, {{ binding.access }}> buffer{{ loop.index0 }}: array<{{ binding.element }}>;
{% endfor %}

{% for a in accessors %}
{% set b = "buffer" ~ a.binding %}
{% set vector = "vec4<" ~ a.scalar ~ ">" %}
{% if a.bits and a.writes %}
// No other invocation touches these bits, so flipping those that differ is exact whatever the order.
fn {{ a.name }}(i: u32, value: {{ a.type }}) {
    let set_bits = {{ "dot(vec4u(value != vec4f()), vec4u(1, 2, 4, 8))" if a.width == 4 else "u32(value != 0.0)" }};
    let changed = ((atomicLoad(&{{ b }}[i / 32u]) >> (i % 32u)) ^ set_bits) & {{ 15 if a.width == 4 else 1 }}u;
    if changed != 0u { atomicXor(&{{ b }}[i / 32u], changed << (i % 32u)); }
}
{% elif a.bits and a.width == 4 %}
fn {{ a.name }}(i: u32) -> vec4f { return vec4f((vec4u({{ b }}[i / 32u] >> (i % 32u)) & vec4u(1, 2, 4, 8)) != vec4u()); }
{% elif a.bits %}
{% set word = "atomicLoad(&" ~ b ~ "[i / 32u])" if a.scalar == "atomic<u32>" else b ~ "[i / 32u]" %}
fn {{ a.name }}(i: u32) -> f32 { return f32(({{ word }} >> (i % 32u)) & 1u); }
{% elif a.writes and a.in_vectors %}
fn {{ a.name }}(i: u32, value: vec4f) { {{ b }}[i / 4u] = {{ "to_halves(value)" if a.scalar == "f16" else "value" }}; }
{% elif a.writes %}
fn {{ a.name }}(i: u32, value: {{ a.type }}) {
    {% for j in range(a.width) %}
    {{ b }}[i + {{ j }}u] = {{ "to_half" if a.scalar == "f16" else a.scalar }}(value{{ "[" ~ j ~ "]" if a.width == 4 else "" }});
    {% endfor %}
}
{% elif a.in_vectors %}
fn {{ a.name }}(i: u32) -> {{ a.type }} { return {{ a.type }}({{ b }}[i / 4u]); }
{% elif a.width == 4 %}
fn {{ a.name }}(i: u32) -> {{ a.type }} { return {{ a.type }}({{ vector }}({{ b }}[i], {{ b }}[i + 1u], {{ b }}[i + 2u], {{ b }}[i + 3u])); }
{% else %}
fn {{ a.name }}(i: u32) -> {{ a.type }} { return {{ a.type }}({{ b }}[i]); }
{% endif %}
{% endfor %}

// Grids are folded into two axes, because one holds only 65,535 workgroups.
// Every entry point calls this first.
fn group_index(id: vec3u) -> u32 {
    hidden_zero = id.z;
    return id.y * GRID_WIDTH + id.x;
}

{% include "exact.wgsl" %}
{% if needs_sine %}
{% include "sine.wgsl" %}
{% endif %}
{% include "functions.wgsl" %}
{% include "relu.wgsl" %}
{% include "activations.wgsl" %}
{% include "adam.wgsl" %}
{% if MASKS %}
{% include "masks.wgsl" %}
{% endif %}

{% for function in generated %}
{{ function }}
{% endfor %}

{% include kernel %}
