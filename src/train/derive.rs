//! The search for derived features.
//!
//! Parts of dates and words come first, since such columns say little without them. They are kept
//! if they lower a quick booster's held-out loss. The columns that then matter most give candidates
//! of several columns, and the best of those are *promising*. Held-out rows judge them too: the
//! default tries recipes with and without them, and a single booster compares two quick ones.

mod combinations;
mod found;
mod gathered;
mod numbers;
mod oblique;
mod quick_fit;
mod tables;
mod words;

pub use found::{Found, FoundInFolds};
pub use tables::schema_with;

use super::Trainer;
use crate::data::{DatePart, Derived, Kind, Sample, Schema};
use crate::error::Result;
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel;
use gathered::GatheredRows;
use quick_fit::{QuickFit, SearchRows};

/// The search looks at about this many training rows at most, and as many held-out ones.
const MAX_ROWS: f64 = 32_768.0;
/// Parts are taken of at most this many columns of dates.
const MAX_DATE_COLUMNS: usize = 16;
/// The search ends after this share of `max_time`.
const SEARCH_TIME: f64 = 0.2;

/// A fold's training rows and held-out rows.
type FoldRows<'a> = (&'a Sample<'a>, &'a Sample<'a>);

impl Trainer<'_> {
    /// Whether this fit has yet to search for features. A warm start keeps the earlier model's.
    pub(super) fn searches_for_features(&self, rows: &Sample) -> bool {
        self.params.derives_features(rows.table.n_columns())
            && self.derived.is_none()
            && self.earlier().is_none()
    }

    /// Searches the training rows of each fold apart. Features that were chosen with a fold's
    /// held-out rows would look better on those than they are.
    pub(super) fn search_folds(&self, folds: &[FoldRows], schema: &Schema) -> Result<FoundInFolds> {
        let by_fold = self.on_each_fold(folds, schema, |rows, number| self.search(rows, number))?;
        Ok(FoundInFolds::new(by_fold))
    }

    /// The same for a single booster, which has no trials to judge the promising features. They
    /// are confirmed if they lower a quick booster's held-out loss, and are otherwise dropped.
    pub(super) fn search_and_confirm(
        &self,
        folds: &[FoldRows],
        schema: &Schema,
    ) -> Result<FoundInFolds> {
        let judged = self.on_each_fold(folds, schema, |rows, number| {
            let found = self.search(rows, number)?;
            let compare = |features: &[Derived]| self.quick_fit(rows, features, QuickFit::Compare);
            let is_confirmed = found.has_promising()
                && compare(&found.all())?.is_better_than(&compare(&found.confirmed)?);
            Ok((found, is_confirmed))
        })?;
        Ok(FoundInFolds::judged(judged))
    }

    /// Calls `work` with each fold's number and its rows, or a sample of them if they are many. A
    /// fold that is not to be searched gives the default.
    fn on_each_fold<R: Default + Send>(
        &self,
        folds: &[FoldRows],
        schema: &Schema,
        work: impl Fn(SearchRows, usize) -> Result<R> + Sync + Send,
    ) -> Result<Vec<R>> {
        let is_parallel = self.options.cluster.is_none();
        parallel::try_map_if(
            is_parallel,
            folds.iter().enumerate(),
            |(number, &(train, held_out))| {
                if !self.searches_for_features(train) || self.is_past(train, SEARCH_TIME) {
                    return Ok(R::default());
                }
                let some_train = self.at_most(train, MAX_ROWS)?;
                let some_held_out = self.at_most(held_out, MAX_ROWS)?;
                let rows = SearchRows {
                    train: some_train.as_ref().unwrap_or(train),
                    held_out: some_held_out.as_ref().unwrap_or(held_out),
                    schema,
                };
                // A sample can miss every row that differs, and some losses refuse such targets.
                if rows.train.constant_targets() != train.constant_targets() {
                    return Ok(R::default());
                }
                work(rows, number)
            },
        )
    }

    fn search(&self, rows: SearchRows, fold_number: usize) -> Result<Found> {
        let settings = self.settings(self.params, rows.schema, rows.train)?;
        let constraints = &settings.tree.constraints;
        let gathered = GatheredRows::new(rows.train, rows.schema, constraints)?;
        let residuals = gathered.residuals(&self.encoding_targets(rows.train)?.residuals);

        let mut candidates = date_parts(&gathered);
        let categorical = self.params.categorical_features.as_deref().unwrap_or_default();
        let words = words::best(&gathered, &residuals, categorical);
        let mut found = Found::only(self.confirm_in_turn(rows, [&candidates, &words])?);

        let explored = self.quick_fit(rows, &found.confirmed, QuickFit::Explore)?;
        if self.is_past(rows.train, SEARCH_TIME) {
            return Ok(found);
        }
        let columns = gathered.by_gain(&explored.gains);
        let numbers = numbers::best(&gathered, &columns);
        let key = RngKey::new(self.params.random_state, Purpose::Search).at(fold_number);
        candidates.retain(|part| !found.confirmed.contains(part));
        candidates.extend(numbers::candidates(&gathered, &columns, &numbers));
        candidates.extend(oblique::candidates(&gathered, &numbers, &residuals, key));
        candidates.retain(|candidate| constraints.may_interact(candidate.sources()));
        found.offer(self.screen(rows, &found.confirmed, candidates)?);

        let unexplained = self.residuals_at(rows.train, &explored.training_scores)?;
        found.offer(combinations::best(&gathered, &columns, gathered.residuals(&unexplained)));
        Ok(found)
    }

    /// Adds each set of features in turn, and keeps those that lower the held-out loss.
    fn confirm_in_turn(&self, rows: SearchRows, sets: [&[Derived]; 2]) -> Result<Vec<Derived>> {
        let mut confirmed = Vec::new();
        if sets.iter().all(|set| set.is_empty()) {
            return Ok(confirmed);
        }
        let mut best = self.quick_fit(rows, &confirmed, QuickFit::Compare)?;
        for set in sets.into_iter().filter(|set| !set.is_empty()) {
            let features = [&confirmed, set].concat();
            let with_set = self.quick_fit(rows, &features, QuickFit::Compare)?;
            if with_set.is_better_than(&best) {
                confirmed = features;
                best = with_set;
            }
        }
        Ok(confirmed)
    }

    /// Each candidate with what a quick booster gains from it, beside the `confirmed` features.
    fn screen(
        &self,
        rows: SearchRows,
        confirmed: &[Derived],
        candidates: Vec<Derived>,
    ) -> Result<Vec<(Derived, f64)>> {
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let features = [confirmed, &candidates].concat();
        let mut gains = self.quick_fit(rows, &features, QuickFit::Screen)?.gains;
        let of_candidates = gains.split_off(gains.len() - candidates.len());
        Ok(candidates.into_iter().zip(of_candidates).collect())
    }
}

/// The parts of each column of dates that differ from row to row.
fn date_parts(rows: &GatheredRows) -> Vec<Derived> {
    let mut parts = Vec::new();
    for column in rows.free_columns(|kind| *kind == Kind::Instant).take(MAX_DATE_COLUMNS) {
        let seconds = rows.column(column);
        let varies = |part: &DatePart| has_values(seconds.iter().map(|&time| part.of(time)), 2);
        let varying = DatePart::ALL.into_iter().filter(varies);
        parts.extend(varying.map(|part| Derived::DatePart { column, part }));
    }
    parts
}

/// Whether there are this many distinct numbers among the values, where that is a small number.
fn has_values(values: impl Iterator<Item = f64>, count: usize) -> bool {
    let mut distinct = Vec::new();
    values.filter(|value| !value.is_nan()).any(|value| {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
        distinct.len() == count
    })
}
