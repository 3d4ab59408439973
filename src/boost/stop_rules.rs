//! What can end boosting: the number of rounds, the clock, a callback and early stopping.

use super::{TRAIN_LOSS, VALIDATION_LOSS, VALIDATION_PREFIX, Validation};
use crate::error::Result;
use crate::model::{Ensemble, StopReason};
use crate::parallel::AllReduce;
use std::collections::BTreeMap;
use std::time::Instant;

/// The state of a fit after a round.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The rounds done so far.
    pub round: usize,
    /// The rounds that are planned, unless early stopping alone decides.
    pub n_rounds: Option<usize>,
    /// The loss on the training rows.
    pub train_loss: f64,
    /// The loss on the validation rows, if there are any.
    pub validation_loss: Option<f64>,
    /// Their metrics by name. The loss is `"loss"`, and any other metric that decides is `"score"` too.
    pub scores: BTreeMap<String, f64>,
}

/// Called after each round. It gives `true` to end the fit there.
pub type Callback<'a> = &'a (dyn Fn(Progress) -> Result<bool> + Sync);

#[derive(Clone, Copy)]
pub struct StopRules<'a> {
    pub max_rounds: usize,
    /// Whether `max_rounds` is the plan, and not just a limit on early stopping.
    pub is_planned: bool,
    pub deadline: Option<Instant>,
    pub callback: Option<Callback<'a>>,
    /// Clocks and callbacks differ between workers, so they must agree on when to stop.
    pub allreduce: AllReduce<'a>,
}

impl StopRules<'_> {
    /// The state of a fit whose latest round is in the ensemble.
    fn progress(&self, ensemble: &Ensemble) -> Progress {
        let history = &ensemble.record.history;
        let latest = |key: &str| history.get(key).and_then(|values| values.last().copied());
        let score =
            |key: &String| Some((key.strip_prefix(VALIDATION_PREFIX)?.into(), latest(key)?));
        Progress {
            round: ensemble.n_rounds(),
            n_rounds: self.is_planned.then_some(self.max_rounds),
            train_loss: latest(TRAIN_LOSS).unwrap_or(f64::NAN),
            validation_loss: latest(VALIDATION_LOSS),
            scores: history.keys().filter_map(score).collect(),
        }
    }

    /// Calls the callback, and says why no further round should start, if none should.
    pub(super) fn reason_to_stop(
        &self,
        ensemble: &Ensemble,
        validation: Option<&Validation>,
    ) -> Result<Option<StopReason>> {
        if let Some(callback) = self.callback
            && self.allreduce.any(callback(self.progress(ensemble))?)
        {
            return Ok(Some(StopReason::Callback));
        }
        if validation.is_some_and(Validation::is_out_of_patience) {
            return Ok(Some(StopReason::EarlyStopping));
        }
        let is_complete = self.is_planned && ensemble.n_rounds() == self.max_rounds;
        let is_late = |deadline| self.allreduce.any(Instant::now() >= deadline);
        Ok((!is_complete && self.deadline.is_some_and(is_late)).then_some(StopReason::MaxTime))
    }
}
