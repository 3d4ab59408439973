//! How much work the default spends on a data set.
//!
//! There is one budget for all data. The more a single fit costs, the fewer folds and recipes are
//! tried, down to one fit, which any data gets. Costs are counted in values added to a histogram.

use crate::data::Sample;
use crate::params::{Auto, LossName, MultiStrategy, Params};

/// The work of one round, summed over all fits. It allows three trials and three refits on half a
/// million rows of 64 columns.
const BUDGET: f64 = (6 << 25) as f64;
/// Work below this is too little to be worth saving.
const SMALL_BUDGET: f64 = (1 << 23) as f64;
/// Narrower data costs as much as this many columns, since its gradients take the time.
const MIN_WIDTH: f64 = 64.0;
/// Scanning a column's bins in all of a tree's nodes costs as much as this many rows,
const SCAN_ROWS: f64 = 4096.0;
/// or this many for each row, if the rows are too few to fill the bins.
const SCAN_ROWS_PER_ROW: f64 = 16.0;
/// A stored value of a sparse matrix costs as much as this many of a dense one.
const SPARSE_VALUE_COST: f64 = 16.0;
/// In a tree that serves all classes, each class costs as much as this many columns.
const CLASS_COST: f64 = 4.0;

const MAX_RECIPES: usize = 3;
const MAX_WIDE_RECIPES: usize = 2;
/// Small data gets more folds, until this many rows have been held out
const ENOUGH_HELD_OUT_ROWS: f64 = 1000.0;
/// or there are this many folds.
const MAX_FOLDS: usize = 5;
/// The most fits that any data gets: each recipe on each fold, and once more on all rows.
const MAX_FITS: f64 = (MAX_RECIPES * (MAX_FOLDS + 1)) as f64;
/// A single recipe is refitted only if more than this share of the rows was held out.
const MIN_SHARE_TO_REFIT: f64 = 0.05;
/// Data that gets a single recipe chooses it on a sample, on which a fit costs this share of the
/// budget,
const SAMPLE_BUDGET: f64 = 1.0 / 24.0;
/// unless that is fewer rows than this, and so too unlike the whole. It then gets the first recipe.
const MIN_SAMPLED_ROWS: f64 = 32_768.0;

/// A trial ends at this many rounds. Few rows of many outputs get fewer, or their model would be
/// hundreds of times the size of their data.
pub const MAX_ROUNDS: usize = 2000;
/// They get this many rounds divided by the outputs, which makes a model of at most about 40 MB,
const ROUNDS_TIMES_OUTPUTS: usize = 48_000;
/// or one round for this many rows,
const ROWS_PER_ROUND: usize = 5;
/// and at least this many rounds.
const MIN_ROUNDS: usize = 300;

/// What the default does with a data set.
#[derive(Debug, PartialEq)]
pub struct Effort {
    /// How many of the recipes are tried.
    pub n_recipes: usize,
    /// The same if there are promising derived features, which have recipes of their own.
    pub n_recipes_with_promising: usize,
    /// The number of folds. With none, one booster is stopped early, and there is no second fit.
    pub n_folds: usize,
    /// The share of the rows on which a single recipe is chosen, if it is not simply the first.
    pub share_to_choose_on: Option<f64>,
}

/// The size of a data set, as far as it decides the cost of a fit.
pub struct Size {
    pub n_rows: usize,
    n_columns: usize,
    /// The share of the values that are stored.
    density: f64,
    /// The number of raw scores of a row.
    pub n_outputs: usize,
    n_trees_per_round: usize,
}

impl Size {
    pub fn of(sample: &Sample, params: &Params, n_classes: usize) -> Self {
        let table = sample.table;
        let n_stored = sample.allreduce().sum(table.n_values());
        let n_table_rows = sample.allreduce().sum(table.n_rows());
        let n_outputs = match params.loss {
            _ if n_classes > 2 => n_classes,
            LossName::Quantile => sample.n_targets.max(params.quantile.as_slice().len()),
            _ => sample.n_targets,
        };
        let shares_trees = match params.multi_strategy {
            Auto::Auto => n_classes > 2,
            Auto::Is(strategy) => strategy == MultiStrategy::MultiOutputTree,
        };
        Self {
            n_rows: sample.n_global_rows(),
            n_columns: table.n_columns(),
            density: n_stored as f64 / n_table_rows as f64 / table.n_columns() as f64,
            n_outputs,
            n_trees_per_round: if shares_trees { 1 } else { n_outputs },
        }
    }

    /// The most rounds of a trial.
    pub fn max_rounds(&self) -> usize {
        let rounds = (ROUNDS_TIMES_OUTPUTS / self.n_outputs).max(self.n_rows / ROWS_PER_ROUND);
        rounds.clamp(MIN_ROUNDS, MAX_ROUNDS)
    }

