//! Gauss-Legendre quadrature on the unit interval.

use std::f64::consts::PI;

/// From a good first guess each step doubles the correct digits, so this many are ample.
const NEWTON_STEPS: usize = 8;
/// At π, the next term of the cosine's series is below 1e-19.
const COSINE_TERMS: u32 = 15;

/// A place at which to evaluate the integrand, and its weight in the integral.
#[derive(Clone, Copy)]
pub struct QuadraturePoint {
    pub t: f64,
    pub weight: f64,
}

/// The rule of `n_points`, which is exact for polynomials of a degree below `2 * n_points`.
/// Its points are the roots of a Legendre polynomial, moved from `[-1, 1]` to `[0, 1]`.
pub fn gauss_legendre(n_points: usize) -> Vec<QuadraturePoint> {
    let point = |index: usize| {
        // This is the usual first guess at a root, which Newton's method then refines.
        let mut x = cos(PI * (index as f64 + 0.75) / (n_points as f64 + 0.5));
        let mut last_slope = 1.0;
        for _ in 0..NEWTON_STEPS {
            let (value, slope) = legendre(n_points, x);
            x -= value / slope;
            last_slope = slope;
        }
        let weight = 1.0 / ((1.0 - x * x) * last_slope * last_slope);
        QuadraturePoint { t: (1.0 - x) / 2.0, weight }
    };
    (0..n_points).map(point).collect()
}

/// The cosine from 0 to π by its Taylor series, which has the same bits on every platform.
fn cos(angle: f64) -> f64 {
    let orders = (1..=COSINE_TERMS).rev().map(|term| f64::from(2 * term));
    orders.fold(1.0, |rest, order| 1.0 - rest * angle * angle / (order * (order - 1.0)))
}

/// The value and the slope at `x` of the Legendre polynomial of a degree, by Bonnet's recursion.
fn legendre(degree: usize, x: f64) -> (f64, f64) {
    let mut previous = 1.0;
    let mut value = x;
    for n in (1..degree).map(|n| n as f64) {
        let next = ((2.0 * n + 1.0) * x * value - n * previous) / (n + 1.0);
        previous = value;
        value = next;
    }
    let slope = degree as f64 * (x * value - previous) / (x * x - 1.0);
    (value, slope)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn powers_integrate_exactly() {
        for n_points in [1, 3, 12, 300] {
            let rule = gauss_legendre(n_points);
            for power in [0, 1, 2 * n_points as i32 - 1] {
                let integral: f64 =
                    rule.iter().map(|point| point.weight * point.t.powi(power)).sum();
                assert!((integral * f64::from(power + 1) - 1.0).abs() < 1e-11);
            }
        }
    }
}
