//! The names, kinds and categories of a model's columns, and how a table is matched to them.

use super::{Label, Meaning, RowSelection, Sample, Table, Values};
use crate::error::{Error, Result, ensure};
use crate::parallel;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

const MAX_CATEGORIES: usize = 1 << 24;

/// Categories are read as codes: this one for a missing value,
const MISSING: f64 = 0.0;
/// this one for a category that training never saw,
const UNSEEN: f64 = 1.0;
/// and from this one on for the schema's categories, in their order.
pub const FIRST_CATEGORY: usize = 2;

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
}

/// The columns that a model was trained on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// The columns, in training order.
    pub features: Vec<Feature>,
}

impl Schema {
    /// Describes the sample's columns. Those listed as `categorical` hold categories, whatever their type.
    pub(crate) fn learn(sample: &Sample, categorical: &[usize]) -> Result<Self> {
        let n_columns = sample.table.n_columns();
        let unknown = categorical.iter().find(|&&column| column >= n_columns);
        ensure!(
            unknown.is_none(),
            "categorical_features names column {}, but X has {n_columns} features",
            unknown.unwrap_or(&0)
        );
        let features = parallel::try_map(0..n_columns, |index| {
            let (values, meaning) = sample.table.column(index);
            let kind = match meaning {
                _ if is_empty(values, meaning, sample.table.n_rows()) => Kind::Empty,
                Meaning::Categories(_) => Kind::Categories(categories(sample, values, meaning)),
                Meaning::Number if categorical.contains(&index) => {
                    Kind::Categories(categories(sample, values, meaning))
                }
                Meaning::Number | Meaning::Encoded => Kind::Number,
                Meaning::Instant => Kind::Instant,
                Meaning::Duration => Kind::Duration,
            };
            let feature =
                Feature { name: sample.table.names().map(|names| names[index].clone()), kind };
            ensure!(
                !matches!(meaning, Meaning::Number)
                    || !feature.categories().iter().any(is_past_floats),
                "{} has categories beyond 2^53, which numbers cannot tell apart; give it a categorical or text type",
                feature.title(index)
            );
            Ok(feature)
        })?;
        let merge = |all: &mut Result<_, String>, other| {
            *all = Self::merge(std::mem::replace(all, Ok(Vec::new())), other)
        };
        let features = sample.allreduce().reduce(Ok(features), merge).map_err(Error::Invalid)?;
        for (index, feature) in features.iter().enumerate() {
            let count = feature.categories().len();
            ensure!(
                count <= MAX_CATEGORIES,
                "{} has {count} categories; the limit is {MAX_CATEGORIES}",
                feature.title(index)
            );
        }
        Ok(Self { features })
    }

