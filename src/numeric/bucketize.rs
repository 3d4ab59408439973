//! Finds each number's bin among sorted thresholds, like NumPy's `searchsorted`.
//!
//! A value is compared with all the thresholds if there are few. Otherwise a lookup among evenly
//! spaced buckets narrows the search, most often to one threshold, and a binary search finishes it.

use crate::numeric::math::{at_least, order_key, to_int};
use crate::numeric::simd::vectorized;
use fearless_simd::{f64x8, prelude::*};

/// The most thresholds of one bucketizer. Their 255 bins and the missing value then fit a byte.
pub const MAX_THRESHOLDS: usize = 254;
/// With this many buckets for each threshold, two thresholds seldom share a bucket.
const BUCKETS_PER_THRESHOLD: usize = 6;
/// The buckets do not stretch to thresholds of this magnitude, so that their range is finite.
const MAX_MAGNITUDE: f64 = 1e300;
/// The buckets span at least this range, so that dividing by it gives a finite scale.
const MIN_RANGE: f64 = 1e-290;
/// The bucket lookup, and each step of the binary search, costs about this many comparisons.
const COMPARISONS_PER_STEP: usize = 6;
/// The search takes this many values through each step together, so that their loads overlap.
const SEARCH_BATCH_LEN: usize = 256;

/// Sorted thresholds, prepared for binning many values.
#[derive(Clone)]
pub struct Bucketizer {
    /// Order keys: one that only missing values do not exceed, then the thresholds', then padding.
    keys: Vec<u64>,
    buckets: EvenBuckets,
    /// For each bucket, the number of keys in earlier buckets.
    bucket_starts: Vec<u8>,
    /// The number of binary search steps that the fullest bucket needs.
    n_steps: u32,
    /// The thresholds, if comparing with all of them is faster than searching.
    few_thresholds: Option<Vec<f64>>,
}

/// Buckets of equal width over the thresholds' range, and one more at each end.
#[derive(Clone, Copy)]
struct EvenBuckets {
    /// The centre of the first bucket.
    origin: f64,
    /// The number of buckets in one unit of the values.
    scale: f64,
    /// The index of the last bucket.
    last: f64,
}

impl EvenBuckets {
    fn new(thresholds: &[f64]) -> Self {
        let moderate = thresholds.iter().copied().filter(|value| value.abs() < MAX_MAGNITUDE);
        let lowest = moderate.clone().next().unwrap_or(0.0);
        let highest = moderate.clone().next_back().unwrap_or(0.0);
        let n_inner = BUCKETS_PER_THRESHOLD * thresholds.len();
        let scale = n_inner.max(1) as f64 / (highest - lowest).max(MIN_RANGE);
        Self { origin: lowest - 1.0 / scale, scale, last: (n_inner + 2) as f64 }
    }

    /// The bucket of a value. NaN is in the first. Rounding errors are harmless, because bins
    /// only rely on a larger value never getting an earlier bucket.
    #[inline(always)]
    fn index_of(self, value: f64) -> usize {
        let position = at_least((value - self.origin) * self.scale, 0.0);
        let clamped = if position < self.last { position } else { self.last };
        to_int(clamped) as usize
    }
}

impl Bucketizer {
    /// Prepares at most [`MAX_THRESHOLDS`] thresholds, which must be in ascending order.
    pub fn new(thresholds: &[f64]) -> Self {
        assert!(thresholds.len() <= MAX_THRESHOLDS);
        let buckets = EvenBuckets::new(thresholds);
        let bounds = [f64::NAN].iter().chain(thresholds).copied();
        let mut keys: Vec<u64> = bounds.clone().map(order_key).collect();
        let mut counts = vec![0u8; buckets.last as usize + 1];
        bounds.for_each(|value| counts[buckets.index_of(value)] += 1);
        let n_steps = counts.iter().fold(1, |fullest, &count| count.max(fullest)).ilog2() + 1;
        // A search that starts in the last bucket can look this far past the last threshold.
        keys.resize(keys.len() + (1 << n_steps), u64::MAX);

        let mut bucket_starts = counts;
        let mut n_earlier = 0;
        for count in &mut bucket_starts {
            n_earlier += std::mem::replace(count, n_earlier);
        }

        let search_cost = COMPARISONS_PER_STEP * (1 + n_steps as usize);
        let few_thresholds = (thresholds.len() <= search_cost).then(|| thresholds.to_vec());
        Self { keys, buckets, bucket_starts, n_steps, few_thresholds }
    }

    /// Writes 0 for NaN, and for any other value one more than the number of thresholds below it.
    pub fn bins(&self, values: &[f64], bins: &mut [u8]) {
        match &self.few_thresholds {
            Some(thresholds) => {
                vectorized!(simd => bins_by_counting(simd, thresholds, values, bins))
            }
            None => self.bins_by_search(values, bins),
        }
    }

