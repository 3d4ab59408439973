//! Questions about a fitted model that need rows with their targets.

use super::checks;
use crate::adaboost::{
    AdaBoost, ClassificationTrees, Classifier, RegressionTrees, Regressor, RowWeights,
};
use crate::binning::{BinnedData, InputReader};
use crate::boost::{Settings, Stage, Stagewise};
use crate::data::{Dataset, Sample};
use crate::error::{Result, ensure};
use crate::loss::Metric;
use crate::memory::{self, catch_out_of_memory};
use crate::model::{Combine, Ensemble, Link, Scores};
use crate::parallel::AllReduce;
use crate::params::{Params, Scoring};
use crate::predict::Model;

/// Each row's share of AdaBoost's weight after the model's first `n_rounds` rounds on these rows.
pub fn sample_weights(model: &Model, data: &Dataset, n_rounds: usize) -> Result<Vec<f64>> {
    catch_out_of_memory(|| replay_weights(model, data, n_rounds))
}

fn replay_weights(model: &Model, data: &Dataset, n_rounds: usize) -> Result<Vec<f64>> {
    let ensemble = model.ensemble();
    ensure!(ensemble.combine != Combine::Sum, "only AdaBoost has sample weights");
    let params = Params::from_stored(&ensemble.record.params)?;
    params.check()?;
    let n_classes = ensemble.classes.len();
    let sample = checks::sample(data, &params, n_classes, "", None)?;
    let reader = InputReader::new(&sample, &ensemble.schema, &ensemble.inputs)?;
    let bins = BinnedData::unbinned(reader)?;
    let settings = Settings::new(&params, &ensemble.schema, &sample, n_classes)?;
    if ensemble.combine == Combine::Median {
        let booster = Regressor::new(&params, &sample, RegressionTrees::new(&bins, &settings));
        replayed_weights(booster, ensemble, &sample, n_rounds)
    } else {
        let trees = ClassificationTrees::new(&bins, &params, &settings, n_classes);
        let booster = Classifier::new(&params, &sample, n_classes, trees);
        replayed_weights(booster, ensemble, &sample, n_rounds)
    }
}

/// The share of each row of the sample's table, after a booster has replayed an ensemble's rounds.
pub(super) fn replayed_weights<W: RowWeights>(
    mut booster: AdaBoost<W>,
    ensemble: &Ensemble,
    sample: &Sample,
    n_rounds: usize,
) -> Result<Vec<f64>> {
    ensure!(
        n_rounds <= ensemble.n_rounds(),
        "n_rounds is {n_rounds}, but the model has {} rounds",
        ensemble.n_rounds()
    );
    for round in 0..n_rounds {
        booster.replay(round, Stage::of(ensemble, round))?;
    }
    let shares = booster.row_weights();

    // Rows of no weight are not in the sample, and their share is 0.
    let Some(rows) = &sample.rows else { return Ok(shares) };
    let mut all = memory::zeroed(sample.table.n_rows());
    rows.iter().zip(shares).for_each(|(&row, share)| all[row as usize] = share);
    Ok(all)
}

/// The mean NDCG at 10 of scores for the rows of a ranking set.
pub fn ndcg(data: &Dataset, scores: &[f64]) -> Result<f64> {
    metric_of_order("ndcg", &Scoring::Ndcg, data, scores)
}

/// Harrell's concordance index of risk scores for the rows of a survival set.
pub fn concordance(data: &Dataset, scores: &[f64]) -> Result<f64> {
    metric_of_order("concordance", &Scoring::Concordance, data, scores)
}

fn metric_of_order(name: &str, scoring: &Scoring, data: &Dataset, scores: &[f64]) -> Result<f64> {
    let n_rows = data.table.n_rows();
    ensure!(scores.len() == n_rows, "there are {} scores for {n_rows} rows", scores.len());
    ensure!(!scores.iter().any(|score| score.is_nan()), "a score is NaN");
    catch_out_of_memory(|| {
        let sample = data.sample("", AllReduce::default(), &[])?;
        let mut kept = Scores::new(&[0.0], Combine::Sum, sample.n_local_rows(), None);
        for (row, score) in kept.values.iter_mut().enumerate() {
            *score = scores[sample.table_row(row)];
        }
        Metric::new(name, scoring, &sample, &Link::Identity, None)?.score(&kept)
    })
}
