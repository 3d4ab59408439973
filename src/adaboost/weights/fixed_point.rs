//! Row weights in fixed point, for classification: integers, whose sums are exact in any order.
//!
//! The weights are not normalized in each round; their total may drift within a range. A round of
//! SAMME can then leave the right rows alone and scale only the wrong ones, or the reverse. The
//! rows that did change are listed, so that a learner can update its sums by those alone.

use super::RowWeights;
use crate::data::Sample;
use crate::memory;
use crate::numeric::group_sums::sum_by_group;
use crate::numeric::look_up::look_up;
use crate::numeric::math::{argmax, at_least, exp, from_int, power_of_two, round, to_int};
use crate::numeric::rng::RngKey;
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::{NodeSums, POSITIONS, partition_rows};
use std::ops::Range;

/// The total that the weights are scaled to.
const NORMAL_TOTAL: f64 = power_of_two(48);
/// A total in this range is left alone: it is precise enough, and sums stay within `SUM_BITS`.
const ALLOWED_TOTALS: Range<f64> = power_of_two(46)..power_of_two(50);
/// Exponents are capped here, so that a weight times its factor stays finite.
const MAX_EXPONENT: f64 = 600.0;
/// Covers the rounding of the float operations that turn sums of weights into an error.
const FLOAT_TOLERANCE: f64 = 1e-12;
/// Rows are updated in chunks that stay in the fastest cache.
const CHUNK_ROWS: usize = 512;

pub struct FixedPointWeights<'a> {
    sample: &'a Sample<'a>,
    classes: Vec<u16>,
    values: Vec<i64>,
    /// The weight of each class among all workers' rows.
    class_totals: Vec<i64>,
    /// What the latest update added to each weight.
    differences: Vec<i64>,
    /// The rows that the latest update changed. Each block of rows lists its own from its start.
    changed_rows: Vec<u32>,
    /// Where those lists are, or `None` if more has happened since tracking began than they tell.
    changed_spans: Option<Vec<Range<usize>>>,
}

/// How the weights have changed since [`FixedPointWeights::track_changes_from_here`].
pub struct WeightChanges<'a> {
    /// What was added to each row's weight. Only the items of `rows` apply.
    pub differences: &'a [i64],
    /// The rows that changed, in several ascending lists.
    pub rows: Vec<&'a [u32]>,
}

impl<'a> FixedPointWeights<'a> {
    pub fn new(sample: &'a Sample<'a>, n_classes: usize) -> Self {
        let n_rows = sample.n_local_rows();
        let mut weights = Self {
            sample,
            classes: parallel::collect_rows(n_rows, |row| sample.targets[row] as u16),
            values: memory::zeroed(n_rows),
            class_totals: vec![0; n_classes],
            differences: memory::zeroed(n_rows),
            changed_rows: memory::zeroed(n_rows),
            changed_spans: None,
        };
        weights.reset(None);
        weights
    }

    /// Each row's weight.
    pub fn values(&self) -> &[i64] {
        &self.values
    }

    /// Each row's class.
    pub fn classes(&self) -> &[u16] {
        &self.classes
    }

    pub fn n_classes(&self) -> usize {
        self.class_totals.len()
    }

    pub fn class_totals(&self) -> &[i64] {
        &self.class_totals
    }

    pub fn total(&self) -> f64 {
        self.class_totals.iter().sum::<i64>() as f64
    }

    pub fn mean_row_weight(&self) -> f64 {
        self.total() / self.sample.weights.n_effective_rows()
    }

    /// The most that rounding the weights can have moved a weighted error.
    pub fn rounding_tolerance(&self) -> f64 {
        FLOAT_TOLERANCE + 2.0 / self.mean_row_weight()
    }

    /// For each leaf, the weight of each class among all workers' rows.
    pub fn sum_by_leaf(&self, leaves: &[u32], n_leaves: usize) -> Vec<NodeSums> {
        self.sum_by_leaf_of(|row| leaves[row] as usize, n_leaves)
    }

