//! Turns a tile of rows into bytes, so that a split is one comparison of many rows at once.

use crate::data::{BoundColumn, RowSelection};
use crate::model::{ByteSet, Input, Rule, Split, Tree};
use crate::numeric::bucketize::{Bucketizer, MAX_THRESHOLDS};
use crate::numeric::simd::vectorized;
use fearless_simd::{i8x64, mask8x64, prelude::*, u8x16, u8x64};
use std::collections::BTreeMap;

/// The rows that are predicted together.
pub const TILE: usize = 256;
/// The rows in one vector.
pub const WIDTH: usize = 64;

/// One byte for each row of a tile.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Bytes(pub [[i8; WIDTH]; TILE / WIDTH]);

/// A split, as a question about one slot of bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct Question {
    pub slot: u32,
    /// Greater bytes go right. They are signed, since that is what CPUs compare.
    pub above: i8,
    /// The number of the set that goes right instead, plus one.
    set: u32,
}

impl Question {
    /// Sends every row left.
    pub const NEVER: Self = Self { slot: 0, above: i8::MAX, set: 0 };

    /// The greatest byte that goes left, unless the question is about a set.
    pub fn threshold(self) -> Option<i8> {
        (self.set == 0).then_some(self.above)
    }
}

/// One ladder of an input, or its groups, and the slots that it fills.
struct Feed {
    ladder: Option<Bucketizer>,
    /// The slot with missing values lowest, and the one with them highest.
    slots: [Option<u32>; 2],
}

#[derive(Default)]
struct InputFeeds {
    thresholds: Vec<f64>,
    /// The groups, then a ladder for every [`MAX_THRESHOLDS`] thresholds.
    feeds: Vec<Feed>,
}

#[derive(Default)]
pub struct Encoder {
    inputs: BTreeMap<u32, InputFeeds>,
    /// Each set as two tables, indexed by the low half of a byte, with a bit for each high half.
    sets: Vec<[[u8; 16]; 2]>,
    set_numbers: std::collections::HashMap<ByteSet, u32>,
    pub n_slots: usize,
}

impl Encoder {
    pub fn new(trees: &[Tree]) -> Self {
        let mut encoder = Self::default();
        for split in trees.iter().flat_map(|tree| &tree.splits) {
            let input = encoder.inputs.entry(split.input).or_default();
            if let Rule::Threshold { threshold, .. } = split.rule {
                input.thresholds.push(threshold);
            }
        }
        for InputFeeds { thresholds, feeds } in encoder.inputs.values_mut() {
            thresholds.sort_unstable_by(f64::total_cmp);
            thresholds.dedup();
            let ladders =
                thresholds.chunks(MAX_THRESHOLDS).map(|rungs| Some(Bucketizer::new(rungs)));
            *feeds = [None]
                .into_iter()
                .chain(ladders)
                .map(|ladder| Feed { ladder, slots: [None; 2] })
                .collect();
        }
        encoder
    }

    /// The question for a split of the trees that the encoder was made for.
    pub fn question(&mut self, split: &Split) -> Question {
        let input = self.inputs.get_mut(&split.input).expect("every split was seen");
        let (feed, missing_right, above, set) = match &split.rule {
            &Rule::Threshold { threshold, missing_right } => {
                let rank = input.thresholds.partition_point(|&other| other < threshold);
                (
                    1 + rank / MAX_THRESHOLDS,
                    missing_right,
                    (rank % MAX_THRESHOLDS) as u8 + u8::from(!missing_right),
                    0,
                )
            }
            Rule::Groups(set) => {
                let number = *self.set_numbers.entry(**set).or_insert_with(|| {
                    let bits = |half: u8, low: u8| {
                        (0..8).fold(0, |bits, high| {
                            bits | u8::from(set.contains(half << 7 | high << 4 | low)) << high
                        })
                    };
                    self.sets
                        .push([0, 1].map(|half| std::array::from_fn(|low| bits(half, low as u8))));
                    self.sets.len() as u32
                });
                (0, false, 0, number)
            }
        };
        let slot = *input.feeds[feed].slots[usize::from(missing_right)].get_or_insert_with(|| {
            self.n_slots += 1;
            self.n_slots as u32 - 1
        });
        Question { slot, above: (above ^ 0x80) as i8, set }
    }

    /// Fills the slots for a tile of rows.
    pub fn encode(
        &self,
        inputs: &[Input],
        sources: &[BoundColumn],
        rows: std::ops::Range<usize>,
        slots: &mut [Bytes],
    ) {
        let (mut values, mut ranks) = ([0.0; TILE], [0; TILE]);
        let values = &mut values[..rows.len()];
        for (&input, InputFeeds { feeds, .. }) in &self.inputs {
            inputs[input as usize].read(sources, RowSelection::Range(rows.clone()), values);
            for feed in feeds.iter().filter(|feed| feed.slots != [None; 2]) {
                let sign = match &feed.ladder {
                    Some(ladder) => {
                        ladder.rank(values, &mut ranks);
                        0x80
                    }
                    None => {
                        ranks
                            .iter_mut()
                            .zip(&*values)
                            .for_each(|(rank, &group)| *rank = group as u8);
                        0
                    }
                };
                // Missing values have rank 0, so taking 1 off wraps them to the top.
                for (slot, shift) in
                    feed.slots.iter().zip(0..).filter_map(|(slot, shift)| Some(((*slot)?, shift)))
                {
                    let bytes = slots[slot as usize].0.as_flattened_mut();
                    vectorized!(
                        bytes.iter_mut().zip(ranks).for_each(
                            |(byte, rank)| *byte = (rank.wrapping_sub(shift) ^ sign) as i8
                        )
                    );
                }
            }
        }
    }

    #[inline(always)]
    pub fn goes_right(&self, question: Question, byte: i8) -> bool {
        match question.set.checked_sub(1) {
            None => byte > question.above,
            Some(set) => {
                self.sets[set as usize][usize::from(byte < 0)][byte as usize % 16]
                    >> (byte as u8 / 16 % 8)
                    & 1
                    == 1
            }
        }
    }

    /// Visits each vector of a tile's first `n_vectors` with the rows in it that go right.
    #[inline(always)]
    pub fn ask<S: Simd>(
        &self,
        simd: S,
        question: Question,
        slots: &[Bytes],
        n_vectors: usize,
        mut visit: impl FnMut(usize, mask8x64<S>),
    ) {
        // A fixed count with a test inside unrolls, which keeps the visitor's vectors in registers.
        let vectors = slots[question.slot as usize].0.iter().enumerate();
        let Some(set) = question.set.checked_sub(1) else {
            let above = i8x64::splat(simd, question.above);
            for (at, bytes) in vectors {
                if at < n_vectors {
                    visit(at, i8x64::load_array_ref(simd, bytes).simd_gt(above));
                }
            }
            return;
        };
        let [lower, upper] = self.sets[set as usize];
        let (lower, upper) = (
            u8x64::block_splat(u8x16::load_array(simd, lower)),
            u8x64::block_splat(u8x16::load_array(simd, upper)),
        );
        let bits = u8x64::block_splat(u8x16::load_array(
            simd,
            [1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128],
        ));
        for (at, bytes) in vectors {
            let signed = i8x64::load_array_ref(simd, bytes);
            let (low, high) = (signed.cast_unsigned() & 15, signed.cast_unsigned() >> 4);
            let members = signed
                .simd_lt(0)
                .select(upper.swizzle_dyn_within_blocks(low), lower.swizzle_dyn_within_blocks(low));
            let bit = bits.swizzle_dyn_within_blocks(high);
            visit(at, (members & bit).simd_eq(bit));
        }
    }
}
