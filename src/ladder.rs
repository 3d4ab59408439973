//! Fast ranks of values among a few sorted thresholds: the step that turns numbers into bytes.

use crate::simd::vectorized;
use fearless_simd::{f32x16, prelude::*};

/// The most thresholds on one ladder. Their ranks and a missing value then fit a byte.
pub const MAX_RUNGS: usize = 254;

/// Sorted thresholds, searched as two levels of sixteen in single precision.
#[derive(Clone)]
pub struct Ladder {
    thresholds: Vec<f64>,
    /// The last threshold of each group. The very last is infinite, so every value has a group.
    ends: [f32; 16],
    groups: Vec<[f32; 16]>,
}

impl Ladder {
    pub fn new(thresholds: &[f64]) -> Self {
        assert!(thresholds.len() <= MAX_RUNGS);
        let rung =
            |at: usize| thresholds.get(at).map_or(f32::INFINITY, |&threshold| threshold as f32);
        let group = |group: usize| std::array::from_fn(|at| rung(16 * group + at));
        Self {
            thresholds: thresholds.to_vec(),
            ends: std::array::from_fn(|group| rung(16 * group + 15)),
            groups: (0..=thresholds.len() / 16).map(group).collect(),
        }
    }

    /// Writes 0 for NaN, and for any other value one more than the number of thresholds below it.
    pub fn rank(&self, values: &[f64], bytes: &mut [u8]) {
        vectorized!(simd => self.rank_with(simd, values, bytes))
    }

    #[inline(always)]
    fn rank_with<S: Simd>(&self, simd: S, values: &[f64], bytes: &mut [u8]) {
        let ends = f32x16::load_array(simd, self.ends);
        for (&value, byte) in values.iter().zip(bytes) {
            let single = f32x16::splat(simd, value as f32);
            let group = ends.simd_lt(single).to_bitmask().count_ones() as usize;
            let rungs = &self.groups[group];
            let within =
                f32x16::load_array(simd, *rungs).simd_lt(single).to_bitmask().count_ones() as usize;
            let mut rank = 16 * group + within;
            // Rounding keeps the order, so only a tie in single precision needs the full numbers.
            if rungs[within % 16] == value as f32 {
                rank = self.thresholds.partition_point(|&threshold| threshold < value);
            }
            *byte = rank as u8 + u8::from(!value.is_nan());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_match_a_count_at_every_level() {
        for (length, start, step) in [
            (0, 0.0, 1.0),
            (15, -3.0, 0.5),
            (16, 1e-49, 1e-50),
            (254, 1.7e9, 1.0),
            (254, -9.0, 0.1),
            (40, 1e38, 1e37),
        ] {
            let thresholds: Vec<f64> = (0..length).map(|at| start + step * f64::from(at)).collect();
            let mut values = vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0];
            values.extend(
                thresholds
                    .iter()
                    .flat_map(|&at| [at.next_down(), at, at.next_up(), at + step / 2.0]),
            );
            let count = |value: &f64| {
                thresholds.iter().filter(|&at| at < value).count() as u8 + u8::from(!value.is_nan())
            };
            for (_, level) in crate::simd::levels() {
                let mut bytes = vec![0; values.len()];
                fearless_simd::dispatch!(level, simd => Ladder::new(&thresholds).rank_with(simd, &values, &mut bytes));
                assert_eq!(bytes, values.iter().map(count).collect::<Vec<_>>());
            }
        }
    }
}