    /// `held_out_share` is the share of the rows that a fold holds out.
    pub fn effort(&self, held_out_share: f64) -> Effort {
        let n_rows = self.n_rows as f64;
        let n_columns = self.n_columns as f64;
        let dense_values = (n_rows + SCAN_ROWS.min(SCAN_ROWS_PER_ROW * n_rows)) * n_columns;
        let sparse_values = SPARSE_VALUE_COST * self.density * n_rows * n_columns;
        // Only the first recipe keeps sparse data sparse. The others get no more work than it would
        // have taken to try every recipe at its cost.
        let dense_cost = self.cost(dense_values);
        let first_cost = self.cost(if self.density < 1.0 { sparse_values } else { dense_values });
        let first_cost = first_cost.min(dense_cost);
        let dense_budget = (MAX_FITS * first_cost).clamp(SMALL_BUDGET, BUDGET);
        let n_dense_fits = (dense_budget / dense_cost + f64::EPSILON * MAX_FITS) as usize;

        // A recipe needs at least a trial and a refit.
        let n_recipes_with_promising = (n_dense_fits / 2).clamp(1, MAX_RECIPES + MAX_WIDE_RECIPES);
        let n_recipes = n_recipes_with_promising.min(MAX_RECIPES);
        let n_fits = if n_recipes > 1 { n_dense_fits } else { (BUDGET / first_cost) as usize };
        let affordable_folds = (n_fits / n_recipes).saturating_sub(1);
        let enough_folds = (ENOUGH_HELD_OUT_ROWS / n_rows).min(1.0) / held_out_share;
        let mut n_folds = (enough_folds.round() as usize).clamp(1, MAX_FOLDS).min(affordable_folds);
        if n_recipes == 1 && held_out_share <= MIN_SHARE_TO_REFIT && n_folds == 1 {
            n_folds = 0;
        }
        let share = SAMPLE_BUDGET * BUDGET / dense_cost;
        let can_choose =
            n_recipes == 1 && share * n_rows >= MIN_SAMPLED_ROWS && dense_cost <= 2.0 * first_cost;
        Effort {
            n_recipes,
            n_recipes_with_promising,
            n_folds,
            share_to_choose_on: can_choose.then_some(share),
        }
    }

    /// The cost of a round whose histograms take in this many values.
    fn cost(&self, n_values: f64) -> f64 {
        let n_rows = self.n_rows as f64;
        let trees = self.n_trees_per_round as f64 * n_values.max(MIN_WIDTH * n_rows);
        trees.max(CLASS_COST * self.n_outputs as f64 * n_rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(n_rows: usize, n_columns: usize, density: f64, n_outputs: usize) -> Size {
        Size { n_rows, n_columns, density, n_outputs, n_trees_per_round: n_outputs }
    }

    fn effort(size: &Size) -> Effort {
        size.effort((25_000.0 / size.n_rows as f64).min(0.2))
    }

    /// The number of fits on all rows that the work comes to.
    fn n_fits(size: &Size) -> f64 {
        let Effort { n_recipes, n_folds, share_to_choose_on, .. } = effort(size);
        (n_recipes * (n_folds + 1)) as f64 + MAX_RECIPES as f64 * share_to_choose_on.unwrap_or(0.0)
    }

    #[test]
    fn small_data_gets_everything_and_huge_data_one_fit() {
        let everything = Effort {
            n_recipes: 3,
            n_recipes_with_promising: 5,
            n_folds: 5,
            share_to_choose_on: None,
        };
        assert_eq!(effort(&size(500, 30, 1.0, 1)), everything);
        assert_eq!(effort(&size(100_000, 50, 1.0, 1)), Effort { n_folds: 1, ..everything });
        assert!(n_fits(&size(100_000_000, 50, 1.0, 1)) < 1.01);
    }

    #[test]
    fn very_sparse_data_is_never_made_dense() {
        for n_rows in [500, 100_000, 10_000_000] {
            let effort = effort(&size(n_rows, 5000, 0.002, 1));
            assert_eq!((effort.n_recipes, effort.share_to_choose_on), (1, None));
        }
    }

    #[test]
    fn slightly_larger_data_never_gets_far_fewer_fits() {
        let steps: Vec<usize> = (0..400).map(|step| 1.04f64.powi(step) as usize).collect();
        let families: [fn(usize) -> Size; 5] = [
            |step| size(100 + step, 20, 1.0, 1),
            |step| size(100 + step, 500, 1.0, 1),
            |step| size(500, step, 1.0, 1),
            |step| size(500, step, (20.0 / step as f64).min(1.0), 1),
            |step| size(5000, 20, 1.0, step),
        ];
        for family in families {
            for pair in steps.windows(2) {
                assert!(n_fits(&family(pair[0])) <= 3.0 * n_fits(&family(pair[1])), "{pair:?}");
            }
        }
    }
}
