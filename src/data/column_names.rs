//! Finds a model's features among a table's columns by their names.

use super::category_match::fold;
use super::{Schema, Table};
use crate::error::{Result, ensure};
use std::collections::HashMap;

impl Schema {
    /// The positions of the columns that the model needs, among columns of these names. They are in
    /// ascending order. `None` if the model takes these columns by position.
    pub fn needed_columns(&self, names: &[String]) -> Result<Option<Vec<usize>>> {
        let Some(expected) = self.names() else { return Ok(None) };
        let Some(positions) = find_names(&expected, names) else { return Ok(None) };
        if positions.contains(&None) {
            check_same_names(&expected, names, &positions)?;
        }
        let mut needed: Vec<usize> = positions.into_iter().flatten().collect();
        needed.sort_unstable();
        Ok(Some(needed))
    }

    /// Each feature's position in the table. `None` if the columns are taken in their order.
    pub(super) fn positions_by_name(&self, table: &Table) -> Result<Option<Vec<usize>>> {
        let Some(found) = table.names() else { return Ok(None) };
        let Some(expected) = self.names() else { return Ok(None) };
        if found == expected {
            return Ok(None);
        }
        let Some(positions) = find_names(&expected, found) else { return Ok(None) };
        check_same_names(&expected, found, &positions)?;
        Ok(positions.into_iter().collect())
    }
}

/// The position of each expected name among those found. `None` if those are no real names.
fn find_names(expected: &[&str], found: &[String]) -> Option<Vec<Option<usize>>> {
    let mut unclaimed: HashMap<&str, usize> = found.iter().map(String::as_str).zip(0..).collect();
    let mut positions: Vec<Option<usize>> =
        expected.iter().map(|name| unclaimed.remove(name)).collect();

    // A frame made from an array is labelled 0, 1, 2 and so on. Those labels count as names only
    // if training had some of them too.
    let has_default_labels =
        found.iter().enumerate().all(|(position, name)| *name == position.to_string());
    if has_default_labels && positions.iter().all(Option::is_none) {
        return None;
    }

    // The names that are left match if they differ only in case or outer spaces, one to one. An
    // underscore also matches a space, since LightGBM stores its names that way.
    let fold = |name: &str| fold(&name.replace('_', " "));
    let mut by_folded_name: HashMap<String, (Vec<usize>, Vec<usize>)> = HashMap::new();
    for (feature, name) in expected.iter().enumerate().filter(|&(at, _)| positions[at].is_none()) {
        by_folded_name.entry(fold(name)).or_default().0.push(feature);
    }
    for (name, column) in unclaimed {
        by_folded_name.entry(fold(name)).or_default().1.push(column);
    }
    for (features, columns) in by_folded_name.into_values() {
        if let (&[feature], &[column]) = (&features[..], &columns[..]) {
            positions[feature] = Some(column);
        }
    }
    Some(positions)
}

fn check_same_names(
    expected: &[&str],
    found: &[String],
    positions: &[Option<usize>],
) -> Result<()> {
    let mut is_claimed = vec![false; found.len()];
    for &position in positions.iter().flatten() {
        is_claimed[position] = true;
    }
    let missing: Vec<_> = (expected.iter().zip(positions))
        .filter_map(|(name, position)| position.is_none().then_some(name))
        .collect();
    let unexpected: Vec<_> = (found.iter().zip(is_claimed))
        .filter_map(|(name, is_claimed)| (!is_claimed).then_some(name))
        .collect();
    ensure!(
        missing.is_empty() && unexpected.is_empty(),
        "the feature names of X differ from those in training: missing {missing:?}, unexpected {unexpected:?}"
    );
    Ok(())
}
