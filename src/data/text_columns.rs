//! Decides what a training column of text holds: categories, or numbers or times that a reader of
//! files has left as text.
//!
//! The decision looks at all rows of the table, and not at a sample of them. So all folds of a fit
//! read the column alike, and none of them meets a cell that it cannot read.

use super::schema::has_missing;
use super::text::{self, NUMERIC_DATE_FORMATS};
use super::{Kind, Label, Meaning, Sample};
use crate::error::{Result, invalid};
use crate::parallel;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Up to this many distinct values are learned well enough as categories, which lose nothing.
const FEW_VALUES: usize = 20;
/// Among numbers or times, at most this many distinct other texts count as stray cells,
const MAX_STRAYS: usize = 20;
/// and only if there are this many times as many distinct numbers or times.
const VALUES_PER_STRAY: usize = 10;
/// No decision depends on more distinct cells of one type than this.
const MAX_KEPT: usize = MAX_STRAYS * VALUES_PER_STRAY;

/// How to read a feature's cells of text, beyond what holds for every feature.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TextRules {
    /// The texts that training met among numbers or times. A bound such as `90+` lies just beyond
    /// its number, and any other is missing.
    pub strays: Vec<String>,
    /// The format of dates such as 03/04/2024, if training's dates showed which number is the day.
    pub date_format: Option<String>,
    /// The category that a missing cell stands for: a word such as "NA", which readers of files
    /// turn into a missing cell, in a column that had no missing cell in training.
    pub category_for_missing: Option<String>,
}

/// What one cell looks like.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum CellType {
    Missing,
    Number,
    Instant,
    Duration,
    FormattedNumber,
    NumericDate,
    Code,
    Word,
}

impl CellType {
    fn of(cell: &str) -> Self {
        if text::is_missing(cell) {
            Self::Missing
        } else if text::parse_number(cell).is_some() {
            Self::Number
        } else if text::parse_instant(cell).is_some() {
            Self::Instant
        } else if text::parse_duration(cell).is_some() {
            Self::Duration
        } else if NUMERIC_DATE_FORMATS.iter().any(|format| text::fits_date_format(format, cell)) {
            Self::NumericDate
        } else if text::is_formatted_number(cell) {
            Self::FormattedNumber
        } else if text::is_code(cell) {
            Self::Code
        } else {
            Self::Word
        }
    }
}

/// What a column of text or categories holds, on all workers.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TextSummary {
    /// Some of the distinct cells of each type, and all of them if there are few.
    cells: BTreeMap<CellType, BTreeSet<String>>,
    /// Whether its type or the caller says that it holds categories.
    is_declared_categorical: bool,
    /// Whether any cell is text, and not a number beside the text.
    pub has_text: bool,
    has_missing: bool,
    has_fractions: bool,
    /// Whether a number is written as 007 is, which shows that it is a code.
    has_leading_zeros: bool,
    /// For each of the [`NUMERIC_DATE_FORMATS`], whether some such date does not fit it.
    is_ruled_out: [bool; NUMERIC_DATE_FORMATS.len()],
    /// The categories that a reader of files would turn into missing values.
    missing_words: BTreeSet<String>,
}

/// The summary of each column of text or categories, by position. This is an all-reduce.
pub(super) fn summarise(sample: &Sample, is_categorical: &[bool]) -> BTreeMap<usize, TextSummary> {
    let of_column = |column: usize| {
        let meaning = sample.table.column(column).1;
        let is_declared = is_categorical[column] || !matches!(meaning, Meaning::Text(_));
        let mut summary = TextSummary::of(meaning.labels().unwrap_or_default(), is_declared);
        summary.has_missing = has_missing(sample.table, column);
        (column, summary)
    };
    let has_labels = |&column: &usize| sample.table.column(column).1.labels().is_some();
    let columns: Vec<usize> = (0..is_categorical.len()).filter(has_labels).collect();
    let local: BTreeMap<_, _> = parallel::map(columns, of_column).into_iter().collect();
    sample.allreduce().reduce(local, |summaries, others| {
        for (column, other) in others {
            summaries.entry(column).or_default().merge(other);
        }
    })
}

