//! Cuts a tree into pieces, each of which has a small table of its SHAP values.
//!
//! SHAP values are linear in the leaves' values, so a tree's are the sum of its subtrees', each with
//! all other leaves set to zero. Such a *piece* looks only at the splits in the subtree and above it.
//! If those are few, the kernel can work out every combination of their outcomes beforehand. Fast
//! TreeSHAP (Yang, 2021) and Woodelf (Nadel and Wettenstein, 2025) do the same for single leaves.

use super::kernel::{Contributions, Lanes, TreeLanes};
use super::passes::{Passes, TILE_ROWS, n_points};
use super::players::Players;
use super::traversal::Traversal;
use crate::model::{Node, Rule, Split, Tree};
use crate::predict::OutcomeTable;
use std::array;

/// A deeper tree is never cut, because its tables would be too large to be quick.
const MAX_DEPTH: usize = 10;
/// A piece has up to this many distinct splits, so that their outcomes fit a byte. In a deeper tree
/// the limit is the depth, which one path alone can need.
const MAX_SPLITS: usize = 8;
/// The kernel takes as long for one row at one split and quadrature point as for this many lookups.
const LOOKUPS_PER_POINT: usize = 3;
/// A table of this many entries takes as long to fetch from memory as to look up.
const CACHED_ENTRIES: usize = 512;

/// A subtree, with the path to it.
pub struct Piece<'a> {
    tree: &'a Tree,
    /// The side that the path takes at each split, from the root on.
    path: Vec<usize>,
    /// The distinct splits on the path and in the subtree.
    splits: Vec<&'a Split>,
    /// The number of all splits there.
    n_splits: usize,
    /// The distinct players of those splits.
    players: Vec<usize>,
}

/// A tree's pieces, if their tables explain this many rows sooner than the kernel does.
/// `players` has the player of each input.
pub fn cut_if_quicker<'a>(
    tree: &'a Tree,
    traversal: &Traversal,
    players: &[usize],
    n_rows: usize,
) -> Option<Vec<Piece<'a>>> {
    if traversal.depth > MAX_DEPTH {
        return None;
    }
    let mut pieces = Vec::new();
    let mut pending = vec![Vec::new()];
    while let Some(path) = pending.pop() {
        match Piece::at(tree, &path, players, MAX_SPLITS.max(traversal.depth)) {
            Some(piece) => pieces.push(piece),
            None => pending.extend([0, 1].map(|side| [&path[..], &[side]].concat())),
        }
    }
    let split_cost = LOOKUPS_PER_POINT * n_points(traversal);
    let cost_of = |piece: &Piece| {
        let n_lookups = n_rows * piece.players.len();
        let filling = piece.n_entries().max(TILE_ROWS) * piece.n_splits * split_cost;
        filling + n_lookups + n_lookups * piece.n_entries() / CACHED_ENTRIES
    };
    let cost: usize = pieces.iter().map(cost_of).sum();
    (cost < n_rows * tree.splits.len() * split_cost).then_some(pieces)
}

impl<'a> Piece<'a> {
    /// The piece at the end of a path, unless it has more than `max_splits` distinct splits.
    fn at(tree: &'a Tree, path: &[usize], players: &[usize], max_splits: usize) -> Option<Self> {
        let mut piece = Self {
            tree,
            path: path.to_vec(),
            splits: Vec::new(),
            n_splits: 0,
            players: Vec::new(),
        };
        let mut pending = vec![(tree.root(), 0)];
        while let Some((node, depth)) = pending.pop() {
            let Node::Split(index) = node else { continue };
            let split = &tree.splits[index as usize];
            piece.n_splits += 1;
            if piece.bit_of(split).is_none() {
                if piece.splits.len() == max_splits {
                    return None;
                }
                piece.splits.push(split);
                if !piece.players.contains(&players[split.input as usize]) {
                    piece.players.push(players[split.input as usize]);
                }
            }
            let sides = (0..2).filter(|&side| piece.goes_to(side, depth));
            pending.extend(sides.map(|side| (split.children[side], depth + 1)));
        }
        Some(piece)
    }

    /// Whether the piece goes on to this side of its splits at this depth.
    fn goes_to(&self, side: usize, depth: usize) -> bool {
        self.path.get(depth).is_none_or(|&taken| taken == side)
    }

    /// Which bit of a combination of outcomes is this split's.
    fn bit_of(&self, split: &Split) -> Option<usize> {
        self.splits.iter().position(|other| other.has_same_test(split))
    }

    /// The number of combinations of outcomes.
    fn n_entries(&self) -> usize {
        1 << self.splits.len()
    }

