//! From the name of a loss to the loss.

use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::loss::{self, CustomLoss, Loss, Pointwise};
use crate::model::Ensemble;
use crate::params::{LossName, Params};

/// The loss that the parameters name, or the caller's own, on a sample.
pub fn loss_on<'a>(
    sample: &'a Sample<'a>,
    params: &Params,
    n_classes: usize,
    custom: Option<CustomLoss<'a>>,
) -> Result<Box<dyn Loss + 'a>> {
    let pinball = |quantiles: &[f64], reported| {
        ensure!(
            quantiles.len() == 1 || sample.n_targets == 1,
            "a list for quantile needs y to have one column"
        );
        ensure!(
            quantiles.len() <= Ensemble::MAX_OUTPUTS,
            "quantile lists {} values; the limit is {}",
            quantiles.len(),
            Ensemble::MAX_OUTPUTS
        );
        Ok(Box::new(loss::Pinball {
            sample,
            quantiles: quantiles.repeat(sample.n_targets),
            reported,
        }))
    };
    let named: Box<dyn Loss> = match params.loss {
        LossName::LogLoss if n_classes == 2 => Box::new(Pointwise::new(loss::Logistic, sample)?),
        LossName::Exponential if n_classes == 2 => {
            Box::new(Pointwise::new(loss::Exponential, sample)?)
        }
        LossName::LogLoss | LossName::Exponential => {
            ensure!(
                params.loss == LossName::LogLoss || n_classes < 2,
                "loss=\"exponential\" needs two classes, but y has {n_classes}"
            );
            Box::new(loss::Softmax::new(sample, n_classes))
        }
        LossName::AbsoluteError => pinball(&[0.5], 2.0)?,
        LossName::Quantile => pinball(params.quantile.as_slice(), 1.0)?,
        LossName::Huber => Box::new(loss::Huber::new(sample, params.huber_quantile)),
        LossName::Poisson => Box::new(Pointwise::new(loss::Poisson, sample)?),
        LossName::Gamma => Box::new(Pointwise::new(loss::Gamma, sample)?),
        LossName::Tweedie => Box::new(Pointwise::new(loss::Tweedie(params.power), sample)?),
        LossName::LambdaMart => Box::new(loss::LambdaMart::new(sample)?),
        LossName::SquaredError | LossName::Linear | LossName::Square => {
            Box::new(Pointwise::new(loss::Squared, sample)?)
        }
    };
    Ok(match custom {
        Some(function) => Box::new(loss::Custom::new(function, sample, named)),
        None => named,
    })
}
