//! Elementary functions without branches or library calls.
//!
//! Loops over them vectorise, and they give the same bits on every platform, which the system's
//! maths library does not promise.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Adding this to a number below 2^51 leaves the nearest integer in the low bits of the sum.
pub const ROUNDER: f64 = (3u64 << 51) as f64;

/// The nearest whole number, for `|x| < 2^51`.
#[inline(always)]
pub fn round(x: f64) -> f64 {
    (x + ROUNDER) - ROUNDER
}

/// The nearest integer, for `|x| < 2^51`.
#[inline(always)]
pub fn to_int(x: f64) -> i64 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

/// The larger number, in one instruction. Gives `floor` if `x` is NaN.
#[inline(always)]
pub fn at_least(x: f64, floor: f64) -> f64 {
    if x > floor { x } else { floor }
}

/// `2^exponent`, for exponents from -1022 to 1023.
#[inline(always)]
pub const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

/// `floor(log2 |x|)` of a normal number.
#[inline(always)]
pub fn exponent(x: f64) -> i64 {
    (x.abs().to_bits() >> 52) as i64 - 1023
}

/// A polynomial, lowest power first, by Estrin's scheme: its short chains keep the CPU busy.
#[inline(always)]
fn polynomial<const N: usize>(x: f64, pairs: [[f64; 2]; N]) -> f64 {
    let mut terms = [0.0; N];
    for at in 0..N {
        terms[at] = pairs[at][0] + pairs[at][1] * x;
    }
    let (mut power, mut count) = (x * x, N);
    for _ in 0..N.next_power_of_two().ilog2() {
        for at in 0..count.div_ceil(2) {
            terms[at] = if 2 * at + 1 < count {
                terms[2 * at] + terms[2 * at + 1] * power
            } else {
                terms[2 * at]
            };
        }
        (power, count) = (power * power, count.div_ceil(2));
    }
    terms[0]
}

/// `e^x` with `x` held within ±700, so that the result is always finite and positive.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    const LN_2_HIGH: f64 = 6.931_471_803_691_238e-1;
    const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    const INVERSE_FACTORIALS: [[f64; 2]; 7] = [
        [1.0, 1.0],
        [1.0 / 2.0, 1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 120.0],
        [1.0 / 720.0, 1.0 / 5040.0],
        [1.0 / 40320.0, 1.0 / 362880.0],
        [1.0 / 3628800.0, 1.0 / 39916800.0],
        [1.0 / 479001600.0, 1.0 / 6227020800.0],
    ];
    let x = x.clamp(-700.0, 700.0);
    let twos = round(x * LOG2_E);
    let rest = (x - twos * LN_2_HIGH) - twos * LN_2_LOW;
    polynomial(rest, INVERSE_FACTORIALS) * power_of_two(to_int(x * LOG2_E))
}

/// The natural logarithm of a positive number. Zero gives about -709, so `0 * ln(0)` is 0.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    const INVERSE_ODDS: [[f64; 2]; 5] = [
        [2.0, 2.0 / 3.0],
        [2.0 / 5.0, 2.0 / 7.0],
        [2.0 / 9.0, 2.0 / 11.0],
        [2.0 / 13.0, 2.0 / 15.0],
        [2.0 / 17.0, 2.0 / 19.0],
    ];
    // x = mantissa * 2^twos, with the mantissa between sqrt(1/2) and sqrt(2).
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let mantissa = f64::from_bits((shifted & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
    let twos = f64::from_bits(ROUNDER.to_bits() + (shifted >> 52)) - (ROUNDER + 1023.0);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    twos * LN_2 + ratio * polynomial(ratio * ratio, INVERSE_ODDS)
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}

/// An integer with the order of the value. Both zeros get the same, and NaN gets 0, the lowest.
#[inline(always)]
pub fn order_key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    if value.is_nan() { 0 } else { bits ^ ((bits as i64 >> 63) as u64 | 1 << 63) }
}

/// The inverse of [`order_key`].
pub fn from_order_key(key: u64) -> f64 {
    f64::from_bits(if key >> 63 == 1 { key ^ 1 << 63 } else { !key })
}

/// The float of an integer below 2^51 in size, in a way that vectorises.
#[inline(always)]
pub fn from_int(x: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(x)) - ROUNDER
}

/// The position of the first largest value.
pub fn argmax<T: PartialOrd>(values: &[T]) -> usize {
    (1..values.len()).fold(0, |best, at| if values[at] > values[best] { at } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        for step in -69_000..69_000 {
            let x = f64::from(step) * 0.010_13;
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "exp({x})");
            assert!((ln(x.exp()) - x.exp().ln()).abs() <= 5e-16 * x.abs(), "ln(e^{x})");
        }
        assert_eq!((exp(0.0), ln(1.0), 0.0 * ln(0.0)), (1.0, 0.0, 0.0));
        assert!(exp(f64::INFINITY).is_finite() && exp(f64::NEG_INFINITY) > 0.0);
    }
}
