//! The SIMD kernels that take a tile of encoded rows through one tree, without branches.
//!
//! Each row gets an exit: a byte that numbers the node at which it leaves the tree's program.
//! As a vector, a comparison is -1 in the rows where it holds, so subtracting it adds 1 to those.

use super::encode::{ByteEncoder, ByteSplit, ShuffleSet, TileColumn};
use super::{TILE_ROWS, VECTOR_ROWS};
use crate::numeric::simd::inlined;
use fearless_simd::{i8x64, mask8x64, prelude::*, u8x16, u8x64};

/// The number of splits in three full levels.
pub const BLOCK_SPLITS: usize = 7;
/// For each value of a byte's high four bits, the bit of a [`ShuffleSet`]'s entry that it picks.
const ENTRY_BITS: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128];

/// How to find each row's exit from a tree.
pub enum TreeProgram {
    /// The exit is the encoded byte itself. This serves the sum of all stumps on one byte column.
    StepFunction { byte_column: u32 },
    /// The exit has one bit for each distinct split, as in CatBoost's symmetric trees.
    Symmetric(Vec<ByteSplit>),
    /// Exits are numbered from left to right, and all rows start at 0. A split's jump comes before
    /// the jumps below it, and the blocks at the bottom of the tree come last.
    General { jumps: Vec<Jump>, blocks: Vec<Depth3Block> },
}

/// One split of a general program. Rows at the exit `from`, the leftmost one below the split, move
/// to `to`, the leftmost one on its right side, if they go right.
pub struct Jump {
    pub split: ByteSplit,
    pub from: i8,
    pub to: i8,
}

/// Three full levels of numeric splits, which take fewer instructions together than as jumps.
/// The splits go level by level: 0 is the root, 1 and 2 are its children, and 3 to 6 are theirs.
#[derive(Default)]
pub struct Depth3Block {
    pub byte_columns: [u32; BLOCK_SPLITS],
    pub thresholds: [i8; BLOCK_SPLITS],
    /// The first of its eight exits. The rows that reach the block are at this one.
    pub first_exit: i8,
}

impl TreeProgram {
    /// Writes the exit of each row in the first `n_vectors` vectors of a tile.
    #[inline(always)]
    pub fn run<S: Simd>(
        &self,
        simd: S,
        encoder: &ByteEncoder,
        byte_columns: &[TileColumn],
        n_vectors: usize,
        out: &mut TileColumn,
    ) {
        let mut exits = [i8x64::splat(simd, 0); TILE_ROWS / VECTOR_ROWS];
        match self {
            Self::StepFunction { byte_column } => {
                *out = byte_columns[*byte_column as usize];
                return;
            }
            Self::Symmetric(splits) => {
                for &split in splits {
                    let append_bit = inlined(
                        #[inline(always)]
                        |vector: usize, goes_right: mask8x64<S>| {
                            exits[vector] = exits[vector] + exits[vector] - goes_right.to_vector();
                        },
                    );
                    test_split(simd, encoder, split, byte_columns, n_vectors, append_bit);
                }
            }
            Self::General { jumps, .. } => {
                for jump in jumps {
                    let from = i8x64::splat(simd, jump.from);
                    let to = i8x64::splat(simd, jump.to);
                    let move_rows = inlined(
                        #[inline(always)]
                        |vector: usize, goes_right: mask8x64<S>| {
                            let moves = goes_right & exits[vector].simd_eq(from);
                            exits[vector] = moves.select(to, exits[vector]);
                        },
                    );
                    test_split(simd, encoder, jump.split, byte_columns, n_vectors, move_rows);
                }
            }
        }
        for (exits, out) in exits.iter().zip(&mut out.0) {
            exits.store_array(out);
        }
        if let Self::General { blocks, .. } = self {
            for block in blocks {
                block.run(simd, byte_columns, &mut out.rows_mut()[..n_vectors * VECTOR_ROWS]);
            }
        }
    }
}

/// Tests a split on the first `n_vectors` vectors of a tile, and calls `visit` with the index of
/// each vector and the mask of its rows that go right. A categorical split visits all vectors.
#[inline(always)]
fn test_split<S: Simd>(
    simd: S,
    encoder: &ByteEncoder,
    split: ByteSplit,
    byte_columns: &[TileColumn],
    n_vectors: usize,
    mut visit: impl FnMut(usize, mask8x64<S>),
) {
    // Loops of a constant length unroll, which keeps the visitor's vectors in registers.
    let vectors = byte_columns[split.byte_column as usize].0.iter().enumerate();
    let Some(&ShuffleSet([lower, upper])) = encoder.set_of(split) else {
        let threshold = i8x64::splat(simd, split.threshold);
        for (vector, bytes) in vectors {
            if vector < n_vectors {
                visit(vector, i8x64::load_array_ref(simd, bytes).simd_gt(threshold));
            }
        }
        return;
    };
    let lower = u8x64::block_splat(u8x16::load_array(simd, lower));
    let upper = u8x64::block_splat(u8x16::load_array(simd, upper));
    let entry_bits = u8x64::block_splat(u8x16::load_array(simd, ENTRY_BITS));
    for (vector, bytes) in vectors {
        let bytes = i8x64::load_array_ref(simd, bytes);
        let low_bits = bytes.cast_unsigned() & 15;
        let high_bits = bytes.cast_unsigned() >> 4;
        let entries = bytes.simd_lt(0).select(
            upper.swizzle_dyn_within_blocks(low_bits),
            lower.swizzle_dyn_within_blocks(low_bits),
        );
        let bit = entry_bits.swizzle_dyn_within_blocks(high_bits);
        visit(vector, (entries & bit).simd_eq(bit));
    }
}

impl Depth3Block {
    /// Moves the rows that are at the block's first exit on to their own.
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, byte_columns: &[TileColumn], exits: &mut [i8]) {
        let first_exit = S::i8s::splat(simd, self.first_exit);
        let mut columns = [&byte_columns[0]; BLOCK_SPLITS];
        let mut thresholds = [first_exit; BLOCK_SPLITS];
        for split in 0..BLOCK_SPLITS {
            columns[split] = &byte_columns[self.byte_columns[split] as usize];
            thresholds[split] = S::i8s::splat(simd, self.thresholds[split]);
        }
        for (vector, exits) in exits.chunks_exact_mut(S::i8s::LEN).enumerate() {
            let goes_right = inlined(
                #[inline(always)]
                |split: usize| {
                    let bytes = &columns[split].rows()[vector * S::i8s::LEN..][..S::i8s::LEN];
                    S::i8s::from_slice(simd, bytes).simd_gt(thresholds[split])
                },
            );
            let root = goes_right(0);
            let left = goes_right(1);
            let right = goes_right(2);
            let second_level = root.select(right.to_vector(), left.to_vector());
            let third_level = root.select(
                right.select(goes_right(6).to_vector(), goes_right(5).to_vector()),
                left.select(goes_right(4).to_vector(), goes_right(3).to_vector()),
            );
            let before = S::i8s::from_slice(simd, exits);
            // Going right at the three levels skips four exits, two exits and one exit.
            let skipped = (root.to_vector() & 4) - second_level - second_level - third_level;
            let is_in_block = before.simd_eq(first_exit).to_vector();
            (before + (skipped & is_in_block)).store_slice(exits);
        }
    }
}
