//! Elementary functions without branches or library calls.
//!
//! Loops over them vectorise, and they give the same bits on every platform, which the system's
//! maths library does not promise.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// The number of bits of an `f64` that lie below its exponent.
pub const MANTISSA_BITS: u32 = 52;
/// An `f64` stores its exponent plus this.
const EXPONENT_BIAS: i64 = 1023;
const SIGN_BIT: u64 = 1 << 63;

/// The number 1.5 * 2^52, around which floats are exactly 1 apart. Adding it to a number of
/// magnitude below 2^51 leaves the nearest integer in the low bits of the sum.
pub const ROUNDER: f64 = (3u64 << 51) as f64;

/// The nearest whole number, with ties to even, for `|x| < 2^51`.
#[inline(always)]
pub fn round(x: f64) -> f64 {
    (x + ROUNDER) - ROUNDER
}

/// The nearest integer, with ties to even, for `|x| < 2^51`.
#[inline(always)]
pub fn to_int(x: f64) -> i64 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

/// The same as `x as f64` for `|x| < 2^51`, but it vectorises at every CPU level.
#[inline(always)]
pub fn from_int(x: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(x)) - ROUNDER
}

/// The larger number, in one instruction. The result is `floor` if `x` is NaN.
#[inline(always)]
pub fn at_least(x: f64, floor: f64) -> f64 {
    if x > floor { x } else { floor }
}

/// The same as `x.powi(2)`, whose rounding Rust leaves to the platform.
#[inline(always)]
pub fn square(x: f64) -> f64 {
    x * x
}

/// `2^exponent`, for exponents from -1022 to 1023.
#[inline(always)]
pub const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits((exponent.wrapping_add(EXPONENT_BIAS) as u64) << MANTISSA_BITS)
}

/// `floor(log2 |x|)` of a normal number.
#[inline(always)]
pub fn exponent(x: f64) -> i64 {
    (x.abs().to_bits() >> MANTISSA_BITS) as i64 - EXPONENT_BIAS
}

/// Evaluates a polynomial whose coefficients come in pairs, lowest power first.
/// Estrin's scheme has shorter dependency chains than Horner's, so the CPU overlaps more of it.
#[inline(always)]
fn polynomial<const N: usize>(x: f64, pairs: [[f64; 2]; N]) -> f64 {
    let mut terms = [0.0; N];
    for index in 0..N {
        terms[index] = pairs[index][0] + pairs[index][1] * x;
    }
    let mut power = x * x;
    let mut n_terms = N;
    for _ in 0..N.next_power_of_two().ilog2() {
        for index in 0..n_terms.div_ceil(2) {
            terms[index] = if 2 * index + 1 < n_terms {
                terms[2 * index] + terms[2 * index + 1] * power
            } else {
                terms[2 * index]
            };
        }
        power *= power;
        n_terms = n_terms.div_ceil(2);
    }
    terms[0]
}

/// `e^x`, with `x` clamped to ±700 so that the result is always finite and positive.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let (remainder, power) = reduce_for_exp(x);
    exp_near_zero(remainder) * power
}

/// Writes the [`exp`] of each argument. It overwrites `scratch`, which must be as long as `exps`.
///
/// Two short loops overlap more of their rows' work than one long loop does.
#[inline(always)]
pub fn write_exps(arguments: impl Iterator<Item = f64>, exps: &mut [f64], scratch: &mut [f64]) {
    for ((remainder, power), argument) in scratch.iter_mut().zip(&mut *exps).zip(arguments) {
        (*remainder, *power) = reduce_for_exp(argument);
    }
    for (power, &remainder) in exps.iter_mut().zip(&*scratch) {
        *power *= exp_near_zero(remainder);
    }
}

/// Writes `x` as `n ln 2 + remainder`, so that `e^x` is `2^n e^remainder`. Gives the remainder and `2^n`.
#[inline(always)]
fn reduce_for_exp(x: f64) -> (f64, f64) {
    /// Beyond about ±708, `e^x` is not a normal number.
    const MAX_ARGUMENT: f64 = 700.0;
    /// `ln 2` in two parts. The first ends in zero bits, so its multiples are exact.
    const LN_2_HIGH: f64 = 6.931_471_803_691_238e-1;
    const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    let x = x.clamp(-MAX_ARGUMENT, MAX_ARGUMENT);
    let n = round(x * LOG2_E);
    ((x - n * LN_2_HIGH) - n * LN_2_LOW, power_of_two(to_int(x * LOG2_E)))
}

#[inline(always)]
fn exp_near_zero(x: f64) -> f64 {
    /// The Taylor series of `e^x`, whose coefficients are `1 / n!`.
    const SERIES: [[f64; 2]; 7] = [
        [1.0, 1.0],
        [1.0 / 2.0, 1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 120.0],
        [1.0 / 720.0, 1.0 / 5040.0],
        [1.0 / 40320.0, 1.0 / 362880.0],
        [1.0 / 3628800.0, 1.0 / 39916800.0],
        [1.0 / 479001600.0, 1.0 / 6227020800.0],
    ];
    polynomial(x, SERIES)
}

