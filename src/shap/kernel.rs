//! The TreeSHAP kernel: one pass over a tree, for `W` lanes and several quadrature points at once.
//!
//! The parent module defines factor, quotient and product. At a split, let `z` be the share of the
//! weight that goes right, and `Z` the product of the shares above it for the same column. A row's
//! *surprise* there is 1 if it goes right and otherwise 0, minus `z`. It is 0 if the row has left the
//! path at an earlier split on that column. With `B = Z (1 - t) + t`:
//!
//! - The share `z + surprise t / B` of the split's product goes to its right child, and the rest left.
//! - The split's *mean* is that of its children under those shares. A leaf's mean is its value.
//! - Its column gets `surprise Z / B²` times its product times its right child's mean less its left's.
//!
//! So products flow down the tree, and means and contributions flow back up.

use super::quadrature::QuadraturePoint;
use super::traversal::{Move, PathSplit, Traversal};
use crate::model::{Node, Rule, Tree};
use crate::numeric::math::at_least;
use crate::numeric::simd::inlined;

/// One pass takes up to this many quadrature points.
pub const MAX_POINTS: usize = 6;
/// A share that is divided by counts as at least this. What it then multiplies is as small.
const MIN_SHARE: f64 = 1e-14;

/// One number for each lane. The lanes are rows or, for a single row, outputs.
pub type Lanes<const W: usize> = [f64; W];

/// The state of a split on the current path. Its arrays go by point, then by lane.
#[derive(Clone)]
#[repr(align(64))]
pub struct SplitState<const W: usize> {
    /// The product of the factors of all columns so far, times the point's weight.
    product: [Lanes<W>; MAX_POINTS],
    /// The means of the children that are splits, once they have been visited.
    child_means: [[Lanes<W>; MAX_POINTS]; 2],
    surprise: Lanes<W>,
    /// For each child, all ones if the row goes there, and has kept to the path at every split above
    /// that tests the same column.
    follows: [[u64; W]; 2],
    /// `t / B` and `Z / B²` at each point.
    slopes: [f64; MAX_POINTS],
    factors: [f64; MAX_POINTS],
    right_share: f64,
    column: usize,
    /// The child that the path goes on to.
    side: usize,
}

impl<const W: usize> SplitState<W> {
    /// What lies above the root. Every row follows it, and all of its product goes left, to the root.
    pub const START: Self = Self {
        product: [[0.0; W]; MAX_POINTS],
        child_means: [[[0.0; W]; MAX_POINTS]; 2],
        surprise: [0.0; W],
        follows: [[u64::MAX; W]; 2],
        slopes: [0.0; MAX_POINTS],
        factors: [0.0; MAX_POINTS],
        right_share: 0.0,
        column: 0,
        side: 0,
    };

    /// The share of the product that goes right.
    #[inline(always)]
    fn share(&self, point: usize, lane: usize) -> f64 {
        self.right_share + self.surprise[lane] * self.slopes[point]
    }
}

/// Where the kernel adds its results.
pub struct Contributions<'a, const W: usize> {
    /// One entry for each column or, with `interactions`, a square matrix of them.
    pub sums: &'a mut [Lanes<W>],
    pub n_columns: usize,
    pub interactions: bool,
}

/// A tree, and what its lanes stand for: as many rows if `OUTPUTS` is 1, and otherwise as many
/// outputs of one row.
pub struct TreeLanes<'a, const W: usize, const OUTPUTS: usize> {
    pub tree: &'a Tree,
    pub traversal: &'a Traversal,
    /// Each input's value.
    pub inputs: &'a [Lanes<W>],
    /// Which of the tree's outputs the first lane has.
    pub output: usize,
}

