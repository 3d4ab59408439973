//! Gradient quantization: from derivatives to the fixed-point integers that histograms sum.
//!
//! Each is multiplied by a scale and rounded to the nearest integer. The first of three layouts
//! that is precise enough is used, since narrower ones make histograms faster:
//!
//! 1. Packed: a row's gradient, hessian and count share a word, and the sum of all rows fits one.
//! 2. Packed in batches: the same, but only the sum of a batch of rows fits a word.
//! 3. Wide: gradient and hessian have a word each.
//!
//! For example, 100,000 counted rows of the log loss are packed like this:
//!
//! ```text
//!   63     62 ........ 40   39 ........ 17   16 ......... 0
//! | sign | gradient (23)  | hessian (23)   | count (17)     |
//! ```
//!
//! The count needs 17 bits, and the other two share the rest. Their scales make the sum of all rows
//! just fit, so the mean row gets about `2^23 / 100,000 = 84` quantization levels. A million rows
//! would get 2 levels, and so are packed in batches, with fields of 24, 23 and 16 bits.

#[cfg(test)]
mod tests;

use super::Settings;
use super::derivatives::{
    CHUNK_ROWS, DerivativeChunk, Derivatives, RowDerivatives, fixed_point_scale,
};
use crate::data::Weights;
use crate::numeric::math::{at_least, power_of_two};
use crate::numeric::rng::RngKey;
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::{Bag, Criterion, GrowTask, NodeSums, Packing, RowStats, SUM_BITS, StatsLayout};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The bits of a word, without the gradient's sign.
const WORD_BITS: u32 = 63;
/// The most bits of a packed gradient, which keeps its sums safely below [`SUM_BITS`].
const MAX_GRADIENT_BITS: u32 = SUM_BITS - 2;
/// The gradient takes all bits that the other fields leave, so a hessian gets at least this many.
const MIN_HESSIAN_BITS: u32 = WORD_BITS - MAX_GRADIENT_BITS;
/// When packing in batches, sums are flushed into wider ones after about this many rows. The scales
/// let that many typical rows fill half of a word.
const ROWS_PER_FLUSH: usize = 1 << 15;
/// A packed word must give the mean gradient and the mean hessian at least this many levels.
const MIN_LEVELS: f64 = 64.0;
/// Exact splits are compared with other libraries' sums of f64, and so get far more levels.
const MIN_LEVELS_EXACT: f64 = 1e7;

/// Packing is given up if it would lose more than this share of the rows.
const MAX_LOST_SHARE: f64 = 0.005;
/// A row is lost if its gradient is below this part of a level, while its hessian is not.
const LOST_GRADIENT_LEVELS: f64 = 1.0 / 16.0;
/// A row is also lost if the mean weight is over this many times its own. Every hessian is rounded
/// up to one level, which would make such a row far too heavy.
const LOST_WEIGHT_RATIO: f64 = 512.0;

/// These limits keep gains finite when a scale is extreme, as it is when all gradients vanish.
const MAX_SCALED_PENALTY: f64 = 1e100;
const GAIN_UNITS: Range<f64> = 1e-290..1e230;

/// The integers of every row.
#[derive(Default)]
pub struct QuantizedRows {
    /// The packed words, or in the wide layout the gradients.
    words: Vec<i64>,
    /// Only the wide layout uses these.
    hessians: Vec<i64>,
}

/// How derivatives become integers, and how those are stored.
#[derive(Clone, Copy)]
struct Quantization {
    gradient_scale: f64,
    hessian_scale: f64,
    /// `None` for the wide layout.
    packing: Option<Packing>,
    in_batches: bool,
}

