//! Sends consecutive rows down a finished tree by testing every row against every split.
//!
//! That is far more tests than following each row's path, but one vector instruction makes 32 of
//! them, and no row is moved. So it is faster than partitioning, for trees of up to some size.

use super::rule::BinnedRule;
use crate::model::Tree;
use crate::numeric::simd::vectorized;
use crate::parallel::row_chunks;
use std::ops::Range;

/// A chunk's leaves stay in the fastest cache, beside the bins that stream past them.
const CHUNK_ROWS: usize = 16_384;
/// A row's leaf is kept in a byte.
const MAX_LEAVES: usize = 256;
/// A test that reads its bins one at a time costs this many times as much as one with vectors.
const SCALAR_COST: usize = 16;
/// Partitioning takes a row down one level in about the time of this many tests with vectors.
const LEVEL_COST: usize = 40;

/// A tree whose rules are bound to the bins of one sample.
///
/// While rows descend, a node goes by the number of its leftmost leaf. So a row that goes left keeps
/// its number, and ends with that of its own leaf.
pub struct Sweep<'a> {
    /// For each split, parents first: its rule, and the numbers of its left and its right child.
    steps: Vec<(&'a BinnedRule<'a>, [u8; 2])>,
}

impl<'a> Sweep<'a> {
    /// `None` if it is faster to partition the rows, which are `share` of all.
    pub fn new(tree: &Tree, rules: &'a [BinnedRule<'a>], share: f64) -> Option<Self> {
        let cost_of = |rule: &BinnedRule| match rule {
            BinnedRule::Threshold { bins, .. } if bins.stride == 1 => Some(1),
            BinnedRule::Threshold { .. } | BinnedRule::Categories { .. } => Some(SCALAR_COST),
            BinnedRule::Values { .. } => None,
        };
        let cost: usize = rules.iter().map(cost_of).sum::<Option<_>>()?;
        let cost_of_partitioning = share * (LEVEL_COST * tree.n_leaves().ilog2() as usize) as f64;
        if rules.is_empty() || tree.n_leaves() > MAX_LEAVES || cost as f64 > cost_of_partitioning {
            return None;
        }
        let leftmost = tree.fold_subtrees(|leaf| leaf as u8, |[left, _]| left);
        Some(Self { steps: rules.iter().zip(leftmost).collect() })
    }

    /// Writes the leaf of each of these rows.
    pub fn write_leaves(&self, rows: Range<usize>, leaves: &mut [u32]) {
        let [root, _] = self.steps[0].1;
        let mut buffer = [0; CHUNK_ROWS];
        vectorized!(for (rows, leaves) in
            row_chunks(rows, CHUNK_ROWS).zip(leaves.chunks_mut(CHUNK_ROWS))
        {
            let nodes = &mut buffer[..rows.len()];
            nodes.fill(root);
            for &(rule, children) in &self.steps {
                descend(rule, children, rows.start, nodes);
            }
            for (leaf, &node) in leaves.iter_mut().zip(&*nodes) {
                *leaf = node.into();
            }
        })
    }
}

/// Moves the rows that are at one split to its children.
#[inline(always)]
fn descend(rule: &BinnedRule, [left, right]: [u8; 2], first_row: usize, nodes: &mut [u8]) {
    let step = |node: &mut u8, goes_right: bool| {
        *node = if (*node == left) & goes_right { right } else { *node };
    };
    match rule {
        &BinnedRule::Threshold { bins, shift, last_left } => {
            // Vectors compare only signed bytes in one step, so both sides are moved down by 128.
            let shift = shift.wrapping_add(1 << 7);
            let last_left = last_left.wrapping_sub(1 << 7) as i8;
            let goes_right = |bin: u8| bin.wrapping_sub(shift) as i8 > last_left;
            if bins.stride == 1 {
                let rows = nodes.iter_mut().zip(&bins.bytes[first_row..]);
                rows.for_each(|(node, &bin)| step(node, goes_right(bin)));
            } else {
                let rows = nodes.iter_mut().zip(bins.starting_at(first_row));
                rows.for_each(|(node, bin)| step(node, goes_right(bin)));
            }
        }
        BinnedRule::Categories { bins, side_of_bin } => {
            let rows = nodes.iter_mut().zip(bins.starting_at(first_row));
            rows.for_each(|(node, bin)| step(node, side_of_bin[usize::from(bin)] == 1));
        }
        BinnedRule::Values { .. } => unreachable!("a sweep takes only rules on bins"),
    }
}