    fn sum_by_leaf_of(
        &self,
        leaf_of: impl Fn(usize) -> usize + Sync,
        n_leaves: usize,
    ) -> Vec<NodeSums> {
        let n_classes = self.n_classes();
        let n_groups = n_leaves * n_classes;
        let by_block = parallel::map_row_blocks(self.values.len(), (), |rows, ()| {
            let groups = (rows.clone().zip(&self.classes[rows.clone()]))
                .map(|(row, &class)| leaf_of(row) * n_classes + usize::from(class));
            sum_by_group(n_groups, groups.zip(self.values[rows].iter().copied()))
        });
        let of_group = |group: usize| by_block.iter().map(|sums| sums[group]).sum::<i64>();
        let sums = (0..n_groups).map(of_group).collect();
        let sums = self.sample.allreduce().sums(sums);
        sums.chunks(n_classes).map(NodeSums::from).collect()
    }

    pub fn track_changes_from_here(&mut self) {
        self.changed_spans = Some(Vec::new());
    }

    /// Gives `None` unless changes are tracked and there has been one update at most, and no reset.
    pub fn changes(&self) -> Option<WeightChanges<'_>> {
        let spans = self.changed_spans.as_ref()?;
        let rows = spans.iter().map(|span| &self.changed_rows[span.clone()]).collect();
        Some(WeightChanges { differences: &self.differences, rows })
    }

    /// Multiplies each row's weight by `exp(exponents[leaf * n_classes + class])`, and all of them
    /// by a common factor that keeps the total in range. `class_weights` are the sums by leaf.
    /// Gives the normalizer: what the total would have been multiplied by without that factor.
    pub fn multiply(
        &mut self,
        leaves: &[u32],
        class_weights: &[NodeSums],
        exponents: &[f64],
    ) -> f64 {
        // A group is the rows of one class in one leaf. They all get the same factor.
        let group_weights: Vec<f64> =
            class_weights.iter().flatten().map(|&weight| weight as f64).collect();
        let groups = || group_weights.iter().zip(exponents).filter(|(weight, _)| **weight > 0.0);
        // Subtracting a pivot from every exponent is the same as a common factor.
        let factor = |exponent: f64, pivot: f64| exp((exponent - pivot).min(MAX_EXPONENT));
        let new_total = |pivot: f64| -> f64 {
            groups().map(|(weight, &exponent)| weight * factor(exponent, pivot)).sum()
        };
        let highest = groups().fold(f64::MIN, |top, (_, &exponent)| top.max(exponent));
        let normalizer = new_total(highest) / self.total() * exp(highest);

        // If the total allows it, the rows with the commonest exponent get a factor of 1, and so do
        // not change. Those are the wrong rows if a weak learner has many classes to tell apart.
        let weight_at_highest: f64 =
            groups().filter(|(_, exponent)| **exponent == highest).map(|(weight, _)| weight).sum();
        let are_most_wrong = weight_at_highest > self.total() / 2.0;
        let commonest = if are_most_wrong { highest } else { exponents[argmax(&group_weights)] };
        let (pivot, scale) = if ALLOWED_TOTALS.contains(&new_total(commonest)) {
            (commonest, 1.0)
        } else {
            (highest, NORMAL_TOTAL / new_total(highest))
        };
        let factors: Vec<f64> =
            exponents.iter().map(|&exponent| factor(exponent, pivot) * scale).collect();
        self.apply_factors(leaves, &factors);
        normalizer
    }

    /// Multiplies each row's weight by the factor of its group, and brings the class totals and
    /// the list of changes up to date in the same pass.
    fn apply_factors(&mut self, leaves: &[u32], group_factors: &[f64]) {
        let n_classes = self.n_classes();
        let all_classes = &self.classes[..];
        let all_repeats = self.sample.weights.after_rounding();
        let is_first_tracked_update = self.changed_spans.as_ref().is_some_and(Vec::is_empty);
        let outputs =
            (&mut self.values[..], (&mut self.differences[..], &mut self.changed_rows[..]));
        let by_block = parallel::map_row_blocks(leaves.len(), outputs, |block, outputs| {
            let (weights, (differences, changed_rows)) = outputs;
            let mut class_gains = vec![0; n_classes];
            let mut n_changed = 0;
            let mut factors = [0.0; CHUNK_ROWS];
            let mut partitioned = [0; CHUNK_ROWS];
            for chunk in parallel::row_chunks(0..block.len(), CHUNK_ROWS) {
                let first_row = block.start + chunk.start;
                let weights = &mut weights[chunk.clone()];
                let differences = &mut differences[chunk.clone()];
                let classes = &all_classes[first_row..][..chunk.len()];
                let repeats = all_repeats.map(|repeats| &repeats[first_row..]);
                let groups = (leaves[first_row..].iter().zip(classes))
                    .map(move |(&leaf, &class)| leaf as usize * n_classes + usize::from(class));
                vectorized!({
                    look_up(group_factors, groups, &mut factors);
                    rescale(weights, differences, &factors, repeats);
                });
                let changed = list_changed(differences, &mut partitioned);
                vectorized!({
                    add_by_class(&mut class_gains, differences, classes, changed);
                    if is_first_tracked_update {
                        for (row, position) in changed_rows[n_changed..].iter_mut().zip(changed) {
                            *row = first_row as u32 + position;
                        }
                    }
                });
                n_changed += changed.len();
            }
            (class_gains, block.start..block.start + n_changed)
        });

        let (gains, spans): (Vec<Vec<i64>>, Vec<Range<usize>>) = by_block.into_iter().unzip();
        let of_class = |class: usize| gains.iter().map(|gains| gains[class]).sum::<i64>();
        let gains = self.sample.allreduce().sums((0..n_classes).map(of_class).collect());
        self.class_totals.iter_mut().zip(gains).for_each(|(total, gain)| *total += gain);
        self.changed_spans = is_first_tracked_update.then_some(spans);
    }
}