    /// Joins what two workers found in their rows.
    fn merge(
        a: Result<Vec<Feature>, String>,
        b: Result<Vec<Feature>, String>,
    ) -> Result<Vec<Feature>, String> {
        let (mut features, others) = (a?, b?);
        if !features
            .iter()
            .map(|feature| &feature.name)
            .eq(others.iter().map(|feature| &feature.name))
        {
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
                    return Err(format!(
                        "{} holds values of different kinds in different partitions",
                        feature.title(index)
                    ));
                }
            }
        }
        Ok(features)
    }

    /// Finds each feature in the table: by name if both have names, else by position.
    pub(crate) fn bind<'a>(&'a self, table: &Table<'a>) -> Result<Vec<BoundColumn<'a>>> {
        let positions = self.positions_by_name(table)?;
        let (found, expected) = (table.n_columns(), self.features.len());
        ensure!(
            found == expected,
            "X has {found} features, but rboost is expecting {expected} features as input"
        );
        let mut sources = Vec::with_capacity(expected);
        for (index, feature) in self.features.iter().enumerate() {
            let (values, meaning) =
                table.column(positions.as_ref().map_or(index, |positions| positions[index]));
            let decoder = match feature.decoder(meaning) {
                Ok(decoder) => decoder,
                Err(_) if is_empty(values, meaning, table.n_rows()) => feature.all_missing(),
                Err((held, holds)) => {
                    return Err(crate::error::invalid!(
                        "{} held {held} in training, but now holds {holds}",
                        feature.title(index)
                    ));
                }
            };
            sources.push(BoundColumn { values, decoder });
        }
        Ok(sources)
    }

    /// A table as the model reads it, column after column. A missing category is 0, an unseen one 1,
    /// and the others count on from there.
    pub fn read(&self, table: &Table) -> Result<Vec<f64>> {
        let (sources, n_rows) = (self.bind(table)?, table.n_rows());
        let mut values = vec![0.0; n_rows * sources.len()];
        sources
            .iter()
            .zip(values.chunks_mut(n_rows))
            .for_each(|(source, out)| source.read(RowSelection::Range(0..n_rows), out));
        Ok(values)
    }

    fn positions_by_name(&self, table: &Table) -> Result<Option<Vec<usize>>> {
        let Some((found, expected)) = table.names().and_then(|found| Some((found, self.names()?)))
        else {
            return Ok(None);
        };
        if found == expected {
            return Ok(None);
        }
        let mut unclaimed: HashMap<&str, usize> =
            found.iter().map(String::as_str).zip(0..).collect();
        let positions: Vec<Option<usize>> =
            expected.iter().map(|name| unclaimed.remove(name)).collect();
        // The labels that a frame gets by default are no names, unless training had the same.
        if unclaimed.len() == found.len()
            && found.iter().enumerate().all(|(position, name)| *name == position.to_string())
        {
            return Ok(None);
        }
        let missing: Vec<_> = expected
            .iter()
            .zip(&positions)
            .filter(|pair| pair.1.is_none())
            .map(|pair| pair.0)
            .collect();
        let unexpected: Vec<_> =
            found.iter().filter(|name| unclaimed.contains_key(name.as_str())).collect();
        ensure!(
            missing.is_empty() && unexpected.is_empty(),
            "the feature names of X differ from those in training: missing {missing:?}, unexpected {unexpected:?}"
        );
        Ok(positions.into_iter().collect())
    }

    /// The columns' names, if the training columns had names.
    pub fn names(&self) -> Option<Vec<&str>> {
        self.features.iter().map(|feature| feature.name.as_deref()).collect()
    }
}

impl Feature {
    /// The categories seen in training: none for a column of another kind.
    pub fn categories(&self) -> &[Label] {
        if let Kind::Categories(categories) = &self.kind { categories } else { &[] }
    }

    /// Whether its categories are text.
    pub fn holds_text(&self) -> bool {
        self.categories().last().is_some_and(|label| label.number().is_none())
    }

    /// A category's position among [`Feature::categories`], or -1 if training never saw it.
    pub fn position_of(&self, category: &Label) -> f64 {
        code(self.categories(), category) - FIRST_CATEGORY as f64
    }

    pub(crate) fn title(&self, index: usize) -> String {
        self.name
            .as_ref()
            .map_or_else(|| format!("column {index}"), |name| format!("column {name:?}"))
    }

    fn all_missing(&self) -> Decoder<'_> {
        Decoder::Constant(if matches!(self.kind, Kind::Categories(_)) { MISSING } else { f64::NAN })
    }

    /// How to read a column of this meaning, or else what the column held and what it holds now.
    fn decoder(&self, meaning: &Meaning) -> Result<Decoder<'_>, (&'static str, &'static str)> {
        let has_numbers = |labels: &[Label]| labels.iter().any(|label| label.number().is_some());
        let has_text = |labels: &[Label]| labels.iter().any(|label| label.number().is_none());
        let content = |labels| if has_text(labels) { "text" } else { "numbers" };
        match (&self.kind, meaning) {
            (Kind::Number, Meaning::Number)
            | (Kind::Instant, Meaning::Instant)
            | (Kind::Duration, Meaning::Duration) => Ok(Decoder::Plain),
            (Kind::Empty, _) => Ok(self.all_missing()),
            (Kind::Categories(known), Meaning::Encoded) if self.holds_text() => {
                Ok(Decoder::Own(known.len()))
            }
            (Kind::Categories(known), Meaning::Encoded) => Ok(Decoder::Numbers(known)),
            (_, Meaning::Encoded) => Ok(Decoder::Plain),
            (Kind::Number, Meaning::Categories(given)) if !has_text(given) => {
                Ok(Decoder::Positions {
                    values: given.iter().filter_map(Label::number).collect(),
                    missing: f64::NAN,
                })
            }
            (Kind::Categories(known), Meaning::Number) if known.iter().any(is_past_floats) => {
                Err(("categories beyond 2^53", "plain numbers"))
            }
            (Kind::Categories(known), Meaning::Number) if has_numbers(known) => {
                Ok(Decoder::Numbers(known))
            }
            (Kind::Categories(known), Meaning::Categories(given))
                if known.is_empty()
                    || (has_text(known) && has_text(given))
                    || (has_numbers(known) && has_numbers(given)) =>
            {
                Ok(Decoder::Positions {
                    values: given.iter().map(|label| code(known, label)).collect(),
                    missing: MISSING,
                })
            }
            (kind, _) => Err((
                match kind {
                    Kind::Categories(known) => content(known),
                    Kind::Instant => "dates",
                    Kind::Duration => "durations",
                    _ => "numbers",
                },
                match meaning {
                    Meaning::Categories(given) => content(given),
                    Meaning::Instant => "dates",
                    Meaning::Duration => "durations",
                    Meaning::Number | Meaning::Encoded => "numbers",
                },
            )),
        }
    }
}

