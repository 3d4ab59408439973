//! Sums of integers by group, such as the weight in each leaf.

/// Terms take turns among this many sums for each group. With one, each addition would wait for the
/// one before it wherever neighbours are in the same group.
const SUMS_PER_GROUP: usize = 4;

/// For each of `n_groups` groups, the sum of the terms that name it.
#[inline]
pub fn sum_by_group(n_groups: usize, terms: impl Iterator<Item = (usize, i64)>) -> Vec<i64> {
    let mut sums = vec![[0; SUMS_PER_GROUP]; n_groups];
    terms.enumerate().for_each(|(at, (group, term))| sums[group][at % SUMS_PER_GROUP] += term);
    sums.iter().map(|sums| sums.iter().sum()).collect()
}
