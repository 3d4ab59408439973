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
            let followed = above[edge.earlier].follows;
            let follows =
                follows(&split.rule, edge.is_right, &values[split.input as usize], &followed);
            let (ratios, changes) = edge_terms(edge, points);
            let [.., parent] = above else { unreachable!("every edge has the root above it") };
            let value = if let Move::Leaf(leaf) = step { leaf_values[leaf * width] } else { 0.0 };
            // Half of all edges end in leaves, whose frames nothing but pairs would read.
            let is_brief = matches!(step, Move::Leaf(_)) && !credits.paired;
            for at in 0..POINTS {
                let (mut product, mut change, mut below) = (parent.product[at], [0.0; W], [0.0; W]);
                for row in 0..W {
                    let (followed, follows) = (followed[row], follows[row]);
                    product[row] *= edge.share
                        + masked(followed, ratios[0][at])
                        + masked(follows, ratios[1][at]);
                    change[row] =
                        masked(followed, changes[0][at]) + masked(follows, changes[1][at]);
                    below[row] = product[row] * value;
                }
                if is_brief {
                    hand_up(below, change, &mut parent.below[at], &mut credits.slots[edge.column]);
                } else {
                    (frame.product[at], frame.change[at], frame.below[at]) =
                        (product, change, below);
                }
            }
            if is_brief {
                continue;
            }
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
fn edge_terms(edge: &Edge, points: &Points) -> ([[f64; 4]; 2], [[f64; 4]; 2]) {
    let (mut ratios, mut changes) = ([[0.0; 4]; 2], [[0.0; 4]; 2]);
    // A spare point fills the vector.
    for (at, t) in [points[0].0, points[1].0, points[2].0, 0.5].into_iter().enumerate() {
        let before = edge.earlier_share * (1.0 - t) + t;
        let after = edge.earlier_share * edge.share * (1.0 - t) + t;
        let reciprocal = 1.0 / (before * after * (1.0 - t));
        ratios[1][at] = t * reciprocal * after * (1.0 - t);
        ratios[0][at] = -edge.share * ratios[1][at];
        (changes[0][at], changes[1][at]) = (-reciprocal * after, reciprocal * before);
    }
    (ratios, changes)
}

/// Arrays go by value, so that the compiler need not fear that they overlap, and vectorises.
#[inline(always)]
fn hand_up<const W: usize>(
    below: Lanes<W>,
    change: Lanes<W>,
    parent: &mut Lanes<W>,
    credit: &mut Lanes<W>,
) {
    parent.iter_mut().zip(&below).for_each(|(sum, below)| *sum += below);
    for row in 0..W {
        credit[row] += below[row] * change[row];
    }
}

#[inline(always)]
fn ascend<const W: usize>(frame: &Frame<W>, above: &mut [Frame<W>], credits: &mut Credits<W>) {
    let [.., parent] = above else { unreachable!("every edge has the root above it") };
    let own = frame.column * if credits.paired { credits.n_columns + 1 } else { 1 };
    for at in 0..POINTS {
        hand_up(frame.below[at], frame.change[at], &mut parent.below[at], &mut credits.slots[own]);
    }
    if credits.paired {
        for other in above[1..].iter().filter(|other| other.column != frame.column) {
            let slot = &mut credits.slots[frame.column * credits.n_columns + other.column];
            let mut pair = *slot;
            for at in 0..POINTS {
                for (row, pair) in pair.iter_mut().enumerate() {
                    *pair += frame.below[at][row] * frame.change[at][row] * other.change[at][row];
                }
            }
            *slot = pair;
        }
    }
}
