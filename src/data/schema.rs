//! The names, kinds and categories of a model's columns, and how they are learned from a table.

use super::category_match::LazyAliases;
use super::text_columns::{self, TextRules, TextSummary};
use super::{Derived, Label, Meaning, NumberRules, RowSelection, Sample, Table, Values};
use crate::error::{Error, Result, ensure, invalid};
use crate::memory;
use crate::parallel;
use serde::{Deserialize, Serialize};

const MAX_CATEGORIES: usize = 1 << 24;
/// A search for one row reads this many at a time. It most often ends at the first.
const SEARCH_ROWS: usize = 64;

/// What a column held when the model was trained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// Numbers or booleans.
    Number,
    /// Dates or times, as seconds since 1970-01-01 UTC.
    Instant,
    /// Lengths of time, as seconds.
    Duration,
    /// These categories, sorted.
    Categories(Vec<Label>),
    /// Nothing but missing values, so the model ignores it.
    Empty,
}

/// One of the caller's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    /// Its name, if the training columns had names.
    pub name: Option<String>,
    /// What it held.
    pub kind: Kind,
    /// How to read its cells where they come as text.
    pub text_rules: TextRules,
    /// How to read its numbers, if the model was converted from another library.
    pub number_rules: NumberRules,
    #[serde(skip)]
    pub(super) aliases: LazyAliases,
}

/// The columns that a model was trained on.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// The columns, in training order.
    pub features: Vec<Feature>,
    /// Further columns, which are computed from those.
    pub derived: Vec<Derived>,
}

impl Schema {
    /// These columns, and no derived ones.
    pub fn new(features: Vec<Feature>) -> Self {
        Self { features, derived: Vec::new() }
    }

    /// About how many bytes of memory it takes, without the text of names and categories.
    pub(crate) fn n_bytes(&self) -> usize {
        let categories = self.features.iter().map(|feature| size_of_val(feature.categories()));
        let derived = self.derived.iter().map(Derived::n_bytes);
        size_of_val(&*self.features) + categories.chain(derived).sum::<usize>()
    }

    /// Describes the sample's columns. Those listed as `categorical` hold categories, whatever
    /// their type.
    pub(crate) fn learn(sample: &Sample, categorical: &[usize]) -> Result<Self> {
        let n_columns = sample.table.n_columns();
        if let Some(column) = categorical.iter().find(|&&column| column >= n_columns) {
            return Err(invalid!(
                "categorical_features names column {column}, but X has {n_columns} features"
            ));
        }
        let mut is_categorical = vec![false; n_columns];
        categorical.iter().for_each(|&column| is_categorical[column] = true);
        let summaries = text_columns::summarise(sample, &is_categorical);
        let local = parallel::try_map(0..n_columns, |index| {
            Feature::learn(sample, index, is_categorical[index], summaries.get(&index))
        })?;

        // An error travels with the features, so that every worker reports the same one.
        let merge = |all: &mut Result<Vec<Feature>, String>, other: Result<_, _>| {
            let so_far = std::mem::replace(all, Ok(Vec::new()));
            *all = so_far.and_then(|features| merge_features(features, other?));
        };
        let mut features = sample.allreduce().reduce(Ok(local), merge).map_err(Error::Invalid)?;

        // Numbers among text are text too, also where only another fold or worker has the text.
        for (&index, _) in summaries.iter().filter(|(_, summary)| summary.has_text) {
            features[index].unify_category_types(index)?;
        }

        // An ordered category without training rows still has its place between its neighbours.
        for (feature, declared) in features.iter_mut().zip(sample.declared_orders(0..n_columns)) {
            if let Some(declared) = declared {
                feature.set_categories(declared);
            }
        }

        for (index, feature) in features.iter().enumerate() {
            let count = feature.categories().len();
            ensure!(
                count <= MAX_CATEGORIES,
                "{} has {count} categories; the limit is {MAX_CATEGORIES}",
                feature.title(index)
            );
        }
        Ok(Self::new(features))
    }

    /// The columns' names, if the training columns had names.
    pub fn names(&self) -> Option<Vec<&str>> {
        self.features.iter().map(|feature| feature.name.as_deref()).collect()
    }
}

impl Feature {
    /// A column of this name and kind.
    pub fn new(name: Option<String>, kind: Kind) -> Self {
        Self {
            name,
            kind,
            text_rules: TextRules::default(),
            number_rules: NumberRules::default(),
            aliases: LazyAliases::default(),
        }
    }

    /// Describes one column, from this worker's rows and from what its text holds on all workers.
    fn learn(
        sample: &Sample,
        index: usize,
        is_categorical: bool,
        text: Option<&TextSummary>,
    ) -> Result<Self> {
        let (values, meaning) = sample.table.column(index);
        let name = sample.table.names().map(|names| names[index].clone());
        let mut feature = Self::new(name, Kind::Empty);
        let interpreted = text.map(|text| text.interpret(&feature.title(index))).transpose()?;
        let (kind_of_text, text_rules) = interpreted.unwrap_or_default();
        feature.text_rules = text_rules;
        let categories = || Kind::Categories(distinct_categories(sample, values, meaning));
        feature.kind = match meaning {
            _ if is_all_missing(sample.table, index) => Kind::Empty,
            Meaning::Text(_) => kind_of_text.unwrap_or_else(categories),
            Meaning::Categories(_) | Meaning::OrderedCategories(_) => categories(),
            Meaning::Number if is_categorical => categories(),
            Meaning::Number | Meaning::Encoded => Kind::Number,
            Meaning::Instant => Kind::Instant,
            Meaning::Duration => Kind::Duration,
        };
        let has_huge_integers = feature.categories().iter().any(Label::is_huge_integer);
        ensure!(
            !(matches!(meaning, Meaning::Number) && has_huge_integers),
            "{} has categories beyond 2^53, which numbers cannot tell apart; give it a categorical or text type",
            feature.title(index)
        );
        Ok(feature)
    }

