//! The rows' derivatives in full precision, and their sums by leaf.

use crate::data::Weights;
use crate::error::{Result, ensure};
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{power_of_two, round, to_int};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

/// Rows are worked on in runs that stay in the fastest cache.
pub const RUN: usize = 512;

/// Every row's gradient and hessian, before its weight.
#[derive(Default)]
pub struct Derivatives {
    pub(super) gradients: Vec<f64>,
    /// Empty unless `has_hessians`; all are 1 then.
    pub(super) hessians: Vec<f64>,
    pub(super) has_hessians: bool,
    /// The weighted sums of the gradients' sizes and of the hessians.
    pub(super) totals: [f64; 2],
    pub(super) integers: [Vec<i64>; 2],
}

/// One run of rows: their gradients, hessians, and two factors whose product is the weight.
/// Whole weights multiply after rounding, which makes them exactly repeats.
pub struct Run<'a> {
    pub gradients: &'a [f64],
    pub hessians: &'a [f64],
    pub before: &'a [f64],
    pub after: &'a [f64],
}

static ONES: [f64; RUN] = [1.0; RUN];

pub fn runs(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(RUN).map(move |start| start..rows.end.min(start + RUN))
}

/// A scale that keeps a total within a budget. Only its first bits count, so that rounding errors
/// in the total almost never change it.
pub fn scale_for(total: f64, budget: f64) -> f64 {
    f64::from_bits((budget * 0.999_7 / total).min(1e290).to_bits() & !((1 << 50) - 1))
}

impl Derivatives {
    /// Has `derive` write the gradients and hessians of runs of rows. Without `has_hessians` they are all 1.
    pub fn fill(
        &mut self,
        weights: &Weights,
        has_hessians: bool,
        derive: impl Fn(Range<usize>, &mut [f64], &mut [f64]) + Sync + Send,
    ) -> Result<()> {
        let n_rows = weights.n_local_rows();
        self.has_hessians = has_hessians;
        self.gradients.resize(n_rows, 0.0);
        self.hessians.resize(if has_hessians { n_rows } else { 0 }, 0.0);
        let share = parallel::row_block_len(n_rows);
        let hessians =
            self.hessians.chunks_mut(share).chain(std::iter::repeat_with(Default::default));
        let sums = parallel::map(
            self.gradients.chunks_mut(share).zip(hessians).enumerate(),
            |(shard, (gradients, hessians))| {
                let (mut sums, mut terms) = ([ExactSum::default(); 2], [0.0; RUN]);
                for run in runs(0..gradients.len()) {
                    let (first_row, terms) = (shard * share + run.start, &mut terms[..run.len()]);
                    let (gradients, hessians) = (
                        &mut gradients[run.clone()],
                        hessians.get_mut(run.clone()).unwrap_or_default(),
                    );
                    derive(first_row..first_row + run.len(), gradients, hessians);
                    for (sum, values) in sums
                        .iter_mut()
                        .zip([gradients, hessians])
                        .filter(|(_, values)| !values.is_empty())
                    {
                        vectorized!(
                            terms
                                .iter_mut()
                                .zip(&*values)
                                .for_each(|(term, value)| *term = value.abs())
                        );
                        weights.apply(first_row, terms);
                        *sum = *sum + ExactSum::of(terms);
                    }
                }
                sums
            },
        );
        let totals = weights
            .allreduce
            .sums([0, 1].map(|field| sums.iter().map(|sums| sums[field]).sum::<ExactSum>()).into());
        self.totals = [totals[0].value(), totals[1].value()];
        if !has_hessians {
            self.totals[1] = weights.total;
        }
        ensure!(
            self.totals.iter().all(|&total| total < 1e280),
            "the fit diverged: its gradients overflow; lower learning_rate"
        );
        Ok(())
    }

