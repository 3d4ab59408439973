//! Combinations of columns of categories.
//!
//! A combination is scored by how well the other rows in each row's group predict what a quick
//! booster has left unexplained. A beam search, which adds one column at a time, makes a pool of
//! them. They are then taken from it one by one, each for what the earlier ones have left.

use super::found::MAX_COMBINATIONS;
use super::gathered::{GatheredRows, RankedColumn};
use crate::binning::{FEW_CATEGORIES, Residuals};
use crate::data::Derived;
use crate::numeric::math::square;
use crate::parallel;
use std::collections::{BTreeSet, HashMap};

/// Combinations are made of this many columns at most, those that gain most,
const N_COLUMNS: usize = 24;
/// and each has up to this many of them.
const MAX_PARTS: usize = 6;
/// This many combinations of each size go into the pool,
const N_PER_SIZE: usize = 24;
/// and the best this many of those get a further column.
const BEAM_WIDTH: usize = 6;
/// A group's mean starts as if it had this many rows with no residual.
const PRIOR_ROWS: f64 = 8.0;
/// A combination must explain this many standard errors more than chance would.
const MIN_STANDARD_ERRORS: f64 = 3.0;
/// A combination that is taken removes this share of what it explains. It is small, because the
/// encodings of several combinations that are alike average out each other's noise.
const SHRINKAGE: f64 = 0.1;

/// The rows, divided by the categories of one column or more.
struct Partition {
    /// The columns, ascending.
    columns: Vec<u32>,
    /// Each row's group, counting from 0.
    groups: Vec<u32>,
    n_groups: usize,
}

/// What the other rows of each row's group say about its residual.
struct LeaveOneOut {
    /// Each row's Newton step.
    steps: Vec<f64>,
    /// The best factor on those steps.
    factor: f64,
    /// By how many standard errors the steps lower the loss. It is negative if they raise it.
    significance: f64,
}

impl Partition {
    fn new(columns: Vec<u32>, keys: impl Iterator<Item = u64>) -> Self {
        let mut numbers = HashMap::new();
        let number = |key: u64| {
            let n_known = numbers.len() as u32;
            *numbers.entry(key).or_insert(n_known)
        };
        let groups = keys.map(number).collect();
        Self { columns, groups, n_groups: numbers.len() }
    }

    /// The rows, divided by both. `None` if that is no finer than one of them.
    fn refined(&self, other: &Self, columns: Vec<u32>) -> Option<Self> {
        let key = |(&a, &b): (&u32, &u32)| u64::from(a) << u32::BITS | u64::from(b);
        let both = Self::new(columns, self.groups.iter().zip(&other.groups).map(key));
        (both.n_groups > self.n_groups.max(other.n_groups)).then_some(both)
    }

    fn leave_one_out(&self, Residuals { gradients, hessians }: &Residuals) -> LeaveOneOut {
        let prior = PRIOR_ROWS * hessians.iter().sum::<f64>() / hessians.len() as f64;
        let rows = || self.groups.iter().zip(gradients.iter().zip(hessians));
        let mut sums = vec![(0.0, prior); self.n_groups];
        for (&group, (gradient, hessian)) in rows() {
            sums[group as usize].0 += gradient;
            sums[group as usize].1 += hessian;
        }
        let mut steps = Vec::with_capacity(self.groups.len());
        let mut descent = 0.0;
        let mut curvature = 0.0;
        let mut variance = 0.0;
        for (&group, (gradient, hessian)) in rows() {
            let (gradient_sum, hessian_sum) = sums[group as usize];
            let step = -(gradient_sum - gradient) / (hessian_sum - hessian);
            descent -= step * gradient;
            curvature += step * step * hessian;
            // Each pair of rows in a group counts twice in the descent, which doubles its variance.
            variance += 2.0 * square(step * gradient);
            steps.push(step);
        }
        if variance > 0.0 && curvature > 0.0 {
            LeaveOneOut {
                steps,
                factor: descent / curvature,
                significance: descent / variance.sqrt(),
            }
        } else {
            LeaveOneOut { steps, factor: 0.0, significance: 0.0 }
        }
    }

