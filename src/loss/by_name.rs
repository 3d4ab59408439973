//! From the name of a loss to the loss.

use super::classification::{CrossEntropy, Exponential, Logistic, Softmax};
use super::custom::CustomObjective;
use super::ranking::LambdaMart;
use super::regression::{Gamma, Huber, Pinball, Poisson, SquaredError, Tweedie};
use super::survival::{AcceleratedFailureTime, Cox};
use super::{CustomLoss, Loss, Pointwise};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::params::{LossName, Params};

/// The loss that the parameters name, or the caller's own, on a sample. A multilabel classifier
/// has no classes here, since each label is learned as a share is.
pub fn make_loss<'a>(
    sample: &'a Sample<'a>,
    params: &Params,
    n_classes: usize,
    custom: Option<CustomLoss<'a>>,
) -> Result<Box<dyn Loss + 'a>> {
    let named: Box<dyn Loss> = match params.loss {
        LossName::LogLoss if n_classes == 0 => Box::new(Pointwise::new(CrossEntropy, sample)?),
        LossName::LogLoss if n_classes == 2 => Box::new(Pointwise::new(Logistic, sample)?),
        LossName::LogLoss => Box::new(Softmax::new(sample, n_classes)),
        LossName::Exponential if n_classes == 2 => Box::new(Pointwise::new(Exponential, sample)?),
        LossName::Exponential => {
            ensure!(n_classes > 0, "loss=\"exponential\" does not take several labels");
            ensure!(n_classes < 2, "loss=\"exponential\" needs two classes, but y has {n_classes}");
            // With one class there is nothing to learn, under any loss.
            Box::new(Softmax::new(sample, n_classes))
        }
        // AdaBoost.R2's losses shape its weights, while its trees fit the squared error.
        LossName::SquaredError | LossName::Linear | LossName::Square => {
            Box::new(Pointwise::new(SquaredError, sample)?)
        }
        LossName::AbsoluteError => Box::new(Pinball::absolute_error(sample)),
        LossName::Quantile => Box::new(Pinball::new(sample, params.quantile.as_slice())?),
        LossName::Huber => Box::new(Huber::new(sample, params.huber_quantile)),
        LossName::Poisson => Box::new(Pointwise::new(Poisson, sample)?),
        LossName::Gamma => Box::new(Pointwise::new(Gamma, sample)?),
        LossName::Tweedie => Box::new(Pointwise::new(Tweedie { power: params.power }, sample)?),
        LossName::LambdaMart => Box::new(LambdaMart::new(sample)?),
        LossName::Cox => Box::new(Cox::new(sample)?),
        LossName::Aft => Box::new(AcceleratedFailureTime::new(sample)?),
    };
    Ok(match custom {
        Some(function) => Box::new(CustomObjective::new(function, sample, named)),
        None => named,
    })
}
