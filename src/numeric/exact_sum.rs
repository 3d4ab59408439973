//! A reproducible float sum: its bits do not depend on the order or the grouping of its terms.
//!
//! Each term is cut into fixed-point digits at bit positions that are the same for all terms, and
//! the digits are added as integers. Only the two highest digits that any term reaches are kept.

use crate::numeric::math::{at_least, exponent, power_of_two, round, to_int};
use crate::numeric::simd::vectorized;
use serde::{Deserialize, Serialize};

/// The width of a digit, which must stay within the 51 bits that [`to_int`] converts.
const DIGIT_BITS: i64 = 50;
/// This many digits can be added in an `i64` without overflow.
const BATCH_LEN: usize = 4096;
/// The digits are placed as if the largest term were at least this, so that their scale is finite.
const MIN_MAGNITUDE: f64 = 1e-280;
/// The position of the high digit for terms up to [`MIN_MAGNITUDE`].
const MIN_POSITION: i64 = -19;

/// A sum that keeps at least 50 bits of its largest term. A term that is not finite makes it NaN.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ExactSum {
    /// The high digit counts in units of `2^(position * DIGIT_BITS)`.
    position: i64,
    /// The sums of the terms' high digits and of their low digits.
    digits: [i128; 2],
    is_finite: bool,
}

impl Default for ExactSum {
    fn default() -> Self {
        Self { position: MIN_POSITION, digits: [0; 2], is_finite: true }
    }
}

impl ExactSum {
    /// The sum of the terms.
    pub fn of(terms: &[f64]) -> Self {
        terms.chunks(BATCH_LEN).map(|batch| vectorized!(Self::of_batch::<false>(batch))).sum()
    }

    /// The sum of the terms' absolute values.
    pub fn of_magnitudes(terms: &[f64]) -> Self {
        terms.chunks(BATCH_LEN).map(|batch| vectorized!(Self::of_batch::<true>(batch))).sum()
    }

    #[inline(always)]
    fn of_batch<const IS_ABSOLUTE: bool>(terms: &[f64]) -> Self {
        // Only the largest exponent matters. It lies in the upper 32 bits, and a maximum of
        // integers vectorises better than one of floats.
        let upper_bits =
            terms.iter().fold(0, |bits, term| bits.max((term.abs().to_bits() >> 32) as u32));
        let largest = f64::from_bits(u64::from(upper_bits) << 32);
        // One spare bit makes sure that every term rounds to zero in the next digit up.
        let position = (exponent(at_least(largest, MIN_MAGNITUDE)) + 1).div_euclid(DIGIT_BITS);
        let scale = power_of_two(-position * DIGIT_BITS);
        let mut high = 0i64;
        let mut low = 0i64;
        for term in terms {
            let scaled = if IS_ABSOLUTE { term.abs() } else { *term } * scale;
            let remainder = scaled - round(scaled);
            high = high.wrapping_add(to_int(scaled));
            low = low.wrapping_add(to_int(remainder * power_of_two(DIGIT_BITS)));
        }
        Self { position, digits: [high.into(), low.into()], is_finite: largest.is_finite() }
    }

    /// The sum as a float.
    pub fn value(self) -> f64 {
        let [high, low] = self.digits.map(|digit| digit as f64);
        let unit = power_of_two(self.position * DIGIT_BITS);
        let total = (high + low * power_of_two(-DIGIT_BITS)) * unit;
        if self.is_finite { total } else { f64::NAN }
    }
}

impl std::ops::Add for ExactSum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (mut larger, smaller) =
            if self.position < other.position { (other, self) } else { (self, other) };
        // Digits of the smaller sum that lie below both of the larger sum's are dropped.
        let gap = (larger.position - smaller.position) as usize;
        for (digit, addend) in larger.digits.iter_mut().skip(gap).zip(smaller.digits) {
            *digit += addend;
        }
        larger.is_finite &= smaller.is_finite;
        larger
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
    use crate::numeric::simd::at_each_level;

    #[test]
    fn any_order_grouping_and_cpu_level_give_the_same_bits() {
        let key = RngKey::new(0, Purpose::Rows);
        for spread in [1.0, 30.0, 600.0] {
            let magnitude = |index| ((key.at(index).uniform() - 0.5) * spread).exp();
            let mut terms: Vec<f64> =
                (0..10_000).map(|index| magnitude(index) * [1.0, 1.0, -1.0][index % 3]).collect();
            let whole = ExactSum::of(&terms).value();
            assert!((whole / terms.iter().sum::<f64>() - 1.0).abs() < 1e-11);
            terms.reverse();
            at_each_level(|level| {
                for len in [1, 7, 1000, terms.len()] {
                    let grouped: ExactSum = terms.chunks(len).map(ExactSum::of).sum();
                    assert_eq!(grouped.value(), whole, "{level}, groups of {len}");
                }
            });
        }
    }

    #[test]
    fn cancelling_terms_match_an_integer_sum() {
        let key = RngKey::new(1, Purpose::Rows);
        let large = (0..5000).map(|index| key.at(index).below(1 << 49) as i64);
        let nearly_opposite = large.clone().map(|term| term % 7 - term);
        let integers: Vec<i64> = large.chain(nearly_opposite).collect();
        let total: i64 = integers.iter().sum();
        at_each_level(|level| {
            for power in [-900, -73, -1, 0, 1, 26, 900] {
                let unit = power_of_two(power);
                let terms: Vec<f64> = integers.iter().map(|&term| term as f64 * unit).collect();
                assert_eq!(ExactSum::of(&terms).value(), total as f64 * unit, "{level}, 2^{power}");
            }
        });
    }

    #[test]
    fn the_largest_digits_do_not_overflow() {
        let term = power_of_two(DIGIT_BITS - 1) - 1.0;
        let terms = vec![term; 8 * BATCH_LEN];
        at_each_level(|level| {
            assert_eq!(ExactSum::of(&terms).value(), term * terms.len() as f64, "{level}");
        });
    }

    #[test]
    fn empty_sums_are_zero_and_infinite_terms_give_nan() {
        assert_eq!(ExactSum::of(&[]).value(), 0.0);
        assert_eq!(ExactSum::of_batch::<false>(&[0.0]).position, MIN_POSITION);
        at_each_level(|level| {
            for term in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
                let sum = ExactSum::of(&[2.0]) + ExactSum::of(&[1.0, term]);
                assert!(sum.value().is_nan(), "{level}, {term}");
            }
        });
    }
}
