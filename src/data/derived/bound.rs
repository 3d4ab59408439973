//! Reads any of a schema's columns from a table, and computes the derived ones on the way.

use super::words::WordMatrix;
use super::{Derived, Operator};
use crate::data::category_match::UNSEEN;
use crate::data::schema::{is_all_missing, item_at};
use crate::data::{BoundColumn, FIRST_CATEGORY, Meaning, RowSelection, Schema, Table, Values};
use crate::error::{Result, ensure};
use crate::memory;
use std::collections::{BTreeMap, HashMap};

/// A derived feature is computed for this many rows at a time, which fit a buffer on the stack.
const CHUNK_ROWS: usize = 64;

/// All of a schema's columns, matched to a table.
pub struct BoundColumns<'a> {
    schema: &'a Schema,
    /// The caller's columns.
    pub given: Vec<BoundColumn<'a>>,
    /// The words that are looked for in each column of text.
    words: BTreeMap<u32, WordMatrix>,
    /// For each derived feature that is a word, its number in its column's matrix.
    word_numbers: Vec<usize>,
}

impl<'a> BoundColumns<'a> {
    /// Fails if the table does not match the schema. Only these `rows` of it may be read.
    pub fn new(schema: &'a Schema, table: &Table<'a>, rows: RowSelection) -> Result<Self> {
        let given = schema.bind(table)?;
        let mut vocabularies: BTreeMap<u32, HashMap<&str, usize>> = BTreeMap::new();
        let mut word_numbers = Vec::new();
        for (at, derived) in schema.derived.iter().enumerate() {
            if let Derived::Word { column, word } = derived {
                let vocabulary = vocabularies.entry(*column).or_default();
                let n_known = vocabulary.len();
                word_numbers.resize(at, 0);
                word_numbers.push(*vocabulary.entry(word).or_insert(n_known));
            }
        }
        let mut words = BTreeMap::new();
        for (column, vocabulary) in vocabularies {
            let position = given[column as usize].position;
            let (values, meaning) = table.column(position);
            ensure!(
                !matches!(meaning, Meaning::Encoded) || is_all_missing(table, position),
                "the model reads the words of {}, so it needs the text itself and not a code; in C, call rboost_predict_text",
                schema.features[column as usize].title(column as usize)
            );
            let cells = meaning.labels().unwrap_or_default();
            words.insert(
                column,
                WordMatrix::new(cells, &used_cells(values, rows.clone(), cells.len()), &vocabulary),
            );
        }
        Ok(Self { schema, given, words, word_numbers })
    }

    /// Reads some rows of a column as numbers or category codes.
    #[inline]
    pub fn read(&self, column: usize, rows: RowSelection, out: &mut [f64]) {
        match self.given.get(column) {
            Some(given) => given.read(rows, out),
            None => self.read_derived(column - self.given.len(), rows, out),
        }
    }

    fn read_derived(&self, at: usize, rows: RowSelection, out: &mut [f64]) {
        let derived = &self.schema.derived[at];
        if let Derived::Word { column, .. } = derived {
            let matrix = &self.words[column];
            self.given[*column as usize].values.read(rows, out);
            out.iter_mut().for_each(|cell| *cell = matrix.has(*cell, self.word_numbers[at]).into());
            return;
        }
        let mut buffer = [0.0; CHUNK_ROWS];
        for (number, out) in out.chunks_mut(CHUNK_ROWS).enumerate() {
            let rows = rows.part(number * CHUNK_ROWS..number * CHUNK_ROWS + out.len());
            let read = |column: u32, values: &mut [f64]| {
                self.given[column as usize].read(rows.clone(), values)
            };
            derived.compute(self.schema, read, &mut buffer[..out.len()], out);
        }
    }
}

/// Whether each distinct cell of a column of text is in one of these rows.
fn used_cells(column: Values, rows: RowSelection, n_cells: usize) -> Vec<bool> {
    let mut positions = memory::zeroed(rows.len());
    column.read(rows, &mut positions);
    let mut is_used = memory::zeroed(n_cells);
    for position in positions {
        if item_at(&is_used, position).is_some() {
            is_used[position as usize] = true;
        }
    }
    is_used
}

impl Derived {
    /// Computes the feature in some rows, unless it is a word. `read` writes one of the caller's
    /// columns in those rows, and `buffer` is as long as `out`.
    pub(crate) fn compute(
        &self,
        schema: &Schema,
        read: impl Fn(u32, &mut [f64]),
        buffer: &mut [f64],
        out: &mut [f64],
    ) {
        let (&first, others) = self.sources().split_first().expect("it has a source");
        read(first, out);
        match self {
            Self::Arithmetic { operator, .. } => {
                read(others[0], buffer);
                match operator {
                    Operator::Add => combine(out, buffer, |a, b| Self::rounded(a + b)),
                    Operator::Subtract => combine(out, buffer, |a, b| Self::rounded(a - b)),
                    Operator::Multiply => combine(out, buffer, |a, b| Self::rounded(a * b)),
                    Operator::Divide => combine(out, buffer, |a, b| Self::rounded(a / b)),
                }
            }
            Self::Oblique { weights, .. } => {
                out.iter_mut().for_each(|value| *value *= weights[0]);
                for (&column, weight) in others.iter().zip(&weights[1..]) {
                    read(column, buffer);
                    combine(out, buffer, |sum, value| sum + value * weight);
                }
                out.iter_mut().for_each(|sum| *sum = Self::rounded(*sum));
            }
            Self::Relative { means, .. } => {
                read(others[0], buffer);
                combine(out, buffer, |value, code| Self::rounded(value - means[code as usize]));
            }
            Self::Combination { keys, .. } => {
                for &column in others {
                    let base = schema.n_codes(column as usize) as f64;
                    read(column, buffer);
                    combine(out, buffer, |key, code| key * base + code);
                }
                for value in out {
                    let found = keys.binary_search(&(*value as u64));
                    *value = found.map_or(UNSEEN, |position| (FIRST_CATEGORY + position) as f64);
                }
            }
            Self::DatePart { part, .. } => {
                out.iter_mut().for_each(|seconds| *seconds = part.of(*seconds));
            }
            Self::Word { .. } => unreachable!("words are read from text, and not from numbers"),
        }
    }
}

#[inline(always)]
fn combine(values: &mut [f64], others: &[f64], operation: impl Fn(f64, f64) -> f64) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = operation(*value, other));
}