impl Derivatives {
    /// Quantizes the rows, and describes the tree that is to fit them.
    pub fn grow_task<'a>(
        &'a mut self,
        weights: &Weights,
        bag: Option<&'a [bool]>,
        settings: &Settings,
        key: RngKey,
    ) -> GrowTask<'a> {
        // Where all weights and hessians are 1, the sum of hessians is the count of rows already.
        let counted =
            settings.tree.min_samples_leaf > 1 && (!weights.are_ones || self.has_hessians);
        let (quantization, totals) = self.quantize(weights, bag, counted, settings.is_exact);
        let Quantization { gradient_scale, hessian_scale, packing, in_batches } = quantization;

        let QuantizedRows { words, hessians } = &self.quantized;
        let layout = match packing {
            Some(packing) if in_batches => {
                let largest = [totals.gradient_bound, totals.hessian_bound, counted.into()];
                StatsLayout::PackedInBatches { words, packing, largest }
            }
            Some(packing) => StatsLayout::Packed { words, packing },
            None => StatsLayout::Wide { gradients: words, hessians },
        };
        let mut total = NodeSums::from([totals.gradient, totals.hessian]);
        if counted {
            total.push(totals.n_rows);
        }
        let criterion = Criterion::Newton {
            l1: (settings.penalties.l1 * gradient_scale).min(MAX_SCALED_PENALTY),
            l2: (settings.penalties.l2 * hessian_scale).min(MAX_SCALED_PENALTY),
        };
        // A gain is a squared gradient over a hessian.
        let gain_unit = hessian_scale / gradient_scale / gradient_scale;
        GrowTask {
            stats: RowStats { layout, counted },
            total,
            criterion,
            gain_unit: gain_unit.clamp(GAIN_UNITS.start, GAIN_UNITS.end),
            min_weight: (settings.min_child_weight * hessian_scale).min(MAX_SCALED_PENALTY),
            bag: bag.map_or(Bag::All, Bag::Marked),
            root: None,
            key,
        }
    }

    /// Fills `self.quantized` in the narrowest layout that suits the rows.
    /// The choice does not depend on whether rows are repeated or have whole weights.
    fn quantize(
        &mut self,
        weights: &Weights,
        bag: Option<&[bool]>,
        counted: bool,
        is_exact: bool,
    ) -> (Quantization, QuantizedTotals) {
        let min_levels = if is_exact { MIN_LEVELS_EXACT } else { MIN_LEVELS };
        let packed =
            |in_batches| self.packed_quantization(weights, counted, min_levels, in_batches);
        if let Some(quantization) = packed(false).or_else(|| packed(true)) {
            let totals = self.write_integers(quantization, weights, bag);
            let bounds = [totals.gradient_bound, totals.hessian_bound, 0];
            let every_row_fits = quantization.packing.is_some_and(|packing| packing.holds(bounds));
            let loses_few_rows =
                totals.n_lost as f64 <= MAX_LOST_SHARE * weights.n_effective_rows();
            if every_row_fits && loses_few_rows {
                return (quantization, totals);
            }
        }
        let budget = power_of_two(i64::from(SUM_BITS) - 1);
        let wide = self.quantization_within(weights, budget, budget);
        (wide, self.write_integers(wide, weights, bag))
    }

    /// Whether each row's hessian times its weight is a whole number, which needs no scale.
    fn has_whole_hessians(&self, weights: &Weights) -> bool {
        !self.has_hessians && weights.are_repeats
    }

    /// The wide layout, with scales that keep the sums of all rows within these budgets.
    fn quantization_within(
        &self,
        weights: &Weights,
        gradient_budget: f64,
        hessian_budget: f64,
    ) -> Quantization {
        // Rounding can add one level for each row.
        let scale = |total, budget| fixed_point_scale(total, budget - weights.n_effective_rows());
        let [gradient_total, hessian_total] = self.totals;
        let gradient_scale = scale(gradient_total, gradient_budget);
        let hessian_scale = if self.has_whole_hessians(weights) {
            1.0
        } else {
            scale(hessian_total, hessian_budget)
        };
        Quantization { gradient_scale, hessian_scale, packing: None, in_batches: false }
    }

    /// A packed layout, unless it would give the mean row fewer than `min_levels` levels.
    fn packed_quantization(
        &self,
        weights: &Weights,
        counted: bool,
        min_levels: f64,
        in_batches: bool,
    ) -> Option<Quantization> {
        let has_whole_hessians = self.has_whole_hessians(weights);
        if in_batches && has_whole_hessians {
            return None;
        }
        let n_rows = weights.n_effective_rows();
        let bits_to_hold = |count: u64| count.ilog2() + 1;
        let max_count = if in_batches { ROWS_PER_FLUSH } else { weights.n_global_rows };
        let count_bits = if counted { bits_to_hold(max_count as u64) } else { 0 };
        let hessian_bits = if has_whole_hessians {
            bits_to_hold(n_rows as u64).max(MIN_HESSIAN_BITS)
        } else {
            (WORD_BITS - count_bits) / 2
        };
        let packing = Packing { count_bits, hessian_bits };
        let gradient_bits = WORD_BITS.saturating_sub(packing.gradient_shift());

        // How many words the sum of all rows may fill.
        let n_words = if in_batches { n_rows / (2 * ROWS_PER_FLUSH) as f64 } else { 1.0 };
        let gradient_budget = n_words * power_of_two(gradient_bits.into());
        let hessian_budget = n_words * power_of_two(hessian_bits.into());
        let tightest_budget =
            if has_whole_hessians { gradient_budget } else { gradient_budget.min(hessian_budget) };
        let is_precise = tightest_budget / n_rows >= min_levels;
        let sums_fit = gradient_budget < power_of_two(SUM_BITS.into());
        (is_precise && sums_fit).then(|| Quantization {
            packing: Some(packing),
            in_batches,
            ..self.quantization_within(weights, gradient_budget, hessian_budget)
        })
    }

    /// Writes every row's integers to `self.quantized`, and gives their totals over all workers.
    fn write_integers(
        &mut self,
        quantization: Quantization,
        weights: &Weights,
        bag: Option<&[bool]>,
    ) -> QuantizedTotals {
        let n_rows = self.gradients.len();
        let packing = quantization.packing;
        let min_weight = if weights.are_repeats {
            0.0
        } else {
            weights.total / weights.n_global_rows as f64 / LOST_WEIGHT_RATIO
        };
        // The buffers are taken out while the threads read the rest of `self`.
        let mut quantized = std::mem::take(&mut self.quantized);
        parallel::resize(&mut quantized.words, n_rows);
        if packing.is_none() {
            parallel::resize(&mut quantized.hessians, n_rows);
        }

        let outputs = (&mut quantized.words[..], &mut quantized.hessians[..]);
        let by_block =
            parallel::map_row_blocks(n_rows, outputs, |block, (words, wide_hessians)| {
                let mut totals = QuantizedTotals::default();
                let mut buffer = [0.0; CHUNK_ROWS];
                for local in parallel::row_chunks(0..words.len(), CHUNK_ROWS) {
                    let rows = block.start + local.start..block.start + local.end;
                    let words = &mut words[local.clone()];
                    let hessians = wide_hessians.get_mut(local).unwrap_or_default();
                    let more =
                        vectorized!(self.chunk(weights, bag, rows, &mut buffer).specialized(
                            #[inline(always)]
                            |chunk| quantization.write_chunk(chunk, min_weight, words, hessians)
                        ));
                    totals = totals.merge(more);
                }
                totals
            });
        self.quantized = quantized;
        let totals = by_block.into_iter().fold(QuantizedTotals::default(), QuantizedTotals::merge);
        weights.allreduce.reduce(totals, |all, more| *all = all.merge(more))
    }
}

