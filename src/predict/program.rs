//! One tree, compiled to find the leaves of a tile of rows in the way that suits its shape.

use super::encode::{Bytes, Encoder, Question, TILE, WIDTH};
use crate::model::{Node, Tree};
use crate::numeric::simd::inlined;
use fearless_simd::{i8x64, prelude::*};
use std::collections::BinaryHeap;

/// Trees with up to this many splits put every question to every row. With padding, their ends still fit a byte.
pub const MOST_SELECTS: usize = 189;
/// Larger ones do so for this many of their splits, and walk the rest.
const TOP_SELECTS: usize = 127;
/// A byte has room for the answers to this many questions.
const BYTE_BITS: usize = 8;

/// Rows that have come as far as the end `from` move on to `to` if they answer right.
/// Ends are numbered from left to right, and a split is asked before those below it.
pub struct Jump {
    question: Question,
    from: i8,
    to: i8,
}

/// Three full levels of thresholds at the bottom of a tree, root first, which are asked in one go.
pub struct Twig {
    slots: [u32; 7],
    above: [i8; 7],
    from: i8,
}

/// How to give each row a byte that tells where in a tree it ends.
pub enum Program {
    /// The byte is there already: this is the sum of all stumps on one slot.
    Slot(u32),
    /// A bit for each question, for symmetric trees and others that ask the same few again and again.
    Bits(Vec<Question>),
    Splits(Vec<Jump>, Vec<Twig>),
}

/// The few questions that a tree asks again and again, unless a table of all answers would be too large.
pub fn repeated_questions(tree: &Tree, questions: &[Question]) -> Option<Vec<Question>> {
    let mut distinct = Vec::new();
    for question in questions {
        if distinct.len() <= 2 * BYTE_BITS && !distinct.contains(question) {
            distinct.push(*question);
        }
    }
    (distinct.len() <= 2 * BYTE_BITS && 1 << distinct.len() <= 16 * tree.n_leaves())
        .then_some(distinct)
}

/// A program, one for a higher byte if one byte is not enough, and the node that each result stands for.
pub fn compile(tree: &Tree, questions: &[Question]) -> (Program, Option<Program>, Vec<Node>) {
    let Some(distinct) = repeated_questions(tree, questions) else {
        let (program, ends) = compile_selects(tree, questions);
        return (program, None, ends);
    };
    let leaf = |answers: usize| {
        let mut node = tree.root();
        while let Node::Split(at) = node {
            let bit = distinct
                .iter()
                .rev()
                .position(|question| *question == questions[at as usize])
                .unwrap_or(0);
            node = tree.splits[at as usize].children[answers >> bit & 1];
        }
        node
    };
    let ends = (0..1 << distinct.len()).map(leaf).collect();
    let (high, low) = distinct.split_at(distinct.len().saturating_sub(BYTE_BITS));
    (Program::Bits(low.to_vec()), (!high.is_empty()).then(|| Program::Bits(high.to_vec())), ends)
}

fn compile_selects(tree: &Tree, questions: &[Question]) -> (Program, Vec<Node>) {
    let mut is_selected = vec![questions.len() <= MOST_SELECTS; questions.len()];
    if questions.len() > MOST_SELECTS {
        // Taking the splits with the most levels below them leaves the shortest walks.
        let heights = tree.fold_up(|_| 0, |[left, right]| 1 + left.max(right));
        let (covers, mut tallest) = (tree.side_covers(), BinaryHeap::from([(0, 0, 0)]));
        for _ in 0..TOP_SELECTS {
            let Some((_, _, at)) = tallest.pop() else { break };
            is_selected[at] = true;
            for (side, child) in tree.splits[at].children.into_iter().enumerate() {
                if let Node::Split(child) = child {
                    tallest.push((heights[at][side], covers[at][side].to_bits(), child as usize));
                }
            }
        }
    }
    let mut compiler = Compiler {
        tree,
        questions,
        is_selected,
        jumps: Vec::new(),
        twigs: Vec::new(),
        ends: Vec::new(),
    };
    compiler.emit(tree.root());
    (Program::Splits(compiler.jumps, compiler.twigs), compiler.ends)
}

struct Compiler<'a> {
    tree: &'a Tree,
    questions: &'a [Question],
    is_selected: Vec<bool>,
    jumps: Vec<Jump>,
    twigs: Vec<Twig>,
    ends: Vec<Node>,
}

