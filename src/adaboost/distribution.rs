//! AdaBoost's row weights, held as the integers that histograms add up.
//!
//! Their total may drift within a window, so discrete AdaBoost rescales only the wrong rows (or only
//! the right ones), and the root's histogram is amended by those rows and not built anew.

use crate::data::Sample;
use crate::numeric::math::{argmax, at_least, exp, from_int, power_of_two, round, to_int};
use crate::numeric::rng::RngKey;
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::{Histogram, NodeSums, RowStats, StatsLayout, TreeGrower, partition_rows};

/// The total that weights are scaled to, and the window in which it is left alone.
const TOTAL: f64 = power_of_two(48);
const WINDOW: std::ops::Range<f64> = power_of_two(46)..power_of_two(50);

/// Rows are updated in runs that stay in the fastest cache.
const RUN: usize = 512;

pub struct Distribution<'a> {
    sample: &'a Sample<'a>,
    classes: Vec<u16>,
    counted: bool,
    weights: Vec<i64>,
    class_totals: NodeSums,
    pub root: Vec<Histogram>,
    /// The latest change to each weight, and shard by shard the rows that the root has yet to take in.
    changes: Vec<i64>,
    changed: Vec<Vec<u32>>,
}

impl<'a> Distribution<'a> {
    pub fn new(sample: &'a Sample<'a>, n_classes: usize, counted: bool) -> Self {
        let (classes, zeros) = (sample.targets.iter().map(|&class| class as u16).collect(), || {
            vec![0; sample.n_local_rows()]
        });
        let changed =
            vec![
                Vec::new();
                sample.n_local_rows().div_ceil(parallel::row_block_len(sample.n_local_rows()))
            ];
        let mut distribution = Self {
            sample,
            classes,
            counted,
            weights: zeros(),
            class_totals: NodeSums::from_elem(0, n_classes),
            root: Vec::new(),
            changes: zeros(),
            changed,
        };
        distribution.reset(None);
        distribution
    }

    /// Goes back to the sample's weights, or to a bootstrap of them.
    pub fn reset(&mut self, bootstrap: Option<RngKey>) {
        let given = &self.sample.weights;
        let draws: Vec<f64> = bootstrap.map_or(Vec::new(), |key| {
            (0..self.weights.len())
                .map(|row| key.at(self.sample.ranks.rank(row)).poisson(1.0))
                .collect()
        });
        let scale =
            TOTAL / given.total / given.allreduce.max(draws.iter().copied().fold(1.0, f64::max));
        for (row, weight) in self.weights.iter_mut().enumerate() {
            let (before, after) =
                if given.repeats { (1.0, given.get(row)) } else { (given.get(row), 1.0) };
            *weight = to_int(
                at_least(round(before * scale * draws.get(row).unwrap_or(&1.0)), 1.0) * after,
            );
        }
        self.class_totals = self.by_leaf(&vec![0; self.weights.len()], 1).remove(0);
        self.root.clear();
    }

    pub fn total(&self) -> f64 {
        self.class_totals.iter().sum::<i64>() as f64
    }

    pub fn of_mean_row(&self) -> f64 {
        self.total() / self.sample.weights.n_effective_rows()
    }

    /// The most that rounding the weights can have moved an error.
    pub fn rounding(&self) -> f64 {
        1e-12 + 2.0 / self.of_mean_row()
    }

    pub fn shares(&self) -> Vec<f64> {
        let total = self.total();
        self.weights.iter().map(|&weight| weight as f64 / total).collect()
    }

