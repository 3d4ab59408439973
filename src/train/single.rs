//! The fit of one booster, with early stopping and calibration if they apply.

use super::Trainer;
use super::derive::{Found, FoundInFolds};
use super::folds::{Fold, FoldRequest, fold_pairs};
use super::run::{Fitted, Run, attach_model, bin_validation};
use super::scored::ScoredRows;
use crate::boost::{Patience, StopRules};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::parallel::catch_worker_loss;
use crate::params::{Auto, Booster};

/// The rounds of `n_estimators="auto"` when there are no rows to stop on.
const ROUNDS_WITHOUT_VALIDATION: usize = 100;
/// The share of `max_time` that AdaBoost's main fit gets if a second fit must calibrate it.
const TIME_BEFORE_CALIBRATION: f64 = 0.55;

/// How long early stopping goes on.
#[derive(Clone, Copy)]
pub struct Stopping {
    /// The limit on rounds if `n_estimators` sets none.
    pub max_rounds: usize,
    /// See [`Patience::tolerance`].
    pub tolerance: f64,
    /// Whether a second fit on all rows is welcome, even if the caller gave neither `cv` nor `groups`.
    pub may_refit: bool,
}

impl Stopping {
    /// For early stopping that the caller asked for.
    pub const REQUESTED: Self = Self { max_rounds: 20_000, tolerance: 0.0, may_refit: false };
}

impl Trainer<'_> {
    /// Fits one booster. `given` is the caller's validation rows.
    ///
    /// Without those, early stopping holds some of `all` out, and the booster is trained on the rest.
    /// Some folds call for a refit on all rows instead.
    pub(super) fn fit_single(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        stopping: Stopping,
    ) -> Result<Fitted> {
        let params = self.params;
        let n_rounds = params.n_estimators.given().map(|count| count as usize);
        let stopping = Stopping { max_rounds: n_rounds.unwrap_or(stopping.max_rounds), ..stopping };
        let stops_early =
            params.early_stopping.given().unwrap_or(given.is_some() || n_rounds.is_none());
        let mut folds = if stops_early && given.is_none() {
            self.stopping_folds(all, stopping)?
        } else {
            Vec::new()
        };
        let calibrates = params.booster == Booster::AdaBoostClassifier && params.calibrate;
        let time_without_validation = if calibrates { TIME_BEFORE_CALIBRATION } else { 1.0 };

        let found = self.features_of_single(all, given, &folds)?;
        let trainer = self.with_derived(self.derived.unwrap_or(&found.merged.confirmed));

        let mut refitted = None;
        if folds.iter().any(|fold| fold.needs_refit) {
            refitted = trainer.cross_validate_and_refit(
                all,
                &folds,
                &found.by_fold,
                stopping,
                time_without_validation,
            )?;
            folds.clear();
        }
        let train = folds.first().map_or(all, |fold| &fold.train);
        let validation = folds.first().map(|fold| &fold.held_out).or(given);
        let mut fitted = match refitted {
            Some(fitted) => fitted,
            None => {
                let patience =
                    (stops_early && validation.is_some()).then(|| self.patience(stopping));
                let planned = n_rounds.or(patience.is_none().then_some(ROUNDS_WITHOUT_VALIDATION));
                let time = if validation.is_some() { 1.0 } else { time_without_validation };
                let rules = StopRules {
                    is_planned: planned.is_some(),
                    deadline: self.deadline(time),
                    ..self.stop_rules(all, planned.unwrap_or(stopping.max_rounds))
                };
                let mut fitted = trainer.bin_and_run(train, validation, patience, rules)?;
                if let Some(rows) = validation {
                    let scored = ScoredRows::of_run(rows, &fitted);
                    self.learn_spread(&mut fitted.ensemble, std::iter::once(scored));
                }
                fitted
            }
        };

        if calibrates && fitted.ensemble.n_rounds() > 0 {
            fitted.ensemble.link = catch_worker_loss(|| self.calibrate(&fitted, all, validation))
                .map_err(|error| attach_model(error, Some(&fitted.ensemble)))?;
        }
        Ok(fitted)
    }

    /// Searches the folds that early stopping holds out, so that it is not misled by features that
    /// have seen its rows. Without any, the search holds out rows of its own.
    fn features_of_single(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        folds: &[Fold],
    ) -> Result<FoundInFolds> {
        if !self.searches_for_features(all) {
            return Ok(FoundInFolds::new(folds.iter().map(|_| Found::default()).collect()));
        }
        let schema = self.schema(all)?;
        if given.is_some() || !folds.is_empty() {
            return self.search_and_confirm(&fold_pairs(all, given, folds), &schema);
        }
        self.search_and_confirm(
            &fold_pairs(all, None, &self.trial_folds(all, &schema, 1)?),
            &schema,
        )
    }

    /// Runs the trainer's booster on rows that are binned for it alone. A custom learner needs no bins.
    pub(super) fn bin_and_run(
        &self,
        train: &Sample,
        validation: Option<&Sample>,
        patience: Option<Patience>,
        rules: StopRules,
    ) -> Result<Fitted> {
        if let Some(custom) = self.custom {
            return self.run_custom(custom, train, validation, patience, rules);
        }
        let schema = self.schema(train)?;
        let train = self.bin(train, &schema, [self.params])?;
        let validation = bin_validation(&train, validation)?;
        self.run(Run {
            train: &train,
            validation: validation.as_ref(),
            patience,
            rules,
            blend: &[],
        })
    }

    /// The rows to stop on. Having none is an error only if the caller asked for early stopping.
    fn stopping_folds<'b>(&self, all: &Sample<'b>, stopping: Stopping) -> Result<Vec<Fold<'b>>> {
        let share = self.validation_share(all);
        let request = FoldRequest { share, n_folds: 1, may_hold_out_latest: stopping.may_refit };
        let folds = self.folds(all, &self.schema(all)?, request)?;
        ensure!(
            !folds.is_empty() || self.params.early_stopping != Auto::Is(true),
            "early_stopping=True holds out no row of these {} at validation_fraction={share}",
            all.n_global_rows()
        );
        Ok(folds)
    }

    pub(super) fn patience(&self, stopping: Stopping) -> Patience {
        let rounds = self.params.n_iter_no_change.try_into().unwrap_or(usize::MAX);
        Patience { rounds, tolerance: stopping.tolerance }
    }
}
