//! From gradients and hessians to integers, in the narrowest form that is precise enough.

use super::derivatives::{Derivatives, RUN, Run, runs, scale_for};
use crate::data::Weights;
use crate::numeric::math::{at_least, power_of_two, round, to_int};
use crate::numeric::rng::RngKey;
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::{Criterion, GrowTask, Penalties, TreeParams};
use crate::tree::{NodeSums, Packing, RowStats, SUM_BITS, StatsLayout};
use serde::{Deserialize, Serialize};

/// Where all rows overflow a packed word, this many typical ones are to fit.
const PACKED_ROWS: usize = 1 << 14;
/// A packed word must give the mean gradient and hessian at least this many steps.
const FEWEST_STEPS: f64 = 64.0;
/// Exact splits are compared with other libraries' f64 sums, and get far more.
const FEWEST_STEPS_EXACT: f64 = 1e7;
/// Packing is given up if more than this share of the rows would vanish in it.
const MOST_LOST: f64 = 0.005;

/// The factors that turn gradients and hessians into integers, and how those are stored.
#[derive(Clone, Copy)]
struct Plan {
    scales: [f64; 2],
    packing: Option<Packing>,
    in_runs: bool,
}

impl Derivatives {
    /// The forms to try, narrowest first. None depends on whether rows are repeated or weighted.
    fn plans(
        &self,
        weights: &Weights,
        counted: bool,
        is_exact: bool,
    ) -> impl Iterator<Item = Plan> {
        let (n_rows, units) = (weights.n_global_rows, weights.n_effective_rows());
        let hessians_are_whole = !self.has_hessians && weights.repeats;
        let bits_for = |count: f64| (count as u64).ilog2() + 1;
        // Rounding can add a step for each unit of weight.
        let scales = move |budgets: [f64; 2], totals: [f64; 2]| {
            let [gradient, hessian] =
                [0, 1].map(|field| scale_for(totals[field], budgets[field] - units));
            [gradient, if hessians_are_whole { 1.0 } else { hessian }]
        };
        let packed = |in_runs: bool| {
            let count_bits = if counted {
                bits_for(if in_runs { PACKED_ROWS } else { n_rows } as f64)
            } else {
                0
            };
            let whole_bits = hessians_are_whole.then(|| bits_for(units).max(65 - SUM_BITS));
            let packing =
                Packing { count_bits, hessian_bits: whole_bits.unwrap_or((63 - count_bits) / 2) };
            // A run of typical rows fills half of a word.
            let words = if in_runs { units / (2 * PACKED_ROWS) as f64 } else { 1.0 };
            let budgets = [63u32.saturating_sub(packing.gradient_shift()), packing.hessian_bits]
                .map(|bits| words * power_of_two(bits.into()));
            let steps =
                if hessians_are_whole { budgets[0] } else { budgets[0].min(budgets[1]) } / units;
            let suits = steps >= if is_exact { FEWEST_STEPS_EXACT } else { FEWEST_STEPS }
                && !(in_runs && hessians_are_whole)
                && budgets[0] < power_of_two(SUM_BITS.into());
            suits.then(|| Plan {
                scales: scales(budgets, self.totals),
                packing: Some(packing),
                in_runs,
            })
        };
        let wide = Plan {
            scales: scales([power_of_two(i64::from(SUM_BITS) - 1); 2], self.totals),
            packing: None,
            in_runs: false,
        };
        packed(false).or_else(|| packed(true)).into_iter().chain([wide])
    }

