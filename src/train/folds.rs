//! Holds rows out for validation, so that they stand for rows that the model has yet to meet.
//!
//! Rows that belong together stay on one side: the caller's groups, a ranker's queries, or else
//! copies of a row. The first row of each such *unit* is [drawn](draw), and the others follow it.
//! If rows may be related by their [order] or by a date, whole blocks of them are drawn.

mod draw;
mod order;
mod probe;

use super::{RowSplit, Trainer};
use crate::data::{Copies, Sample, Schema, first_ranks};
use crate::error::{Result, ensure};
use crate::memory;
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel;
use crate::params::Auto;
use draw::Draw;
use order::Layout;
use std::collections::HashMap;

/// `validation_fraction="auto"` holds out this share of the rows,
const AUTO_SHARE: f64 = 0.2;
/// or less if that gives more than this many rows, which are enough to tell when to stop,
const ENOUGH_ROWS: f64 = 25_000.0;
/// and more than this many outside the commonest class.
const ENOUGH_MINORITY_ROWS: f64 = 1_000.0;

/// A sample, divided in two.
pub struct Fold<'a> {
    pub train: Sample<'a>,
    pub held_out: Sample<'a>,
    /// Whether a model must be fitted again on all rows afterwards. That is so if the caller has
    /// said how to hold rows out, and if the latest rows are held out, which matter most.
    pub needs_refit: bool,
}

/// The folds that a step of the fit needs, unless the caller's `cv` says otherwise.
#[derive(Clone, Copy)]
pub struct FoldRequest {
    /// About this share of the rows is held out in each fold.
    pub share: f64,
    pub n_folds: usize,
    /// Whether the model that is returned can be trained on the held-out rows too.
    pub may_hold_out_latest: bool,
}

/// What rows are drawn for. Each purpose has its own random numbers.
#[derive(Clone, Copy)]
enum Use {
    Validation,
    Subsample,
}

