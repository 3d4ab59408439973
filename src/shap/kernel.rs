//! One tour of a tree, for `W` rows and a few values of `t` at once.

use super::tour::{Edge, Move, Tour};
use crate::model::{Rule, Tree};

/// The values of `t` in one tour. Three suffice for six distinct columns on a path.
pub const POINTS: usize = 3;

/// Values of `t`, and their weights in the integral.
pub type Points = [(f64, f64); POINTS];

type Lanes<const W: usize> = [f64; W];

/// What is known at the lower end of an edge.
#[derive(Clone)]
pub struct Frame<const W: usize> {
    /// All ones if the row takes this edge and all above it that ask about the same column.
    follows: [u64; W],
    /// The product of the factors of all columns so far.
    product: [Lanes<W>; POINTS],
    /// How much this edge changes `(o - z) / factor` of its column.
    change: [Lanes<W>; POINTS],
    /// The sum, over the leaves below, of their values times their products.
    below: [Lanes<W>; POINTS],
    column: usize,
}

impl<const W: usize> Frame<W> {
    pub const ROOT: Self = {
        let zeros = [[0.0; W]; POINTS];
        Self { follows: [u64::MAX; W], product: zeros, change: zeros, below: zeros, column: 0 }
    };
}

/// Where a tour adds its results: a slot for each column or, if `paired`, for each pair of columns.
pub struct Credits<'a, const W: usize> {
    pub slots: &'a mut [Lanes<W>],
    pub n_columns: usize,
    pub paired: bool,
}

#[inline(always)]
fn masked(mask: u64, value: f64) -> f64 {
    f64::from_bits(mask & value.to_bits())
}

/// `values` has each input's value for each row, and `frames` room for the tree's depth and its root.
#[inline(always)]
pub fn tour<const W: usize>(
    (tree, tour, output): (&Tree, &Tour, usize),
    points: &Points,
    values: &[Lanes<W>],
    frames: &mut [Frame<W>],
    credits: &mut Credits<W>,
) {
    frames[0].product = points.map(|(_, weight)| [weight; W]);
    frames[0].below = Frame::ROOT.below;
    let (leaf_values, width) = (&tree.values[output..], tree.width());
    for &(step, edge) in &tour.moves {
        let edge = &tour.edges[edge];
        let (above, [frame, ..]) = frames.split_at_mut(edge.depth) else {
            unreachable!("there is a frame for each depth")
        };
        if !matches!(step, Move::Up) {
            let split = &tree.splits[edge.split];
            frame.follows = follows(
                &split.rule,
                edge.is_right,
                &values[split.input as usize],
                &above[edge.earlier].follows,
            );
            descend(
                edge,
                points,
                above,
                frame,
                if let Move::Leaf(leaf) = step { leaf_values[leaf * width] } else { 0.0 },
            );
        }
        if !matches!(step, Move::Down) {
            ascend(frame, above, credits);
        }
    }
}

#[inline(always)]
fn follows<const W: usize>(
    rule: &Rule,
    is_right: bool,
    values: &Lanes<W>,
    earlier: &[u64; W],
) -> [u64; W] {
    let (mut follows, flip) = (*earlier, u64::from(!is_right).wrapping_neg());
    let lanes = follows.iter_mut().zip(values);
    // The same loop twice, so that the one for thresholds has no test of the rule's kind, and vectorises.
    match *rule {
        Rule::Threshold { threshold, missing_right } => {
            for (follows, &value) in lanes {
                *follows &= u64::from((value > threshold) | (value.is_nan() & missing_right))
                    .wrapping_neg()
                    ^ flip;
            }
        }
        Rule::Groups(_) => {
            for (follows, &value) in lanes {
                *follows &= u64::from(rule.goes_right(value)).wrapping_neg() ^ flip;
            }
        }
    }
    follows
}

/// Replaces the column's factor by the one that has this edge too. A row has strayed before, strays
/// here, or still follows, and each quantity steps from one of those three cases to the next.
#[inline(always)]
fn descend<const W: usize>(
    edge: &Edge,
    points: &Points,
    above: &[Frame<W>],
    frame: &mut Frame<W>,
    value: f64,
) {
    let (followed, parent) = (&above[edge.earlier].follows, &above[edge.depth - 1]);
    let (z_before, z) = (edge.earlier_share, edge.earlier_share * edge.share);
    frame.column = edge.column;
    for (at, &(t, _)) in points.iter().enumerate() {
        let (before, after) = (z_before * (1.0 - t) + t, z * (1.0 - t) + t);
        let reciprocal = 1.0 / (before * after * (1.0 - t));
        let over_before = reciprocal * after * (1.0 - t);
        let ratio = [edge.share, -edge.share * t * over_before, t * over_before];
        let change = [-reciprocal * after, reciprocal * before];
        for row in 0..W {
            let (followed, follows) = (followed[row], frame.follows[row]);
            let product = parent.product[at][row]
                * (ratio[0] + masked(followed, ratio[1]) + masked(follows, ratio[2]));
            frame.product[at][row] = product;
            frame.below[at][row] = product * value;
            frame.change[at][row] = masked(followed, change[0]) + masked(follows, change[1]);
        }
    }
}

#[inline(always)]
fn ascend<const W: usize>(frame: &Frame<W>, above: &mut [Frame<W>], credits: &mut Credits<W>) {
    let [.., parent] = above else { unreachable!("every edge has the root above it") };
    let own =
        &mut credits.slots[frame.column * if credits.paired { credits.n_columns + 1 } else { 1 }];
    for at in 0..POINTS {
        for (row, own) in own.iter_mut().enumerate() {
            parent.below[at][row] += frame.below[at][row];
            *own += frame.below[at][row] * frame.change[at][row];
        }
    }
    if credits.paired {
        for other in above[1..].iter().filter(|other| other.column != frame.column) {
            let pair = &mut credits.slots[frame.column * credits.n_columns + other.column];
            for at in 0..POINTS {
                for (row, pair) in pair.iter_mut().enumerate() {
                    *pair += frame.below[at][row] * frame.change[at][row] * other.change[at][row];
                }
            }
        }
    }
}
