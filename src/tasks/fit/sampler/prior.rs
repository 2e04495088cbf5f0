//! What is known of one unknown before the measurements, and the normal distribution's functions.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use crate::search::Rng;

/// Uniform between the limits, or a normal distribution that is cut off at them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prior {
    pub low: f64,
    pub high: f64,
    pub normal: Option<Normal>,
    /// Whether the unknown is the coordinate rounded. The density is then flat around each whole number, so that the
    /// highest point is that of the likeliest number, and not the edge of another.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Normal {
    pub mean: f64,
    pub std: f64,
}

impl Prior {
    pub fn range(&self) -> f64 {
        self.high - self.low
    }

    /// Within the limits, and up to a constant.
    pub fn log_density(&self, x: f64) -> f64 {
        let Some(Normal { mean, std }) = self.normal else { return 0.0 };
        if !self.is_whole {
            return -0.5 * ((x - mean) / std).powi(2);
        }
        let distance = (self.whole(x) - mean).abs();
        let [near, far] = [distance - 0.5, distance + 0.5].map(|edge| edge / std);
        // Far out the share underflows, and the density at the far edge stands in for it.
        let least = -0.5 * far * far - (std * TAU.sqrt()).ln();
        (normal_share(-near) - normal_share(-far)).ln().max(least)
    }

    fn whole(&self, x: f64) -> f64 {
        x.round().clamp(self.low + 0.5, self.high - 0.5)
    }

    /// The share of the prior that lies between `x` and one of the limits, which is the same limit for every `x`.
    pub fn share_up_to(&self, x: f64) -> f64 {
        let Some(normal) = self.normal else { return (x - self.low) / self.range() };
        let tail = |x: f64| normal_share(self.side(normal) * (x - normal.mean) / normal.std);
        let mut below = tail(x);
        if self.is_whole {
            let edge = self.whole(x) - 0.5;
            below = tail(edge) + (x - edge) * (tail(edge + 1.0) - tail(edge));
        }
        (below - tail(self.low)) / (tail(self.high) - tail(self.low))
    }

    pub fn draw(&self, rng: &mut Rng) -> f64 {
        let Some(normal) = self.normal else { return self.low + self.range() * f64::from(rng.uniform()) };
        let x = self.draw_normal(normal, rng);
        if self.is_whole { self.whole(x) - 0.5 + f64::from(rng.uniform()) } else { x }
    }

    fn draw_normal(&self, normal: Normal, rng: &mut Rng) -> f64 {
        let first_try = normal.mean + normal.std * f64::from(rng.normal());
        if (self.low..=self.high).contains(&first_try) {
            return first_try;
        }
        let side = self.side(normal);
        let [from, to] = [self.low, self.high].map(|limit| normal_share(side * (limit - normal.mean) / normal.std));
        let score = normal_quantile(from + (to - from) * f64::from(rng.uniform()));
        (normal.mean + side * normal.std * score).clamp(self.low, self.high)
    }

    /// The sign that puts the limits into the lower tail, where shares keep their digits.
    fn side(&self, normal: Normal) -> f64 {
        if normal.mean < self.low { -1.0 } else { 1.0 }
    }
}

/// Φ, the standard normal distribution function.
fn normal_share(score: f64) -> f64 {
    0.5 * libm::erfc(-score * FRAC_1_SQRT_2)
}

/// The inverse of Φ, for a share between 0 and 1.
pub(crate) fn normal_quantile(share: f64) -> f64 {
    if share > 0.5 {
        return -normal_quantile(1.0 - share);
    }
    // Newton's method on log Φ, which is concave. From this start, which is too low, it never overshoots.
    let mut score = -(-2.0 * share.ln()).sqrt();
    for _ in 0..5 {
        let below = normal_share(score);
        let density = (-0.5 * score * score).exp() / TAU.sqrt();
        score += (share / below).ln() * below / density;
    }
    score
}
