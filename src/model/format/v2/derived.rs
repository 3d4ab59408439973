//! The types that the part `derived` holds. They change only as those in [`super::stored`] may.

use crate::data::{DatePart, Derived, Operator};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

#[derive(Serialize, Deserialize)]
pub enum DerivedV2<'a> {
    Arithmetic { columns: [u32; 2], operator: OperatorV2 },
    Oblique { columns: Cow<'a, [u32]>, weights: Cow<'a, [f64]> },
    Relative { columns: [u32; 2], means: Cow<'a, [f64]> },
    Combination { columns: Cow<'a, [u32]>, keys: Cow<'a, [u64]> },
    DatePart { column: u32, part: DatePartV2 },
    Word { column: u32, word: Cow<'a, str> },
}

#[derive(Serialize, Deserialize)]
pub enum OperatorV2 {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Serialize, Deserialize)]
pub enum DatePartV2 {
    Hour,
    Weekday,
    Day,
    Month,
    DayOfYear,
}

impl<'a> From<&'a Derived> for DerivedV2<'a> {
    fn from(derived: &'a Derived) -> Self {
        match derived {
            &Derived::Arithmetic { columns, operator } => {
                Self::Arithmetic { columns, operator: operator.into() }
            }
            Derived::Oblique { columns, weights } => {
                Self::Oblique { columns: columns.into(), weights: weights.into() }
            }
            Derived::Relative { columns, means } => {
                Self::Relative { columns: *columns, means: means.into() }
            }
            Derived::Combination { columns, keys } => {
                Self::Combination { columns: columns.into(), keys: keys.into() }
            }
            &Derived::DatePart { column, part } => Self::DatePart { column, part: part.into() },
            Derived::Word { column, word } => Self::Word { column: *column, word: word.into() },
        }
    }
}

impl From<DerivedV2<'_>> for Derived {
    fn from(stored: DerivedV2) -> Self {
        match stored {
            DerivedV2::Arithmetic { columns, operator } => {
                Self::Arithmetic { columns, operator: operator.into() }
            }
            DerivedV2::Oblique { columns, weights } => {
                Self::Oblique { columns: columns.into_owned(), weights: weights.into_owned() }
            }
            DerivedV2::Relative { columns, means } => {
                Self::Relative { columns, means: means.into_owned() }
            }
            DerivedV2::Combination { columns, keys } => {
                Self::Combination { columns: columns.into_owned(), keys: keys.into_owned() }
            }
            DerivedV2::DatePart { column, part } => Self::DatePart { column, part: part.into() },
            DerivedV2::Word { column, word } => Self::Word { column, word: word.into_owned() },
        }
    }
}

impl From<Operator> for OperatorV2 {
    fn from(value: Operator) -> Self {
        match value {
            Operator::Add => Self::Add,
            Operator::Subtract => Self::Subtract,
            Operator::Multiply => Self::Multiply,
            Operator::Divide => Self::Divide,
        }
    }
}

impl From<OperatorV2> for Operator {
    fn from(stored: OperatorV2) -> Self {
        match stored {
            OperatorV2::Add => Self::Add,
            OperatorV2::Subtract => Self::Subtract,
            OperatorV2::Multiply => Self::Multiply,
            OperatorV2::Divide => Self::Divide,
        }
    }
}

impl From<DatePart> for DatePartV2 {
    fn from(value: DatePart) -> Self {
        match value {
            DatePart::Hour => Self::Hour,
            DatePart::Weekday => Self::Weekday,
            DatePart::Day => Self::Day,
            DatePart::Month => Self::Month,
            DatePart::DayOfYear => Self::DayOfYear,
        }
    }
}

impl From<DatePartV2> for DatePart {
    fn from(stored: DatePartV2) -> Self {
        match stored {
            DatePartV2::Hour => Self::Hour,
            DatePartV2::Weekday => Self::Weekday,
            DatePartV2::Day => Self::Day,
            DatePartV2::Month => Self::Month,
            DatePartV2::DayOfYear => Self::DayOfYear,
        }
    }
}