    /// Makes all categories text, unless all are bytes already.
    fn unify_category_types(&mut self, index: usize) -> Result<()> {
        let categories = self.categories();
        let all_are = |test: fn(&Label) -> bool| categories.iter().all(test);
        if all_are(|label| matches!(label, Label::Text(_)))
            || all_are(|label| matches!(label, Label::Bytes(_)))
        {
            return Ok(());
        }
        let texts = self.categories_as_text();
        self.set_categories(texts.map_err(|reason| invalid!("{} {reason}", self.title(index)))?);
        Ok(())
    }

    pub(super) fn set_categories(&mut self, categories: Vec<Label>) {
        self.kind = Kind::Categories(sorted_distinct(categories));
        self.aliases = LazyAliases::default();
    }

    /// The categories seen in training: none for a column of another kind.
    pub fn categories(&self) -> &[Label] {
        if let Kind::Categories(categories) = &self.kind { categories } else { &[] }
    }

    /// Whether its categories are text.
    pub fn holds_text(&self) -> bool {
        self.categories().last().is_some_and(|label| label.number().is_none())
    }

    /// How an error message refers to the column.
    pub(crate) fn title(&self, index: usize) -> String {
        match &self.name {
            Some(name) => format!("column {name:?}"),
            None => format!("column {index}"),
        }
    }
}

/// Joins what two workers found in their rows.
fn merge_features(
    mut features: Vec<Feature>,
    others: Vec<Feature>,
) -> Result<Vec<Feature>, String> {
    let names = features.iter().map(|feature| &feature.name);
    if !names.eq(others.iter().map(|feature| &feature.name)) {
        return Err("the partitions of X differ in their columns".into());
    }
    for (index, (feature, other)) in features.iter_mut().zip(others).enumerate() {
        match (&mut feature.kind, other.kind) {
            (Kind::Categories(known), Kind::Categories(more)) => {
                known.extend(more);
                known.sort_by(Label::order);
                known.dedup();
            }
            (kind @ Kind::Empty, other) => *kind = other,
            (kind, other) if other == Kind::Empty || *kind == other => {}
            _ => {
                let title = feature.title(index);
                return Err(format!(
                    "{title} holds values of different kinds in different partitions"
                ));
            }
        }
    }
    Ok(features)
}

/// The item at a position that was read as a number. Negative and NaN positions have none.
pub(super) fn item_at<T>(items: &[T], position: f64) -> Option<&T> {
    if position >= 0.0 { items.get(position as usize) } else { None }
}

/// Whether a column holds nothing but missing values.
pub(super) fn is_all_missing(table: &Table, column: usize) -> bool {
    !has_row(table, column, false)
}

pub(super) fn has_missing(table: &Table, column: usize) -> bool {
    has_row(table, column, true)
}

/// Whether the column has a row whose value is missing, or else one whose value is present.
fn has_row(table: &Table, column: usize, missing: bool) -> bool {
    let (values, meaning) = table.column(column);
    let is_missing = |value: f64| match meaning.labels() {
        Some(labels) => {
            item_at(labels, value).is_none_or(|label| label.number().is_some_and(f64::is_nan))
        }
        None => value.is_nan(),
    };
    let mut buffer = [0.0; SEARCH_ROWS];
    parallel::row_chunks(0..table.n_rows(), SEARCH_ROWS).any(|rows| {
        let buffer = &mut buffer[..rows.len()];
        values.read(RowSelection::Range(rows), buffer);
        buffer.iter().any(|&value| is_missing(value) == missing)
    })
}

/// The distinct categories in the sample's rows, sorted.
fn distinct_categories(sample: &Sample, values: Values, meaning: &Meaning) -> Vec<Label> {
    let mut numbers = memory::zeroed(sample.n_local_rows());
    values.read(sample.table_rows(0..sample.n_local_rows()), &mut numbers);
    let found: Vec<Label> = if let Some(given) = meaning.labels() {
        let mut is_present = vec![false; given.len()];
        for position in numbers {
            if item_at(given, position).is_some() {
                is_present[position as usize] = true;
            }
        }
        let present = given.iter().zip(is_present).filter(|&(_, is_present)| is_present);
        present.map(|(label, _)| label.clone()).collect()
    } else {
        numbers.sort_unstable_by(f64::total_cmp);
        numbers.dedup();
        memory::collect(numbers.into_iter().map(Label::Float))
    };
    sorted_distinct(comparable_labels(&found))
}

/// Labels in the form in which they are compared, without NaN, which is a missing value.
pub(super) fn comparable_labels(labels: &[Label]) -> Vec<Label> {
    labels
        .iter()
        .filter(|label| !label.number().is_some_and(f64::is_nan))
        .map(|label| label.canonical().into_owned())
        .collect()
}

fn sorted_distinct(mut categories: Vec<Label>) -> Vec<Label> {
    categories.sort_unstable_by(Label::order);
    categories.dedup();
    categories
}
