//! A float sum whose bits do not depend on the order or the grouping of its terms.

use crate::numeric::math::{ROUNDER, at_least, exponent, power_of_two, to_int};
use crate::numeric::simd::vectorized;
use serde::{Deserialize, Serialize};

/// Terms are cut into digits of this many bits, at positions that are the same for every term.
const DIGIT_BITS: i64 = 50;
/// This many digits can be added without overflow.
const BATCH: usize = 4096;

/// The sums of the two highest digits that any term reaches: at least 50 bits of the largest term.
/// A term that is not finite makes the sum NaN.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ExactSum {
    position: i64,
    digits: [i128; 2],
    finite: bool,
}

impl Default for ExactSum {
    fn default() -> Self {
        Self { position: -19, digits: [0; 2], finite: true }
    }
}

impl ExactSum {
    pub fn of(terms: &[f64]) -> Self {
        terms.chunks(BATCH).map(|batch| vectorized!(Self::of_batch(batch))).sum()
    }

    #[inline(always)]
    fn of_batch(terms: &[f64]) -> Self {
        // The high halves of the bits order the magnitudes, and vectorise better than floats do.
        let top = terms.iter().fold(0, |top, term| top.max((term.abs().to_bits() >> 32) as u32));
        let top = f64::from_bits(u64::from(top) << 32);
        // With a bit to spare, every term rounds to zero in the digit above.
        let position = (exponent(at_least(top, 1e-280)) + 1).div_euclid(DIGIT_BITS);
        let scale = power_of_two(-position * DIGIT_BITS);
        let (mut high, mut low) = (0i64, 0i64);
        for term in terms {
            let rounded = term * scale + ROUNDER;
            let rest = term * scale - (rounded - ROUNDER);
            high = high.wrapping_add(to_int(term * scale));
            low = low.wrapping_add(to_int(rest * power_of_two(DIGIT_BITS)));
        }
        Self { position, digits: [high.into(), low.into()], finite: top.is_finite() }
    }

    pub fn value(self) -> f64 {
        let [high, low] = self.digits.map(|digit| digit as f64);
        let total =
            (high + low * power_of_two(-DIGIT_BITS)) * power_of_two(self.position * DIGIT_BITS);
        if self.finite { total } else { f64::NAN }
    }
}

impl std::ops::Add for ExactSum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (mut upper, lower) =
            if self.position < other.position { (other, self) } else { (self, other) };
        let gap = (upper.position - lower.position) as usize;
        for (digit, addend) in upper.digits.iter_mut().skip(gap).zip(lower.digits) {
            *digit += addend;
        }
        upper.finite &= lower.finite;
        upper
    }
}

impl std::iter::Sum for ExactSum {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        sums.fold(Self::default(), |total, sum| total + sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    #[test]
    fn any_grouping_gives_the_same_accurate_sum() {
        for spread in [1.0, 30.0, 600.0] {
            let key = RngKey::new(0, Purpose::Rows);
            let term =
                |at| ((key.at(at).uniform() - 0.5) * spread).exp() * [1.0, 1.0, -1.0][at % 3];
            let mut terms: Vec<f64> = (0..10_000).map(term).collect();
            let whole = ExactSum::of(&terms).value();
            assert!((whole / terms.iter().sum::<f64>() - 1.0).abs() < 1e-11);
            terms.reverse();
            for size in [1, 7, 1000] {
                assert_eq!(terms.chunks(size).map(ExactSum::of).sum::<ExactSum>().value(), whole);
            }
        }
        assert!(ExactSum::of(&[1.0, f64::INFINITY]).value().is_nan());
        assert_eq!(ExactSum::of(&[]).value(), 0.0);
    }
}