/// Adds a tree's contributions at some quadrature points. `path` has room for every depth and one more.
#[inline(always)]
pub fn run<const W: usize, const OUTPUTS: usize>(
    lanes: &TreeLanes<W, OUTPUTS>,
    points: &[QuadraturePoint],
    path: &mut [SplitState<W>],
    contributions: &mut Contributions<W>,
) {
    assert!(points.len() <= MAX_POINTS);
    // Points without weight fill the array, so that the work on all of it vectorises. With few lanes,
    // that is also quicker than leaving them out of the other loops.
    let padding = QuadraturePoint { t: 1.0, weight: 0.0 };
    let n_points = if W < MAX_POINTS { MAX_POINTS } else { points.len() };
    let points = &std::array::from_fn(|point| *points.get(point).unwrap_or(&padding));
    for (product, point) in path[0].product.iter_mut().zip(points) {
        *product = [point.weight; W];
    }
    let width = lanes.tree.width();
    let value_of = inlined(
        #[inline(always)]
        |leaf: u32| -> Lanes<W> {
            let values = &lanes.tree.values[leaf as usize * width + lanes.output..];
            // Spare lanes get whatever follows, and their results are not used.
            std::array::from_fn(|lane| *values.get(lane % OUTPUTS).unwrap_or(&0.0))
        },
    );
    for &next in &lanes.traversal.moves {
        let (Move::Down(index) | Move::Up(index)) = next;
        let split = &lanes.tree.splits[index as usize];
        let path_split = &lanes.traversal.splits[index as usize];
        let (above, [state, ..]) = path.split_at_mut(path_split.depth + 1) else {
            unreachable!("the path has room for every depth")
        };
        if let Move::Down(_) = next {
            let goes_right = goes_right(&split.rule, &lanes.inputs[split.input as usize]);
            descend(path_split, &goes_right, points, n_points, above, state);
            continue;
        }
        let state = &*state;
        let stored = |side: usize| {
            inlined(
                #[inline(always)]
                move |point: usize| &state.child_means[side][point],
            )
        };
        // Each case is compiled apart, so that a leaf's value stays in a register.
        match split.children {
            [Node::Split(_), Node::Split(_)] => {
                ascend(state, n_points, stored(0), stored(1), above, contributions)
            }
            [Node::Split(_), Node::Leaf(right)] => {
                let right = &value_of(right);
                ascend(state, n_points, stored(0), |_| right, above, contributions);
            }
            [Node::Leaf(left), Node::Split(_)] => {
                let left = &value_of(left);
                ascend(state, n_points, |_| left, stored(1), above, contributions);
            }
            [Node::Leaf(left), Node::Leaf(right)] => {
                let [left, right] = [&value_of(left), &value_of(right)];
                ascend(state, n_points, |_| left, |_| right, above, contributions);
            }
        }
    }
}

/// All ones in the lanes that go right, and otherwise zero.
#[inline(always)]
fn goes_right<const W: usize>(rule: &Rule, values: &Lanes<W>) -> [u64; W] {
    let mask = |condition: bool| u64::from(condition).wrapping_neg();
    let mut masks = [0; W];
    let lanes = masks.iter_mut().zip(values);
    // Each kind of rule has a loop of its own, so that the one for thresholds vectorises.
    match *rule {
        Rule::Threshold { threshold, missing_right } => {
            for (slot, &value) in lanes {
                *slot = mask(Rule::is_above(value, threshold, missing_right));
            }
        }
        Rule::Groups(_) => lanes.for_each(|(slot, &value)| *slot = mask(rule.goes_right(value))),
    }
    masks
}

