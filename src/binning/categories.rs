//! Categories as groups that fit a byte.

use crate::data::FIRST_CATEGORY;

const MAX_GROUPS: usize = 256;
/// Up to this many categories, even one seen once keeps its own group.
const FEW_CATEGORIES: usize = 32;
/// Among more, lighter ones share a group: trees would only memorise their rows.
const LEAST_WEIGHT: f64 = 5.0;

/// The group of each category code, given the weight of each. Missing and unseen values keep the
/// first two groups, the heaviest categories get one each, and any others share the last.
pub fn groups(weights: &[f64]) -> Vec<f64> {
    let mut own: Vec<usize> = (FIRST_CATEGORY..weights.len()).collect();
    if own.len() > FEW_CATEGORIES {
        own.retain(|&code| weights[code] >= LEAST_WEIGHT);
    }
    own.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    own.truncate(MAX_GROUPS - FIRST_CATEGORY - 1);
    let mut table = vec![(FIRST_CATEGORY + own.len()) as f64; weights.len()];
    for (group, code) in (0..FIRST_CATEGORY).chain(own).enumerate() {
        table[code] = group as f64;
    }
    table
}
