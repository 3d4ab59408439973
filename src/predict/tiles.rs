//! The engine for many rows: each tree's program runs on a tile of bytes, and its values are added.

use super::descent::Descent;
use super::encode::{Bytes, Encoder, Question, TILE, WIDTH};
use super::pieces::pieces;
use super::program::{Program, compile, repeated_questions};
use crate::data::BoundColumn;
use crate::model::{Input, Node, Tree};
use crate::numeric::simd::vectorized;
use fearless_simd::Simd;
use std::collections::BTreeMap;
use std::ops::Range;

/// The values of this many trees are added to a score while it is in a register.
const BUNDLE: usize = 4;

struct Compiled {
    program: Program,
    high_byte: Option<Program>,
    descent: Option<Descent>,
    outputs: Range<usize>,
    /// Where the values start, and how many each output has.
    start: usize,
    n_ends: usize,
}

pub struct Tiler {
    encoder: Encoder,
    /// Runs of trees. Within a run of several, all are shallow and add to one and the same output.
    bundles: Vec<Vec<Compiled>>,
    /// Padded so that any byte can index from any tree's start.
    values: Vec<f64>,
}

/// One thread's buffers.
pub struct Workspace {
    slots: Vec<Bytes>,
    /// The scores of a tile, one output after another.
    pub scores: Vec<[f64; TILE]>,
}

impl Tiler {
    /// With `fold_stumps`, which needs values whose sums are exact, the trees must all be stumps.
    pub fn new(trees: &[Tree], fold_stumps: bool) -> Self {
        let mut tiler =
            Self { encoder: Encoder::new(trees), bundles: Vec::new(), values: Vec::new() };
        let mut steps: BTreeMap<(u32, usize, u32), Vec<f64>> = BTreeMap::new();
        let mut compiled = Vec::new();
        for tree in trees {
            let questions = tiler.questions(tree);
            match questions[..] {
                [question] if fold_stumps => {
                    let sums = steps
                        .entry((tree.first_output, tree.width(), question.slot))
                        .or_insert_with(|| vec![0.0; 256 * tree.width()]);
                    tiler.add_step(tree, question, sums);
                }
                _ if repeated_questions(tree, &questions).is_some() => {
                    compiled.push(tiler.compile(tree))
                }
                _ => compiled.extend(pieces(tree).iter().map(|piece| tiler.compile(piece))),
            }
        }
        for ((first, width, slot), sums) in steps {
            let outputs = first as usize..first as usize + width;
            compiled.push(Compiled {
                program: Program::Slot(slot),
                high_byte: None,
                descent: None,
                outputs,
                start: tiler.values.len(),
                n_ends: 256,
            });
            tiler.values.extend(sums);
        }
        tiler.values.extend([0.0; 256]);
        // Sums of different outputs do not meet, so trees of one output can be drawn together.
        if compiled.iter().all(|tree| tree.outputs.len() == 1) {
            compiled.sort_by_key(|tree| tree.outputs.start);
        }
        let is_plain = |tree: &Compiled| {
            tree.descent.is_none() && tree.high_byte.is_none() && tree.outputs.len() == 1
        };
        for tree in compiled {
            match tiler.bundles.last_mut() {
                Some(last)
                    if last.len() < BUNDLE
                        && is_plain(&last[0])
                        && is_plain(&tree)
                        && last[0].outputs == tree.outputs =>
                {
                    last.push(tree)
                }
                _ => tiler.bundles.push(vec![tree]),
            }
        }
        tiler
    }

    /// Adds a stump to the step function of its slot.
    fn add_step(&self, stump: &Tree, question: Question, sums: &mut [f64]) {
        for byte in 0..=255u8 {
            let Node::Leaf(leaf) = stump.splits[0].children
                [usize::from(self.encoder.goes_right(question, byte as i8))]
            else {
                continue;
            };
            sums[usize::from(byte)..]
                .iter_mut()
                .step_by(256)
                .zip(stump.leaf_values(leaf as usize))
                .for_each(|(sum, value)| *sum += value);
        }
    }

    fn questions(&mut self, tree: &Tree) -> Vec<Question> {
        tree.splits.iter().map(|split| self.encoder.question(split)).collect()
    }

