// What IEEE 754 promises and GPUs do not: infinities and NaN, whole results that are whole, and rounding to halves.

{% include "native.wgsl" %}

// Under fast math, which Metal always uses, a compiler may assume that no number is infinite or NaN, and drop what it
// can show to make or test one. It cannot know that this is 0: `group_index` sets it from the grid's third axis.
var<private> hidden_zero: u32;

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits | hidden_zero); }
fn infinity() -> f32 { return from_bits(0x7f800000u); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & (0x7fffffffu | hidden_zero); }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn non_finite(x: f32) -> f32 { return f32(magnitude_bits(x) >= 0x7f800000u); }

// A quotient or a root may be a few ulps off. That must not happen to a whole one, or floor(41 / 41) would be 0.
fn divide(a: f32, b: f32) -> f32 {
    let estimate = native_divide(a, b);
    let whole = round(estimate);
    return select(estimate, whole, whole * b == a);
}

fn square_root(x: f32) -> f32 {
    let estimate = native_sqrt(x);
    let whole = round(estimate);
    return select(estimate, whole, whole * whole == x);
}

// The quotient of two whole numbers, rounded towards zero.
fn quotient(a: f32, b: f32) -> f32 {
    let fits = b != 0.0 && abs(a) < 2147483648.0 && abs(b) < 2147483648.0;
    return select(trunc(native_divide(a, b)), f32(i32(a) / select(1, i32(b), fits)), fits);
}

{% if half %}
// Direct3D converts towards zero, which biases every number and turns an overflow into 65,504, where the loss scale
// would not see it. So the bits are rounded first, and the conversion has nothing left to drop.
fn to_half(x: f32) -> f16 {
    let magnitude = magnitude_bits(x);
    let nearest = (magnitude + 0x1000u) & 0xffffe000u;
    let rounded = select(nearest, max(magnitude, 0x7f800000u), magnitude >= 0x477ff000u);
    return native_half(bitcast<f32>(rounded | (bitcast<u32>(x) & 0x80000000u)));
}

fn to_halves(x: vec4f) -> vec4<f16> { return vec4(to_half(x.x), to_half(x.y), to_half(x.z), to_half(x.w)); }
{% endif %}
