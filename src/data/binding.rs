//! Matches a table's columns to a model's schema, so that they read as they did in training.
//!
//! Numbers read as themselves, with NaN for a missing one. Categories read as codes.

use super::schema::{is_all_missing, item_at};
use super::{Feature, Kind, Label, Meaning, RowSelection, Schema, Table, Values};
use crate::error::{Result, ensure, invalid};
use std::collections::HashMap;

/// The code of a missing category.
const MISSING: f64 = 0.0;
/// The code of a category that training never saw.
const UNSEEN: f64 = 1.0;
/// The code of the schema's first category. The others follow in their order.
pub const FIRST_CATEGORY: usize = 2;

/// A table's column, matched to a feature.
pub struct BoundColumn<'a> {
    pub values: Values<'a>,
    decoder: Decoder<'a>,
}

/// How the numbers that a column stores become the feature's numbers or codes.
enum Decoder<'a> {
    Identity,
    Constant(f64),
    /// The column stores positions in a list of its own, which stand for these values.
    Lookup {
        values: Vec<f64>,
        missing: f64,
    },
    /// The column stores numbers, which are looked for among these categories.
    Search(&'a [Label]),
    /// The column stores positions among the feature's own categories.
    Positions {
        n_categories: usize,
    },
}

impl BoundColumn<'_> {
    /// Reads some rows as numbers or category codes.
    pub fn read(&self, rows: RowSelection, out: &mut [f64]) {
        self.values.read(rows, out);
        match &self.decoder {
            Decoder::Identity => {}
            Decoder::Constant(value) => out.fill(*value),
            Decoder::Lookup { values, missing } => {
                for value in out {
                    *value = *item_at(values, *value).unwrap_or(missing);
                }
            }
            Decoder::Search(known) => {
                for value in out {
                    *value = code_of(known, &Label::Float(*value));
                }
            }
            &Decoder::Positions { n_categories } => {
                for value in out {
                    *value = if value.is_nan() {
                        MISSING
                    } else if (0.0..n_categories as f64).contains(value) {
                        value.floor() + FIRST_CATEGORY as f64
                    } else {
                        UNSEEN
                    };
                }
            }
        }
    }
}

impl Schema {
    /// Finds each feature in the table: by name if both have names, else by position.
    pub(crate) fn bind<'a>(&'a self, table: &Table<'a>) -> Result<Vec<BoundColumn<'a>>> {
        let positions = self.positions_by_name(table)?;
        let found = table.n_columns();
        let expected = self.features.len();
        ensure!(
            found == expected,
            "X has {found} features, but rboost is expecting {expected} features as input"
        );
        let mut columns = Vec::with_capacity(expected);
        for (index, feature) in self.features.iter().enumerate() {
            let position = positions.as_ref().map_or(index, |positions| positions[index]);
            let (values, meaning) = table.column(position);
            let decoder = match feature.decoder(meaning) {
                Some(decoder) => decoder,
                // A column without values has no real type, whatever its reader has guessed.
                None if is_all_missing(table, position) => feature.all_missing(),
                None => {
                    let (held, holds) = feature.describe_mismatch(meaning);
                    let title = feature.title(index);
                    return Err(invalid!("{title} held {held} in training, but now holds {holds}"));
                }
            };
            columns.push(BoundColumn { values, decoder });
        }
        Ok(columns)
    }

    /// A table as the model reads it, column after column. A missing category is 0, an unseen one 1,
    /// and the others count on from there.
    pub fn read(&self, table: &Table) -> Result<Vec<f64>> {
        let columns = self.bind(table)?;
        let n_rows = table.n_rows();
        let mut values = vec![0.0; n_rows * columns.len()];
        for (column, out) in columns.iter().zip(values.chunks_mut(n_rows)) {
            column.read(RowSelection::Range(0..n_rows), out);
        }
        Ok(values)
    }

