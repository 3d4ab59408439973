//! Quick boosters, which tell how much some features are worth.

use super::{SEARCH_TIME, schema_with};
use crate::binning::BinningOptions;
use crate::data::{Derived, Sample, Schema};
use crate::error::Result;
use crate::params::{Amount, Auto, MultiStrategy, Params, Policy, Scoring, Splitter, Subsample};
use crate::train::Trainer;
use crate::train::run::{Run, bin_validation};
use crate::train::single::Stopping;

const N_ROUNDS: usize = 60;
const LEARNING_RATE: f64 = 0.2;
const N_LEAVES: u64 = 16;
const MIN_SAMPLES_LEAF: u64 = 10;
/// Fewer bins are quicker to scan, and give a column of noise fewer chances to look useful.
const MAX_BINS: usize = 63;
/// Each node draws this share of the columns.
const NODE_COLUMNS: f64 = 0.6;
/// Among candidates, each tree draws this share instead. That is quicker, and the trees do not
/// always take the same one of several that are alike.
const TREE_CANDIDATES: f64 = 0.3;
/// With `n` held-out rows, features must lower the loss by this share over the root of `n`. A smaller
/// difference may well be chance.
const MIN_IMPROVEMENT: f64 = 0.2;

/// The rows of a search, and their columns.
#[derive(Clone, Copy)]
pub struct SearchRows<'a> {
    pub train: &'a Sample<'a>,
    pub held_out: &'a Sample<'a>,
    pub schema: &'a Schema,
}

/// What a quick booster is for.
#[derive(Clone, Copy, PartialEq)]
pub enum QuickFit {
    /// To find the held-out loss of a set of features.
    Compare,
    /// To find which columns matter, and what they leave unexplained.
    Explore,
    /// To find the gains of many candidates.
    Screen,
}

/// What a quick booster has learned.
pub struct QuickResult {
    /// Each column's share of the gain, the derived ones included.
    pub gains: Vec<f64>,
    pub training_scores: Vec<f64>,
    /// The lowest held-out loss after any round. It is infinite if none was measured.
    loss: f64,
    n_held_out: usize,
}

impl QuickResult {
    /// Whether its held-out loss is clearly lower than another's.
    pub fn is_better_than(&self, other: &Self) -> bool {
        let margin = MIN_IMPROVEMENT * self.loss.abs() / (self.n_held_out as f64).sqrt();
        self.loss + margin < other.loss
    }
}

impl Trainer<'_> {
    pub(super) fn quick_fit(
        &self,
        rows: SearchRows,
        features: &[Derived],
        purpose: QuickFit,
    ) -> Result<QuickResult> {
        let mut params = self.quick_params(purpose);
        if self.computes_loss_on(rows.held_out) {
            params.scoring = Scoring::Loss;
        }
        let trainer = self.with_params(&params);
        let schema = schema_with(rows.schema, features, rows.train)?;
        let options = BinningOptions {
            // Sets of small categories would fit the training rows by chance, and so hide what is left.
            skips_sets_of_small: purpose != QuickFit::Compare,
            ..trainer.binning_options(rows.train, &schema, [&params])?
        };
        let train = trainer.bin_with(rows.train, &schema, options)?;
        let held_out = (purpose == QuickFit::Compare).then_some(rows.held_out);
        let held_out = bin_validation(&train, held_out)?;
        let stopping = Stopping { max_rounds: N_ROUNDS, ..Stopping::REQUESTED };
        let fitted = self.with_trial_rules(rows.train, stopping, SEARCH_TIME, |rules| {
            let validation = held_out.as_ref();
            trainer.run(Run { train: &train, validation, patience: None, rules, blend: &[] })
        })?;

        let ensemble = fitted.ensemble;
        let mut gains = vec![0.0; schema.n_columns()];
        for split in ensemble.trees.iter().flat_map(|tree| &tree.splits) {
            gains[ensemble.inputs[split.input as usize].column as usize] += split.gain;
        }
        let total = gains.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        gains.iter_mut().for_each(|gain| *gain /= total);
        Ok(QuickResult {
            gains,
            training_scores: fitted.training_scores.expect("a gradient booster keeps its scores"),
            loss: fitted.scale_free_losses.into_iter().fold(f64::INFINITY, f64::min),
            n_held_out: rows.held_out.n_global_rows(),
        })
    }

    /// The caller's loss, constraints and seed, with small and quick trees.
    fn quick_params(&self, purpose: QuickFit) -> Params {
        let is_screening = purpose == QuickFit::Screen;
        let mut params = Params {
            learning_rate: Auto::Is(LEARNING_RATE),
            grow_policy: Auto::Is(Policy::Leafwise),
            max_depth: Auto::Is(None),
            max_leaf_nodes: Auto::Is(Some(N_LEAVES)),
            min_samples_leaf: self.params.min_samples_leaf.or(Amount::Count(MIN_SAMPLES_LEAF)),
            subsample: Auto::Is(Subsample::Share(1.0)),
            max_features_per_tree: Amount::Share(if is_screening { TREE_CANDIDATES } else { 1.0 }),
            max_features: Auto::Is(Amount::Share(if is_screening { 1.0 } else { NODE_COLUMNS })),
            splitter: Auto::Is(Splitter::Best),
            max_bins: Some(MAX_BINS),
            ..self.params.clone()
        };
        if self.n_classes > 2 {
            params.multi_strategy = Auto::Is(MultiStrategy::MultiOutputTree);
        }
        params
    }
}
