//! Finds a tree's splits on a sample of the rows, where tall data has far more than they need.
//!
//! A row is drawn with a probability that grows with its gradient and its hessian, and then counts
//! as one over that probability. So every sum in a histogram is an unbiased estimate of the sum over
//! all rows. This is importance sampling, as in Ibragimov and Gusev's minimal variance sampling
//! (2019). Leaf values still come from all rows.
//!
//! The sample grows as the signal fades, until the trees learn from all rows again.

use super::Settings;
use super::derivatives::{CHUNK_ROWS, Derivatives};
use crate::data::{Sample, Weights};
use crate::error::Result;
use crate::memory;
use crate::numeric::math::power_of_two;
use crate::numeric::rng::RngKey;
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::{Bag, GrowTask, POSITIONS, StatsLayout, partition_rows};
use std::ops::Range;

/// With fewer rows, a sample saves too little time.
pub const MIN_ROWS_TO_SAMPLE: usize = 500_000;
/// A larger share of the rows costs about as much as all of them.
const MAX_SHARE: f64 = 0.4;
/// Drawing a sample and routing the other rows costs as much as the histograms of this many columns.
const COLUMNS_TO_BREAK_EVEN: f64 = 6.0;
/// The largest share of the rows that is worth sampling grows by this with each further column.
const MAX_SHARE_PER_COLUMN: f64 = 0.02;
/// A smaller sample saves next to nothing more.
const MIN_SAMPLE_ROWS: f64 = 50_000.0;
/// On a sample of n rows, pure noise seems to gain about 10 / n of the loss for each leaf. A sample
/// is large enough if the last tree really gained this much over n for each leaf.
const GAIN_OVER_NOISE: f64 = 120.0;
/// `min_samples_leaf` counts sampled rows. It hinders little if the mean leaf has this many times it.
const LEAF_SIZE_MARGIN: f64 = 16.0;
/// This share of the draws goes by the gradients, and the rest by the hessians. The second part
/// bounds the weight of a row whose gradient is nearly zero.
const GRADIENT_SHARE: f64 = 0.8;

/// How many rows the next round's trees should draw, given the share by which the last round lowered
/// the loss. `None` if they should take all rows.
pub fn subsample_size(settings: &Settings, sample: &Sample, relative_drop: f64) -> Option<f64> {
    let tree = &settings.tree;
    let n_leaves = (tree.max_leaves as f64).min(power_of_two(tree.max_depth.min(1023) as i64));
    let gain = relative_drop / settings.learning_rate;
    let for_signal = GAIN_OVER_NOISE * n_leaves / gain;
    let min_leaf = tree.min_samples_leaf.max(tree.min_samples_split.div_ceil(2));
    let for_leaves = LEAF_SIZE_MARGIN * n_leaves * min_leaf as f64;
    let size = for_signal.max(for_leaves).max(MIN_SAMPLE_ROWS);
    let n_further_columns = sample.table.n_columns() as f64 - COLUMNS_TO_BREAK_EVEN;
    let max_share = MAX_SHARE.min(MAX_SHARE_PER_COLUMN * n_further_columns);
    (gain > 0.0 && size <= max_share * sample.n_global_rows() as f64).then_some(size)
}

/// The rows that one tree grows on.
#[derive(Default)]
pub struct GradientSample {
    drawn: DrawnRows,
    /// The derivatives of those rows, times their weights.
    derivatives: Derivatives,
    /// Their quantized statistics, each at its row's place among all rows.
    by_row: [Vec<i64>; 2],
}

#[derive(Default)]
struct DrawnRows {
    /// They ascend.
    rows: Vec<u32>,
    /// Each one's own weight over its probability.
    weights: Vec<f64>,
}