    /// The mean gradient, if all lie to one side of zero: so far off, it would drown their differences.
    pub fn common_part(&self, weights: &Weights) -> Option<f64> {
        let any_against = |sign: f64| {
            weights.allreduce.any(self.gradients.iter().any(|gradient| gradient * sign <= 0.0))
        };
        (!any_against(1.0) || !any_against(-1.0)).then(|| weights.mean(&self.gradients))
    }

    /// Whether no row has a gradient.
    pub fn are_zero(&self) -> bool {
        self.totals[0] == 0.0
    }

    #[inline(always)]
    pub(super) fn run<'a>(
        &'a self,
        weights: &'a Weights,
        bag: Option<&[bool]>,
        rows: Range<usize>,
        buffer: &'a mut [f64; RUN],
    ) -> Run<'a> {
        let ones = &ONES[..rows.len()];
        let weight = weights.values.as_ref().map_or(ones, |weights| &weights[rows.clone()]);
        let (before, mut after) = if weights.repeats { (ones, weight) } else { (weight, ones) };
        if let Some(bag) = bag {
            for ((slot, &factor), &in_bag) in buffer.iter_mut().zip(after).zip(&bag[rows.clone()]) {
                *slot = if in_bag { factor } else { 0.0 };
            }
            after = &buffer[..rows.len()];
        }
        Run {
            gradients: &self.gradients[rows.clone()],
            hessians: self.hessians.get(rows).unwrap_or(ones),
            before,
            after,
        }
    }

    /// Each leaf's sums of gradients and of hessians, from all 62 bits that a sum has room for.
    pub fn leaf_sums(
        &self,
        weights: &Weights,
        bag: Option<&[bool]>,
        leaves: &[u32],
        n_leaves: usize,
    ) -> Vec<[f64; 2]> {
        let scales = self.totals.map(|total| scale_for(total, power_of_two(62)));
        let (share, is_plain) = (
            parallel::row_block_len(leaves.len()),
            bag.is_none() && (weights.values.is_none() || !weights.repeats),
        );
        let by_shard = parallel::map(leaves.chunks(share).enumerate(), |(shard, leaves)| {
            // Rows take turns among four sums for each leaf, so that neighbours do not wait for each other.
            let (mut sums, mut buffer, mut terms) =
                (vec![[[0i64; 2]; 4]; n_leaves], [0.0; RUN], [[0; RUN]; 2]);
            vectorized!(for local in runs(0..leaves.len()) {
                let run = self.run(
                    weights,
                    bag,
                    shard * share + local.start..shard * share + local.end,
                    &mut buffer,
                );
                for ((terms, values), scale) in
                    terms.iter_mut().zip([run.gradients, run.hessians]).zip(scales)
                {
                    for ((term, value), before) in terms.iter_mut().zip(values).zip(run.before) {
                        *term = to_wide_int(value * before * scale);
                    }
                    for (term, &after) in
                        terms.iter_mut().zip(if is_plain { &[] } else { run.after })
                    {
                        *term = term.wrapping_mul(to_int(after));
                    }
                }
                let sums = &mut sums[..];
                for (at, ((gradient, hessian), &leaf)) in
                    terms[0].iter().zip(&terms[1]).zip(&leaves[local]).enumerate()
                {
                    let sums = &mut sums[leaf as usize][at % 4];
                    *sums = [sums[0] + gradient, sums[1] + hessian];
                }
            });
            sums
        });
        let sum = |at: usize| {
            by_shard.iter().flat_map(|sums| sums[at / 2]).map(|sums| sums[at % 2]).sum::<i64>()
        };
        let sums = weights.allreduce.sums((0..2 * n_leaves).map(sum).collect());
        sums.chunks(2).map(|sums| [0, 1].map(|field| sums[field] as f64 / scales[field])).collect()
    }
}

/// The nearest integer, for `|x| < 2^63`, in a way that vectorises.
#[inline(always)]
fn to_wide_int(x: f64) -> i64 {
    let high = x * power_of_two(-32);
    (to_int(high) << 32).wrapping_add(to_int(x - round(high) * power_of_two(32)))
}