impl Trainer<'_> {
    /// Whether the caller has said what the folds are, by `cv`.
    pub(super) fn has_cv(&self) -> bool {
        self.params.cv != Auto::Auto || !self.options.splits.is_empty()
    }

    /// The share of the rows that a fold holds out, unless `cv` decides it.
    pub(super) fn validation_share(&self, all: &Sample) -> f64 {
        if let Some(share) = self.params.validation_fraction.given() {
            return share;
        }
        let n_rows = all.n_global_rows();
        let mut enough = ENOUGH_ROWS / n_rows as f64;
        if self.n_classes > 1 {
            let mut counts = vec![0; self.n_classes];
            all.targets.iter().for_each(|&class| counts[class as usize] += 1);
            let commonest = all.allreduce().sums(counts).into_iter().fold(0, usize::max);
            enough = enough.max(ENOUGH_MINORITY_ROWS / (n_rows - commonest) as f64);
        }
        enough.min(AUTO_SHARE)
    }

    /// The caller's folds if there are any, and otherwise those of the request. There are none if
    /// no row can be held out.
    pub(super) fn folds<'b>(
        &self,
        all: &Sample<'b>,
        schema: &Schema,
        request: FoldRequest,
    ) -> Result<Vec<Fold<'b>>> {
        if !self.options.splits.is_empty() {
            let splits = self.options.splits.iter().enumerate();
            return splits.map(|(number, split)| fold_of_split(all, split, number)).collect();
        }
        let (share, n_folds) = match self.params.cv.given() {
            Some(count) => (1.0 / count as f64, count as usize),
            None => (request.share, request.n_folds),
        };
        let declared = self.declared_units(all)?;
        let mut layout = if declared.is_some() || self.has_cv() {
            Layout::Scattered
        } else {
            Layout::find(all, schema, self.n_classes)?
        };
        if !request.may_hold_out_latest {
            layout = layout.spread_over_time();
        }
        let first_ranks = match declared {
            Some(first_ranks) => first_ranks,
            None => Copies::find(all, schema)?.first_ranks,
        };

        let draw = self.draw(all, &first_ranks, &layout, share, Use::Validation);
        let needs_refit =
            matches!(layout, Layout::Latest(_)) || self.has_cv() || all.groups.is_some();
        let folds: Vec<Fold> = (0..n_folds)
            .map(|number| draw.held_out(number))
            .filter(|is_held| all.allreduce().any(is_held.contains(&true)))
            .map(|is_held| Fold {
                train: all.subset(|row| !is_held[row]),
                held_out: all.subset(|row| is_held[row]),
                needs_refit,
            })
            .collect();
        ensure!(
            !folds.is_empty() || all.groups.is_none(),
            "groups has too few groups to hold one out; a classifier needs two with the same class"
        );
        Ok(folds)
    }

    /// About `share` of the rows, with every class in it that has two units or more.
    pub(super) fn subsample<'b>(&self, all: &Sample<'b>, share: f64) -> Result<Option<Sample<'b>>> {
        Ok(self.subsample_of_units(all, self.declared_units(all)?, share))
    }

    /// About `n_rows` of the rows, or `None` if there are no more. Only queries are kept whole, since
    /// a single group could be far larger than that.
    pub(super) fn at_most<'b>(&self, all: &Sample<'b>, n_rows: f64) -> Result<Option<Sample<'b>>> {
        let share = n_rows / all.n_global_rows() as f64;
        if share >= 1.0 {
            return Ok(None);
        }
        let units = if all.queries.is_some() { self.declared_units(all)? } else { None };
        Ok(self.subsample_of_units(all, units, share))
    }

    /// `first_ranks` gives each row's unit. Without it, each row is one.
    fn subsample_of_units<'b>(
        &self,
        all: &Sample<'b>,
        first_ranks: Option<Vec<usize>>,
        share: f64,
    ) -> Option<Sample<'b>> {
        let own_ranks = || parallel::collect_rows(all.n_local_rows(), |row| all.ranks.rank(row));
        let first_ranks = first_ranks.unwrap_or_else(own_ranks);
        let is_drawn =
            self.draw(all, &first_ranks, &Layout::Scattered, share, Use::Subsample).held_out(0);
        all.allreduce().any(is_drawn.contains(&true)).then(|| all.subset(|row| is_drawn[row]))
    }

    /// For each row, the rank of the first row of its group or query. `None` if there are neither.
    fn declared_units(&self, sample: &Sample) -> Result<Option<Vec<usize>>> {
        let mut first_of_query = Vec::new();
        if let Some(queries) = &sample.queries {
            // A query lies on one worker, and each worker numbers its own queries.
            let mut first_rows = HashMap::new();
            let first_row = |(row, query)| *first_rows.entry(query).or_insert(row);
            first_of_query = memory::collect(queries.iter().enumerate().map(first_row));
        }
        let Some(groups) = &sample.groups else {
            let ranks = first_of_query.into_iter().map(|row| sample.ranks.rank(row));
            return Ok(sample.queries.as_ref().map(|_| memory::collect(ranks)));
        };
        let divides_a_query =
            first_of_query.iter().enumerate().any(|(row, &first)| groups[row] != groups[first]);
        ensure!(
            !sample.allreduce().any(divides_a_query),
            "groups divides a query; all rows of one qid must be in one group"
        );
        Ok(Some(first_ranks(sample, groups)))
    }

    fn draw<'b>(
        &self,
        sample: &'b Sample<'b>,
        first_ranks: &'b [usize],
        layout: &'b Layout,
        share: f64,
        purpose: Use,
    ) -> Draw<'b> {
        let key = RngKey::new(self.params.random_state, Purpose::Holdout).at(purpose as usize);
        Draw::new(sample, self.n_classes, first_ranks, layout, share, key)
    }
}

/// The fold that the caller has given as rows of the table.
fn fold_of_split<'a>(all: &Sample<'a>, split: &RowSplit, number: usize) -> Result<Fold<'a>> {
    let subset = |table_rows: &[u32]| {
        let mut is_listed = memory::zeroed(all.table.n_rows());
        table_rows.iter().for_each(|&row| is_listed[row as usize] = true);
        all.subset(|row| is_listed[all.table_row(row)])
    };
    let fold =
        Fold { train: subset(split.train), held_out: subset(split.validation), needs_refit: true };
    ensure!(
        fold.train.n_global_rows() > 0 && fold.held_out.n_global_rows() > 0,
        "split {number} of cv has a side whose rows all have a weight of 0"
    );
    Ok(fold)
}

/// The training and the held-out rows of each fold, or else all rows and the caller's.
pub fn fold_pairs<'a>(
    all: &'a Sample<'a>,
    given: Option<&'a Sample<'a>>,
    folds: &'a [Fold<'a>],
) -> Vec<(&'a Sample<'a>, &'a Sample<'a>)> {
    let of_folds = folds.iter().map(|fold| (&fold.train, &fold.held_out));
    given.map(|given| (all, given)).into_iter().chain(of_folds).collect()
}