impl TextSummary {
    fn of(labels: &[Label], is_declared_categorical: bool) -> Self {
        let texts = || labels.iter().filter_map(Label::text);
        let mut summary = Self {
            is_declared_categorical,
            has_text: labels.iter().any(|label| label.number().is_none()),
            missing_words: texts()
                .filter(|cell| text::is_missing_word(cell))
                .map(Into::into)
                .collect(),
            ..Self::default()
        };
        // A null in an Arrow dictionary comes as NaN, and is no cell of text.
        for label in labels.iter().filter(|label| !label.number().is_some_and(f64::is_nan)) {
            if summary.is_surely_categorical() {
                break;
            }
            parallel::check_interrupt();
            summary.add(label.to_string());
        }
        summary
    }

    fn add(&mut self, cell: String) {
        let cell_type = CellType::of(&cell);
        if cell_type == CellType::Number {
            let digits = cell.trim().as_bytes();
            self.has_fractions |= digits.contains(&b'.');
            self.has_leading_zeros |= matches!(digits, [b'0', b'0'..=b'9', ..]);
        }
        if cell_type == CellType::NumericDate {
            for (format, is_ruled_out) in NUMERIC_DATE_FORMATS.iter().zip(&mut self.is_ruled_out) {
                *is_ruled_out = *is_ruled_out || !text::fits_date_format(format, &cell);
            }
        }
        let cells = self.cells.entry(cell_type).or_default();
        if cells.len() < MAX_KEPT {
            cells.insert(cell);
        }
    }

    fn merge(&mut self, other: Self) {
        for (cell_type, cells) in other.cells {
            self.cells.entry(cell_type).or_default().extend(cells);
        }
        self.is_declared_categorical |= other.is_declared_categorical;
        self.has_text |= other.has_text;
        self.has_missing |= other.has_missing;
        self.has_fractions |= other.has_fractions;
        self.has_leading_zeros |= other.has_leading_zeros;
        for (is_ruled_out, elsewhere) in self.is_ruled_out.iter_mut().zip(other.is_ruled_out) {
            *is_ruled_out |= elsewhere;
        }
        self.missing_words.extend(other.missing_words);
    }

    /// Whether no further cell could change that the column holds categories.
    fn is_surely_categorical(&self) -> bool {
        self.is_declared_categorical || self.count(&[CellType::Code, CellType::Word]) > MAX_STRAYS
    }

    /// The number of distinct cells of these types, where at most [`MAX_KEPT`] of a type count.
    fn count(&self, types: &[CellType]) -> usize {
        types
            .iter()
            .filter_map(|of| self.cells.get(of))
            .map(|cells| cells.len().min(MAX_KEPT))
            .sum()
    }

    /// The cells that are neither missing nor of these types.
    fn others(&self, types: &[CellType]) -> Vec<String> {
        let is_other = |of: &CellType| *of != CellType::Missing && !types.contains(of);
        let by_type = self.cells.iter().filter(|(of, _)| is_other(of));
        by_type.flat_map(|(_, cells)| cells.iter().cloned()).collect()
    }

    /// Whether there are cells of these types, and no others.
    fn holds_only(&self, types: &[CellType]) -> bool {
        self.count(types) > 0 && self.others(types).is_empty()
    }

    /// Whether there are many distinct cells of these types, and at most a few stray ones.
    fn holds_mostly(&self, types: &[CellType]) -> bool {
        let n_values = self.count(types);
        let n_strays = self.others(types).len();
        n_values > FEW_VALUES && n_strays <= MAX_STRAYS.min(n_values / VALUES_PER_STRAY)
    }

