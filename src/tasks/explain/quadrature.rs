//! Gauss-Legendre quadrature on 0..1.

use std::f64::consts::PI;

/// `n` points with their weights, which integrate a polynomial of degree below `2n` exactly.
pub(super) fn gauss_legendre(n: usize) -> Vec<(f64, f64)> {
    // Legendre's polynomial of degree n and its slope, by Bonnet's recursion.
    let legendre = |x: f64| {
        let next = |(last, p): (f64, f64), k: f64| (p, ((2.0 * k + 1.0) * x * p - k * last) / (k + 1.0));
        let (last, p) = (0..n).map(|k| k as f64).fold((0.0, 1.0), next);
        (p, n as f64 * (x * p - last) / (x * x - 1.0))
    };
    let point = |index: usize| {
        // Newton's method doubles the two right digits of this estimate in each round.
        let mut x = (PI * (index as f64 + 0.75) / (n as f64 + 0.5)).cos();
        for _ in 0..5 {
            let (p, slope) = legendre(x);
            x -= p / slope;
        }
        ((1.0 - x) / 2.0, 1.0 / ((1.0 - x * x) * legendre(x).1.powi(2)))
    };
    (0..n).map(point).collect()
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
