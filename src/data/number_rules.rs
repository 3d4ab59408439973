//! How another library reads a column of numbers, which a converted model must keep.

use serde::{Deserialize, Serialize};

/// What happens to a column's numbers before the trees see them. The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NumberRules {
    /// The numbers in this range, with both its ends, are missing values.
    pub missing_range: Option<[f64; 2]>,
    /// Whether an entry that a sparse matrix leaves out is missing, and not zero.
    pub absent_is_missing: bool,
    /// How a fraction becomes the whole number of a category.
    pub rounding: Option<Rounding>,
}

/// A way to drop a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rounding {
    /// As LightGBM does.
    TowardZero,
    /// To the nearest float32 and then down, as XGBoost does.
    Float32Down,
}

impl NumberRules {
    /// Whether [`NumberRules::apply`] can change a number.
    pub(crate) fn changes_numbers(&self) -> bool {
        self.missing_range.is_some() || self.rounding.is_some()
    }

    /// A number as the trees see it.
    #[inline]
    pub(crate) fn apply(&self, number: f64) -> f64 {
        let is_missing =
            self.missing_range.is_some_and(|[low, high]| (low..=high).contains(&number));
        match self.rounding {
            _ if is_missing => f64::NAN,
            None => number,
            Some(Rounding::TowardZero) => number.trunc(),
            Some(Rounding::Float32Down) => f64::from(number as f32).floor(),
        }
    }
}
