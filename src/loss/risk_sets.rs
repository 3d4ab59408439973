//! Risk sets: for each time, the rows that were still followed then.

use crate::memory;
use crate::numeric::math::{at_least, exp, order_key};
use crate::numeric::simd::vectorized;
use crate::parallel;

/// A row's risk score is taken to be at most this far below the highest. The sums of hazard ratios
/// and their inverses then stay finite under any weights.
const MAX_SCORE_DISTANCE: f64 = 300.0;

/// The distinct times of some rows, each of which ended in the event or was censored.
pub struct RiskSets {
    /// In ascending order.
    pub times: Vec<f64>,
    /// Each row's position in `times`.
    pub positions: Vec<u32>,
    /// The weight of the events at each time.
    pub event_weights: Vec<f64>,
}

impl RiskSets {
    /// `event_weight` gives a row's weight, or 0 if it was censored.
    pub fn new(row_times: &[f64], event_weight: impl Fn(usize) -> f64) -> Self {
        let key = |row: usize| order_key(row_times[row]);
        let runs = parallel::sorted_runs(row_times.len(), key, |row| row as u64);
        let mut sets = Self {
            times: Vec::new(),
            positions: memory::zeroed(row_times.len()),
            event_weights: Vec::new(),
        };
        for tied in runs.iter().flat_map(|run| run.chunk_by(|a, b| a.0 == b.0)) {
            let rows = tied.iter().map(|&(_, row)| row as usize);
            rows.clone().for_each(|row| sets.positions[row] = sets.times.len() as u32);
            memory::push(&mut sets.times, row_times[tied[0].1 as usize]);
            memory::push(&mut sets.event_weights, rows.map(&event_weight).sum());
        }
        sets
    }

    /// For each time, the sum of a term over the rows whose time is no earlier.
    pub fn sums_at_risk(&self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums: Vec<f64> = memory::zeroed(self.times.len());
        for (row, &position) in self.positions.iter().enumerate() {
            sums[position as usize] += term(row);
        }
        let mut later = 0.0;
        for sum in sums.iter_mut().rev() {
            later += *sum;
            *sum = later;
        }
        sums
    }

    /// Breslow's estimate of the cumulative hazard at each time, given the sums of the rows'
    /// weighted hazard ratios. If all ratios are 1, it is the Nelson-Aalen estimate.
    pub fn cumulative_hazards(&self, at_risk: &[f64]) -> Vec<f64> {
        let mut total = 0.0;
        memory::collect(self.event_weights.iter().zip(at_risk).map(|(events, at_risk)| {
            total += events / at_risk;
            total
        }))
    }
}

/// The `exp` of each risk score, relative to that of the highest, and that highest score.
pub fn hazard_ratios(scores: &[f64]) -> (Vec<f64>, f64) {
    let highest = scores.iter().copied().fold(f64::MIN, at_least);
    let mut ratios = memory::zeroed(scores.len());
    parallel::map_row_blocks(scores.len(), &mut ratios[..], |block, ratios| {
        vectorized!(for (ratio, score) in ratios.iter_mut().zip(&scores[block]) {
            *ratio = exp(at_least(score - highest, -MAX_SCORE_DISTANCE));
        })
    });
    (ratios, highest)
}