    fn bins_by_search(&self, values: &[f64], bins: &mut [u8]) {
        let mut value_keys = [0; SEARCH_BATCH_LEN];
        let mut value_buckets = [0; SEARCH_BATCH_LEN];
        let keys = &self.keys[..];
        let bucket_starts = &self.bucket_starts[..];
        let buckets = self.buckets;
        let batches = values.chunks(SEARCH_BATCH_LEN).zip(bins.chunks_mut(SEARCH_BATCH_LEN));
        for (values, bins) in batches {
            vectorized!(for ((key, bucket), &value) in
                value_keys.iter_mut().zip(&mut value_buckets).zip(values)
            {
                *key = order_key(value);
                *bucket = buckets.index_of(value);
            });
            let bins = &mut bins[..values.len()];
            // A branch-free binary search: skip `step` keys if the last of them is below the value.
            let mut steps = (0..self.n_steps).rev().map(|power| 1u8 << power);
            let first_step = steps.next().unwrap_or(1);
            let last_skipped = &keys[usize::from(first_step) - 1..];
            let search = |bins: &mut [u8], step: u8| {
                for ((bin, &bucket), &key) in bins.iter_mut().zip(&value_buckets).zip(&value_keys) {
                    let start = bucket_starts[bucket];
                    *bin = start + step * u8::from(last_skipped[usize::from(start)] < key);
                }
            };
            // One step is the most common case, and its loop needs no multiplication.
            if first_step == 1 {
                search(bins, 1)
            } else {
                search(bins, first_step)
            }
            for step in steps {
                let last_skipped = &keys[usize::from(step) - 1..];
                for (bin, &key) in bins.iter_mut().zip(&value_keys) {
                    *bin += step * u8::from(last_skipped[usize::from(*bin)] < key);
                }
            }
        }
    }
}

/// Bins values by comparing them with every threshold, 16 values at a time.
#[inline(always)]
fn bins_by_counting<S: Simd>(simd: S, thresholds: &[f64], values: &[f64], bins: &mut [u8]) {
    let (chunks, tail) = values.as_chunks::<16>();
    for (values, bins) in chunks.iter().zip(bins.as_chunks_mut::<16>().0) {
        let first = f64x8::from_slice(simd, &values[..8]);
        let second = f64x8::from_slice(simd, &values[8..]);
        // A comparison that holds gives -1. Every value but NaN equals itself, and so starts at 1.
        let mut first_counts = -first.simd_eq(first).to_vector();
        let mut second_counts = -second.simd_eq(second).to_vector();
        for &threshold in thresholds {
            first_counts -= first.simd_gt(threshold).to_vector();
            second_counts -= second.simd_gt(threshold).to_vector();
        }
        // Narrowing takes two vectors, so the last two steps make copies that are cut off again.
        let counts_32 = first_counts.narrow(second_counts);
        let counts_16 = counts_32.narrow(counts_32);
        let counts_8 = counts_16.narrow(counts_16);
        *bins = counts_8.split().0.split().0.cast_unsigned().to_array();
    }
    for (value, bin) in tail.iter().zip(&mut bins[16 * chunks.len()..]) {
        let n_below = thresholds.iter().filter(|&threshold| value > threshold).count();
        *bin = u8::from(!value.is_nan()) + n_below as u8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};
    use crate::numeric::simd::at_each_level;

    fn naive_bin(thresholds: &[f64], value: f64) -> u8 {
        if value.is_nan() {
            return 0;
        }
        1 + thresholds.iter().filter(|&&threshold| threshold < value).count() as u8
    }

    /// Checks special values, and those at, next to and between the thresholds.
    fn check(thresholds: &[f64]) {
        let mut values = vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, 0.0, -0.0];
        values.extend(thresholds.iter().flat_map(|&at| [at.next_down(), at, at.next_up()]));
        values.extend(thresholds.windows(2).map(|pair| pair[0].midpoint(pair[1])));
        values.push(f64::NAN);
        let expected: Vec<u8> = values.iter().map(|&value| naive_bin(thresholds, value)).collect();
        let bucketizer = Bucketizer::new(thresholds);
        at_each_level(|level| {
            let mut bins = vec![u8::MAX; values.len()];
            bucketizer.bins(&values, &mut bins);
            assert_eq!(bins, expected, "{level}, {thresholds:?}");
        });
    }

    #[test]
    fn evenly_spaced_thresholds_match_a_count() {
        for (start, step) in [(-3.0, 0.5), (1e-49, 1e-50), (1.7e9, 1.0), (-9.0, 0.1), (1e38, 1e37)]
        {
            for len in [0, 1, 5, 12, 13, 40, MAX_THRESHOLDS] {
                check(&(0..len).map(|index| start + step * index as f64).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn thresholds_that_crowd_into_few_buckets_match_a_count() {
        let key = RngKey::new(0, Purpose::Rows);
        for spread in [1e-12, 5.0, 100.0, 1400.0] {
            for len in [20, 100, MAX_THRESHOLDS] {
                let magnitude = |index| ((key.at(index).uniform() - 0.5) * spread).exp();
                let mut thresholds: Vec<f64> =
                    (0..len).map(|index| magnitude(index) * [1.0, -1.0][index % 2]).collect();
                thresholds.sort_by(f64::total_cmp);
                thresholds.dedup();
                check(&thresholds);
            }
        }
    }

    #[test]
    fn extreme_thresholds_match_a_count() {
        let subnormal = (0..250).map(f64::from_bits);
        let lowest = [f64::NEG_INFINITY, f64::MIN].into_iter();
        check(&lowest.chain(subnormal).chain([f64::MAX, f64::INFINITY]).collect::<Vec<_>>());
        check(&(1..=MAX_THRESHOLDS).map(|index| -1e305 / index as f64).collect::<Vec<_>>());
    }
}
