//! What categories are target encoded by: the residuals of the best constant under the fit's own
//! loss, after any offset.

use super::Trainer;
use crate::binning::{EncodingTargets, Residuals};
use crate::data::Sample;
use crate::error::Result;
use crate::loss::{Loss, make_loss};
use crate::memory;
use crate::model::{Combine, Scores};
use crate::numeric::rng::{Purpose, RngKey};
use crate::params::{Booster, LossName, Params};

/// At most this many outputs give each column of categories an input.
const MAX_ENCODED_OUTPUTS: usize = 10;

impl Trainer<'_> {
    pub(super) fn encoding_targets(&self, sample: &Sample) -> Result<EncodingTargets> {
        let n_classes = self.n_classes;
        let loss_named = |loss, custom| {
            make_loss(sample, &Params { loss, ..self.params.clone() }, n_classes, custom)
        };
        let name = match self.params.booster {
            Booster::AdaBoostClassifier => LossName::LogLoss,
            Booster::AdaBoostRegressor => LossName::SquaredError,
            _ => self.params.loss,
        };
        let loss = loss_named(name, self.options.loss)?;
        let mut residuals = residuals(sample, n_classes, loss, None)?;
        // These gradients say on which side of a row the constant lies, but not how far away. They
        // cannot tell apart the categories that lie wholly on one side.
        if matches!(name, LossName::AbsoluteError | LossName::Quantile) {
            let squared_error = loss_named(LossName::SquaredError, None)?;
            residuals.extend(self::residuals(sample, n_classes, squared_error, None)?);
        }
        Ok(EncodingTargets {
            residuals,
            n_classes_to_vote: (n_classes > MAX_ENCODED_OUTPUTS).then_some(n_classes),
            key: RngKey::new(self.params.random_state, Purpose::TargetEncoding),
        })
    }

    /// What a gradient booster leaves unexplained, given the rows' scores.
    pub(super) fn residuals_at(&self, sample: &Sample, scores: &[f64]) -> Result<Vec<Residuals>> {
        let n_classes = self.n_classes;
        let loss = make_loss(sample, self.params, n_classes, self.options.loss)?;
        residuals(sample, n_classes, loss, Some(scores))
    }
}

/// The loss's derivatives for each output that is to be encoded. They are taken at the `fitted`
/// scores, or else at the best constant.
fn residuals(
    sample: &Sample,
    n_classes: usize,
    mut loss: Box<dyn Loss + '_>,
    fitted: Option<&[f64]>,
) -> Result<Vec<Residuals>> {
    let n_rows = sample.n_local_rows();
    let base = loss.baseline()?;
    // One column of offsets may serve several outputs, but not the other way round.
    let offset = sample.offset.as_deref().filter(|_| sample.n_offsets <= base.len());
    let mut scores = Scores::new(&base, Combine::Sum, n_rows, offset);
    if let Some(fitted) = fitted {
        scores.values.copy_from_slice(fitted);
    }
    loss.evaluate(&scores)?;

    let mut outputs: Vec<usize> = (0..base.len()).collect();
    if n_classes > MAX_ENCODED_OUTPUTS {
        // The commonest classes have the highest constants.
        outputs.sort_by(|&a, &b| base[b].total_cmp(&base[a]));
    }
    let of_output = |output: usize| {
        let mut gradients = memory::zeroed(n_rows);
        let mut hessians = memory::filled(1.0, n_rows);
        loss.write_derivatives(
            output,
            0..n_rows,
            scores.output(output),
            &mut gradients,
            &mut hessians,
        );
        Residuals { gradients, hessians }
    };
    Ok(outputs.into_iter().take(MAX_ENCODED_OUTPUTS).map(of_output).collect())
}