    /// The number of values in its table.
    pub fn n_values(&self) -> usize {
        self.n_entries() * self.players.len() * self.tree.width()
    }

    /// Copies the piece from a node down to `copy`, whose inputs are the bits of the outcomes.
    /// Each subtree that the path leaves aside becomes a leaf of zeros.
    fn copy_to(&self, copy: &mut Tree, node: Node, depth: usize, covers: &[[f64; 2]]) -> Node {
        let index = match node {
            Node::Split(index) => index as usize,
            Node::Leaf(leaf) => {
                let values = self.tree.leaf_values(leaf as usize).iter().copied();
                return push_leaf(copy, self.tree.covers[leaf as usize], values);
            }
        };
        let split = &self.tree.splits[index];
        let position = copy.splits.len();
        copy.splits.push(Split {
            input: self.bit_of(split).expect("the split is in the piece") as u32,
            rule: Rule::Threshold { threshold: 0.0, missing_right: false },
            ..*split
        });
        copy.splits[position].children = [0, 1].map(|side| {
            if self.goes_to(side, depth) {
                self.copy_to(copy, split.children[side], depth + 1, covers)
            } else {
                push_leaf(copy, covers[index][side], std::iter::repeat_n(0.0, self.tree.width()))
            }
        });
        Node::Split(position as u32)
    }

    /// The piece's SHAP values for every combination of outcomes. The table's outputs are numbered
    /// by the model's output, and then by player.
    fn table(&self, filler: &mut TableFiller, covers: &[[f64; 2]]) -> OutcomeTable<'a> {
        let mut tree = Tree { splits: vec![], covers: vec![], values: vec![], first_output: 0 };
        self.copy_to(&mut tree, self.tree.root(), 0, covers);
        let position_of = |split: &&Split| {
            let player = filler.players.of_inputs[split.input as usize];
            self.players.iter().position(|&other| other == player).expect("it is a player")
        };
        let traversal =
            &Traversal::new(&tree, &Vec::from_iter(self.splits.iter().map(position_of)));

        let mut values = vec![0.0; self.n_values()];
        let mut outputs = Vec::new();
        for (output, values) in values.chunks_mut(self.n_values() / tree.width()).enumerate() {
            let first = (self.tree.first_output as usize + output) * filler.players.count();
            outputs.extend(self.players.iter().map(|player| first + player));
            for start in (0..self.n_entries()).step_by(TILE_ROWS) {
                let inputs = &filler.outcomes[start / TILE_ROWS];
                let mut sums = [[0.0; TILE_ROWS]; MAX_DEPTH];
                filler.passes.add_tree(
                    &TreeLanes::<_, 1> { tree: &tree, traversal, inputs, output },
                    &mut Contributions { sums: &mut sums, n_columns: 0, interactions: false },
                );
                for (entries, sums) in values.chunks_mut(self.n_entries()).zip(&sums) {
                    entries[start..].iter_mut().zip(sums).for_each(|(entry, sum)| *entry = *sum);
                }
            }
        }
        OutcomeTable { splits: self.splits.clone(), outputs, values }
    }
}

fn push_leaf(tree: &mut Tree, cover: f64, values: impl Iterator<Item = f64>) -> Node {
    tree.covers.push(cover);
    tree.values.extend(values);
    Node::Leaf(tree.covers.len() as u32 - 1)
}

/// One thread's working memory for filling tables.
pub struct TableFiller<'a> {
    players: &'a Players,
    passes: Passes<TILE_ROWS>,
    /// All combinations of outcomes as rows of zeros and ones, a tile at a time.
    outcomes: Vec<[Lanes<TILE_ROWS>; MAX_DEPTH]>,
}

impl<'a> TableFiller<'a> {
    pub fn new(players: &'a Players) -> Self {
        let tile = |start: usize| {
            array::from_fn(|bit| array::from_fn(|lane| (((start + lane) >> bit) & 1) as f64))
        };
        let outcomes = (0..1 << MAX_DEPTH).step_by(TILE_ROWS).map(tile).collect();
        Self { players, passes: Passes::new(MAX_DEPTH), outcomes }
    }

    /// The tables of some pieces.
    pub fn tables<'t>(&mut self, pieces: &[Piece<'t>]) -> Vec<OutcomeTable<'t>> {
        let mut tables = Vec::new();
        for pieces in pieces.chunk_by(|a, b| std::ptr::eq(a.tree, b.tree)) {
            let covers = pieces[0].tree.side_covers();
            tables.extend(pieces.iter().map(|piece| piece.table(self, &covers)));
        }
        tables
    }
}
