//! Matches a table's columns to a model's schema, so that they read as they did in training.
//!
//! This is the one place that reconciles a column's type with the feature's kind. Numbers and times
//! read as numbers, with NaN for a missing one. Categories read as codes.

use super::category_match::{FIRST_CATEGORY, MISSING, Reason, UNSEEN};
use super::schema::{is_all_missing, item_at};
use super::{
    Feature, Kind, Label, Meaning, NumberRules, RowSelection, Schema, Strided, Table, Values, text,
};
use crate::error::{Result, ensure, invalid};
use crate::memory::{self, catch_out_of_memory};
use crate::parallel::{check_interrupt, row_chunks};

/// Reading this many cells takes a few milliseconds at most, after which Ctrl-C is noticed.
const CELLS_BETWEEN_CHECKS: usize = 1024;
/// A table of codes is kept this much shorter than the column, so that it never costs more than it saves.
const MIN_ROWS_PER_SMALL_CODE: usize = 8;
const DATE_ADVICE: &str =
    "parse it with pd.to_datetime and its format= or unit=, or write it as ISO 8601";

/// A table's column, matched to a feature.
pub struct BoundColumn<'a> {
    pub values: Values<'a>,
    /// Its position in the table.
    pub(super) position: usize,
    decoder: Decoder<'a>,
}

/// How the numbers that a column stores become the feature's numbers or codes.
enum Decoder<'a> {
    Identity,
    Constant(f64),
    Rules(NumberRules),
    /// The column stores positions in a list of its own, which stand for these values.
    Lookup {
        values: Vec<f64>,
        missing: f64,
    },
    /// The column stores numbers, which are looked for among this feature's categories.
    Search {
        feature: &'a Feature,
        /// The codes of the first whole numbers from 0 on, which need no search.
        small_codes: Vec<f64>,
    },
    /// The column stores positions among this feature's own categories.
    Positions(&'a Feature),
    /// Each row's code. They are found beforehand where finding one can fail.
    Codes(Vec<f64>),
}

impl<'a> BoundColumn<'a> {
    /// The column's items, if it is dense and they need no decoding.
    pub fn as_stored(&self) -> Option<Strided<'a>> {
        match (self.values, &self.decoder) {
            (Values::Dense(items), Decoder::Identity) => Some(items),
            _ => None,
        }
    }

    /// Reads some rows as numbers or category codes.
    pub fn read(&self, rows: RowSelection, out: &mut [f64]) {
        self.values.read(rows.clone(), out);
        match &self.decoder {
            Decoder::Identity => {}
            Decoder::Constant(value) => out.fill(*value),
            Decoder::Lookup { values, missing } => {
                for value in out {
                    *value = *item_at(values, *value).unwrap_or(missing);
                }
            }
            Decoder::Rules(rules) => out.iter_mut().for_each(|value| *value = rules.apply(*value)),
            Decoder::Search { feature, small_codes } => {
                for value in out {
                    let whole = *value as u32;
                    *value = match small_codes.get(whole as usize) {
                        Some(&code) if f64::from(whole) == *value => code,
                        _ => feature.search(*value),
                    };
                }
            }
            Decoder::Positions(feature) => {
                let positions = 0.0..feature.categories().len() as f64;
                for value in out {
                    *value = if value.is_nan() {
                        feature.missing_code()
                    } else if positions.contains(value) {
                        value.floor() + FIRST_CATEGORY as f64
                    } else {
                        UNSEEN
                    };
                }
            }
            Decoder::Codes(codes) => Values::from(&codes[..]).read(rows, out),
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
            let (mut values, meaning) = table.column(position);
            if let Values::Sparse { fill, .. } = &mut values
                && feature.number_rules.absent_is_missing
                && table.is_sparse_matrix()
            {
                *fill = f64::NAN;
            }
            let decoder = match feature.decoder(values, meaning, table.n_rows()) {
                Ok(decoder) => decoder,
                // A column without values has no real type, whatever its reader has guessed.
                Err(_) if is_all_missing(table, position) => Decoder::Constant(feature.missing()),
                Err(reason) => return Err(invalid!("{} {reason}", feature.title(index))),
            };
            columns.push(BoundColumn { values, position, decoder });
        }
        Ok(columns)
    }

    /// A table as the model reads it, column after column. A missing category is 0, an unseen one 1,
    /// and the others count on from there.
    pub fn read(&self, table: &Table) -> Result<Vec<f64>> {
        catch_out_of_memory(|| {
            let columns = self.bind(table)?;
            let n_rows = table.n_rows();
            let mut values = memory::zeroed(n_rows * columns.len());
            for (index, column) in columns.iter().enumerate() {
                column
                    .read(RowSelection::Range(0..n_rows), &mut values[index * n_rows..][..n_rows]);
            }
            Ok(values)
        })
    }

    /// Each row's cell in a feature of the table, if that holds text or categories there.
    pub fn cells<'a>(&self, table: &'a Table, index: usize) -> Result<Vec<Option<&'a Label>>> {
        let columns = self.bind(table)?;
        let column = columns.get(index).ok_or_else(|| invalid!("there is no feature {index}"))?;
        let labels = table.column(column.position).1.labels().unwrap_or_default();
        Ok((0..table.n_rows()).map(|row| item_at(labels, column.values.get(row))).collect())
    }

    /// The number that stands for one cell of a feature, in a column of [`Meaning::Encoded`].
    pub fn encode(&self, index: usize, cell: &Label) -> Result<f64> {
        let feature =
            self.features.get(index).ok_or_else(|| invalid!("there is no feature {index}"))?;
        let value = feature
            .read_cell(cell)
            .map_err(|reason| invalid!("{} {reason}", feature.title(index)))?;
        if !matches!(feature.kind, Kind::Categories(_)) {
            return Ok(value);
        }
        if feature.holds_text() {
            return Ok(feature.position_of(cell));
        }
        // Categories that are numbers stand for themselves.
        Ok(feature.read_number(cell).unwrap_or(f64::NAN))
    }
}