    fn compile(&mut self, tree: &Tree) -> Compiled {
        let questions = &self.questions(tree);
        let (program, high_byte, ends) = compile(tree, questions);
        let leaves: Option<Vec<u32>> = ends
            .iter()
            .map(|end| if let Node::Leaf(leaf) = *end { Some(leaf) } else { None })
            .collect();
        let (descent, leaves) = leaves.map(|leaves| (None, leaves)).unwrap_or_else(|| {
            let (descent, leaves) = Descent::new(tree, questions, &ends);
            (Some(descent), leaves)
        });
        let start = self.values.len();
        for output in 0..tree.width() {
            self.values.extend(leaves.iter().map(|&leaf| tree.leaf_values(leaf as usize)[output]));
        }
        let first = tree.first_output as usize;
        Compiled {
            program,
            high_byte,
            descent,
            outputs: first..first + tree.width(),
            start,
            n_ends: leaves.len(),
        }
    }

    pub fn workspace(&self, n_outputs: usize) -> Workspace {
        Workspace {
            slots: bytemuck::zeroed_vec(self.encoder.n_slots),
            scores: vec![[0.0; TILE]; n_outputs],
        }
    }

    /// Adds every tree's values for a tile of rows to the workspace's scores.
    pub fn add_tile(
        &self,
        inputs: &[Input],
        sources: &[BoundColumn],
        rows: Range<usize>,
        space: &mut Workspace,
    ) {
        self.encoder.encode(inputs, sources, rows.clone(), &mut space.slots);
        // A constant length lets the common, full tile unroll.
        vectorized!(simd => if rows.len() == TILE { self.add_trees(simd, TILE, space) } else { self.add_trees(simd, rows.len(), space) })
    }

    #[inline(always)]
    fn table(&self, tree: &Compiled, output: usize) -> &[f64; 256] {
        self.values[tree.start + output * tree.n_ends..]
            .first_chunk()
            .expect("the values are padded")
    }

    #[inline(always)]
    fn add_trees<S: Simd>(
        &self,
        simd: S,
        n_rows: usize,
        Workspace { slots, scores }: &mut Workspace,
    ) {
        let mut ends: [Bytes; BUNDLE] = bytemuck::Zeroable::zeroed();
        for bundle in &self.bundles {
            for (tree, ends) in bundle.iter().zip(&mut ends) {
                tree.program.run(simd, &self.encoder, slots, n_rows.div_ceil(WIDTH), ends);
            }
            let ends: &[[u8; TILE]; BUNDLE] = bytemuck::cast_ref(&ends);
            if let [a, b, c, d] = &bundle[..] {
                let tables =
                    [self.table(a, 0), self.table(b, 0), self.table(c, 0), self.table(d, 0)];
                for (row, score) in scores[a.outputs.start][..n_rows].iter_mut().enumerate() {
                    *score = tables
                        .iter()
                        .zip(ends)
                        .fold(*score, |sum, (table, ends)| sum + table[usize::from(ends[row])]);
                }
                continue;
            }
            for (tree, ends) in bundle.iter().zip(ends) {
                let outputs = scores[tree.outputs.clone()]
                    .iter_mut()
                    .map(|scores| &mut scores[..n_rows])
                    .enumerate();
                let mut leaves = tree
                    .descent
                    .as_ref()
                    .map(|descent| descent.walk(&self.encoder, slots, ends, n_rows));
                if let Some(program) = &tree.high_byte {
                    let mut high: Bytes = bytemuck::Zeroable::zeroed();
                    program.run(simd, &self.encoder, slots, n_rows.div_ceil(WIDTH), &mut high);
                    for ((leaf, &high), &low) in
                        leaves.insert([0; TILE]).iter_mut().zip(high.0.as_flattened()).zip(ends)
                    {
                        *leaf = u32::from(high as u8) << 8 | u32::from(low);
                    }
                }
                if let Some(leaves) = &leaves {
                    for (output, scores) in outputs {
                        let values = &self.values[tree.start + output * tree.n_ends..];
                        scores
                            .iter_mut()
                            .zip(leaves)
                            .for_each(|(score, &leaf)| *score += values[leaf as usize]);
                    }
                } else {
                    for (output, scores) in outputs {
                        let table = self.table(tree, output);
                        scores
                            .iter_mut()
                            .zip(ends)
                            .for_each(|(score, &end)| *score += table[usize::from(end)]);
                    }
                }
            }
        }
    }
}
