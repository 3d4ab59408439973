//! The kernel that takes a tile of encoded rows through one tree, without branches.
//!
//! Each row gets an *exit*: the number of the node at which it leaves the tree's program. The kernel
//! finds the set of rows for each bit of that number, and never looks at a single row.

use super::encode::SetSplit;
use super::row_sets::{BYTE_BITS, RowBytes, RowSet, transpose};
use fearless_simd::{prelude::*, u64x8};

/// A general program has at most this many boundaries, with the two outer ones.
pub const MAX_BOUNDARIES: usize = 1 << 11;

/// The rows' exits: the low bytes, and then the high ones.
pub type Exits = [RowBytes; 2];
/// For each boundary of a general program, the rows that exit to the right of it.
pub type Boundaries = [RowSet; MAX_BOUNDARIES];

/// How to find each row's exit from a tree.
pub enum TreeProgram {
    /// The exit has one bit for each distinct split, as in CatBoost's symmetric trees.
    Symmetric(Vec<SetSplit>),
    /// Each split is the boundary between two neighbouring exits. They are listed parents first.
    General(Vec<Boundary>),
}

/// A split of a general program. Boundaries are numbered from left to right, starting at 1. To the
/// right of boundary 0 lie all rows, and to the right of the last one none.
#[derive(Clone, Copy)]
pub struct Boundary {
    pub split: SetSplit,
    pub number: u16,
    /// The boundaries between which the split's subtree lies.
    pub outer: [u16; 2],
}

/// The number that a general program gives the exit with this many others to its left. It is a Gray
/// code, in which crossing a boundary flips one bit.
pub fn exit_number(position: usize) -> usize {
    position ^ (position >> 1)
}

impl TreeProgram {
    /// The number of bits in an exit.
    pub fn n_bits(&self) -> usize {
        match self {
            Self::Symmetric(splits) => splits.len(),
            Self::General(splits) => splits.len().bit_width() as usize,
        }
    }

    /// The memory that it takes.
    pub fn n_bytes(&self) -> usize {
        match self {
            Self::Symmetric(splits) => size_of_val(&**splits),
            Self::General(splits) => size_of_val(&**splits),
        }
    }

    /// Writes the rows' exits. The high bytes are written only if some are not zero.
    #[inline(always)]
    pub fn run<S: Simd>(
        &self,
        simd: S,
        sets: &[RowSet],
        scratch: &mut Boundaries,
        exits: &mut Exits,
    ) {
        let n_bits = self.n_bits();
        let exits = &mut exits[..n_bits.div_ceil(BYTE_BITS).max(1)];
        for bytes in &mut *exits {
            *bytes = [RowSet::NONE; BYTE_BITS];
        }
        let bits = exits.as_flattened_mut();
        match self {
            Self::Symmetric(splits) => {
                for (bit, split) in bits.iter_mut().zip(splits) {
                    *bit = RowSet::of(split.goes_right(simd, sets));
                }
            }
            Self::General(splits) => {
                write_boundaries(simd, splits, sets, scratch);
                write_gray_code(simd, &scratch[..=splits.len()], bits);
            }
        }
        for bytes in exits {
            transpose(simd, bytes);
        }
    }
}

/// A row exits to the right of a split if it does so for the whole subtree, or if it is in that
/// subtree and goes right there.
#[inline(always)]
fn write_boundaries<S: Simd>(
    simd: S,
    splits: &[Boundary],
    sets: &[RowSet],
    right_of: &mut Boundaries,
) {
    // The remainder changes nothing, but it spares a bounds check.
    let at = |number: u16| usize::from(number) % MAX_BOUNDARIES;
    right_of[0] = RowSet::ALL;
    right_of[splits.len() + 1] = RowSet::NONE;
    for &Boundary { split, number, outer: [left, right] } in splits {
        let goes_right = right_of[at(left)].load(simd) & split.goes_right(simd, sets);
        right_of[at(number)] = RowSet::of(right_of[at(right)].load(simd) | goes_right);
    }
}

/// Crossing a boundary flips the bit of the exit that is the lowest set one in the boundary's number.
/// `bits` must start empty.
#[inline(always)]
fn write_gray_code<S: Simd>(simd: S, right_of: &[RowSet], bits: &mut [RowSet]) {
    const GROUP: usize = 8;
    const GROUP_BITS: usize = 3;
    let mut low_bits = [u64x8::splat(simd, 0); GROUP_BITS];
    // Within each group of boundaries the pattern is the same, so the low bits stay in registers.
    let (groups, rest) = right_of[1..].as_chunks::<GROUP>();
    for (number, group) in (1usize..).zip(groups) {
        for offset in 1..GROUP {
            low_bits[offset.trailing_zeros() as usize] ^= group[offset - 1].load(simd);
        }
        let bit = &mut bits[GROUP_BITS + number.trailing_zeros() as usize];
        *bit = RowSet::of(bit.load(simd) ^ group[GROUP - 1].load(simd));
    }
    for offset in 1..GROUP {
        if let Some(rows) = rest.get(offset - 1) {
            low_bits[offset.trailing_zeros() as usize] ^= rows.load(simd);
        }
    }
    for (position, &rows) in low_bits.iter().enumerate() {
        bits[position] = RowSet::of(rows);
    }
}
