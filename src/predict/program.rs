//! One tree, compiled to find the leaves of a tile of rows in the way that suits its shape.

use super::encode::{Bytes, Encoder, Question, TILE};
use crate::model::{Node, Tree};
use fearless_simd::{Select as _, i8x64, prelude::*};
use std::collections::BinaryHeap;

/// Trees with up to this many splits put every question to every row.
const MOST_SELECTS: usize = 191;
/// Larger ones do so for this many of their busiest splits, and walk the rest.
const TOP_SELECTS: usize = 127;
/// A byte has room for the answers to this many questions.
const MOST_BITS: usize = 8;
/// The register that stays zero: the position of a leaf within itself.
const LEAF: u8 = 0;
pub const N_REGISTERS: usize = 256;

/// Works out each row's position among the leaves below a split from that below each child.
pub struct Select {
    question: Question,
    left: u8,
    right: u8,
    out: u8,
    n_left_leaves: u8,
}

/// A split that is walked. Children with the top bit set are leaves.
pub struct Fork {
    question: Question,
    children: [u32; 2],
}

const IS_LEAF: u32 = 1 << 31;

/// How to give each row a byte that tells where in a tree it ends.
pub enum Program {
    /// The byte is there already: this is the sum of all stumps on one slot.
    Slot(u32),
    /// A bit for each question, for symmetric trees and others that ask the same few again and again.
    Bits(Vec<Question>),
    Selects(Vec<Select>),
}

/// The rest of a deep tree: where each byte leads, and the splits from there on.
pub struct Descent {
    starts: Vec<u32>,
    forks: Vec<Fork>,
}

/// The node that a program's every byte stands for, and the program.
pub fn compile(tree: &Tree, questions: &[Question]) -> (Program, Vec<Node>) {
    let mut distinct = Vec::new();
    for question in questions {
        if distinct.len() <= MOST_BITS && !distinct.contains(question) {
            distinct.push(*question);
        }
    }
    if distinct.len() > MOST_BITS || 1 << distinct.len() > 8 * tree.n_leaves() {
        return compile_selects(tree, questions);
    }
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
    (Program::Bits(distinct), ends)
}

fn compile_selects(tree: &Tree, questions: &[Question]) -> (Program, Vec<Node>) {
    let mut is_selected = vec![questions.len() <= MOST_SELECTS; questions.len()];
    if questions.len() > MOST_SELECTS {
        let (covers, mut busiest) = (tree.side_covers(), BinaryHeap::from([(0, 0)]));
        for _ in 0..TOP_SELECTS {
            let Some((_, at)) = busiest.pop() else { break };
            is_selected[at] = true;
            for (child, cover) in tree.splits[at].children.into_iter().zip(covers[at]) {
                if let Node::Split(child) = child {
                    busiest.push((cover.to_bits(), child as usize));
                }
            }
        }
    }
    /// Gives the register with the result. Those below `free` are in use.
    fn emit(
        node: Node,
        free: u8,
        known: (&Tree, &[Question], &[bool]),
        selects: &mut Vec<Select>,
        ends: &mut Vec<Node>,
    ) -> u8 {
        let (tree, questions, is_selected) = known;
        match node {
            Node::Split(at) if is_selected[at as usize] => {
                let ([left, right], first_end) = (tree.splits[at as usize].children, ends.len());
                let left = emit(left, free, known, selects, ends);
                let n_left_leaves = (ends.len() - first_end) as u8;
                let right = emit(right, free + u8::from(left != LEAF), known, selects, ends);
                selects.push(Select {
                    question: questions[at as usize],
                    left,
                    right,
                    out: free,
                    n_left_leaves,
                });
                free
            }
            _ => {
                ends.push(node);
                LEAF
            }
        }
    }
    let (mut selects, mut ends) = (Vec::new(), Vec::new());
    emit(tree.root(), 1, (tree, questions, &is_selected), &mut selects, &mut ends);
    (Program::Selects(selects), ends)
}

impl Program {
    #[inline(always)]
    pub fn run<S: Simd>(
        &self,
        simd: S,
        encoder: &Encoder,
        slots: &[Bytes],
        n_vectors: usize,
        registers: &mut [Bytes; N_REGISTERS],
        out: &mut Bytes,
    ) {
        match self {
            Self::Slot(slot) => *out = slots[*slot as usize],
            Self::Bits(questions) => {
                let mut bytes = [i8x64::splat(simd, 0); 4];
                for &question in questions {
                    encoder.ask(
                        simd,
                        question,
                        slots,
                        n_vectors,
                        #[inline(always)]
                        |at, right| {
                            bytes[at] = bytes[at] + bytes[at] - right.to_vector();
                        },
                    );
                }
                for (bytes, out) in bytes.iter().zip(&mut out.0) {
                    bytes.store_array(out);
                }
            }
            Self::Selects(selects) => {
                for select in selects {
                    let (n_left_leaves, [left, right, out]) = (
                        i8x64::splat(simd, select.n_left_leaves as i8),
                        [select.left, select.right, select.out].map(usize::from),
                    );
                    encoder.ask(
                        simd,
                        select.question,
                        slots,
                        n_vectors,
                        #[inline(always)]
                        |at, goes_right| {
                            let (left, right) = (
                                i8x64::load_array_ref(simd, &registers[left].0[at]),
                                i8x64::load_array_ref(simd, &registers[right].0[at]),
                            );
                            goes_right
                                .select(right + n_left_leaves, left)
                                .store_array(&mut registers[out].0[at]);
                        },
                    );
                }
                *out = registers[1];
            }
        }
    }
}

impl Descent {
    pub fn new(tree: &Tree, questions: &[Question], ends: &[Node]) -> Self {
        let number = |node: Node| match node {
            Node::Split(at) => at,
            Node::Leaf(leaf) => leaf | IS_LEAF,
        };
        let forks = tree
            .splits
            .iter()
            .zip(questions)
            .map(|(split, &question)| Fork { question, children: split.children.map(number) });
        Self { starts: ends.iter().copied().map(number).collect(), forks: forks.collect() }
    }

    /// Each row's leaf. All rows step together, so no step waits for the one before it.
    #[inline(always)]
    pub fn leaves(&self, encoder: &Encoder, slots: &[Bytes], bytes: &[i8]) -> [u32; TILE] {
        let (mut nodes, mut walking, mut n_walking) = ([0; TILE], [0u8; TILE], 0);
        for (row, &byte) in bytes.iter().enumerate().take(TILE) {
            nodes[row] = self.starts[usize::from(byte as u8)];
            walking[n_walking % TILE] = row as u8;
            n_walking += usize::from(nodes[row] & IS_LEAF == 0);
        }
        while n_walking > 0 {
            for at in 0..std::mem::take(&mut n_walking).min(TILE) {
                let row = usize::from(walking[at]);
                let fork = &self.forks[nodes[row] as usize];
                let byte = slots[fork.question.slot as usize].0.as_flattened()[row];
                nodes[row] = fork.children[usize::from(encoder.goes_right(fork.question, byte))];
                walking[n_walking % TILE] = row as u8;
                n_walking += usize::from(nodes[row] & IS_LEAF == 0);
            }
        }
        nodes.map(|node| node & !IS_LEAF)
    }
}
