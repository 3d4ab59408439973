//! The learning curves of a refit, which has no held-out rows of its own and so reports its trials'.
//!
//! Each trial's curve is stretched so that its best round falls on the refit's last. A fold without
//! a hard row can improve for ever, and would otherwise outweigh the others.

use super::run::Fitted;
use crate::boost::VALIDATION_PREFIX;
use crate::model::{History, Record};
use crate::numeric::math::square;

/// The metrics of held-out rows after each round of a refit, and after some rounds past its last.
#[derive(Default)]
pub struct TrialCurves {
    /// The means over the folds.
    pub means: History,
    /// The standard deviations, if there are several folds.
    spreads: History,
}

impl TrialCurves {
    /// Each member of the refit has a weight, and a trial of at least one round on each fold.
    pub fn new(members: &[(f64, &[Fitted])], n_rounds: usize) -> Self {
        let mut curves = Self::default();
        let (_, first_trials) = members[0];
        let keys = first_trials[0].ensemble.record.history.keys();
        for key in keys.filter(|key| key.starts_with(VALIDATION_PREFIX)) {
            let of_fold = |fold: usize| {
                let weighted = |&(weight, trials): &(f64, &[Fitted])| {
                    stretched(&trials[fold], key, n_rounds).map(|value| weight * value).collect()
                };
                by_round(&Vec::from_iter(members.iter().map(weighted)), |terms| terms.iter().sum())
            };
            let by_fold: Vec<_> = (0..first_trials.len()).map(of_fold).collect();
            curves.means.insert(key.clone(), by_round(&by_fold, mean));
            if by_fold.len() > 1 {
                curves.spreads.insert(format!("{key}_std"), by_round(&by_fold, standard_deviation));
            }
        }
        curves
    }

    /// Gives the refit's record the whole curves.
    pub fn complete(self, record: &mut Record) {
        record.full_history = self.spreads;
        record.full_history.extend(record.history.clone());
        record.full_history.extend(self.means);
    }
}

/// A trial's whole curve, at the pace that puts its best round at `n_rounds`.
fn stretched(trial: &Fitted, key: &str, n_rounds: usize) -> impl Iterator<Item = f64> {
    let record = &trial.ensemble.record;
    let curve = record.full_history.get(key).unwrap_or(&record.history[key]);
    let best = trial.ensemble.n_rounds();
    (1..).map_while(move |round: usize| curve.get((round * best).div_ceil(n_rounds) - 1).copied())
}

/// A statistic of the curves' values after each round, as far as all of them go.
fn by_round(curves: &[Vec<f64>], statistic: fn(&[f64]) -> f64) -> Vec<f64> {
    let length = curves.iter().map(Vec::len).min().unwrap_or(0);
    let after = |round: usize| Vec::from_iter(curves.iter().map(|curve| curve[round]));
    (0..length).map(|round| statistic(&after(round))).collect()
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn standard_deviation(values: &[f64]) -> f64 {
    let centre = mean(values);
    mean(&Vec::from_iter(values.iter().map(|value| square(value - centre)))).sqrt()
}
