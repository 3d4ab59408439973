//! What a booster needs of its rows, and of a model that it is to continue from.

use super::{Cluster, FitOptions, RowSplit};
use crate::boost::InitialModel;
use crate::data::{Dataset, Label, Sample, all_pass};
use crate::error::{Result, ensure, invalid};
use crate::memory;
use crate::model::Ensemble;
use crate::numeric::math::round;
use crate::parallel::AllReduce;
use crate::params::{Auto, Booster, LossName, MAX_FOLDS, Params, Subsample, TreeClassWeight};

/// Each row has a score for each class, and this many scores take 16 GB.
const MAX_SCORES: usize = 1 << 31;
/// Each column takes up to about this much in many small pieces, which cannot fail one by one.
const BYTES_PER_COLUMN: usize = 1024;

/// Checks that the options suit the parameters.
pub fn options(params: &Params, options: &FitOptions) -> Result<()> {
    if options.loss.is_some() {
        ensure!(!params.booster.is_adaboost(), "AdaBoost takes no loss function");
        ensure!(
            params.booster != Booster::GradientBoostingSurvival,
            "a survival model takes no loss function; its loss is \"cox\" or \"aft\""
        );
    }
    if options.cluster.is_some() {
        ensure!(
            params.max_bins.is_some(),
            "max_bins=None needs every value in one place, so it cannot be used on a cluster"
        );
        ensure!(
            params.loss != LossName::Cox,
            "loss=\"cox\" compares each row with all that outlive it, so it cannot be used on a \
             cluster; use loss=\"aft\""
        );
    }
    Ok(())
}

/// Checks rows against what the booster needs. Errors add `suffix` to the names of arguments.
pub fn sample<'a>(
    data: &'a Dataset<'a>,
    params: &Params,
    n_classes: usize,
    suffix: &str,
    cluster: Option<Cluster<'a>>,
) -> Result<Sample<'a>> {
    let booster = params.booster;
    let limit = Ensemble::MAX_OUTPUTS;
    ensure!(
        n_classes <= limit,
        "y has {n_classes} classes; the limit is {limit}. A continuous target needs a regressor"
    );
    let sample = match cluster {
        Some(Cluster { transport, parts }) => {
            data.sample(suffix, AllReduce::new(transport), parts)?
        }
        None => data.sample(suffix, AllReduce::default(), &[])?,
    };
    ensure!(
        booster.is_classifier() == (n_classes > 0),
        "a classifier needs classes, and no other booster takes them"
    );
    ensure!(
        sample.n_local_rows() * n_classes <= MAX_SCORES,
        "rows times classes is over the limit of {MAX_SCORES}"
    );
    memory::require(data.table.n_columns() * BYTES_PER_COLUMN);
    let takes_many_targets = match booster {
        Booster::GradientBoostingRegressor | Booster::BoostingTreeRegressor => true,
        Booster::GradientBoostingClassifier => n_classes == 2,
        _ => false,
    };
    let max_targets = if takes_many_targets { limit } else { 1 };
    ensure!(
        sample.n_targets <= max_targets,
        "y{suffix} has {} values for each row of X{suffix}; the limit is {max_targets}",
        sample.n_targets
    );
    let positions = 0.0..n_classes as f64;
    let is_class = |target: f64| positions.contains(&target) & (round(target) == target);
    ensure!(
        n_classes == 0 || all_pass(&sample.targets, is_class),
        "y{suffix} holds a value that is not the position of a class"
    );
    ensure!(
        sample.queries.is_some() == (booster == Booster::GradientBoostingRanker),
        "a ranker needs qid{suffix}, and no other booster takes it"
    );
    ensure!(
        sample.events.is_some() == (booster == Booster::GradientBoostingSurvival),
        "a survival model needs events, and no other booster takes them"
    );
    if let Some(events) = &sample.events {
        let has_event = sample.allreduce().any(events.contains(&true));
        ensure!(has_event, "y{suffix} has no event, since all of its rows are censored");
        ensure!(sample.n_offsets <= 1, "offset{suffix} must have one column");
    }
    ensure!(!booster.is_adaboost() || sample.offset.is_none(), "AdaBoost takes no offset");
    if let Some(TreeClassWeight::Factors(factors)) = &params.tree_class_weight {
        ensure!(factors.len() == n_classes, "tree_class_weight needs a factor for each class");
    }
    // Learners that see equally many rows of each class must be judged so too. Under the rows' own
    // weights, they would be no better than chance after a few rounds.
    let is_balanced = params.subsample == Auto::Is(Subsample::Balanced);
    Ok(if is_balanced { sample.with_balanced_classes(n_classes) } else { sample })
}