    pub fn stats(&self) -> RowStats<'_> {
        RowStats {
            form: StatsLayout::Classes {
                classes: &self.classes,
                weights: &self.weights,
                n_classes: self.class_totals.len(),
            },
            counted: self.counted,
        }
    }

    /// The root's sums.
    pub fn sums(&self) -> NodeSums {
        self.class_totals
            .iter()
            .copied()
            .chain(self.counted.then_some(self.sample.n_global_rows() as i64))
            .collect()
    }

    /// Each class's weight in each leaf.
    pub fn by_leaf(&self, leaves: &[u32], n_leaves: usize) -> Vec<NodeSums> {
        let n_classes = self.class_totals.len();
        let mut sums = vec![0; n_leaves * n_classes];
        for ((&leaf, &class), weight) in leaves.iter().zip(&self.classes).zip(&self.weights) {
            sums[leaf as usize * n_classes + usize::from(class)] += weight;
        }
        self.sample.allreduce().sums(sums).chunks(n_classes).map(NodeSums::from_slice).collect()
    }

    /// Brings the root's histograms up to date.
    pub fn update_root(&mut self, grower: &TreeGrower) {
        let mut root = std::mem::take(&mut self.root);
        let stats = if root.is_empty() {
            let (n_rows, share) =
                (self.weights.len() as u32, parallel::row_block_len(self.weights.len()) as u32);
            self.changed.iter_mut().zip(0..).for_each(|(rows, shard)| {
                *rows = (shard * share..n_rows.min((shard + 1) * share)).collect()
            });
            self.stats()
        } else {
            RowStats {
                form: StatsLayout::Classes {
                    classes: &self.classes,
                    weights: &self.changes,
                    n_classes: self.class_totals.len(),
                },
                counted: false,
            }
        };
        grower.add_to_histograms(
            &mut root,
            &stats,
            &self.changed.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        );
        self.root = root;
        self.changed.iter_mut().for_each(Vec::clear);
    }

    /// Multiplies each weight by `exp` of the exponent for its leaf and class, up to a common factor.
    /// Gives what the total would have been multiplied by without that factor.
    pub fn multiply(&mut self, leaves: &[u32], leaf_sums: &[NodeSums], exponents: &[f64]) -> f64 {
        let n_classes = self.class_totals.len();
        let masses: Vec<f64> =
            leaf_sums.iter().flat_map(|sums| &sums[..n_classes]).map(|&mass| mass as f64).collect();
        let occupied = || masses.iter().zip(exponents).filter(|(mass, _)| **mass > 0.0);
        let total_about = |pivot: f64| {
            occupied()
                .map(|(mass, exponent)| mass * exp((exponent - pivot).min(600.0)))
                .sum::<f64>()
        };
        let (heaviest, highest) = (
            exponents[argmax(&masses)],
            occupied().fold(f64::MIN, |top, (_, &exponent)| top.max(exponent)),
        );
        let normalizer = total_about(highest) / self.total() * exp(highest);
        // The heaviest group keeps its weights if the total allows.
        let (pivot, scale) = if WINDOW.contains(&total_about(heaviest)) {
            (heaviest, 1.0)
        } else {
            (highest, TOTAL / total_about(highest))
        };
        let factors: Vec<f64> =
            exponents.iter().map(|exponent| exp((exponent - pivot).min(600.0)) * scale).collect();

        if self.changed.iter().any(|rows| !rows.is_empty()) {
            self.root.clear();
        }
        let (share, given) = (parallel::row_block_len(leaves.len()), &self.sample.weights);
        let shards = self
            .weights
            .chunks_mut(share)
            .zip(self.changes.chunks_mut(share))
            .zip(&mut self.changed)
            .enumerate();
        let totals = parallel::map(shards, |(shard, ((weights, changes), changed))| {
            let (first, repeats) =
                (shard * share, given.values.as_deref().filter(|_| given.repeats));
            let (mut totals, mut scaled) = (vec![0; n_classes], [0.0; RUN]);
            let (mut rows, mut parted) = ([0; RUN], [0; RUN]);
            changed.clear();
            for ((weights, changes), first) in
                weights.chunks_mut(RUN).zip(changes.chunks_mut(RUN)).zip((first..).step_by(RUN))
            {
                let (classes, scaled) =
                    (&self.classes[first..][..weights.len()], &mut scaled[..weights.len()]);
                for ((factor, &leaf), &class) in
                    scaled.iter_mut().zip(&leaves[first..]).zip(classes)
                {
                    *factor = factors[leaf as usize * n_classes + usize::from(class)];
                }
                vectorized!({
                    rescale(weights, changes, scaled, repeats.map(|repeats| &repeats[first..]));
                    add_by_class(&mut totals, weights, classes);
                    rows.iter_mut().zip(first as u32..).for_each(|(slot, row)| *slot = row);
                });
                let n_changed =
                    partition_rows(&rows[..weights.len()], &mut parted, |rows, sides| {
                        let changes = &changes[rows[0] as usize - first..];
                        sides
                            .iter_mut()
                            .zip(changes)
                            .for_each(|(side, &change)| *side = u8::from(change == 0));
                    });
                changed.extend(&parted[..n_changed]);
            }
            totals
        });
        let totals =
            (0..n_classes).map(|class| totals.iter().map(|totals| totals[class]).sum::<i64>());
        self.class_totals = given.allreduce.sums(totals.collect()).into();
        normalizer
    }
}

/// Multiplies weights by their factors, and notes the changes. No weight falls below 1 for each repeat.
#[inline(always)]
fn rescale(weights: &mut [i64], changes: &mut [i64], factors: &[f64], repeats: Option<&[f64]>) {
    for (row, ((weight, change), factor)) in
        weights.iter_mut().zip(changes).zip(factors).enumerate()
    {
        let next = to_int(match repeats {
            Some(repeats) => {
                round(at_least(from_int(*weight) / repeats[row] * factor, 1.0)) * repeats[row]
            }
            None => at_least(from_int(*weight) * factor, 1.0),
        });
        (*change, *weight) = (next - *weight, next);
    }
}

#[inline(always)]
fn add_by_class(totals: &mut [i64], weights: &[i64], classes: &[u16]) {
    if let [first, second] = totals {
        // Two plain sums vectorise, where sums by index wait for each other.
        let of_second: i64 =
            weights.iter().zip(classes).map(|(weight, &class)| weight & -i64::from(class)).sum();
        (*first, *second) = (*first + weights.iter().sum::<i64>() - of_second, *second + of_second);
    } else {
        weights
            .iter()
            .zip(classes)
            .for_each(|(weight, &class)| totals[usize::from(class)] += weight);
    }
}
