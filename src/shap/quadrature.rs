//! Gauss-Legendre quadrature on the unit interval.

/// The places and weights of the rule of `n_points`, which is exact below degree `2 * n_points`.
pub fn rule(n_points: usize) -> Vec<(f64, f64)> {
    let n = n_points as f64;
    let point = |at: usize| {
        let (mut x, mut slope) =
            ((std::f64::consts::PI * (at as f64 + 0.75) / (n + 0.5)).cos(), 1.0);
        // From this start, Newton's method doubles the correct digits of the polynomial's root each time.
        for _ in 0..8 {
            let (value, before) = (1..n_points).fold((x, 1.0), |(value, before), degree| {
                let degree = degree as f64;
                (((2.0 * degree + 1.0) * x * value - degree * before) / (degree + 1.0), value)
            });
            slope = n * (x * value - before) / (x * x - 1.0);
            x -= value / slope;
        }
        ((1.0 - x) / 2.0, 1.0 / ((1.0 - x * x) * slope * slope))
    };
    (0..n_points).map(point).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn powers_integrate_exactly() {
        for n_points in [1, 3, 12, 300] {
            let rule = super::rule(n_points);
            for power in [0, 1, 2 * n_points as i32 - 1] {
                let integral: f64 = rule.iter().map(|(t, weight)| weight * t.powi(power)).sum();
                assert!((integral * f64::from(power + 1) - 1.0).abs() < 1e-11);
            }
        }
    }
}
