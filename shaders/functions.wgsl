// Element-wise functions that WGSL lacks, or that drivers compute too loosely or not for every argument.

fn maximum(a: f32, b: f32) -> f32 { return select(b, a, !is_nan(b) && (a > b || is_nan(a))); }
fn minimum(a: f32, b: f32) -> f32 { return select(b, a, !is_nan(b) && (a < b || is_nan(a))); }
fn choose(condition: f32, yes: f32, no: f32) -> f32 { return select(yes, no, condition == 0.0); }

fn expm1(x: f32) -> f32 {
    let series = x + x * x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x / 5040)))));
    return select(exp(x) - 1.0, series, abs(x) < 0.34);
}

// Near 0, twice the series of atanh(x / (2 + x)).
fn log1p(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let t = s * s;
    return select(log(1.0 + x), s * (2.0 + t * (2.0 / 3 + t * (2.0 / 5 + t * (2.0 / 7 + t * 2.0 / 9)))), abs(x) < 0.29);
}

// The built-in overflows on some drivers, and loses small arguments on others.
fn hyperbolic_tangent(x: f32) -> f32 {
    let e = expm1(-2.0 * abs(x));
    return select(-e, e, x < 0.0) / (e + 2.0);
}

// Each halving of the angle takes t to t / (1 + √(1 + t²)); after two, Taylor's series is enough.
fn arc_tangent(x: f32) -> f32 {
    var t = select(abs(x), 1.0 / abs(x), abs(x) > 1.0);
    t /= 1.0 + sqrt(1.0 + t * t);
    t /= 1.0 + sqrt(1.0 + t * t);
    let u = t * t;
    let small = 4.0 * t * (1.0 - u * (1.0 / 3 - u * (1.0 / 5 - u * (1.0 / 7 - u / 9))));
    let angle = select(small, 1.5707963 - small, abs(x) > 1.0);
    return select(angle, -angle, x < 0.0);
}

fn sigmoid(x: f32) -> f32 {
    let e = exp(-abs(x));
    return select(1.0, e, x < 0.0) / (1.0 + e);
}

fn softplus(x: f32) -> f32 { return relu(x) + log1p(exp(-abs(x))); }

// Taylor's series near 0; elsewhere formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7.
fn erf(x: f32) -> f32 {
    let u = x * x;
    let series = 1.1283792 * x * (1.0 - u * (1.0 / 3 - u * (1.0 / 10 - u * (1.0 / 42 - u * (1.0 / 216 - u / 1320)))));
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = t * (0.2548296 + t * (-0.28449672 + t * (1.4214138 + t * (-1.4531521 + t * 1.0614054)))) * exp(-u);
    return select(select(1.0 - tail, tail - 1.0, x < 0.0), series, abs(x) < 0.5);
}

// The built-in is undefined for a base that is negative or 0, and inexact for whole numbers.
fn power(base: f32, exponent: f32) -> f32 {
    if exponent == 0.0 { return 1.0; }
    if is_nan(exponent) { return select(exponent, 1.0, base == 1.0); }
    let count = abs(exponent);
    var size = pow(abs(base), exponent);
    if count < 32.0 && count == floor(count) {
        // By squaring, which is exact wherever float32 holds the result.
        var square = abs(base);
        var product = 1.0;
        for (var bit = 1u; bit < 32u; bit *= 2u) {
            product *= select(1.0, square, (u32(count) & bit) != 0u);
            square *= square;
        }
        size = select(product, divide(1.0, product), exponent < 0.0);
    }
    if base == 0.0 { size = select(infinity(), 0.0, exponent > 0.0); }
    if base < 0.0 && exponent != floor(exponent) { return from_bits(0x7fc00000u); }
    return select(size, -size, (bitcast<u32>(base) >> 31u) == 1u && fract(exponent / 2.0) == 0.5);
}

// MurmurHash3's finaliser.
fn scramble(bits: u32) -> u32 {
    var h = (bits ^ (bits >> 16u)) * 0x85ebca6bu;
    h = (h ^ (h >> 13u)) * 0xc2b2ae35u;
    return h ^ (h >> 16u);
}

fn random(key: f32, counter: f32) -> f32 {
    let bits = scramble(scramble(bitcast<u32>(key) + 0x9e3779b9u) ^ bitcast<u32>(counter));
    return (f32(bits >> 9u) + 0.5) / 8388608.0;
}
