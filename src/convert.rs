//! Turns another library's columns and trees into ours.
//!
//! The readers in `python/rboost/_convert/` describe every library's model in the same terms, which
//! are those of this module.

mod column;
mod grouping;
mod tree;

pub use column::SourceColumn;
pub use tree::SourceTree;

use crate::data::Schema;
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Input, Rule, Tree};
use crate::parallel::check_interrupt;
use column::Codes;
use grouping::group_categories;

/// A categorical split that has yet to get its input and its rule.
struct CategorySplit<'a> {
    tree: usize,
    split: usize,
    /// The whole numbers that go right.
    right: &'a [u32],
    missing_right: bool,
}

/// What the trees do with one column.
#[derive(Default)]
struct ColumnUse<'a> {
    has_thresholds: bool,
    category_splits: Vec<CategorySplit<'a>>,
}

/// The parts of an ensemble that say which leaves a row reaches, and what those hold.
///
/// Each column has an input at its own position, which holds the numbers that the library's trees
/// see. Thresholds compare those. The inputs of categorical splits follow.
pub fn convert(
    columns: Vec<SourceColumn>,
    sources: &[SourceTree],
) -> Result<(Schema, Vec<Input>, Vec<Tree>)> {
    let mut uses: Vec<ColumnUse> = columns.iter().map(|_| ColumnUse::default()).collect();
    let mut trees = Vec::new();
    for source in sources {
        check_interrupt();
        trees.push(source.to_tree(trees.len(), &mut uses)?);
    }

    let mut features = Vec::new();
    let mut inputs = Vec::new();
    for ((source, used), column) in columns.into_iter().zip(&uses).zip(0..) {
        ensure!(
            source.categories.is_some() || used.category_splits.is_empty() || !used.has_thresholds,
            "column {column} holds numbers in some trees and categories in others, which cannot be converted"
        );
        let (feature, table) = source.into_feature(&used.category_splits);
        features.push(feature);
        inputs.push(Input { column, table });
    }
    for (column, used) in uses.iter().enumerate() {
        add_category_splits(column, &used.category_splits, &mut inputs, &mut trees);
    }
    Ok((Schema::new(features), inputs, trees))
}

/// Gives one column's categorical splits their rules, and adds the inputs that those test.
fn add_category_splits(
    column: usize,
    splits: &[CategorySplit],
    inputs: &mut Vec<Input>,
    trees: &mut [Tree],
) {
    let codes = Codes::new(&inputs[column].table);
    let sets = memory::collect(splits.iter().map(|split| codes.on_the_right(split)));
    let mut splits = splits.iter();
    for grouping in group_categories(inputs[column].table.len(), &sets) {
        for (right, split) in grouping.sets.into_iter().zip(&mut splits) {
            let split = &mut trees[split.tree].splits[split.split];
            split.input = inputs.len() as u32;
            split.rule = Rule::Groups(Box::new(right));
        }
        let table = memory::collect(grouping.groups.into_iter().map(f64::from));
        inputs.push(Input { column: column as u32, table });
    }
}