    /// Each feature's position in the table. `None` if the columns are taken in their order.
    fn positions_by_name(&self, table: &Table) -> Result<Option<Vec<usize>>> {
        let Some(found) = table.names() else { return Ok(None) };
        let Some(expected) = self.names() else { return Ok(None) };
        if found == expected {
            return Ok(None);
        }
        let mut unclaimed: HashMap<&str, usize> =
            found.iter().map(String::as_str).zip(0..).collect();
        let positions: Vec<Option<usize>> =
            expected.iter().map(|name| unclaimed.remove(name)).collect();

        // A frame made from an array is labelled 0, 1, 2 and so on. Those labels count as names
        // only if training had some of them too.
        let has_default_labels =
            found.iter().enumerate().all(|(position, name)| *name == position.to_string());
        if has_default_labels && unclaimed.len() == found.len() {
            return Ok(None);
        }
        let missing: Vec<_> = (expected.iter().zip(&positions))
            .filter_map(|(name, position)| position.is_none().then_some(name))
            .collect();
        let unexpected: Vec<_> =
            found.iter().filter(|name| unclaimed.contains_key(name.as_str())).collect();
        ensure!(
            missing.is_empty() && unexpected.is_empty(),
            "the feature names of X differ from those in training: missing {missing:?}, unexpected {unexpected:?}"
        );
        Ok(positions.into_iter().collect())
    }
}

impl Feature {
    /// A category's position among [`Feature::categories`], or -1 if training never saw it.
    pub fn position_of(&self, category: &Label) -> f64 {
        code_of(self.categories(), category) - FIRST_CATEGORY as f64
    }

    /// How to read a column of this meaning. `None` if it cannot stand for this feature.
    fn decoder(&self, meaning: &Meaning) -> Option<Decoder<'_>> {
        match (&self.kind, meaning) {
            (Kind::Empty, _) => Some(self.all_missing()),
            (Kind::Categories(known), _) => self.category_decoder(known, meaning),
            (Kind::Number, Meaning::Number)
            | (Kind::Instant, Meaning::Instant)
            | (Kind::Duration, Meaning::Duration)
            | (_, Meaning::Encoded) => Some(Decoder::Identity),
            (Kind::Number, Meaning::Categories(given) | Meaning::OrderedCategories(given))
                if !has_text(given) =>
            {
                let values = given.iter().filter_map(Label::number).collect();
                Some(Decoder::Lookup { values, missing: f64::NAN })
            }
            _ => None,
        }
    }

    fn category_decoder<'a>(&self, known: &'a [Label], meaning: &Meaning) -> Option<Decoder<'a>> {
        match meaning {
            Meaning::Encoded if self.holds_text() => {
                Some(Decoder::Positions { n_categories: known.len() })
            }
            Meaning::Encoded => Some(Decoder::Search(known)),
            Meaning::Number if has_numbers(known) && !self.has_huge_integers() => {
                Some(Decoder::Search(known))
            }
            Meaning::Categories(given) | Meaning::OrderedCategories(given) => {
                let are_comparable = known.is_empty()
                    || (has_text(known) && has_text(given))
                    || (has_numbers(known) && has_numbers(given));
                let values = given.iter().map(|label| code_of(known, label));
                are_comparable
                    .then(|| Decoder::Lookup { values: values.collect(), missing: MISSING })
            }
            _ => None,
        }
    }

    fn all_missing(&self) -> Decoder<'_> {
        Decoder::Constant(if matches!(self.kind, Kind::Categories(_)) { MISSING } else { f64::NAN })
    }

    /// Words for what the column held in training, and for what it holds now.
    fn describe_mismatch(&self, meaning: &Meaning) -> (&'static str, &'static str) {
        if matches!(meaning, Meaning::Number) && self.has_huge_integers() {
            return ("categories beyond 2^53", "plain numbers");
        }
        let content = |labels| if has_text(labels) { "text" } else { "numbers" };
        let held = match &self.kind {
            Kind::Categories(known) => content(known),
            Kind::Instant => "dates",
            Kind::Duration => "durations",
            Kind::Number | Kind::Empty => "numbers",
        };
        let holds = match meaning {
            Meaning::Categories(given) | Meaning::OrderedCategories(given) => content(given),
            Meaning::Instant => "dates",
            Meaning::Duration => "durations",
            Meaning::Number | Meaning::Encoded => "numbers",
        };
        (held, holds)
    }
}

fn has_numbers(labels: &[Label]) -> bool {
    labels.iter().any(|label| label.number().is_some())
}

fn has_text(labels: &[Label]) -> bool {
    labels.iter().any(|label| label.number().is_none())
}

/// The code of a label, given the sorted categories that training saw.
pub(super) fn code_of(known: &[Label], label: &Label) -> f64 {
    let label = label.canonical();
    match known.binary_search_by(|category| category.order(&label)) {
        Ok(position) => (FIRST_CATEGORY + position) as f64,
        Err(_) if label.number().is_some_and(f64::is_nan) => MISSING,
        Err(_) => UNSEEN,
    }
}