    /// Whether its numbers are names, although they could be parsed.
    fn holds_codes(&self) -> bool {
        let Some(numbers) = self.cells.get(&CellType::Number) else { return false };
        // So many different fractions are measurements, and a cell such as 1O0 is a slip.
        let is_measured = self.has_fractions && numbers.len() >= MAX_KEPT;
        if self.has_leading_zeros || is_measured {
            return self.has_leading_zeros;
        }
        // Versions such as 1.1 and 1.10 would become one number.
        let is_padded_twin = |cell: &String| {
            cell.contains('.') && cell.strip_suffix('0').is_some_and(|twin| numbers.contains(twin))
        };
        self.count(&[CellType::Code]) > 0 || numbers.iter().any(is_padded_twin)
    }

    fn holds_numbers(&self) -> bool {
        let numbers = &[CellType::Number];
        let has_markers = self.count(&[CellType::Missing]) > 0;
        if self.holds_codes() {
            false
        } else if self.holds_only(numbers) {
            // Any reader would have parsed whole numbers without markers, so the caller has made
            // them text on purpose, as people do with postal codes.
            has_markers || (self.has_fractions && self.holds_mostly(numbers))
        } else {
            self.holds_mostly(numbers)
        }
    }

    /// The kind of values that the text stands for, or `None` for categories, and how to read it.
    /// It is an error if the values can be read in several ways.
    pub fn interpret(&self, title: &str) -> Result<(Option<Kind>, TextRules)> {
        use CellType::{Duration, FormattedNumber, Instant, Number, NumericDate};
        let with_strays = |kind, types| {
            (Some(kind), TextRules { strays: self.others(types), ..TextRules::default() })
        };
        let dates = &[Instant, NumericDate];
        if self.is_surely_categorical() {
            Ok((None, self.rules_for_categories()))
        } else if !self.has_text || self.holds_numbers() && self.count(&[FormattedNumber]) == 0 {
            Ok(with_strays(Kind::Number, &[Number]))
        } else if self.holds_only(dates) || self.holds_mostly(dates) {
            let (kind, rules) = with_strays(Kind::Instant, dates);
            Ok((kind, TextRules { date_format: self.date_format(title)?, ..rules }))
        } else if self.holds_mostly(&[Duration]) {
            Ok(with_strays(Kind::Duration, &[Duration]))
        } else if let Some(cell) = self.example(FormattedNumber)
            && self.holds_mostly(&[FormattedNumber, Number])
        {
            Err(invalid!(
                "{title} holds numbers with separators or units, such as {cell:?}, and rboost does \
                 not guess what those mean. Convert them to plain numbers (read_csv has thousands= \
                 and decimal=), or list the column in categorical_features"
            ))
        } else {
            Ok((None, self.rules_for_categories()))
        }
    }

    fn example(&self, cell_type: CellType) -> Option<&String> {
        self.cells.get(&cell_type)?.first()
    }

    /// The one format that fits all dates such as 03/04/2024, if there are any such.
    fn date_format(&self, title: &str) -> Result<Option<String>> {
        let Some(cell) = self.example(CellType::NumericDate) else { return Ok(None) };
        let fitting: Vec<&str> = (NUMERIC_DATE_FORMATS.into_iter().zip(self.is_ruled_out))
            .filter_map(|(format, is_ruled_out)| (!is_ruled_out).then_some(format))
            .collect();
        let problem = match fitting[..] {
            [format] if format.contains("%Y") => return Ok(Some(format.into())),
            [format] => format!("which fit the format {format:?} but lack their century"),
            [first, second, ..] => format!("whose format could be {first:?} or {second:?}"),
            [] => "in several formats".into(),
        };
        Err(invalid!(
            "{title} holds dates such as {cell:?}, {problem}. Parse them first, for instance with \
             pd.to_datetime(column, format=...), or list the column in categorical_features"
        ))
    }

    fn rules_for_categories(&self) -> TextRules {
        // Every reader but Arrow's makes a blank cell missing, so that is the likeliest of several.
        let is_clear = self.missing_words.len() == 1 || self.missing_words.contains("");
        let word = self.missing_words.first().filter(|_| is_clear && !self.has_missing);
        TextRules { category_for_missing: word.cloned(), ..TextRules::default() }
    }
}
