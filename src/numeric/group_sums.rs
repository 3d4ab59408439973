//! Sums of integers by group, such as the weight in each leaf.

/// Terms take turns among this many sums for each group. With one, each addition would wait for the
/// one before it wherever neighbours are in the same group.
const TURNS: usize = 4;

/// For each group, the sums of terms that have `N` parts each.
pub struct GroupSums<const N: usize>(Vec<[[i64; N]; TURNS]>);

impl<const N: usize> GroupSums<N> {
    pub fn new(n_groups: usize) -> Self {
        Self(vec![[[0; N]; TURNS]; n_groups])
    }

    /// Adds each term to the group at the same position. Terms beyond the groups are left out.
    pub fn add_slices(&mut self, groups: &[u32], terms: &[[i64; N]]) {
        let sums = &mut self.0[..];
        let (group_chunks, last_groups) = groups.as_chunks::<TURNS>();
        let (term_chunks, last_terms) = terms[..groups.len()].as_chunks::<TURNS>();
        for (groups, terms) in group_chunks.iter().zip(term_chunks) {
            for turn in 0..TURNS {
                add(&mut sums[groups[turn] as usize][turn], terms[turn]);
            }
        }
        for (&group, &term) in last_groups.iter().zip(last_terms) {
            add(&mut sums[group as usize][0], term);
        }
    }

    pub fn of(&self, group: usize) -> [i64; N] {
        std::array::from_fn(|part| self.0[group].iter().map(|sums| sums[part]).sum())
    }
}

#[inline(always)]
fn add<const N: usize>(sums: &mut [i64; N], term: [i64; N]) {
    *sums = std::array::from_fn(|part| sums[part] + term[part]);
}

/// For each of `n_groups` groups, the sum of the terms that name it.
#[inline]
pub fn sum_by_group(n_groups: usize, terms: impl Iterator<Item = (usize, i64)>) -> Vec<i64> {
    let mut sums = GroupSums::new(n_groups);
    terms.enumerate().for_each(|(at, (group, term))| add(&mut sums.0[group][at % TURNS], [term]));
    (0..n_groups).map(|group| sums.of(group)[0]).collect()
}