impl GradientSample {
    /// Draws about `size` rows, and describes the tree that is to fit them.
    pub fn grow_task<'a>(
        &'a mut self,
        all: &Derivatives,
        sample: &Sample,
        size: f64,
        settings: &Settings,
        [row_key, tree_key]: [RngKey; 2],
    ) -> Result<GrowTask<'a>> {
        self.draw(all, sample, size, row_key);
        let DrawnRows { rows, weights } = &self.drawn;
        let ones = Weights::new(None, rows.len(), sample.allreduce());
        self.derivatives.fill(&ones, true, |chunk, gradients, hessians| {
            let drawn = rows[chunk.clone()].iter().zip(&weights[chunk]);
            for ((&row, weight), (gradient, hessian)) in
                drawn.zip(gradients.iter_mut().zip(hessians))
            {
                let [own_gradient, own_hessian] = all.of_row(row as usize);
                *gradient = own_gradient * weight;
                *hessian = own_hessian * weight;
            }
        })?;

        let mut task = self.derivatives.grow_task(&ones, None, settings, tree_key);
        let n_rows = sample.n_local_rows();
        let [first, second] = &mut self.by_row;
        match &mut task.stats.layout {
            StatsLayout::Packed { words, .. } | StatsLayout::PackedInBatches { words, .. } => {
                *words = scatter(words, rows, n_rows, first);
            }
            StatsLayout::Wide { gradients, hessians } => {
                *gradients = scatter(gradients, rows, n_rows, first);
                *hessians = scatter(hessians, rows, n_rows, second);
            }
            StatsLayout::Classes { .. } => unreachable!("derivatives have no classes"),
        }
        Ok(GrowTask { bag: Bag::Weighted { rows, weights }, ..task })
    }

    fn draw(&mut self, all: &Derivatives, sample: &Sample, size: f64, key: RngKey) {
        let [gradient_total, hessian_total] = all.totals.map(|total| total.max(f64::MIN_POSITIVE));
        let chances = Chances {
            per_gradient: size * GRADIENT_SHARE / gradient_total,
            per_hessian: size * (1.0 - GRADIENT_SHARE) / hessian_total,
        };
        let by_block = parallel::map_row_blocks(sample.n_local_rows(), (), |block, ()| {
            let mut drawn = DrawnRows::default();
            for (run, first_rank) in sample.ranks.runs(block) {
                for rows in parallel::row_chunks(run.clone(), CHUNK_ROWS) {
                    let first_rank = first_rank + rows.start - run.start;
                    drawn.draw_chunk(all, &sample.weights, chances, rows, key, first_rank);
                }
            }
            drawn
        });
        self.drawn.clear();
        for block in by_block {
            self.drawn.reserve(block.rows.len());
            self.drawn.rows.extend(block.rows);
            self.drawn.weights.extend(block.weights);
        }
    }
}

/// What a unit of weighted gradient, and one of weighted hessian, add to a row's probability.
#[derive(Clone, Copy)]
struct Chances {
    per_gradient: f64,
    per_hessian: f64,
}

impl DrawnRows {
    fn clear(&mut self) {
        self.rows.clear();
        self.weights.clear();
    }

    fn reserve(&mut self, n_more: usize) {
        memory::reserve(&mut self.rows, n_more);
        memory::reserve(&mut self.weights, n_more);
    }

    /// Draws among consecutive rows, whose ranks start at `first_rank`.
    fn draw_chunk(
        &mut self,
        all: &Derivatives,
        weights: &Weights,
        chances: Chances,
        rows: Range<usize>,
        key: RngKey,
        first_rank: usize,
    ) {
        let n_rows = rows.len();
        let mut buffer = [0.0; CHUNK_ROWS];
        let probabilities = &mut buffer[..n_rows];
        let mut is_left_out = [0; CHUNK_ROWS];
        let [gradients, hessians] = all.of_rows(rows.clone());
        vectorized!({
            let derivatives = gradients.iter().zip(hessians);
            for (probability, (gradient, hessian)) in probabilities.iter_mut().zip(derivatives) {
                *probability =
                    chances.per_gradient * gradient.abs() + chances.per_hessian * hessian;
            }
            weights.apply(rows.start, probabilities);
            let outcomes = is_left_out.iter_mut().zip(&*probabilities);
            for ((is_left_out, &probability), position) in outcomes.zip(0u32..) {
                let rank = (first_rank as u32).wrapping_add(position);
                *is_left_out = u8::from(key.coarse_uniform_at(rank) >= probability as f32);
            }
        });

        let mut positions = [0; CHUNK_ROWS];
        let n_drawn =
            partition_rows(&POSITIONS[..n_rows], &mut positions[..n_rows], |batch, sides| {
                sides.copy_from_slice(&is_left_out[batch[0] as usize..][..batch.len()]);
            });
        let drawn = positions[..n_drawn].iter().map(|&position| position as usize);
        let weight =
            |position: usize| weights.get(rows.start + position) / probabilities[position].min(1.0);
        self.reserve(n_drawn);
        self.rows.extend(drawn.clone().map(|position| (rows.start + position) as u32));
        self.weights.extend(drawn.map(weight));
    }
}

/// Writes each value to its row's place among `n_rows`. The other places keep what they held.
fn scatter<'a>(values: &[i64], rows: &[u32], n_rows: usize, by_row: &'a mut Vec<i64>) -> &'a [i64] {
    memory::resize(by_row, n_rows, 0);
    parallel::map_row_blocks(n_rows, &mut by_row[..], |block, by_row| {
        let within = parallel::listed_within(rows, block.clone());
        for (&row, &value) in rows[within.clone()].iter().zip(&values[within]) {
            by_row[row as usize - block.start] = value;
        }
    });
    by_row
}
