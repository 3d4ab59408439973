//! Another library's column, and its translation into a [`Feature`] and category codes.

use super::CategorySplit;
use crate::data::{FIRST_CATEGORY, Feature, Kind, Label, NumberRules, UNSEEN_CODE};
use std::collections::{BTreeSet, HashMap};

/// No categorical split lists this number, so it goes the way of every other that is not listed.
const UNLISTED: f64 = -1.0;

/// One of the caller's columns, as the other library knows it.
pub struct SourceColumn {
    pub name: Option<String>,
    /// If the library replaces each category by its position in a list, this is the list. It takes
    /// any other category for a missing value. With an empty list, the column may hold anything.
    pub categories: Option<Vec<Label>>,
    /// These apply to the numbers that the library's trees get, which may be such positions.
    pub rules: NumberRules,
}

impl SourceColumn {
    /// The feature, and for each of its category codes the number that the library's trees see.
    pub(super) fn into_feature(self, splits: &[CategorySplit]) -> (Feature, Vec<f64>) {
        let mut feature = Feature::new(self.name, Kind::Number);
        let mut table = vec![f64::NAN; FIRST_CATEGORY];
        let mut numbered: Vec<(Label, f64)> = if let Some(categories) = self.categories {
            if categories.is_empty() {
                feature.kind = Kind::Empty;
                return (feature, Vec::new());
            }
            let number = |position: usize| self.rules.apply(position as f64);
            let labels = categories.iter().map(|label| label.canonical().into_owned());
            labels.zip((0..).map(number)).collect()
        } else if splits.is_empty() {
            feature.number_rules = NumberRules { rounding: None, ..self.rules };
            return (feature, Vec::new());
        } else {
            // The caller's numbers are the categories, and only those that a split lists are known.
            feature.number_rules = self.rules;
            table[UNSEEN_CODE] = UNLISTED;
            let listed: BTreeSet<u32> =
                splits.iter().flat_map(|split| split.right).copied().collect();
            listed.into_iter().map(|number| (Label::Int(number.into()), number.into())).collect()
        };
        numbered.sort_by(|a, b| a.0.order(&b.0));
        table.extend(numbered.iter().map(|&(_, number)| number));
        feature.kind = Kind::Categories(numbered.into_iter().map(|(label, _)| label).collect());
        (feature, table)
    }
}

/// A column's category codes, by the numbers that the library's trees see for them.
pub struct Codes {
    of_numbers: HashMap<u32, u32>,
    missing: Vec<u32>,
}

impl Codes {
    /// Takes the number of each code.
    pub fn new(table: &[f64]) -> Self {
        let coded = || table.iter().zip(0..);
        let listed = coded().filter(|&(&number, _)| number >= 0.0);
        Self {
            of_numbers: listed.map(|(&number, code)| (number as u32, code)).collect(),
            missing: coded().filter(|(number, _)| number.is_nan()).map(|(_, code)| code).collect(),
        }
    }

    /// The codes that a split sends right, each of them once.
    pub(super) fn on_the_right(&self, split: &CategorySplit) -> Vec<u32> {
        let listed = split.right.iter().filter_map(|number| self.of_numbers.get(number));
        let missing = self.missing.iter().filter(|_| split.missing_right);
        let mut codes: Vec<u32> = listed.chain(missing).copied().collect();
        codes.sort_unstable();
        codes.dedup();
        codes
    }
}