impl Compiler<'_> {
    fn selected(&self, node: Node) -> Option<(Question, [Node; 2])> {
        let Node::Split(at) = node else { return None };
        self.is_selected[at as usize]
            .then(|| (self.questions[at as usize], self.tree.splits[at as usize].children))
    }

    fn emit(&mut self, node: Node) {
        let Some((question, [left, right])) = self.selected(node) else {
            return self.ends.push(node);
        };
        if self.emit_twig(node).is_none() {
            let at = self.jumps.len();
            self.jumps.push(Jump { question, from: self.ends.len() as i8, to: 0 });
            self.emit(left);
            self.jumps[at].to = self.ends.len() as i8;
            self.emit(right);
        }
    }

    /// Emits a twig if the node has at most three levels below it, and fills most of them.
    fn emit_twig(&mut self, node: Node) -> Option<()> {
        // Where a branch ends early, both answers lead to the same end.
        let (mut nodes, mut slots, mut above, mut n_splits) = (vec![node], [0; 7], [0; 7], 0);
        for at in 0..7 {
            let found = self.selected(nodes[at]);
            nodes.extend(found.map_or([nodes[at]; 2], |(_, children)| children));
            if let Some((question, _)) = found {
                (slots[at], above[at], n_splits) =
                    (question.slot, question.threshold()?, n_splits + 1);
            }
        }
        (n_splits > 4 && nodes[7..].iter().all(|&end| self.selected(end).is_none())).then(|| {
            self.twigs.push(Twig { slots, above, from: self.ends.len() as i8 });
            self.ends.extend(&nodes[7..]);
        })
    }
}

impl Twig {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, slots: &[Bytes], ends: &mut [i8]) {
        let from = S::i8s::splat(simd, self.from);
        let (mut columns, mut bounds) = ([&slots[0]; 7], [from; 7]);
        for node in 0..7 {
            (columns[node], bounds[node]) =
                (&slots[self.slots[node] as usize], S::i8s::splat(simd, self.above[node]));
        }
        for (at, ends) in ends.chunks_exact_mut(S::i8s::LEN).enumerate() {
            let ask = inlined(
                #[inline(always)]
                |node: usize| {
                    S::i8s::from_slice(
                        simd,
                        &columns[node].0.as_flattened()[at * S::i8s::LEN..][..S::i8s::LEN],
                    )
                    .simd_gt(bounds[node])
                },
            );
            let (root, left, right) = (ask(0), ask(1), ask(2));
            let middle = root.select(right.to_vector(), left.to_vector());
            let last = root.select(
                right.select(ask(6).to_vector(), ask(5).to_vector()),
                left.select(ask(4).to_vector(), ask(3).to_vector()),
            );
            // An answer is -1 for right.
            let (end, within) =
                (S::i8s::from_slice(simd, ends), (root.to_vector() & 4) - middle - middle - last);
            (end + (within & end.simd_eq(from).to_vector())).store_slice(ends);
        }
    }
}

impl Program {
    /// Writes the byte of each row in a tile's first `n_vectors`.
    #[inline(always)]
    pub fn run<S: Simd>(
        &self,
        simd: S,
        encoder: &Encoder,
        slots: &[Bytes],
        n_vectors: usize,
        out: &mut Bytes,
    ) {
        let mut ends = [i8x64::splat(simd, 0); TILE / WIDTH];
        match self {
            Self::Slot(slot) => return *out = slots[*slot as usize],
            Self::Bits(questions) => {
                for &question in questions {
                    encoder.ask(
                        simd,
                        question,
                        slots,
                        n_vectors,
                        #[inline(always)]
                        |at, right| ends[at] = ends[at] + ends[at] - right.to_vector(),
                    );
                }
            }
            Self::Splits(jumps, _) => {
                for jump in jumps {
                    let (from, to) = (i8x64::splat(simd, jump.from), i8x64::splat(simd, jump.to));
                    encoder.ask(
                        simd,
                        jump.question,
                        slots,
                        n_vectors,
                        #[inline(always)]
                        |at, right| {
                            ends[at] = (right & ends[at].simd_eq(from)).select(to, ends[at]);
                        },
                    );
                }
            }
        }
        for (ends, out) in ends.iter().zip(&mut out.0) {
            ends.store_array(out);
        }
        if let Self::Splits(_, twigs) = self {
            for twig in twigs {
                twig.run(simd, slots, &mut out.0.as_flattened_mut()[..n_vectors * WIDTH]);
            }
        }
    }
}
