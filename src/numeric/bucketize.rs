//! Finds each number's bin among sorted thresholds, like NumPy's `searchsorted`.
//!
//! A value is compared with all the thresholds if there are few. Otherwise a lookup among buckets
//! narrows the search, most often to one threshold, and a binary search finishes it.

use crate::memory;
use crate::numeric::simd::vectorized;
use fearless_simd::{f64x8, prelude::*};

/// There are up to this many buckets for each threshold, so that two thresholds seldom share one.
const BUCKETS_PER_THRESHOLD: usize = 10;
/// The buckets do not stretch to thresholds of this magnitude, so that their range is finite.
const MAX_MAGNITUDE: f64 = 1e300;
/// Buckets are evenly spaced near the median threshold, and widen from some distance on. These are
/// the distances that are tried, as shares of the thresholds' range.
const EVEN_SHARES: [f64; 4] = [1.0, 3e-2, 1e-3, 1e-6];
/// The bucket lookup, and each step of the binary search, costs about this many comparisons.
const COMPARISONS_PER_STEP: usize = 6;
/// The search takes this many values through each step together, so that their loads overlap.
const SEARCH_BATCH_LEN: usize = 128;
/// The buckets of missing values and of numbers below all thresholds come before the thresholds'.
const MISSING_BUCKET: i32 = 0;
const BELOW_BUCKET: i32 = 1;

/// An integer that holds a bin.
pub trait Bin: Copy + From<u8> + bytemuck::Zeroable {
    fn of(position: usize) -> Self;
    fn position(self) -> usize;
}

macro_rules! bins {
    ($($type:ty),+) => {$(
        impl Bin for $type {
            #[inline(always)]
            fn of(position: usize) -> Self {
                position as Self
            }

            #[inline(always)]
            fn position(self) -> usize {
                self as usize
            }
        }
    )+};
}
bins!(u8, u32);

/// Sorted thresholds, prepared for binning many values.
#[derive(Clone)]
pub struct Bucketizer<B = u8> {
    /// The lower bound of each bin from 1 on, and then padding that no value exceeds.
    bounds: Vec<f64>,
    buckets: Buckets,
    /// For each bucket, the number of bounds in earlier buckets.
    bucket_starts: Vec<B>,
    /// The number of binary search steps that the fullest bucket needs.
    n_steps: u32,
    /// The thresholds, if comparing with all of them is faster than searching.
    few_thresholds: Option<Vec<f64>>,
}

/// Buckets over the thresholds' range, and one more on either side.
///
/// The bits of a float grow like its logarithm. So those of `1 + scale * |value - centre|` grow
/// evenly near the centre and slowly far from it, which suits columns with long tails.
#[derive(Clone, Copy)]
struct Buckets {
    centre: f64,
    scale: f64,
    /// The [`Buckets::position`] at which the first bucket starts.
    origin: i32,
    /// A bucket spans two to this power positions.
    shift: u32,
    last: i32,
}

impl Buckets {
    fn new(thresholds: &[f64], even_share: f64) -> Self {
        let moderate = |at: usize| {
            thresholds.get(at).map_or(0.0, |value| value.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE))
        };
        let first = thresholds.partition_point(|&value| value <= -MAX_MAGNITUDE);
        let end = thresholds.partition_point(|&value| value < MAX_MAGNITUDE).max(first + 1);
        let [lowest, centre, highest] = [first, first.midpoint(end), end - 1].map(moderate);
        let scale = ((highest - lowest) * even_share).recip().min(MAX_MAGNITUDE);
        let unplaced = Self { centre, scale, origin: 0, shift: 0, last: 0 };
        let [lowest, highest] = [lowest, highest].map(|value| unplaced.position(value));
        let n_wanted = BUCKETS_PER_THRESHOLD * thresholds.len().max(1);
        let shift = ((highest - lowest) as usize / n_wanted).bit_width();
        let origin = lowest - ((BELOW_BUCKET + 1) << shift);
        Self { origin, shift, last: ((highest - origin) >> shift) + 1, ..unplaced }
    }

    /// An integer that never falls as the value rises. With 32 bits, twice as many fit a vector.
    #[inline(always)]
    fn position(self, value: f64) -> i32 {
        let distance = ((value - self.centre) * self.scale) as f32;
        let size = ((distance.abs() + 1.0).to_bits() - 1f32.to_bits()) as i32;
        if distance < 0.0 { -size } else { size }
    }

    /// The bucket of a value. Rounding errors are harmless, because bins only rely on a larger value
    /// never getting an earlier bucket.
    #[inline(always)]
    fn index_of(self, value: f64) -> u32 {
        let index = self.position(value).wrapping_sub(self.origin) >> self.shift;
        let index = index.max(BELOW_BUCKET).min(self.last);
        (if (value as f32).is_nan() { MISSING_BUCKET } else { index }) as u32
    }
}