impl RowWeights for FixedPointWeights<'_> {
    fn reset(&mut self, bootstrap: Option<RngKey>) {
        let sample = self.sample;
        let n_rows = self.values.len();
        let counts: Vec<f64> = match bootstrap {
            Some(key) => {
                parallel::collect_rows(n_rows, |row| key.at(sample.ranks.rank(row)).poisson(1.0))
            }
            None => Vec::new(),
        };
        let largest_count = sample.allreduce().max(counts.iter().copied().fold(1.0, f64::max));
        let scale = NORMAL_TOTAL / sample.weights.total / largest_count;
        parallel::fill_rows(&mut self.values, |row| {
            let (before_rounding, after_rounding) = sample.weights.factors(row);
            let count = counts.get(row).unwrap_or(&1.0);
            to_int(at_least(round(before_rounding * scale * count), 1.0) * after_rounding)
        });
        self.class_totals = self.sum_by_leaf_of(|_| 0, 1)[0].to_vec();
        self.changed_spans = None;
    }

    fn shares(&self) -> Vec<f64> {
        let total = self.total();
        memory::collect(self.values.iter().map(|&weight| weight as f64 / total))
    }
}

/// Multiplies weights by their factors, and writes the differences. A row that stands for several
/// `repeats` is rounded as one of them would be. No weight falls below 1 for each repeat.
#[inline(always)]
fn rescale(weights: &mut [i64], differences: &mut [i64], factors: &[f64], repeats: Option<&[f64]>) {
    let rows = weights.iter_mut().zip(differences).zip(factors);
    for (row, ((weight, difference), factor)) in rows.enumerate() {
        let new_weight = to_int(match repeats {
            Some(repeats) => {
                round(at_least(from_int(*weight) / repeats[row] * factor, 1.0)) * repeats[row]
            }
            None => at_least(from_int(*weight) * factor, 1.0),
        });
        *difference = new_weight - *weight;
        *weight = new_weight;
    }
}

/// The positions of the differences that are not zero, in order. They are written to the `buffer`.
fn list_changed<'b>(differences: &[i64], buffer: &'b mut [u32; CHUNK_ROWS]) -> &'b [u32] {
    let n_changed = partition_rows(
        &POSITIONS[..differences.len()],
        buffer,
        #[inline(always)]
        |positions, sides| {
            let differences = &differences[positions[0] as usize..];
            for (goes_right, &difference) in sides.iter_mut().zip(differences) {
                *goes_right = u8::from(difference == 0);
            }
        },
    );
    &buffer[..n_changed]
}

/// Adds each difference to the sum of its class. All but the `changed` ones are zero.
#[inline(always)]
fn add_by_class(sums: &mut [i64], differences: &[i64], classes: &[u16], changed: &[u32]) {
    if let [first, second] = sums {
        // Two plain sums vectorise, whereas additions at an index wait for each other.
        // The negated class is a mask: no bits for class 0, and all bits for class 1.
        let rows = differences.iter().zip(classes);
        let of_second: i64 = rows.map(|(difference, &class)| difference & -i64::from(class)).sum();
        *first += differences.iter().sum::<i64>() - of_second;
        *second += of_second;
    } else {
        for position in changed.iter().map(|&position| position as usize) {
            sums[usize::from(classes[position])] += differences[position];
        }
    }
}
