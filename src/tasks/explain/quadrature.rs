//! Gauss-Legendre quadrature on 0..1.

use std::f64::consts::PI;

/// `n` points with their weights, which integrate a polynomial of degree below `2n` exactly.
pub(super) fn gauss_legendre(n: usize) -> Vec<(f64, f64)> {
    // Legendre's polynomial of degree n and its slope, by Bonnet's recursion. Its factors are the same for every x.
    let factors: Vec<_> = (0..n).map(|k| k as f64).map(|k| ((2.0 * k + 1.0) / (k + 1.0), k / (k + 1.0))).collect();
    let legendre = |x: f64| {
        let next = |(last, p): (f64, f64), &(of_p, of_last): &(f64, f64)| (p, of_p * x * p - of_last * last);
        let (last, p) = factors.iter().fold((0.0, 1.0), next);
        (p, n as f64 * (x * p - last) / (x * x - 1.0))
    };
    let point = |index: usize| {
        // Newton's method doubles the right digits of this estimate in each round. There are two at least.
        let mut x = (PI * (index as f64 + 0.75) / (n as f64 + 0.5)).cos();
        let (mut p, mut slope) = legendre(x);
        for _ in 0..5 {
            if (p / slope).abs() < f64::EPSILON {
                break;
            }
            x -= p / slope;
            (p, slope) = legendre(x);
        }
        ((1.0 - x) / 2.0, 1.0 / ((1.0 - x * x) * slope.powi(2)))
    };
    // Each point takes time in proportion to n. The upper half mirrors the lower.
    let lower: Vec<_> = (0..n.div_ceil(2)).map(point).collect();
    let upper = lower[..n / 2].iter().rev().map(|&(place, weight)| (1.0 - place, weight));
    lower.iter().copied().chain(upper).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn powers_are_integrated_exactly() {
        for n in [1, 2, 7, 50, 500] {
            let points = super::gauss_legendre(n);
            for degree in [0, 1, n as i32, 2 * n as i32 - 1] {
                let sum: f64 = points.iter().map(|(x, weight)| weight * x.powi(degree)).sum();
                assert!((sum * f64::from(degree + 1) - 1.0).abs() < 1e-10, "{n} points, degree {degree}: {sum}");
            }
        }
    }
}