/// The memory that any fit on these rows is certain to take: each row's leaf and its place among
/// the nodes, and a number for each output.
pub fn least_bytes(sample: &Sample, n_classes: usize) -> usize {
    let n_outputs = if n_classes > 2 { n_classes } else { sample.n_targets };
    sample.n_local_rows() * (2 * size_of::<u32>() + n_outputs * size_of::<f64>())
}

/// Checks that validation rows have the form of the training rows.
pub fn same_form(train: &Sample, validation: &Sample) -> Result<()> {
    ensure!(
        train.n_targets == validation.n_targets,
        "y_val and y differ in their number of columns"
    );
    ensure!(
        train.n_offsets == validation.n_offsets,
        "offset and offset_val must both be given, with the same columns"
    );
    Ok(())
}

/// Checks the folds that the caller asks for, of a table of `n_rows` rows.
pub fn folds(params: &Params, options: &FitOptions, n_rows: usize) -> Result<()> {
    let splits = options.splits;
    ensure!(
        options.validation.is_none() || (params.cv == Auto::Auto && splits.is_empty()),
        "cv and X_val both say which rows to validate on; leave out X_val, or set cv=\"auto\""
    );
    ensure!(
        options.cluster.is_none() || splits.is_empty(),
        "on a cluster, cv must be \"auto\" or a number of folds, and cannot list rows"
    );
    ensure!(splits.len() as u64 <= MAX_FOLDS, "cv gives more than {MAX_FOLDS} splits");
    splits.iter().enumerate().try_for_each(|(number, split)| row_split(split, number, n_rows))
}

fn row_split(split: &RowSplit, number: usize, n_rows: usize) -> Result<()> {
    for (side, rows) in [("training", split.train), ("validation", split.validation)] {
        ensure!(!rows.is_empty(), "split {number} of cv has no {side} rows");
        for &row in rows {
            ensure!(
                (row as usize) < n_rows,
                "split {number} of cv names row {row}, but X has {n_rows} rows"
            );
        }
    }
    let mut is_listed = memory::zeroed(n_rows);
    for &row in split.train.iter().chain(split.validation) {
        if std::mem::replace(&mut is_listed[row as usize], true) {
            ensure!(
                !(split.train.contains(&row) && split.validation.contains(&row)),
                "split {number} of cv has row {row} among both its training and its validation rows"
            );
            return Err(invalid!("split {number} of cv names row {row} twice"));
        }
    }
    Ok(())
}

/// Checks that a fit, which would start from `initial`, can continue from an earlier model.
pub fn warm_start(
    earlier: &Ensemble,
    params: &Params,
    classes: &[Label],
    initial: &InitialModel,
) -> Result<()> {
    let n_earlier = earlier.n_rounds() as u64;
    ensure!(
        params.n_estimators.given().is_some_and(|count| count >= n_earlier),
        "warm_start needs an integer n_estimators of at least the {n_earlier} rounds already fitted"
    );
    ensure!(earlier.classes == classes, "warm_start needs the same classes in y as before");
    let earlier_params = Params::from_stored(&earlier.record.params)?;
    ensure!(
        earlier_params.categorical_features == params.categorical_features,
        "warm_start needs the same categorical_features as before"
    );
    ensure!(earlier.combine == initial.combine, "warm_start needs the same algorithm as before");
    ensure!(
        earlier.n_outputs() == initial.base.len(),
        "warm_start needs the same number of outputs as before, which was {}",
        earlier.n_outputs()
    );
    ensure!(
        params.booster != Booster::GradientBoostingSurvival || earlier_params.loss == params.loss,
        "warm_start of a survival model needs the same loss as before"
    );
    // The loss may change as long as the earlier trees' scores keep their meaning. AdaBoost's link
    // holds its calibration, which each fit makes anew.
    ensure!(
        earlier.link == initial.link || params.booster == Booster::AdaBoostClassifier,
        "warm_start can change the loss only to one with the same link function, such as from \
         \"poisson\" to \"gamma\"; this loss would misread the scores of the earlier trees"
    );
    Ok(())
}
