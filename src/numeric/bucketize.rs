//! Fast ranks of values among a few sorted thresholds: the step that turns numbers into bytes.

use crate::numeric::math::{at_least, order_key, to_int};
use crate::numeric::simd::vectorized;
use fearless_simd::{f64x8, prelude::*};

/// The most thresholds on one ladder. Their ranks and a missing value then fit a byte.
pub const MAX_THRESHOLDS: usize = 254;
const BUCKETS_PER_RUNG: usize = 6;

/// Sorted thresholds. Evenly spaced buckets narrow the search to a few, most often to one.
#[derive(Clone)]
pub struct Bucketizer {
    /// A key that parts missing values from all others, then the thresholds', then padding.
    keys: Vec<u64>,
    buckets: Buckets,
    /// How many keys lie in earlier buckets.
    starts: Vec<u8>,
    /// How many halvings find a value's place in the fullest bucket.
    n_steps: u32,
    /// The thresholds, if comparing with them all is faster.
    few: Option<Vec<f64>>,
}

#[derive(Clone, Copy)]
struct Buckets {
    low: f64,
    scale: f64,
    last: f64,
}

impl Buckets {
    /// Never falls as the value rises, which is all that ranks rely on. NaN is in the first.
    #[inline(always)]
    fn of(self, value: f64) -> usize {
        to_int(-at_least(-at_least((value - self.low) * self.scale, 0.0), -self.last)) as usize
    }
}

impl Bucketizer {
    pub fn new(thresholds: &[f64]) -> Self {
        assert!(thresholds.len() <= MAX_THRESHOLDS);
        let tame = || thresholds.iter().copied().filter(|threshold| threshold.abs() < 1e300);
        let (low, high) = (tame().next().unwrap_or(0.0), tame().next_back().unwrap_or(0.0));
        let last = BUCKETS_PER_RUNG * thresholds.len() + 2;
        let scale = (last - 2).max(1) as f64 / (high - low).max(1e-290);
        let buckets = Buckets { low: low - 1.0 / scale, scale, last: last as f64 };
        let mut counts = vec![0; last + 1];
        thresholds
            .iter()
            .chain(&[f64::NAN])
            .for_each(|&threshold| counts[buckets.of(threshold)] += 1u8);
        let n_steps = counts.iter().max().map_or(0, |fullest| fullest.ilog2() + 1);
        let starts = counts
            .iter()
            .scan(0, |below, count| Some(std::mem::replace(below, *below + count)))
            .collect();
        let keys = [0]
            .into_iter()
            .chain(thresholds.iter().copied().map(order_key))
            .chain(std::iter::repeat_n(u64::MAX, 1 << n_steps));
        Self {
            keys: keys.collect(),
            buckets,
            starts,
            n_steps,
            few: (thresholds.len() <= 6 + 6 * n_steps as usize).then(|| thresholds.to_vec()),
        }
    }

    /// Writes 0 for NaN, and for any other value one more than the number of thresholds below it.
    pub fn rank(&self, values: &[f64], bytes: &mut [u8]) {
        if let Some(thresholds) = &self.few {
            return vectorized!(simd => count_below(simd, thresholds, values, bytes));
        }
        let (mut keys, mut buckets) = ([0; 256], [0; 256]);
        let (rungs, starts, spacing) = (&self.keys[..], &self.starts[..], self.buckets);
        for (values, ranks) in values.chunks(keys.len()).zip(bytes.chunks_mut(keys.len())) {
            vectorized!(
                for ((key, bucket), &value) in keys.iter_mut().zip(&mut buckets).zip(values) {
                    (*key, *bucket) = (order_key(value), spacing.of(value));
                }
            );
            let ranks = &mut ranks[..values.len()];
            ranks.iter_mut().zip(&buckets).for_each(|(rank, &bucket)| *rank = starts[bucket]);
            for step in (0..self.n_steps).rev().map(|level| 1u8 << level) {
                let rungs = &rungs[usize::from(step) - 1..];
                for (rank, &key) in ranks.iter_mut().zip(&keys) {
                    *rank += step * u8::from(rungs[usize::from(*rank)] < key);
                }
            }
        }
    }
}

#[inline(always)]
fn count_below<S: Simd>(simd: S, thresholds: &[f64], values: &[f64], bytes: &mut [u8]) {
    let (sixteens, rest) = values.as_chunks::<16>();
    for (values, bytes) in sixteens.iter().zip(bytes.as_chunks_mut::<16>().0) {
        let halves = [f64x8::from_slice(simd, &values[..8]), f64x8::from_slice(simd, &values[8..])];
        // A comparison that holds gives -1.
        let mut counts =
            [-halves[0].simd_eq(halves[0]).to_vector(), -halves[1].simd_eq(halves[1]).to_vector()];
        for &threshold in thresholds {
            counts = [
                counts[0] - halves[0].simd_gt(threshold).to_vector(),
                counts[1] - halves[1].simd_gt(threshold).to_vector(),
            ];
        }
        let words = counts[0].narrow(counts[1]);
        let shorts = words.narrow(words);
        *bytes = shorts.narrow(shorts).split().0.split().0.cast_unsigned().to_array();
    }
    for (value, byte) in rest.iter().zip(&mut bytes[16 * sixteens.len()..]) {
        *byte = u8::from(!value.is_nan())
            + thresholds.iter().filter(|&threshold| value > threshold).count() as u8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_match_a_count() {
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
            let mut bytes = vec![0; values.len()];
            Bucketizer::new(&thresholds).rank(&values, &mut bytes);
            assert_eq!(bytes, values.iter().map(count).collect::<Vec<_>>());
        }
    }
}