impl Feature {
    /// A category's position among [`Feature::categories`]. It is -1 if training never saw it, and
    /// NaN if it stands for a missing value.
    pub fn position_of(&self, category: &Label) -> f64 {
        match self.code(category).unwrap_or(UNSEEN) {
            MISSING => f64::NAN,
            code => code - FIRST_CATEGORY as f64,
        }
    }

    /// How to read a column of this meaning, or why it cannot stand for this feature.
    fn decoder(
        &self,
        values: Values,
        meaning: &Meaning,
        n_rows: usize,
    ) -> Result<Decoder<'_>, Reason> {
        match (&self.kind, meaning) {
            (Kind::Empty, _) => Ok(Decoder::Constant(f64::NAN)),
            // These are more likely another encoding's codes than new categories.
            (Kind::Categories(_), _) if is_numeric(meaning) && !self.has_numeric_categories() => {
                Err(self.mismatch(values, meaning, n_rows))
            }
            (_, Meaning::Text(cells))
            | (_, Meaning::Categories(cells))
            | (_, Meaning::OrderedCategories(cells)) => self.lookup(values, cells, n_rows),
            (Kind::Categories(_), _) => self.category_decoder(values, meaning, n_rows),
            (Kind::Number, Meaning::Number | Meaning::Encoded)
                if self.number_rules.changes_numbers() =>
            {
                Ok(Decoder::Rules(self.number_rules))
            }
            (Kind::Number, Meaning::Number)
            | (Kind::Instant, Meaning::Instant)
            | (Kind::Duration, Meaning::Duration)
            | (_, Meaning::Encoded) => Ok(Decoder::Identity),
            _ => Err(self.mismatch(values, meaning, n_rows)),
        }
    }

    /// Reads each of a column's distinct cells once.
    fn lookup(
        &self,
        column: Values,
        cells: &[Label],
        n_rows: usize,
    ) -> Result<Decoder<'_>, Reason> {
        let missing = self.missing();
        let mut values = memory::with_capacity(cells.len());
        for chunk in cells.chunks(CELLS_BETWEEN_CHECKS) {
            check_interrupt();
            values.extend(chunk.iter().map(|cell| self.read_cell(cell).ok()));
        }
        if values.contains(&None) {
            // A categorical type can list cells that no row holds, and those do no harm.
            for position in (0..n_rows).map(|row| column.get(row)) {
                if item_at(&values, position) == Some(&None) {
                    self.read_cell(&cells[position as usize])?;
                }
            }
        }
        let values = values.into_iter().map(|value| value.unwrap_or(missing)).collect();
        Ok(Decoder::Lookup { values, missing })
    }

    /// How to read numbers or times as this feature's categories.
    fn category_decoder(
        &self,
        values: Values,
        meaning: &Meaning,
        n_rows: usize,
    ) -> Result<Decoder<'_>, Reason> {
        let code_of_row = |row| match (meaning, values.integer(row)) {
            (Meaning::Number, Some(whole)) => self.code(&Label::Int(whole)),
            (Meaning::Number, None) => self.code_of_float(values.get(row)),
            _ => self.code_of_time(values.get(row), matches!(meaning, Meaning::Instant)),
        };
        match meaning {
            Meaning::Encoded if self.holds_text() => return Ok(Decoder::Positions(self)),
            Meaning::Encoded => return Ok(self.search_decoder(n_rows)),
            Meaning::Number if self.has_small_whole_categories() => {
                return Ok(self.search_decoder(n_rows));
            }
            Meaning::Number => {}
            Meaning::Instant | Meaning::Duration if self.has_time_categories() => {}
            _ => return Err(self.mismatch(values, meaning, n_rows)),
        }
        let mut codes = memory::with_capacity(n_rows);
        for rows in row_chunks(0..n_rows, CELLS_BETWEEN_CHECKS) {
            check_interrupt();
            for row in rows {
                codes.push(code_of_row(row)?);
            }
        }
        Ok(Decoder::Codes(codes))
    }

    fn search_decoder(&self, n_rows: usize) -> Decoder<'_> {
        let highest = self.categories().last().and_then(Label::number).unwrap_or(0.0);
        let n_small = (highest as usize).saturating_add(1).min(n_rows / MIN_ROWS_PER_SMALL_CODE);
        let small_codes = memory::collect((0..n_small).map(|whole| self.search(whole as f64)));
        Decoder::Search { feature: self, small_codes }
    }

    fn search(&self, number: f64) -> f64 {
        self.code(&Label::Float(number)).unwrap_or(UNSEEN)
    }

    /// Whether its categories are whole numbers that a float holds exactly, so that no number can be
    /// mistaken for one. They are sorted by type and value, so the first and the last tell.
    fn has_small_whole_categories(&self) -> bool {
        let categories = self.categories();
        let is_small = |label: &Label| matches!(label, Label::Int(_)) && !label.is_huge_integer();
        categories.first().into_iter().chain(categories.last()).all(is_small)
    }

    /// One cell as the feature's number or code.
    fn read_cell(&self, cell: &Label) -> Result<f64, Reason> {
        let value = match self.kind {
            Kind::Categories(_) => return self.code(cell),
            Kind::Empty => Some(f64::NAN),
            Kind::Number => self.read_number(cell).map(|number| self.number_rules.apply(number)),
            Kind::Instant => cell.text().and_then(|cell| self.read_instant(cell)),
            Kind::Duration => cell.text().and_then(text::parse_duration),
        };
        if let Some(value) = value {
            return Ok(value);
        }
        let cell = cell.to_string();
        let is_stray = |stray: &String| stray.trim().eq_ignore_ascii_case(cell.trim());
        if self.text_rules.strays.iter().any(is_stray) {
            let bound = text::parse_bound(&cell).filter(|_| self.kind == Kind::Number);
            return Ok(bound.unwrap_or(f64::NAN));
        }
        if text::is_missing(&cell) {
            return Ok(f64::NAN);
        }
        let advice = match self.kind {
            Kind::Instant => DATE_ADVICE,
            _ => {
                "convert it or make it missing. If it is a code, list the column in categorical_features"
            }
        };
        Err(format!("held {} in training, but now holds {cell:?}; {advice}", self.content()))
    }

    fn read_instant(&self, cell: &str) -> Option<f64> {
        let format = self.text_rules.date_format.as_ref();
        (format.and_then(|format| text::parse_instant_as(format, cell)))
            .or_else(|| text::parse_instant(cell))
    }

    fn read_number(&self, cell: &Label) -> Option<f64> {
        cell.number().or_else(|| text::parse_number(cell.text()?)?.number())
    }

    /// What a missing cell reads as.
    fn missing(&self) -> f64 {
        if matches!(self.kind, Kind::Categories(_)) { self.missing_code() } else { f64::NAN }
    }

    /// A word for what the column held in training.
    fn content(&self) -> &'static str {
        match &self.kind {
            Kind::Categories(_) if self.holds_text() => "text",
            Kind::Instant => "dates",
            Kind::Duration => "durations",
            Kind::Number | Kind::Categories(_) | Kind::Empty => "numbers",
        }
    }

    /// Says that a column holds another kind of values, and shows the first of them.
    fn mismatch(&self, values: Values, meaning: &Meaning, n_rows: usize) -> Reason {
        let mut stored = (0..n_rows).map(|row| values.get(row));
        let example = match meaning.labels() {
            Some(labels) => stored.find_map(|position| item_at(labels, position).cloned()),
            None => stored.find(|value| !value.is_nan()).map(Label::Float),
        };
        let holds = match (meaning, example) {
            (Meaning::Instant, _) => "dates".into(),
            (Meaning::Duration, _) => "durations".into(),
            (_, Some(number)) => format!("numbers or booleans, such as {number}"),
            (_, None) => "numbers".into(),
        };
        let advice = if self.kind == Kind::Instant { DATE_ADVICE } else { "convert it back" };
        format!("held {} in training, but now holds {holds}; {advice}", self.content())
    }
}

/// Whether a column holds numbers and no text, plainly or as categories.
fn is_numeric(meaning: &Meaning) -> bool {
    match meaning.labels() {
        Some(labels) => labels.iter().all(|label| label.number().is_some()),
        None => matches!(meaning, Meaning::Number),
    }
}