    /// The same for all outputs together.
    fn significance(&self, residuals: &[Residuals]) -> f64 {
        let of_outputs = residuals.iter().map(|output| self.leave_one_out(output).significance);
        of_outputs.sum::<f64>() / (residuals.len() as f64).sqrt()
    }
}

/// The best combinations, each with its significance.
pub fn best(
    rows: &GatheredRows,
    columns: &[RankedColumn],
    mut residuals: Vec<Residuals>,
) -> Vec<(Derived, f64)> {
    let mut pool = beam_search(rows, columns, &residuals);
    let mut taken = Vec::new();
    while taken.len() < MAX_COMBINATIONS {
        parallel::check_interrupt();
        pool.retain(|&(_, significance)| significance > MIN_STANDARD_ERRORS);
        pool.sort_by(|a, b| a.1.total_cmp(&b.1));
        let Some((partition, _)) = pool.pop() else { break };
        // The scores tend to fall as others are taken, so only the leader's needs to be current.
        let significance = partition.significance(&residuals);
        if significance <= pool.last().map_or(MIN_STANDARD_ERRORS, |next| next.1.next_down()) {
            pool.push((partition, significance));
            continue;
        }
        for output in &mut residuals {
            let LeaveOneOut { steps, factor, .. } = partition.leave_one_out(output);
            let rate = SHRINKAGE * factor.max(0.0);
            let rows = output.gradients.iter_mut().zip(&output.hessians).zip(steps);
            rows.for_each(|((gradient, hessian), step)| *gradient += rate * step * hessian);
        }
        let feature = Derived::Combination { columns: partition.columns, keys: Vec::new() };
        taken.push((feature, significance));
    }
    taken
}

/// The best combinations of each size, each with its significance.
fn beam_search(
    rows: &GatheredRows,
    columns: &[RankedColumn],
    residuals: &[Residuals],
) -> Vec<(Partition, f64)> {
    let n_codes = |column: &u32| rows.schema.n_codes(*column as usize) as u64;
    let of_column = |column: u32| {
        Partition::new(vec![column], rows.column(column).into_iter().map(|code| code as u64))
    };
    let categorical = columns.iter().map(|of| of.column).filter(|column| n_codes(column) > 0);
    let mut singles: Vec<Partition> = categorical.take(N_COLUMNS).map(of_column).collect();
    // Rows that are nearly all alone in their category would be so in any combination.
    singles.retain(|single| 2 * single.n_groups < rows.n_rows());

    let mut pool: Vec<(Partition, f64)> = Vec::new();
    for size in 2..=MAX_PARTS {
        let smaller = pool.iter().map(|(of, _)| of).filter(|of| of.columns.len() == size - 1);
        let beam: Vec<_> =
            if size == 2 { singles.iter().collect() } else { smaller.take(BEAM_WIDTH).collect() };
        let mut seen = BTreeSet::new();
        let mut jobs = Vec::new();
        for (start, single) in
            beam.iter().flat_map(|start| singles.iter().map(move |of| (start, of)))
        {
            let columns: BTreeSet<u32> =
                start.columns.iter().chain(&single.columns).copied().collect();
            let columns: Vec<u32> = columns.into_iter().collect();
            let n_keys = columns.iter().map(n_codes).fold(1, u64::saturating_mul);
            let is_possible =
                n_keys <= Derived::KEY_LIMIT && rows.constraints.may_interact(&columns);
            if columns.len() == size && is_possible && seen.insert(columns.clone()) {
                jobs.push((start, single, columns));
            }
        }
        let scored = parallel::map(jobs, |(start, single, columns)| {
            let both = start.refined(single, columns).filter(|of| of.n_groups > FEW_CATEGORIES)?;
            let significance = both.significance(residuals);
            Some((both, significance))
        });
        let mut scored: Vec<(Partition, f64)> = scored.into_iter().flatten().collect();
        scored.sort_by(|a, b| b.1.total_cmp(&a.1));
        // Columns that follow from each other give the same groups under several names.
        scored.dedup_by(|a, b| a.0.groups == b.0.groups);
        scored.truncate(N_PER_SIZE);
        pool.extend(scored);
    }
    pool
}