/// The natural logarithm of a positive number. Zero gives about -709, so `0 * ln(0)` is 0.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    /// The series of `ln((1 + r) / (1 - r)) / r` in `r²`, whose coefficients are `2 / (2n + 1)`.
    const SERIES: [[f64; 2]; 5] = [
        [2.0, 2.0 / 3.0],
        [2.0 / 5.0, 2.0 / 7.0],
        [2.0 / 9.0, 2.0 / 11.0],
        [2.0 / 13.0, 2.0 / 15.0],
        [2.0 / 17.0, 2.0 / 19.0],
    ];
    const MANTISSA_MASK: u64 = (1 << MANTISSA_BITS) - 1;
    // Write x as mantissa * 2^power, with the mantissa between sqrt(1/2) and sqrt(2).
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let mantissa = f64::from_bits((shifted & MANTISSA_MASK) + FRAC_1_SQRT_2.to_bits());
    let biased_power = f64::from_bits(ROUNDER.to_bits() + (shifted >> MANTISSA_BITS));
    let power = biased_power - (ROUNDER + EXPONENT_BIAS as f64);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    power * LN_2 + ratio * polynomial(ratio * ratio, SERIES)
}

/// The logistic function, `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}

/// The [`order_key`] of NaN, which sorts first.
pub const MISSING_ORDER_KEY: u64 = 0;

/// An integer that sorts as the value does. Both zeros get the same key.
#[inline(always)]
pub fn order_key(value: f64) -> u64 {
    // Adding zero turns -0.0 into 0.0.
    let bits = (value + 0.0).to_bits();
    // A negative number has all its bits flipped, and any other only its sign.
    let flipped = (bits as i64 >> 63) as u64 | SIGN_BIT;
    if value.is_nan() { MISSING_ORDER_KEY } else { bits ^ flipped }
}

/// The inverse of [`order_key`].
pub fn from_order_key(key: u64) -> f64 {
    f64::from_bits(if key & SIGN_BIT != 0 { key ^ SIGN_BIT } else { !key })
}

/// The position of the first largest value.
pub fn argmax<T: PartialOrd>(values: &[T]) -> usize {
    (1..values.len()).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::simd::{at_each_level, vectorized};

    fn arguments() -> impl Iterator<Item = f64> {
        (-69_000..69_000).map(|step| f64::from(step) * 0.010_13)
    }

    #[test]
    fn exp_ln_and_sigmoid_match_the_standard_library() {
        for x in arguments() {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "exp({x})");
            assert!((ln(x.exp()) - x.exp().ln()).abs() <= 5e-16 * x.abs(), "ln(e^{x})");
            assert!((sigmoid(x) * (1.0 + (-x).exp()) - 1.0).abs() < 2e-15, "sigmoid({x})");
        }
    }

    #[test]
    fn exp_and_ln_stay_finite_at_the_ends() {
        assert_eq!(exp(0.0), 1.0);
        assert_eq!(ln(1.0), 0.0);
        assert_eq!(0.0 * ln(0.0), 0.0);
        assert!(exp(f64::INFINITY).is_finite());
        assert!(exp(f64::NEG_INFINITY) > 0.0);
    }

    #[test]
    fn every_cpu_level_gives_the_same_bits() {
        #[inline(always)]
        fn evaluate(x: f64) -> [u64; 3] {
            [exp(x).to_bits(), ln(x.abs()).to_bits(), sigmoid(x).to_bits()]
        }
        let arguments: Vec<f64> = arguments().collect();
        let expected: Vec<_> = arguments.iter().map(|&x| evaluate(x)).collect();
        at_each_level(|level| {
            let mut found = vec![[0; 3]; arguments.len()];
            vectorized!(for (bits, &x) in found.iter_mut().zip(&arguments) {
                *bits = evaluate(x);
            });
            assert!(found == expected, "{level}");
        });
    }

    #[test]
    fn rounding_matches_the_standard_library() {
        let largest = 2f64.powi(51) - 1.0;
        for x in arguments().chain([-2.5, -0.5, 0.5, 1.5, 2.5, -largest, largest]) {
            let nearest = x.round_ties_even();
            assert_eq!(round(x), nearest);
            assert_eq!(to_int(x), nearest as i64);
            assert_eq!(from_int(nearest as i64), nearest);
        }
    }

    #[test]
    fn powers_of_two_and_exponents_match_repeated_doubling() {
        let mut value = f64::MIN_POSITIVE;
        for power in -1022..=1023 {
            assert_eq!(power_of_two(power), value);
            assert_eq!(exponent(value), power);
            assert_eq!(exponent(-1.99 * value), power);
            value *= 2.0;
        }
    }

    #[test]
    fn order_keys_sort_as_their_values_do() {
        let magnitudes = [0.0, 5e-324, f64::MIN_POSITIVE, 1.0, 1.5, f64::MAX, f64::INFINITY];
        let values: Vec<f64> = magnitudes.iter().flat_map(|&value| [value, -value]).collect();
        for &a in &values {
            assert_eq!(from_order_key(order_key(a)), a);
            assert!(order_key(f64::NAN) < order_key(a));
            for &b in &values {
                assert_eq!(Some(order_key(a).cmp(&order_key(b))), a.partial_cmp(&b), "{a}, {b}");
            }
        }
        assert!(from_order_key(order_key(f64::NAN)).is_nan());
    }

    #[test]
    fn ties_and_nan_go_as_documented() {
        assert_eq!(argmax(&[1, 3, 2, 3]), 1);
        assert_eq!(at_least(f64::NAN, 2.0), 2.0);
    }
}
