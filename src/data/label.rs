//! The values that name classes and categories.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::cmp::Ordering;

/// A class label or a category.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Label {
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Label {
    /// From here on, a float cannot hold every whole number.
    pub(crate) const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

    /// The form in which categories are compared, so that `true`, `1` and `1.0` are the same.
    pub(crate) fn canonical(&self) -> Cow<'_, Self> {
        match *self {
            Self::Bool(flag) => Cow::Owned(Self::Int(flag.into())),
            Self::Float(number) if number as i128 as f64 == number => {
                Cow::Owned(Self::Int(number as i128))
            }
            _ => Cow::Borrowed(self),
        }
    }

    /// The label as a number, unless it is text.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Bool(flag) => Some(flag.into()),
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Text(_) | Self::Bytes(_) => None,
        }
    }

    /// The label as text, if it is text or the bytes of UTF-8 text.
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Bytes(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// Whether this is an integer that reading as a float would merge with its neighbours. A float
    /// beyond 64 bits, such as 1e30, was never an integer and does not count.
    pub(crate) fn is_huge_integer(&self) -> bool {
        let Self::Int(number) = *self else { return false };
        (1 << 53..=1 << 64).contains(&number.unsigned_abs()) || number as f64 as i128 != number
    }

    /// A total order: by type, then by value.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        let rank = |label: &Self| match label {
            Self::Bool(_) => 0,
            Self::Int(_) => 1,
            Self::Float(_) => 2,
            Self::Text(_) => 3,
            Self::Bytes(_) => 4,
        };
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            _ => rank(self).cmp(&rank(other)),
        }
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(formatter),
            Self::Int(number) => number.fmt(formatter),
            Self::Float(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).fmt(formatter),
        }
    }
}

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
