//! Survival curves.

use super::{Model, Output, PredictOptions};
use crate::data::Table;
use crate::error::{Result, ensure, invalid};
use crate::memory;
use crate::parallel::{check_interrupt, interruptible};

impl Model {
    /// For each row, the probability that it outlives each of the times, row after row.
    pub fn predict_survival(
        &self,
        table: &Table,
        times: &[f64],
        options: PredictOptions,
    ) -> Result<Vec<f64>> {
        let Some(baseline) = &self.ensemble.baseline_hazard else {
            return Err(invalid!(
                "this model has no survival curves, since it is not a survival model or was cut \
                 short; fit GradientBoostingSurvival with the rounds that you want"
            ));
        };
        ensure!(times.iter().all(|&time| time >= 0.0), "times contains NaN or a negative time");
        let risks = self.compute(table, Output::Raw, options)?;
        interruptible(options.poll, || {
            let mut curves = memory::with_capacity(risks.len().saturating_mul(times.len()));
            for &risk in &risks {
                check_interrupt();
                curves.extend(times.iter().map(|&time| baseline.survival(risk, time)));
            }
            Ok(curves)
        })
    }
}
