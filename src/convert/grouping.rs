//! Puts a column's categories into groups, so that any number of them fit splits on a byte.
//!
//! Categories share a group if each of some splits sends them the same way. When the next split
//! would need too many groups, a new grouping starts.

use crate::memory;
use crate::model::ByteSet;
use crate::parallel::check_interrupt;

const MAX_GROUPS: usize = 256;

/// The groups that serve some consecutive sets of category codes.
pub struct Grouping {
    /// The group of each code.
    pub groups: Vec<u8>,
    /// The sets, as sets of groups.
    pub sets: Vec<ByteSet>,
}

/// Groupings that serve all the sets, in their order. No set may list a code twice.
pub fn group_categories(n_codes: usize, mut sets: &[Vec<u32>]) -> Vec<Grouping> {
    let mut groupings = Vec::new();
    while !sets.is_empty() {
        check_interrupt();
        let mut groups = memory::zeroed(n_codes);
        let mut sizes = vec![n_codes];
        // The first set makes at most two groups, so it always fits.
        let n_served = sets.iter().take_while(|set| refine(&mut groups, &mut sizes, set)).count();
        let (served, rest) = sets.split_at(n_served);
        let as_groups = |set: &Vec<u32>| set.iter().map(|&code| groups[code as usize]).collect();
        groupings.push(Grouping { sets: memory::collect(served.iter().map(as_groups)), groups });
        sets = rest;
    }
    groupings
}

/// Divides each group that lies partly in the set. If that makes too many, this changes nothing and
/// returns false.
fn refine(groups: &mut [u8], sizes: &mut Vec<usize>, set: &[u32]) -> bool {
    let mut n_inside = vec![0; sizes.len()];
    set.iter().for_each(|&code| n_inside[usize::from(groups[code as usize])] += 1);
    let divided: Vec<usize> =
        (0..sizes.len()).filter(|&group| (1..sizes[group]).contains(&n_inside[group])).collect();
    if sizes.len() + divided.len() > MAX_GROUPS {
        return false;
    }
    let mut successors: [u8; MAX_GROUPS] = std::array::from_fn(|group| group as u8);
    for group in divided {
        successors[group] = sizes.len() as u8;
        sizes[group] -= n_inside[group];
        sizes.push(n_inside[group]);
    }
    for &code in set {
        groups[code as usize] = successors[usize::from(groups[code as usize])];
    }
    true
}