/// Whether a category is one of the 64-bit integers that reading as floats would merge.
fn is_past_floats(label: &Label) -> bool {
    matches!(*label, Label::Int(number) if (1 << 53..=1 << 64).contains(&number.unsigned_abs()))
}

fn code(known: &[Label], label: &Label) -> f64 {
    let label = label.canonical();
    match known.binary_search_by(|category| category.order(&label)) {
        Ok(position) => (FIRST_CATEGORY + position) as f64,
        Err(_) if label.number().is_some_and(f64::is_nan) => MISSING,
        Err(_) => UNSEEN,
    }
}

/// The item at a position that was read as a number. Negative and NaN positions have none.
fn item_at<T>(items: &[T], position: f64) -> Option<&T> {
    if position >= 0.0 { items.get(position as usize) } else { None }
}

fn is_empty(values: Values, meaning: &Meaning, n_rows: usize) -> bool {
    (0..n_rows).all(|row| {
        let mut value = [0.0];
        values.read(RowSelection::Range(row..row + 1), &mut value);
        match meaning {
            Meaning::Categories(given) => item_at(given, value[0]).is_none(),
            _ => value[0].is_nan(),
        }
    })
}

/// The distinct categories in the sample's rows, sorted.
fn categories(sample: &Sample, values: Values, meaning: &Meaning) -> Vec<Label> {
    let mut read = vec![0.0; sample.n_local_rows()];
    values.read(sample.table_rows(0..sample.n_local_rows()), &mut read);
    let found: Vec<Label> = if let Meaning::Categories(given) = meaning {
        let mut present = vec![false; given.len()];
        for position in read.into_iter().filter(|&position| item_at(given, position).is_some()) {
            present[position as usize] = true;
        }
        given.iter().zip(present).filter(|pair| pair.1).map(|pair| pair.0.clone()).collect()
    } else {
        read.sort_unstable_by(f64::total_cmp);
        read.dedup();
        read.into_iter().map(Label::Float).collect()
    };
    let present = found.iter().filter(|label| !label.number().is_some_and(f64::is_nan));
    let mut categories: Vec<Label> = present.map(|label| label.canonical().into_owned()).collect();
    categories.sort_unstable_by(Label::order);
    categories.dedup();
    categories
}

enum Decoder<'a> {
    Plain,
    Constant(f64),
    /// The column holds positions in a list of its own, which stand for these values.
    Positions {
        values: Vec<f64>,
        missing: f64,
    },
    /// The column holds numbers that are among these categories.
    Numbers(&'a [Label]),
    /// The column holds positions among the feature's own categories, of which there are this many.
    Own(usize),
}

/// A column matched to a feature. It reads as numbers, with NaN for missing, or as category codes.
pub struct BoundColumn<'a> {
    pub values: Values<'a>,
    decoder: Decoder<'a>,
}

impl BoundColumn<'_> {
    pub fn read(&self, rows: RowSelection, out: &mut [f64]) {
        self.values.read(rows, out);
        match &self.decoder {
            Decoder::Plain => {}
            &Decoder::Own(count) => {
                for value in out {
                    let known = if (0.0..count as f64).contains(value) {
                        value.floor() + FIRST_CATEGORY as f64
                    } else {
                        UNSEEN
                    };
                    *value = if value.is_nan() { MISSING } else { known };
                }
            }
            Decoder::Constant(value) => out.fill(*value),
            Decoder::Positions { values, missing } => out
                .iter_mut()
                .for_each(|value| *value = *item_at(values, *value).unwrap_or(missing)),
            Decoder::Numbers(known) => {
                out.iter_mut().for_each(|value| *value = code(known, &Label::Float(*value)))
            }
        }
    }
}
