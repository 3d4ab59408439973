//! Fast ranks of values among a few sorted thresholds: the step that turns numbers into bytes.

use crate::math::order_key;
use crate::simd::vectorized;

/// The most thresholds on one ladder. Their ranks and a missing value then fit a byte.
pub const MAX_RUNGS: usize = 254;
/// The searches of this many values overlap, which hides the wait for each step.
const ABREAST: usize = 8;

/// Sorted thresholds, as a binary search tree stored level by level from position 1.
#[derive(Clone)]
pub struct Ladder {
    keys: Vec<u64>,
}

impl Ladder {
    pub fn new(thresholds: &[f64]) -> Self {
        assert!(thresholds.len() <= MAX_RUNGS);
        // The lowest key parts missing values from all others.
        let size = (thresholds.len() + 2).next_power_of_two();
        let key = |at: usize| {
            let spacing = size >> at.max(1).ilog2();
            let rank = (at * spacing + spacing / 2) % size;
            rank.checked_sub(2).map_or(0, |rank| {
                thresholds.get(rank).map_or(u64::MAX, |&threshold| order_key(threshold))
            })
        };
        Self { keys: (0..size).map(key).collect() }
    }

    /// Writes 0 for NaN, and for any other value one more than the number of thresholds below it.
    pub fn rank(&self, values: &[f64], bytes: &mut [u8]) {
        let search = match self.keys.len() {
            2 => Self::search::<2>,
            4 => Self::search::<4>,
            8 => Self::search::<8>,
            16 => Self::search::<16>,
            32 => Self::search::<32>,
            64 => Self::search::<64>,
            128 => Self::search::<128>,
            _ => Self::search::<256>,
        };
        let (mut keys, mut ranks) = ([0; 256], [0; 256]);
        for (values, bytes) in values.chunks(keys.len()).zip(bytes.chunks_mut(keys.len())) {
            vectorized!(
                keys.iter_mut().zip(values).for_each(|(key, &value)| *key = order_key(value))
            );
            search(self, &keys[..values.len().next_multiple_of(ABREAST)], &mut ranks);
            bytes[..values.len()].copy_from_slice(&ranks[..values.len()]);
        }
    }

    fn search<const SIZE: usize>(&self, keys: &[u64], ranks: &mut [u8]) {
        let tree = &self.keys[..SIZE];
        for (keys, ranks) in
            keys.as_chunks::<ABREAST>().0.iter().zip(ranks.as_chunks_mut::<ABREAST>().0)
        {
            let mut at = [1; ABREAST];
            for _ in 0..SIZE.ilog2() {
                for (at, &key) in at.iter_mut().zip(keys) {
                    *at = 2 * *at + usize::from(tree[*at] < key);
                }
            }
            ranks.iter_mut().zip(at).for_each(|(rank, at)| *rank = (at - SIZE) as u8);
        }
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
            Ladder::new(&thresholds).rank(&values, &mut bytes);
            assert_eq!(bytes, values.iter().map(count).collect::<Vec<_>>());
        }
    }
}