/// Sets a split's state, from those `above` it.
#[inline(always)]
fn descend<const W: usize>(
    split: &PathSplit,
    goes_right: &[u64; W],
    points: &[QuadraturePoint; MAX_POINTS],
    n_points: usize,
    above: &mut [SplitState<W>],
    state: &mut SplitState<W>,
) {
    above[split.depth].side = split.side;
    let parent = &above[split.depth];
    // A left child gets the rest of the product.
    let [whole, sign] = [[1.0, -1.0], [0.0, 1.0]][split.side];
    let share = whole + sign * parent.right_share;
    for point in 0..n_points {
        let slope = sign * parent.slopes[point];
        let mut product = parent.product[point];
        for (product, surprise) in product.iter_mut().zip(&parent.surprise) {
            *product *= share + surprise * slope;
        }
        state.product[point] = product;
    }

    let earlier = &above[split.earlier];
    let followed = earlier.follows[earlier.side];
    for lane in 0..W {
        let surprise = f64::from_bits(goes_right[lane] & 1f64.to_bits()) - split.right_share;
        state.surprise[lane] = f64::from_bits(surprise.to_bits() & followed[lane]);
        state.follows[0][lane] = followed[lane] & !goes_right[lane];
        state.follows[1][lane] = followed[lane] & goes_right[lane];
    }
    for (point, &QuadraturePoint { t, .. }) in points.iter().enumerate() {
        let inverse = 1.0 / (split.earlier_share * (1.0 - t) + t);
        state.slopes[point] = t * inverse;
        state.factors[point] = split.earlier_share * inverse * inverse;
    }
    state.right_share = split.right_share;
    state.column = split.column;
}

/// Gives a split's mean to its parent and its contribution to its column, from its children's means.
#[inline(always)]
fn ascend<'a, const W: usize>(
    state: &SplitState<W>,
    n_points: usize,
    left: impl Fn(usize) -> &'a Lanes<W>,
    right: impl Fn(usize) -> &'a Lanes<W>,
    above: &mut [SplitState<W>],
    contributions: &mut Contributions<W>,
) {
    let [.., parent] = above else { unreachable!("every split has the start above it") };
    let means = &mut parent.child_means[parent.side][..n_points];
    let mut integral = [0.0; W];
    for (point, means) in means.iter_mut().enumerate() {
        let (left, right) = (left(point), right(point));
        // With a local array the compiler knows that nothing overlaps, and vectorises.
        let mut mean = [0.0; W];
        for lane in 0..W {
            let difference = right[lane] - left[lane];
            mean[lane] = left[lane] + state.share(point, lane) * difference;
            integral[lane] += state.factors[point] * difference * state.product[point][lane];
        }
        *means = mean;
    }
    // In the matrix of interactions, a column's own sum is on the diagonal.
    let stride = if contributions.interactions { contributions.n_columns + 1 } else { 1 };
    add_products(&mut contributions.sums[state.column * stride], &integral, &state.surprise);

    if contributions.interactions {
        let mut effects = state.product;
        let effects = &mut effects[..n_points];
        for (point, effects) in effects.iter_mut().enumerate() {
            for (lane, effect) in effects.iter_mut().enumerate() {
                let difference = right(point)[lane] - left(point)[lane];
                *effect *= state.factors[point] * difference * state.surprise[lane];
            }
        }
        add_interactions(state.column, effects, &above[1..], contributions);
    }
}

/// Adds a split's `effects` at each point to its column's pair with that of each split above it.
#[inline(always)]
fn add_interactions<const W: usize>(
    column: usize,
    effects: &[Lanes<W>],
    above: &[SplitState<W>],
    contributions: &mut Contributions<W>,
) {
    for other in above.iter().filter(|other| other.column != column) {
        let [whole, sign] = [[1.0, -1.0], [0.0, 1.0]][other.side];
        let mut integral = [0.0; W];
        for (point, effects) in effects.iter().enumerate() {
            for lane in 0..W {
                // The path's edge changes the other column's quotient by its surprise times this.
                let share = at_least(whole + sign * other.share(point, lane), MIN_SHARE);
                integral[lane] += effects[lane] * (sign * other.factors[point] / share);
            }
        }
        let cell = &mut contributions.sums[column * contributions.n_columns + other.column];
        add_products(cell, &integral, &other.surprise);
    }
}

#[inline(always)]
fn add_products<const W: usize>(sums: &mut Lanes<W>, first: &Lanes<W>, second: &Lanes<W>) {
    let mut totals = *sums;
    for lane in 0..W {
        totals[lane] += first[lane] * second[lane];
    }
    *sums = totals;
}