impl<B: Bin> Bucketizer<B> {
    /// The thresholds must be in ascending order, and few enough for their bins to fit `B`.
    pub fn new(thresholds: &[f64]) -> Self {
        assert!(B::of(thresholds.len() + 1).position() == thresholds.len() + 1);
        let steps_needed = |buckets: Buckets| {
            let indices: Vec<u32> =
                memory::collect(thresholds.iter().map(|&value| buckets.index_of(value)));
            indices.chunk_by(|a, b| a == b).map(<[_]>::len).fold(1, usize::max).ilog2() + 1
        };
        let candidates = EVEN_SHARES.into_iter().map(|share| Buckets::new(thresholds, share));
        let (n_steps, buckets) = (candidates.map(|buckets| (steps_needed(buckets), buckets)))
            .min_by_key(|&(n_steps, _)| n_steps)
            .expect("there are candidates");

        // The first bound lies in the bucket of missing values, so every number starts above it.
        let mut bounds: Vec<f64> = memory::collect([f64::NAN].iter().chain(thresholds).copied());
        let mut bucket_starts = memory::with_capacity(buckets.last as usize + 1);
        for (n_earlier, &value) in bounds.iter().chain([&f64::INFINITY]).enumerate() {
            bucket_starts.resize(buckets.index_of(value) as usize + 1, B::of(n_earlier));
        }
        // A search that starts in the last bucket can look this far past the last threshold.
        memory::resize(&mut bounds, thresholds.len() + 1 + (1 << n_steps), f64::INFINITY);

        let search_cost = COMPARISONS_PER_STEP * (1 + n_steps as usize);
        let few_thresholds = (thresholds.len() <= search_cost).then(|| thresholds.to_vec());
        Self { bounds, buckets, bucket_starts, n_steps, few_thresholds }
    }

    /// Writes 0 for NaN, and for any other value one more than the number of thresholds below it.
    pub fn bins(&self, values: &[f64], bins: &mut [B]) {
        match &self.few_thresholds {
            Some(thresholds) => {
                vectorized!(simd => bins_by_counting(simd, thresholds, values, bins))
            }
            None => self.bins_by_search(values, bins),
        }
    }

    fn bins_by_search(&self, values: &[f64], bins: &mut [B]) {
        let mut value_buckets = [0; SEARCH_BATCH_LEN];
        let bucket_starts = &self.bucket_starts[..];
        let buckets = self.buckets;
        let batches = values.chunks(SEARCH_BATCH_LEN).zip(bins.chunks_mut(SEARCH_BATCH_LEN));
        for (values, bins) in batches {
            vectorized!(for (bucket, &value) in value_buckets.iter_mut().zip(values) {
                *bucket = buckets.index_of(value);
            });
            // A branch-free binary search: skip `step` bounds if the last of them is below the value.
            let mut steps = (0..self.n_steps).rev().map(|power| 1usize << power);
            let first_step = steps.next().unwrap_or(1);
            let last_skipped = &self.bounds[first_step - 1..];
            let search = |bins: &mut [B], step: usize| {
                for ((bin, &bucket), &value) in bins.iter_mut().zip(&value_buckets).zip(values) {
                    let start = bucket_starts[bucket as usize].position();
                    *bin = B::of(start + step * usize::from(last_skipped[start] < value));
                }
            };
            // One step is the most common case, and its loop needs no multiplication.
            if first_step == 1 {
                search(bins, 1)
            } else {
                search(bins, first_step)
            }
            for step in steps {
                let last_skipped = &self.bounds[step - 1..];
                for (bin, &value) in bins.iter_mut().zip(values) {
                    let start = bin.position();
                    *bin = B::of(start + step * usize::from(last_skipped[start] < value));
                }
            }
        }
    }
}

/// Bins values by comparing them with every threshold, 16 values at a time.
#[inline(always)]
fn bins_by_counting<S: Simd, B: Bin>(simd: S, thresholds: &[f64], values: &[f64], bins: &mut [B]) {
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
        *bins = counts_8.split().0.split().0.cast_unsigned().to_array().map(B::from);
    }
    for (value, bin) in tail.iter().zip(&mut bins[16 * chunks.len()..]) {
        let n_below = thresholds.iter().filter(|&threshold| value > threshold).count();
        *bin = B::of(usize::from(!value.is_nan()) + n_below);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};
    use crate::numeric::simd::at_each_level;

    /// The most thresholds whose bins, with that of the missing value, fit a byte.
    const MAX_THRESHOLDS: usize = 254;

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
