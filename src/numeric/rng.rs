//! Counter-based random numbers. A draw is a hash of its key, so no order of work can change it.

use crate::numeric::math::{MANTISSA_BITS, exp, ln};
use std::f64::consts::PI;

/// The increment of SplitMix64, which is 2^64 divided by the golden ratio.
const SPLITMIX_INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
/// The multipliers of SplitMix64's output function.
const SPLITMIX_MULTIPLIERS: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];
/// The multipliers of MurmurHash3's output function for 32 bits.
const MURMUR_MULTIPLIERS: [u32; 2] = [0x85eb_ca6b, 0xc2b2_ae35];
/// An exact Poisson draw takes about as many steps as its mean, so larger means are approximated.
const MAX_EXACT_POISSON_MEAN: f64 = 64.0;

/// What a draw is for. Each purpose has its own stream.
/// A variant's position is part of the key, so a new one must go last.
#[derive(Clone, Copy)]
pub enum Purpose {
    Holdout,
    Rows,
    Features,
    Restart,
    TargetEncoding,
    Hashing,
    Search,
}

/// A key in a hierarchy of independent streams: the seed, then the purpose, round, row and so on.
#[derive(Clone, Copy)]
pub struct RngKey(u64);

impl RngKey {
    pub fn new(seed: u64, purpose: Purpose) -> Self {
        Self(0).at(seed as usize).at(purpose as usize)
    }

    /// The child key with this index: that output of a SplitMix64 generator seeded with this key.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        let step = (index as u64).wrapping_add(1).wrapping_mul(SPLITMIX_INCREMENT);
        let mut bits = self.0.wrapping_add(step);
        bits = (bits ^ (bits >> 30)).wrapping_mul(SPLITMIX_MULTIPLIERS[0]);
        bits = (bits ^ (bits >> 27)).wrapping_mul(SPLITMIX_MULTIPLIERS[1]);
        Self(bits ^ (bits >> 31))
    }

    /// A uniform draw from `[0, 1)`.
    #[inline(always)]
    pub fn uniform(self) -> f64 {
        // A random mantissa under the exponent of 1.0 is uniform on [1, 2).
        let mantissa = self.0 >> (u64::BITS - MANTISSA_BITS);
        f64::from_bits(1f64.to_bits() | mantissa) - 1.0
    }

    /// A uniform draw from `[0, 1)` for this index, with 24 bits. It is several times quicker than
    /// `at(index).uniform()` in a loop, because vectors can multiply integers of 32 bits.
    #[inline(always)]
    pub fn coarse_uniform_at(self, index: u32) -> f32 {
        let mut bits = index.wrapping_add(self.0 as u32);
        bits = (bits ^ (bits >> 16)).wrapping_mul(MURMUR_MULTIPLIERS[0]) ^ (self.0 >> 32) as u32;
        bits = (bits ^ (bits >> 13)).wrapping_mul(MURMUR_MULTIPLIERS[1]);
        (bits >> (u32::BITS - f32::MANTISSA_DIGITS)) as i32 as f32 * (f32::EPSILON / 2.0)
    }

    /// 64 uniform bits.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }

    /// A uniform draw from `0..count`.
    pub fn below(self, count: usize) -> usize {
        ((u128::from(self.0) * count as u128) >> u64::BITS) as usize
    }

    /// A Poisson count, by inverting the distribution function.
    /// For a large mean it is a rounded logistic draw with the same mean and variance.
    pub fn poisson(self, mean: f64) -> f64 {
        let uniform = self.uniform();
        if mean > MAX_EXACT_POISSON_MEAN {
            // The standard logistic distribution has the variance π² / 3.
            let logistic = ln((uniform + f64::EPSILON) / (1.0 - uniform));
            return (mean + logistic * (3.0 * mean).sqrt() / PI).round().max(0.0);
        }
        let mut remaining = uniform;
        let mut count = 0.0;
        let mut probability = exp(-mean);
        while remaining >= probability && probability > 0.0 {
            remaining -= probability;
            count += 1.0;
            probability *= mean / count;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coarse_draws_are_uniform_and_independent_of_their_neighbours_and_of_other_keys() {
        const N_DRAWS: u32 = 160_000;
        let keys = [0, 1].map(|round| RngKey::new(0, Purpose::Rows).at(round));
        for (other_key, distance) in [(keys[0], 1), (keys[0], 256), (keys[1], 0)] {
            let mut counts = [[0.0; 4]; 4];
            for index in 0..N_DRAWS {
                let first = keys[0].coarse_uniform_at(index);
                let second = other_key.coarse_uniform_at(index + distance);
                counts[(4.0 * first) as usize][(4.0 * second) as usize] += 1.0;
            }
            let expected = f64::from(N_DRAWS) / 16.0;
            let chi_squared: f64 = counts
                .as_flattened()
                .iter()
                .map(|count| (count - expected).powi(2) / expected)
                .sum();
            // With 15 degrees of freedom, chance exceeds this once in a thousand times.
            assert!(chi_squared < 37.7, "{chi_squared}");
        }
    }

    const N_DRAWS: usize = 50_000;

    fn keys() -> impl Iterator<Item = RngKey> {
        (0..N_DRAWS).map(|row| RngKey::new(1, Purpose::Rows).at(row))
    }

    #[test]
    fn child_keys_are_the_outputs_of_splitmix64() {
        let from_seed_zero = [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4, 0x06c4_5d18_8009_454f];
        assert_eq!([0, 1, 2].map(|index| RngKey(0).at(index).0), from_seed_zero);
    }

    #[test]
    fn uniform_draws_fill_their_range_evenly() {
        let mut counts = [0usize; 10];
        for key in keys() {
            assert_eq!(key.below(10), (key.uniform() * 10.0) as usize);
            counts[key.below(10)] += 1;
        }
        let expected = N_DRAWS / 10;
        assert!(counts.iter().all(|count| count.abs_diff(expected) < expected / 20), "{counts:?}");
        assert_eq!(RngKey(0).uniform(), 0.0);
        assert!(RngKey(u64::MAX).uniform() < 1.0);
    }

    #[test]
    fn poisson_counts_have_their_mean_and_variance() {
        for mean in [0.1, 1.0, 20.0, 500.0] {
            let draws: Vec<f64> = keys().map(|key| key.poisson(mean)).collect();
            let average = draws.iter().sum::<f64>() / N_DRAWS as f64;
            let squares: f64 = draws.iter().map(|draw| (draw - mean).powi(2)).sum();
            let variance = squares / N_DRAWS as f64;
            assert!((average / mean - 1.0).abs() < 0.05, "mean {mean}");
            assert!((variance / mean - 1.0).abs() < 0.05, "mean {mean}");
        }
    }
}
