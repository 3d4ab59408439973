//! Losses for the time until an event, of which some rows show only that it had yet to happen.
//!
//! Such a row is *censored*. Under both losses a score is a risk: the higher, the sooner.

use super::{Loss, RiskSets, hazard_ratios};
use crate::data::{Sample, all_pass};
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Combine, Link, Scores};
use crate::numeric::math::{at_least, exp, ln};
use crate::numeric::simd::vectorized;
use std::ops::Range;

/// The errors of log time are taken to have a scale in this range. An exact fit would drive it to 0.
const SCALES: Range<f64> = 1e-2..1e2;
/// The scale is left as it is if a step would change it by less than this share.
const SCALE_TOLERANCE: f64 = 5e-3;
/// A step at most doubles or halves the scale, so this many cross its whole range.
const MAX_SCALE_STEPS: usize = 20;
/// The Newton steps that find the best constant.
const BASELINE_STEPS: usize = 12;

/// 1 for each event, and 0 for each censored row.
fn event_flags(sample: &Sample) -> Vec<f64> {
    let events = sample.events.as_deref().expect("survival's rows are checked to have events");
    memory::collect(events.iter().map(|&is_event| f64::from(is_event)))
}

/// The events' share of the weight, or 1 if there are none. Both losses are divided by it, so that
/// they keep their size however rare events are.
fn event_share(sample: &Sample, events: &[f64]) -> f64 {
    let share = sample.weights.mean(events);
    if share > 0.0 { share } else { 1.0 }
}

/// Cox's negative partial log-likelihood, with Breslow's rule for tied times. Under that rule a
/// weight acts exactly as repeats of its row. A score is the logarithm of a hazard ratio.
pub struct Cox<'a> {
    sample: &'a Sample<'a>,
    events: Vec<f64>,
    event_share: f64,
    risk_sets: RiskSets,
    /// The number of events that the latest scores expect of each row, up to its time.
    expected: Vec<f64>,
}

impl<'a> Cox<'a> {
    pub fn new(sample: &'a Sample<'a>) -> Result<Self> {
        ensure!(all_pass(&sample.targets, |time| time >= 0.0), "the cox loss needs times >= 0");
        let events = event_flags(sample);
        let risk_sets = RiskSets::new(&sample.targets, |row| events[row] * sample.weights.get(row));
        let event_share = event_share(sample, &events);
        Ok(Self { sample, events, event_share, risk_sets, expected: Vec::new() })
    }
}

impl Loss for Cox<'_> {
    fn link(&self) -> Link {
        Link::Identity
    }

    /// A constant changes no ratio of hazards.
    fn baseline(&mut self) -> Result<Vec<f64>> {
        Ok(vec![0.0])
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let Self { sample, risk_sets, events, .. } = &*self;
        let (mut ratios, highest) = hazard_ratios(&scores.values);
        let mut at_risk = risk_sets.sums_at_risk(|row| sample.weights.get(row) * ratios[row]);
        let hazards = risk_sets.cumulative_hazards(&at_risk);
        vectorized!(at_risk.iter_mut().for_each(|sum| *sum = ln(*sum) + highest));
        let loss = sample.average_and_write(&mut ratios, |rows, losses, ratios| {
            for ((row, loss), ratio) in rows.zip(losses).zip(ratios) {
                let position = risk_sets.positions[row] as usize;
                *loss = events[row] * (at_risk[position] - scores.values[row]);
                *ratio *= hazards[position];
            }
        });
        self.expected = ratios;
        Ok(loss / self.event_share)
    }

    /// The hessians are those at a fixed baseline hazard. They are a little above the true ones,
    /// which would depend on how a row's weight is divided into copies.
    fn write_derivatives(
        &self,
        _: usize,
        rows: Range<usize>,
        _: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        hessians.copy_from_slice(&self.expected[rows.clone()]);
        for ((gradient, expected), event) in
            gradients.iter_mut().zip(hessians).zip(&self.events[rows])
        {
            *gradient = *expected - event;
        }
    }
}

/// The negative log-likelihood of `ln(time) = -score + scale * error`, where the errors have the
/// logistic distribution. The scale is whichever suits the latest scores best.
pub struct AcceleratedFailureTime<'a> {
    sample: &'a Sample<'a>,
    events: Vec<f64>,
    event_share: f64,
    log_times: Vec<f64>,
    scale: f64,
    /// The probability that the latest scores give each row's event to come by its time.
    probabilities: Vec<f64>,
}

