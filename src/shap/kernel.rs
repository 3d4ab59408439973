//! One tour of a tree, for `W` rows and a few values of `t` at once.

use super::tour::{Edge, Move, Tour};
use crate::model::{Rule, Tree};

/// The most values of `t` in one tour. Each suffices for two distinct columns on a path.
pub const POINTS: usize = 6;

/// Values of `t`, and their weights in the integral.
pub type Points<const P: usize> = [(f64, f64); P];

type Lanes<const W: usize> = [f64; W];

/// What is known at the lower end of an edge.
#[derive(Clone)]
pub struct Frame<const W: usize, const P: usize> {
    /// All ones if the row takes this edge and all above it that ask about the same column.
    follows: [u64; W],
    /// The product of the factors of all columns so far.
    product: [Lanes<W>; P],
    /// How much this edge changes `(o - z) / factor` of its column.
    change: [Lanes<W>; P],
    /// The sum, over the leaves below, of their values times their products.
    below: [Lanes<W>; P],
    column: usize,
}

impl<const W: usize, const P: usize> Frame<W, P> {
    pub const ROOT: Self = {
        let zeros = [[0.0; W]; P];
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
pub fn tour<const W: usize, const P: usize>(
    (tree, tour, output): (&Tree, &Tour, usize),
    points: &Points<P>,
    values: &[Lanes<W>],
    frames: &mut [Frame<W, P>],
    credits: &mut Credits<W>,
) {
    frames[0]
        .product
        .iter_mut()
        .zip(points)
        .for_each(|(product, &(_, weight))| *product = [weight; W]);
    frames[0].below = [[0.0; W]; P];
    let (leaf_values, width) = (&tree.values[output..], tree.width());
    for &(step, edge) in &tour.moves {
        let edge = &tour.edges[edge];
        let (above, [frame, ..]) = frames.split_at_mut(edge.depth) else {
            unreachable!("there is a frame for each depth")
        };
        if !matches!(step, Move::Up) {
            let split = &tree.splits[edge.split];
            let followed = above[edge.earlier].follows;
            let follows =
                follows(&split.rule, edge.is_right, &values[split.input as usize], &followed);
            let (ratios, changes) = edge_terms(edge, points);
            let [.., parent] = above else { unreachable!("every edge has the root above it") };
            let value = if let Move::Leaf(leaf) = step { leaf_values[leaf * width] } else { 0.0 };
            let mut terms = ([[0.0; W]; P], [[0.0; W]; P], [[0.0; W]; P]);
            for at in 0..P {
                for row in 0..W {
                    let (followed, follows) = (followed[row], follows[row]);
                    let ratio = edge.share
                        + masked(followed, ratios[0][at])
                        + masked(follows, ratios[1][at]);
                    terms.0[at][row] = parent.product[at][row] * ratio;
                    terms.1[at][row] =
                        masked(followed, changes[0][at]) + masked(follows, changes[1][at]);
                    terms.2[at][row] = terms.0[at][row] * value;
                }
            }
            let (product, change, below) = terms;
            // Half of all edges end in leaves, whose frames nothing but pairs would read.
            if matches!(step, Move::Leaf(_)) && !credits.paired {
                hand_up(&below, &change, &mut parent.below, &mut credits.slots[edge.column]);
                continue;
            }
            (frame.product, frame.change, frame.below) = (product, change, below);
            (frame.follows, frame.column) = (follows, edge.column);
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
                *follows &= u64::from(Rule::is_above(value, threshold, missing_right))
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

/// An edge multiplies the product by a ratio and changes the quotient. A row has strayed before (the
/// ratio is the edge's share, and there is no change), strays here, or still follows. These are the
/// steps from each of the three cases to the next, for each point.
#[inline(always)]
fn edge_terms<const P: usize>(edge: &Edge, points: &Points<P>) -> ([[f64; 8]; 2], [[f64; 8]; 2]) {
    let (mut ratios, mut changes) = ([[0.0; 8]; 2], [[0.0; 8]; 2]);
    // Spare points fill the vectors.
    for at in 0..P.next_multiple_of(4) {
        let t = points.get(at).map_or(0.5, |point| point.0);
        let before = edge.earlier_share * (1.0 - t) + t;
        let after = edge.earlier_share * edge.share * (1.0 - t) + t;
        let reciprocal = 1.0 / (before * after * (1.0 - t));
        ratios[1][at] = t * reciprocal * after * (1.0 - t);
        ratios[0][at] = -edge.share * ratios[1][at];
        (changes[0][at], changes[1][at]) = (-reciprocal * after, reciprocal * before);
    }
    (ratios, changes)
}

#[inline(always)]
fn hand_up<const W: usize, const P: usize>(
    below: &[Lanes<W>; P],
    change: &[Lanes<W>; P],
    parent: &mut [Lanes<W>; P],
    credit: &mut Lanes<W>,
) {
    // Local sums, so that the compiler need not fear that the arrays overlap, and vectorises.
    let (mut sums, mut gained) = (*parent, [0.0; W]);
    for at in 0..P {
        for row in 0..W {
            sums[at][row] += below[at][row];
            gained[row] += below[at][row] * change[at][row];
        }
    }
    *parent = sums;
    credit.iter_mut().zip(gained).for_each(|(credit, gained)| *credit += gained);
}

#[inline(always)]
fn ascend<const W: usize, const P: usize>(
    frame: &Frame<W, P>,
    above: &mut [Frame<W, P>],
    credits: &mut Credits<W>,
) {
    let [.., parent] = above else { unreachable!("every edge has the root above it") };
    let own = frame.column * if credits.paired { credits.n_columns + 1 } else { 1 };
    hand_up(&frame.below, &frame.change, &mut parent.below, &mut credits.slots[own]);
    if credits.paired {
        for other in above[1..].iter().filter(|other| other.column != frame.column) {
            let slot = &mut credits.slots[frame.column * credits.n_columns + other.column];
            let mut pair = *slot;
            for at in 0..P {
                for (row, pair) in pair.iter_mut().enumerate() {
                    *pair += frame.below[at][row] * frame.change[at][row] * other.change[at][row];
                }
            }
            *slot = pair;
        }
    }
}
