//! Derived features: columns that a model computes from the caller's.
//!
//! They follow the caller's columns in a [`Schema`](super::Schema), and trees split on them as on
//! any other column. Each is computed from the caller's columns only, and never from another.

mod bound;
mod dates;
mod words;

pub use bound::BoundColumns;
pub use dates::DatePart;
pub use words::for_each_word;

use super::{FIRST_CATEGORY, Kind, Schema};

/// A column that is computed from some of the caller's, which are given by their positions.
#[derive(Clone, Debug, PartialEq)]
pub enum Derived {
    /// Arithmetic on two columns of numbers, durations or dates.
    Arithmetic {
        /// The left and the right operand.
        columns: [u32; 2],
        /// What is done with them.
        operator: Operator,
    },
    /// A weighted sum of columns of numbers, so that a split on it is oblique.
    Oblique {
        /// The columns, in the order in which they are added.
        columns: Vec<u32>,
        /// The weight of each.
        weights: Vec<f64>,
    },
    /// A number less its mean in the row's category.
    Relative {
        /// The column of numbers, and the column of categories.
        columns: [u32; 2],
        /// The mean for each category code.
        means: Vec<f64>,
    },
    /// The categories of several columns, taken together as one category.
    Combination {
        /// The columns of categories.
        columns: Vec<u32>,
        /// The combinations that are its categories, ascending. A key has a digit for each column, the
        /// first being the highest. The digit is the code, and its base is the number of codes.
        keys: Vec<u64>,
    },
    /// A part of a date, in UTC.
    DatePart {
        /// The column of dates.
        column: u32,
        /// Which part.
        part: DatePart,
    },
    /// 1 if a text has a word, and otherwise 0.
    Word {
        /// The column of text.
        column: u32,
        /// The word, in lower case.
        word: String,
    },
}

/// An operation on two numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Derived {
    /// The keys of a combination lie below this, so that a float holds them exactly.
    pub const KEY_LIMIT: u64 = 1 << 53;
    /// See [`Derived::rounded`]. This is Veltkamp's constant for dropping 21 of a float's 53 bits.
    pub const ROUNDING_FACTOR: f64 = ((1 << 21) + 1) as f64;

    /// The caller's columns that it is computed from.
    pub fn sources(&self) -> &[u32] {
        match self {
            Self::Arithmetic { columns, .. } | Self::Relative { columns, .. } => columns,
            Self::Oblique { columns, .. } | Self::Combination { columns, .. } => columns,
            Self::DatePart { column, .. } | Self::Word { column, .. } => {
                std::slice::from_ref(column)
            }
        }
    }

    /// A computed number, rounded to 32 significant bits. Infinity, as from a division by zero,
    /// becomes missing.
    ///
    /// Without rounding, 0.3 - 0.1 would differ from 0.4 - 0.2, and a tree could split between
    /// them. Its predictions would then depend on the last digit of the caller's numbers.
    #[inline]
    pub fn rounded(value: f64) -> f64 {
        let scaled = value * Self::ROUNDING_FACTOR;
        scaled - (scaled - value)
    }

    /// About how many bytes of memory it takes.
    pub(super) fn n_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Relative { means, .. } => size_of_val(&**means),
                Self::Combination { keys, .. } => size_of_val(&**keys),
                _ => 0,
            }
    }
}

impl Schema {
    /// The number of columns that trees can split on: the caller's, and then the derived ones.
    pub fn n_columns(&self) -> usize {
        self.features.len() + self.derived.len()
    }

    /// The derived feature that a column is, unless it is one of the caller's.
    pub fn derived_at(&self, column: usize) -> Option<&Derived> {
        self.derived.get(column.checked_sub(self.features.len())?)
    }

    /// The number of a column's categories, or `None` if it holds something else.
    pub fn n_categories(&self, column: usize) -> Option<usize> {
        match self.derived_at(column) {
            Some(Derived::Combination { keys, .. }) => Some(keys.len()),
            Some(_) => None,
            None => match &self.features[column].kind {
                Kind::Categories(categories) => Some(categories.len()),
                _ => None,
            },
        }
    }

    /// The number of codes that a column is read as, which is 0 unless it holds categories.
    pub fn n_codes(&self, column: usize) -> usize {
        self.n_categories(column).map_or(0, |count| FIRST_CATEGORY + count)
    }
}