impl Quantization {
    /// Writes the integers of a chunk of rows. Only the wide layout needs the `hessians`.
    #[inline(always)]
    fn write_chunk(
        self,
        chunk: DerivativeChunk,
        min_weight: f64,
        words: &mut [i64],
        hessians: &mut [i64],
    ) -> QuantizedTotals {
        let mut totals = QuantizedTotals::default();
        if let Some(packing) = self.packing {
            for (word, row) in words.iter_mut().zip(chunk.rows()) {
                let row = self.round(row, min_weight);
                *word = packing.pack(row.gradient, row.hessian);
                totals = totals.merge(row);
            }
        } else {
            for ((gradient, hessian), row) in words.iter_mut().zip(hessians).zip(chunk.rows()) {
                let row = self.round(row, min_weight);
                (*gradient, *hessian) = (row.gradient, row.hessian);
                totals = totals.merge(row);
            }
        }
        totals
    }

    /// The integers of one row, as the totals of that row alone.
    #[inline(always)]
    fn round(self, row: RowDerivatives, min_weight: f64) -> QuantizedTotals {
        let exact_gradient = row.gradient * row.weight * self.gradient_scale;
        let exact_hessian = row.hessian * row.weight * self.hessian_scale;
        // A row that is fitted with confidence has a tiny hessian too, and nothing is lost with it.
        // The operators do not short-circuit, so that the loop vectorises.
        let vanishes = (exact_gradient != 0.0)
            & (exact_gradient.abs() < LOST_GRADIENT_LEVELS)
            & (exact_hessian >= 1.0);
        let n_repeats = row.round_and_repeat(1.0);
        let n_if = |holds: bool| n_repeats & -i64::from(holds);
        // A hessian of at least 1 is how a histogram tells that a bin has rows.
        let hessian = row.round_and_repeat(at_least(exact_hessian, 1.0));
        QuantizedTotals {
            gradient: row.round_and_repeat(exact_gradient),
            hessian,
            n_rows: i64::from(hessian > 0),
            gradient_bound: row.round_and_repeat(exact_gradient.abs()),
            hessian_bound: hessian,
            n_lost: n_if(vanishes) | n_if(row.weight < min_weight),
        }
    }
}

/// What the integers of some rows in the bag add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct QuantizedTotals {
    gradient: i64,
    hessian: i64,
    n_rows: i64,
    /// The bitwise or of the absolute values. No row has more, and it is cheaper than a maximum.
    gradient_bound: i64,
    hessian_bound: i64,
    /// The rows that matter, but that rounding has silenced or distorted.
    n_lost: i64,
}

impl QuantizedTotals {
    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        Self {
            gradient: self.gradient + other.gradient,
            hessian: self.hessian + other.hessian,
            n_rows: self.n_rows + other.n_rows,
            gradient_bound: self.gradient_bound | other.gradient_bound,
            hessian_bound: self.hessian_bound | other.hessian_bound,
            n_lost: self.n_lost + other.n_lost,
        }
    }
}
