//! Removes what derived features have added to a model and its trees do not use.

#[cfg(test)]
mod tests;

use super::Ensemble;
use crate::data::{Derived, FIRST_CATEGORY, UNSEEN_CODE};
use std::collections::BTreeSet;

impl Ensemble {
    /// Drops the derived features and their inputs that no split uses, and the texts that the model
    /// need not remember. No prediction changes.
    pub(crate) fn prune_derived(&mut self) {
        let is_word = |derived: &Derived| matches!(derived, Derived::Word { .. });
        let mut text_columns = self.sources_of(is_word);
        let n_features = self.schema.features.len() as u32;
        self.drop_unused_inputs(|column| column >= n_features);
        self.drop_derived_without_inputs();

        // Combinations and means go by a column's codes, which must then stay as they are.
        text_columns = &text_columns - &self.sources_of(|derived| !is_word(derived));
        self.drop_unused_inputs(|column| text_columns.contains(&column));
        for column in text_columns {
            self.forget_texts(column);
        }
    }

    /// The caller's columns that some of the derived features read.
    fn sources_of(&self, is_chosen: impl Fn(&Derived) -> bool) -> BTreeSet<u32> {
        let chosen = self.schema.derived.iter().filter(|derived| is_chosen(derived));
        chosen.flat_map(Derived::sources).copied().collect()
    }

    /// Drops the inputs that no split uses, of the columns that `may_drop` accepts.
    fn drop_unused_inputs(&mut self, may_drop: impl Fn(u32) -> bool) {
        let mut is_kept: Vec<bool> =
            self.inputs.iter().map(|input| !may_drop(input.column)).collect();
        for split in self.trees.iter().flat_map(|tree| &tree.splits) {
            is_kept[split.input as usize] = true;
        }
        retain(&mut self.inputs, &is_kept);
        let positions = new_positions(&is_kept);
        for split in self.trees.iter_mut().flat_map(|tree| &mut tree.splits) {
            split.input = positions[split.input as usize];
        }
    }

    fn drop_derived_without_inputs(&mut self) {
        let n_features = self.schema.features.len();
        let mut is_kept = vec![true; n_features];
        is_kept.resize(self.schema.n_columns(), false);
        for input in &self.inputs {
            is_kept[input.column as usize] = true;
        }
        retain(&mut self.schema.derived, &is_kept[n_features..]);
        let positions = new_positions(&is_kept);
        for input in &mut self.inputs {
            input.column = positions[input.column as usize];
        }
    }

    /// Drops the categories of a column of text that all its inputs treat as they do an unseen one.
    fn forget_texts(&mut self, column: u32) {
        let inputs = self.inputs.iter_mut().filter(|input| input.column == column);
        let tables: Vec<&mut Vec<f64>> = inputs.map(|input| &mut input.table).collect();
        let feature = &mut self.schema.features[column as usize];
        let is_needed = |position: usize| {
            let code = FIRST_CATEGORY + position;
            tables.iter().any(|table| table[code].to_bits() != table[UNSEEN_CODE].to_bits())
        };
        let mut is_kept = vec![true; FIRST_CATEGORY];
        is_kept.extend(feature.keep_texts(is_needed));
        for table in tables {
            retain(table, &is_kept);
        }
    }
}

fn retain<T>(items: &mut Vec<T>, is_kept: &[bool]) {
    let mut is_kept = is_kept.iter();
    items.retain(|_| is_kept.next() == Some(&true));
    items.shrink_to_fit();
}

/// For each item, the number of items before it that are kept.
fn new_positions(is_kept: &[bool]) -> Vec<u32> {
    let mut n_kept = 0;
    let position = |&is_kept: &bool| {
        let position = n_kept;
        n_kept += u32::from(is_kept);
        position
    };
    is_kept.iter().map(position).collect()
}
