//! The fit of one booster, with early stopping and calibration if they apply.

use super::Trainer;
use super::folds::{Fold, Holdout};
use super::run::{Fitted, Run, attach_model, bin_validation};
use crate::boost::{Patience, StopRules};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::model::Ensemble;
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
}

impl Stopping {
    /// For early stopping that the caller asked for.
    pub const REQUESTED: Self = Self { max_rounds: 20_000, tolerance: 0.0 };
    /// For the default fit, whose time should stay practical.
    pub const AUTOMATIC: Self = Self { max_rounds: 2_000, tolerance: 3e-4 };
}

impl Trainer<'_> {
    /// Fits one booster. `given` is the caller's validation rows. Without them, early stopping
    /// holds some of `all` out, and the booster is trained on the rest.
    pub(super) fn fit_single(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        stopping: Stopping,
    ) -> Result<Ensemble> {
        let params = self.params;
        let n_rounds = params.n_estimators.given().map(|count| count as usize);
        let stops_early =
            params.early_stopping.given().unwrap_or(given.is_some() || n_rounds.is_none());
        let fold = if stops_early && given.is_none() { self.stopping_fold(all)? } else { None };
        let train = fold.as_ref().map_or(all, |fold| &fold.train);
        let validation = fold.as_ref().map(|fold| &fold.held_out).or(given);

        let patience = (stops_early && validation.is_some()).then(|| self.patience(stopping));
        let planned = n_rounds.or(patience.is_none().then_some(ROUNDS_WITHOUT_VALIDATION));
        let calibrates = params.booster == Booster::AdaBoostClassifier && params.calibrate;
        let time = if calibrates && validation.is_none() { TIME_BEFORE_CALIBRATION } else { 1.0 };
        let rules = StopRules {
            is_planned: planned.is_some(),
            deadline: self.deadline(time),
            ..self.stop_rules(all, planned.unwrap_or(stopping.max_rounds))
        };
        let mut fitted = self.bin_and_run(train, validation, patience, rules)?;

        if calibrates && fitted.ensemble.n_rounds() > 0 {
            fitted.ensemble.link = catch_worker_loss(|| self.calibrate(&fitted, all, validation))
                .map_err(|error| attach_model(error, Some(&fitted.ensemble)))?;
        }
        Ok(fitted.ensemble)
    }

    /// Runs the trainer's booster on rows that are binned for it alone.
    pub(super) fn bin_and_run(
        &self,
        train: &Sample,
        validation: Option<&Sample>,
        patience: Option<Patience>,
        rules: StopRules,
    ) -> Result<Fitted> {
        let schema = self.schema(train)?;
        let train = self.bin(train, &schema, std::slice::from_ref(self.params))?;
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
    fn stopping_fold<'b>(&self, all: &Sample<'b>) -> Result<Option<Fold<'b>>> {
        let share = self.validation_share(all);
        let fold = self.hold_out(all, share, Holdout::Validation, 0);
        ensure!(
            fold.is_some() || self.params.early_stopping != Auto::Is(true),
            "early_stopping=True holds out no row of these {} at validation_fraction={share}",
            all.n_global_rows()
        );
        Ok(fold)
    }

    pub(super) fn patience(&self, stopping: Stopping) -> Patience {
        let rounds = self.params.n_iter_no_change.try_into().unwrap_or(usize::MAX);
        Patience { rounds, tolerance: stopping.tolerance }
    }
}
