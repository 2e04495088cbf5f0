// Activations that multiply x by a smooth step of x, and their slopes. Each takes one exponential and one reciprocal.
//   GELU:       x·Φ(x)
//   its cousin: x·σ(2·√(2/π)·(x + 0.044715·x³)), which is the form with tanh
//   SiLU:       x·σ(x)
//   hard swish: x·clamp(x/6 + 1/2, 0, 1)

struct SmoothStep { height: f32, slope: f32 }

// Φ, by formula 26.2.17 of Abramowitz and Stegun, which is good to 7.5e-8.
fn normal_step(x: f32) -> SmoothStep {
    let density = 0.39894228 * exp2(-0.72134752 * x * x);
    let t = 1.0 / (1.0 + 0.2316419 * abs(x));
    let tail = density * t * (0.31938153 + t * (-0.35656378 + t * (1.7814779 + t * (-1.821256 + t * 1.3302745))));
    return SmoothStep(select(1.0 - tail, tail, x < 0.0), density);
}

fn logistic_step(x: f32) -> SmoothStep {
    let e = exp(-abs(x));
    let upper = 1.0 / (1.0 + e);
    return SmoothStep(select(upper, e * upper, x < 0.0), e * upper * upper);
}

fn cubic_step(x: f32) -> SmoothStep {
    let inner = logistic_step(x * (1.5957691 + 0.071354816 * x * x));
    return SmoothStep(inner.height, inner.slope * (1.5957691 + 0.21406445 * x * x));
}

{% for name, step in [("gelu", "normal_step"), ("gelu_tanh", "cubic_step"), ("silu", "logistic_step")] %}
fn {{ name }}(x: f32) -> f32 { return x * {{ step }}(x).height; }

fn {{ name }}_slope(x: f32) -> f32 {
    let at = {{ step }}(x);
    return at.height + x * at.slope;
}
{% endfor %}

fn hard_swish(x: f32) -> f32 { return x * clamp(x * (1.0 / 6) + 0.5, 0.0, 1.0); }
fn hard_swish_slope(x: f32) -> f32 { return select(select(x * (1.0 / 3) + 0.5, 1.0, x > 3.0), 0.0, x < -3.0); }