impl<'a> AcceleratedFailureTime<'a> {
    pub fn new(sample: &'a Sample<'a>) -> Result<Self> {
        ensure!(
            all_pass(&sample.targets, |time| time > 0.0),
            "the aft loss needs times > 0; give a time of 0 half of the smallest unit, or use cox"
        );
        let events = event_flags(sample);
        Ok(Self {
            sample,
            event_share: event_share(sample, &events),
            log_times: memory::collect(sample.targets.iter().map(|&time| ln(time))),
            scale: 1.0,
            probabilities: memory::zeroed(events.len()),
            events,
        })
    }

    /// The loss at the current scale. It updates the probabilities on the way.
    fn loss_at_scale(&mut self, scores: &[f64]) -> f64 {
        let inverse_scale = 1.0 / self.scale;
        let output = &mut self.probabilities;
        let mean = self.sample.average_and_write(output, |rows, losses, probabilities| {
            let residuals = self.log_times[rows.clone()].iter().zip(&scores[rows.clone()]);
            let rows = losses.iter_mut().zip(probabilities).zip(residuals).zip(&self.events[rows]);
            vectorized!(for (((loss, probability), (log_time, score)), event) in rows {
                let error = (log_time + score) * inverse_scale;
                let larger = 1.0 / (1.0 + exp(-error.abs()));
                *probability = if error > 0.0 { larger } else { 1.0 - larger };
                *loss = (1.0 + event) * (at_least(error, 0.0) - ln(larger)) - event * error;
            })
        });
        mean / self.event_share + ln(self.scale)
    }

    /// The first two derivatives of a row's loss with respect to its error.
    #[inline(always)]
    fn error_derivatives(&self, row: usize) -> [f64; 2] {
        let event = self.events[row];
        let probability = self.probabilities[row];
        [(1.0 + event) * probability - event, (1.0 + event) * probability * (1.0 - probability)]
    }

    /// The scale after a Newton step on its inverse, in which the loss is convex.
    fn better_scale(&self, scores: &[f64]) -> f64 {
        let inverse_scale = 1.0 / self.scale;
        let [slope, curvature] = [0, 1].map(|order| {
            let mean = self.sample.average(|rows, terms| {
                for (row, term) in rows.zip(terms) {
                    let error = (self.log_times[row] + scores[row]) * inverse_scale;
                    *term = self.error_derivatives(row)[order] * [error, error * error][order];
                }
            });
            mean / self.event_share
        });
        let factor = (1.0 - (slope - 1.0) / (curvature + 1.0)).clamp(0.5, 2.0);
        (self.scale / factor).clamp(SCALES.start, SCALES.end)
    }
}

impl Loss for AcceleratedFailureTime<'_> {
    fn link(&self) -> Link {
        Link::Identity
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let sample = self.sample;
        let offset = sample.offset.as_deref();
        let mean_offset = offset.map_or(0.0, |offset| sample.weights.mean(offset));
        let mut base = -sample.weights.mean(&self.log_times) - mean_offset;
        for _ in 0..BASELINE_STEPS {
            let scores = Scores::new(&[base], Combine::Sum, sample.n_local_rows(), offset);
            self.evaluate(&scores)?;
            let [gradient, hessian] =
                self.derivatives(0, &scores.values).map(|values| sample.weights.mean(&values));
            let step = gradient / hessian.max(f64::MIN_POSITIVE);
            base -= step.clamp(-2.0 * self.scale, 2.0 * self.scale);
        }
        Ok(vec![base])
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let mut loss = self.loss_at_scale(&scores.values);
        for _ in 0..MAX_SCALE_STEPS {
            let scale = self.better_scale(&scores.values);
            if (scale / self.scale - 1.0).abs() < SCALE_TOLERANCE {
                break;
            }
            self.scale = scale;
            loss = self.loss_at_scale(&scores.values);
        }
        Ok(loss)
    }

    fn write_derivatives(
        &self,
        _: usize,
        rows: Range<usize>,
        _: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        let inverse_scale = 1.0 / self.scale;
        for ((row, gradient), hessian) in rows.zip(gradients).zip(hessians) {
            let [slope, curvature] = self.error_derivatives(row);
            *gradient = slope * inverse_scale;
            *hessian = curvature * inverse_scale * inverse_scale;
        }
    }
}
