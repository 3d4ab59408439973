//! The baseline hazard, which turns a survival model's risk scores into survival curves.

use crate::numeric::math::{exp, ln};

/// The cumulative hazard of a row whose risk score is 0, as a step function of time.
#[derive(Clone, Debug, PartialEq)]
pub struct BaselineHazard {
    /// Whether a risk score speeds time up by its `exp`. In Cox's model it scales the hazard instead.
    pub is_accelerated: bool,
    /// The ascending times of the steps. An accelerated model has their logarithms.
    pub times: Vec<f64>,
    /// The logarithm of the cumulative hazard from each step on.
    pub log_hazards: Vec<f64>,
}

impl BaselineHazard {
    /// A row's time on the baseline's scale, and the logarithm of its hazard over the baseline's.
    pub(crate) fn time_and_log_ratio(is_accelerated: bool, time: f64, risk: f64) -> (f64, f64) {
        if is_accelerated { (ln(time) + risk, 0.0) } else { (time, risk) }
    }

    /// The probability that a row with this risk score has had no event up to and including `time`.
    pub fn survival(&self, risk: f64, time: f64) -> f64 {
        let (baseline_time, log_ratio) = Self::time_and_log_ratio(self.is_accelerated, time, risk);
        match self.times.partition_point(|&step| step <= baseline_time) {
            0 => 1.0,
            n_steps => exp(-exp(self.log_hazards[n_steps - 1] + log_ratio)),
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        let ascends = |values: &[f64]| values.is_sorted() && values.iter().all(|at| at.is_finite());
        self.times.len() == self.log_hazards.len()
            && ascends(&self.times)
            && ascends(&self.log_hazards)
    }
}
