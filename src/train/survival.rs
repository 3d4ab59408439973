//! Estimates a survival model's baseline hazard from the risk scores of some rows.

use super::scored::ScoredRows;
use crate::loss::{RiskSets, hazard_ratios};
use crate::memory;
use crate::model::BaselineHazard;
use crate::numeric::math::{ln, order_key};
use crate::parallel;
use crate::params::{LossName, Params};
use serde::{Deserialize, Serialize};

/// A curve has at most this many steps, so that a model does not grow with its training rows.
const MAX_STEPS: usize = 4096;

/// A row on the baseline's scale of time.
#[derive(Serialize, Deserialize)]
struct Outcome {
    time: f64,
    is_event: bool,
    weight: f64,
    log_hazard_ratio: f64,
}

pub fn baseline_hazard(params: &Params, parts: &[ScoredRows]) -> BaselineHazard {
    let is_accelerated = params.loss == LossName::Aft;
    let outcomes = outcomes(parts, is_accelerated);
    let column =
        |field: fn(&Outcome) -> f64| -> Vec<f64> { memory::collect(outcomes.iter().map(field)) };
    let event_weight = |row: usize| f64::from(outcomes[row].is_event) * outcomes[row].weight;
    let risk_sets = RiskSets::new(&column(|row| row.time), event_weight);
    let (ratios, highest) = hazard_ratios(&column(|row| row.log_hazard_ratio));
    let at_risk = risk_sets.sums_at_risk(|row| outcomes[row].weight * ratios[row]);
    let hazards = risk_sets.cumulative_hazards(&at_risk);

    let has_events = |&step: &usize| risk_sets.event_weights[step] > 0.0;
    let steps: Vec<usize> = memory::collect((0..hazards.len()).filter(has_events));
    let n_kept = steps.len().min(MAX_STEPS);
    let kept = (1..=n_kept).map(|number| steps[number * steps.len() / n_kept - 1]);
    // Rounding in the logarithm must not let a curve rise again.
    let mut log_hazard = f64::MIN;
    let (times, log_hazards) = kept
        .map(|step| {
            log_hazard = log_hazard.max(ln(hazards[step]) - highest);
            (risk_sets.times[step], log_hazard)
        })
        .unzip();
    BaselineHazard { is_accelerated, times, log_hazards }
}

/// The rows of all parts and all workers, in an order that depends on neither.
fn outcomes(parts: &[ScoredRows], is_accelerated: bool) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for ScoredRows { rows, scores } in parts {
        let events = rows.events.as_deref().unwrap_or_default();
        memory::reserve(&mut outcomes, events.len());
        outcomes.extend(events.iter().enumerate().map(|(row, &is_event)| {
            let time = rows.targets[row];
            let risk = scores.values[row];
            let (time, log_hazard_ratio) =
                BaselineHazard::time_and_log_ratio(is_accelerated, time, risk);
            Outcome { time, is_event, weight: rows.weights.get(row), log_hazard_ratio }
        }));
    }
    let mut outcomes = parts[0].rows.allreduce().reduce(outcomes, |all, more| all.extend(more));
    parallel::sort_unstable_by_key(&mut outcomes, |row| {
        ([row.time, row.weight, row.log_hazard_ratio].map(order_key), row.is_event)
    });
    outcomes
}
