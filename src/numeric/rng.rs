//! Random draws that are pure functions of a key, so that no order of work can change them.

use crate::numeric::math::{exp, ln};

/// What a draw is for. Each purpose has its own stream.
#[derive(Clone, Copy)]
pub enum Purpose {
    Holdout,
    Rows,
    Features,
    Restart,
    Folds,
}

/// A point in a tree of independent streams: seed, then purpose, round, row and so on.
#[derive(Clone, Copy)]
pub struct RngKey(u64);

impl RngKey {
    pub fn new(seed: u64, purpose: Purpose) -> Self {
        Self(0).at(seed as usize).at(purpose as usize)
    }

    /// The `index`th key below this one (SplitMix64).
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        let step = (index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.0.wrapping_add(step);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ (bits >> 31))
    }

    /// Uniform on `[0, 1)`.
    #[inline(always)]
    pub fn uniform(self) -> f64 {
        f64::from_bits(1f64.to_bits() | self.0 >> 12) - 1.0
    }

    /// Uniform on `0..count`.
    pub fn below(self, count: usize) -> usize {
        ((u128::from(self.0) * count as u128) >> 64) as usize
    }

    /// A Poisson count. Large means take a rounded bell curve with the same mean and variance.
    pub fn poisson(self, mean: f64) -> f64 {
        let mut left = self.uniform();
        if mean > 64.0 {
            let logistic = ln((left + f64::EPSILON) / (1.0 - left));
            return (mean + logistic * (3.0 * mean).sqrt() / std::f64::consts::PI).round().max(0.0);
        }
        let (mut count, mut chance) = (0.0, exp(-mean));
        while left >= chance && chance > 0.0 {
            left -= chance;
            count += 1.0;
            chance *= mean / count;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poisson_counts_have_their_mean_and_variance() {
        for mean in [0.1, 1.0, 20.0, 500.0] {
            let key = RngKey::new(1, Purpose::Rows);
            let draws: Vec<f64> = (0..50_000).map(|row| key.at(row).poisson(mean)).collect();
            let average = draws.iter().sum::<f64>() / 50_000.0;
            let variance = draws.iter().map(|draw| (draw - mean).powi(2)).sum::<f64>() / 50_000.0;
            assert!((average / mean - 1.0).abs() < 0.05 && (variance / mean - 1.0).abs() < 0.05);
        }
    }
}