    /// Turns the rows into integers and describes the tree that is to fit them.
    pub fn job<'a>(
        &'a mut self,
        weights: &Weights,
        bag: Option<&'a [bool]>,
        limits: &TreeParams,
        is_exact: bool,
        penalties: Penalties,
        key: RngKey,
    ) -> GrowTask<'a> {
        let counted = limits.min_samples_leaf > 1 && (!weights.are_ones || self.has_hessians);
        let mut integers = std::mem::take(&mut self.integers);
        let tried = self
            .plans(weights, counted, is_exact)
            .find_map(|plan| Some((plan, self.quantize(plan, weights, bag, &mut integers)?)));
        let (Plan { scales: [gradient_scale, hessian_scale], packing, in_runs }, tally) =
            tried.expect("the wide form always suits");
        self.integers = integers;
        let [words, hessians] = &self.integers;
        let form = match packing {
            Some(packing) if in_runs => StatsLayout::PackedInBatches {
                words,
                packing,
                largest: [tally.largest[0], tally.largest[1], counted.into()],
            },
            Some(packing) => StatsLayout::Packed { words, packing },
            None => StatsLayout::Wide { gradients: words, hessians },
        };
        GrowTask {
            stats: RowStats { form, counted },
            total: NodeSums::from_slice(&tally.sums[..2 + usize::from(counted)]),
            criterion: Criterion::Newton {
                l1: (penalties.l1 * gradient_scale).min(1e100),
                l2: (penalties.l2 * hessian_scale).min(1e100),
            },
            gain_unit: (hessian_scale / gradient_scale / gradient_scale).clamp(1e-290, 1e230),
            bag,
            root: None,
            key,
        }
    }

    /// Gives the rows' tally, unless the plan would lose too many of them or overflow.
    fn quantize(
        &self,
        plan: Plan,
        weights: &Weights,
        bag: Option<&[bool]>,
        [words, wide]: &mut [Vec<i64>; 2],
    ) -> Option<Tally> {
        let (n_rows, share) = (self.gradients.len(), parallel::row_block_len(self.gradients.len()));
        words.resize(n_rows, 0);
        wide.resize(if plan.packing.is_none() { n_rows } else { wide.len() }, 0);
        let wide = wide.chunks_mut(share).chain(std::iter::repeat_with(Default::default));
        let lightest = if weights.repeats {
            0.0
        } else {
            weights.total / weights.n_global_rows as f64 / 512.0
        };
        let tallies = parallel::map(
            words.chunks_mut(share).zip(wide).enumerate(),
            |(shard, (words, wide))| {
                let (mut tally, mut buffer, mut spare) = (Tally::default(), [0.0; RUN], [0; RUN]);
                vectorized!(for local in runs(0..words.len()) {
                    let run = self.run(
                        weights,
                        bag,
                        shard * share + local.start..shard * share + local.end,
                        &mut buffer,
                    );
                    let gradients = &mut words[local.clone()];
                    let hessians = if plan.packing.is_some() {
                        &mut spare[..local.len()]
                    } else {
                        &mut wide[local]
                    };
                    let lost = run.round(plan.scales, lightest, gradients, hessians);
                    tally = tally.and(Tally::of(gradients, hessians, lost));
                    if let Some(packing) = plan.packing {
                        gradients
                            .iter_mut()
                            .zip(&*hessians)
                            .for_each(|(word, &hessian)| *word = packing.pack(*word, hessian));
                    }
                });
                tally
            },
        );
        let tally = tallies.into_iter().fold(Tally::default(), Tally::and);
        let (tally, units) = (
            weights.allreduce.reduce(tally, |all, more| *all = all.and(more)),
            weights.n_effective_rows(),
        );
        let suits = |packing: Packing| {
            packing.holds([tally.largest[0], tally.largest[1], 0])
                && tally.lost as f64 <= MOST_LOST * units
        };
        plan.packing.is_none_or(suits).then_some(tally)
    }
}

impl Run<'_> {
    /// Writes the rows' integers. Gives the weight of those that fall silent although they matter.
    #[inline(always)]
    fn round(
        &self,
        scales: [f64; 2],
        lightest: f64,
        gradients: &mut [i64],
        hessians: &mut [i64],
    ) -> i64 {
        let mut lost = 0i64;
        let rows = self.gradients.iter().zip(self.hessians).zip(self.before.iter().zip(self.after));
        for (((&gradient, &hessian), (&before, &after)), (gradient_out, hessian_out)) in
            rows.zip(gradients.iter_mut().zip(hessians))
        {
            let (gradient, hessian) = (gradient * before * scales[0], hessian * before * scales[1]);
            *gradient_out = to_int(round(gradient) * after);
            *hessian_out = to_int(at_least(round(hessian), 1.0) * after);
            // A row that is fitted with confidence has no hessian either, and may well fall silent.
            let is_lost = ((gradient != 0.0) & (gradient.abs() < 1.0 / 16.0) & (hessian >= 1.0))
                | (before < lightest);
            lost += to_int(after) & -i64::from(is_lost);
        }
        lost
    }
}

/// Of some rows' gradients, hessians and counts.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    sums: [i64; 3],
    /// At least the largest size of each.
    largest: [i64; 3],
    lost: i64,
}

impl Tally {
    #[inline(always)]
    fn of(gradients: &[i64], hessians: &[i64], lost: i64) -> Self {
        let (mut gradient_sum, mut hessian_sum, mut count, mut gradient_bits, mut hessian_bits) =
            (0, 0, 0, 0, 0);
        for (&gradient, &hessian) in gradients.iter().zip(hessians) {
            (gradient_sum, hessian_sum, count) =
                (gradient_sum + gradient, hessian_sum + hessian, count + i64::from(hessian > 0));
            (gradient_bits, hessian_bits) =
                (gradient_bits | gradient.abs(), hessian_bits | hessian);
        }
        Self {
            sums: [gradient_sum, hessian_sum, count],
            largest: [gradient_bits, hessian_bits, 1],
            lost,
        }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self {
            sums: [0, 1, 2].map(|field| self.sums[field] + other.sums[field]),
            largest: [0, 1, 2].map(|field| self.largest[field] | other.largest[field]),
            lost: self.lost + other.lost,
        }
    }
}
