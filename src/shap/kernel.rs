//! The TreeSHAP kernel: one pass over a tree, for `W` rows and `P` quadrature points at once.
//!
//! The parent module defines factor, quotient and product. On the way down, each edge updates the
//! product and notes how it changes its column's quotient. On the way up, it gives its column that
//! change times the sum of value times product over the leaves below it. Along a path, the changes
//! of one column add up to its quotient at the leaf.

use super::quadrature::QuadraturePoint;
use super::traversal::{Edge, EdgeMove, Traversal};
use crate::model::{Rule, Tree};

/// An edge's terms are computed for a multiple of this many points, which fills whole vectors.
const POINTS_PER_VECTOR: usize = 4;
/// The room for the points of a pass, with that padding.
const MAX_PADDED_POINTS: usize = 8;
/// The `t` of a padding point. Its results are not used, so any value between 0 and 1 would do.
const PADDING_T: f64 = 0.5;

/// One number for each row.
type PerRow<const W: usize> = [f64; W];

/// The state at the lower end of an edge on the current path. Its arrays go by point, then by row.
#[derive(Clone)]
pub struct EdgeState<const W: usize, const P: usize> {
    /// All ones if the row takes this edge and every edge above it that tests the same column.
    follows: [u64; W],
    /// The product of the factors of all columns so far, times the point's weight.
    product: [PerRow<W>; P],
    /// How much this edge changes the quotient of its column.
    change: [PerRow<W>; P],
    /// The sum of value times product over the leaves below that have been visited.
    leaf_sum: [PerRow<W>; P],
    column: usize,
}

impl<const W: usize, const P: usize> EdgeState<W, P> {
    /// The state at the root, which every row reaches.
    pub const ROOT: Self = {
        let zeros = [[0.0; W]; P];
        Self { follows: [u64::MAX; W], product: zeros, change: zeros, leaf_sum: zeros, column: 0 }
    };
}

/// Where the kernel adds its results.
pub struct Contributions<'a, const W: usize> {
    /// One entry for each column or, with `interactions`, a square matrix of them.
    pub sums: &'a mut [PerRow<W>],
    pub n_columns: usize,
    pub interactions: bool,
}

/// Adds the contributions of one of a tree's outputs at some quadrature points.
/// `values` has each input's value for each row. `stack` has room for the root and every depth.
#[inline(always)]
pub fn run<const W: usize, const P: usize>(
    tree: &Tree,
    traversal: &Traversal,
    output: usize,
    points: &[QuadraturePoint; P],
    values: &[PerRow<W>],
    stack: &mut [EdgeState<W, P>],
    contributions: &mut Contributions<W>,
) {
    for (product, point) in stack[0].product.iter_mut().zip(points) {
        *product = [point.weight; W];
    }
    stack[0].leaf_sum = [[0.0; W]; P];
    let leaf_values = &tree.values[output..];
    let width = tree.width();
    for &(step, edge) in &traversal.moves {
        let edge = &traversal.edges[edge];
        let (above, [state, ..]) = stack.split_at_mut(edge.depth) else {
            unreachable!("the stack has room for every depth")
        };
        if !matches!(step, EdgeMove::Up) {
            let split = &tree.splits[edge.split];
            let followed = above[edge.earlier_depth].follows;
            let follows =
                follow_edge(&split.rule, edge.is_right, &values[split.input as usize], &followed);
            let terms = EdgeTerms::new(edge, points);
            let [.., parent] = above else { unreachable!("every edge has the root above it") };
            let leaf_value = match step {
                EdgeMove::Leaf(leaf) => leaf_values[leaf * width],
                _ => 0.0,
            };
            let mut product = [[0.0; W]; P];
            let mut change = [[0.0; W]; P];
            let mut leaf_sum = [[0.0; W]; P];
            for point in 0..P {
                for row in 0..W {
                    let followed = followed[row];
                    let follows = follows[row];
                    let ratio = edge.share
                        + masked(followed, terms.ratio_if_followed[point])
                        + masked(follows, terms.ratio_if_follows[point]);
                    product[point][row] = parent.product[point][row] * ratio;
                    change[point][row] = masked(followed, terms.change_if_followed[point])
                        + masked(follows, terms.change_if_follows[point]);
                    leaf_sum[point][row] = product[point][row] * leaf_value;
                }
            }
            // Half of all edges end in a leaf, and only interactions need a leaf's state stored.
            if matches!(step, EdgeMove::Leaf(_)) && !contributions.interactions {
                let contribution = &mut contributions.sums[edge.column];
                add_edge(&leaf_sum, &change, &mut parent.leaf_sum, contribution);
                continue;
            }
            state.product = product;
            state.change = change;
            state.leaf_sum = leaf_sum;
            state.follows = follows;
            state.column = edge.column;
        }
        if !matches!(step, EdgeMove::Down) {
            ascend(state, above, contributions);
        }
    }
}

/// All ones if the condition holds, and otherwise zero.
#[inline(always)]
fn mask(condition: bool) -> u64 {
    u64::from(condition).wrapping_neg()
}

/// The value if the mask is all ones, and 0.0 if it is zero.
#[inline(always)]
fn masked(mask: u64, value: f64) -> f64 {
    f64::from_bits(mask & value.to_bits())
}

/// The masks of the rows that `followed` the column's earlier edges and also take this one.
#[inline(always)]
fn follow_edge<const W: usize>(
    rule: &Rule,
    is_right: bool,
    values: &PerRow<W>,
    followed: &[u64; W],
) -> [u64; W] {
    let mut follows = *followed;
    let is_left = mask(!is_right);
    let rows = follows.iter_mut().zip(values);
    // Each kind of rule has a loop of its own, so that the one for thresholds vectorises.
    match *rule {
        Rule::Threshold { threshold, missing_right } => {
            for (follows, &value) in rows {
                *follows &= mask(Rule::is_above(value, threshold, missing_right)) ^ is_left;
            }
        }
        Rule::Groups(_) => {
            for (follows, &value) in rows {
                *follows &= mask(rule.goes_right(value)) ^ is_left;
            }
        }
    }
    follows
}

/// For each point, the ratio by which an edge multiplies the product, and its change to the
/// quotient.
///
/// A row that did not follow the column's earlier edges has the edge's share as its ratio, and no
/// change. A row that followed them adds the `if_followed` terms to those. A row that also follows
/// this edge adds the `if_follows` terms as well. Masks can thus pick the case without a branch.
#[derive(Default)]
struct EdgeTerms {
    ratio_if_followed: [f64; MAX_PADDED_POINTS],
    ratio_if_follows: [f64; MAX_PADDED_POINTS],
    change_if_followed: [f64; MAX_PADDED_POINTS],
    change_if_follows: [f64; MAX_PADDED_POINTS],
}

impl EdgeTerms {
    #[inline(always)]
    fn new<const P: usize>(edge: &Edge, points: &[QuadraturePoint; P]) -> Self {
        let mut terms = Self::default();
        for index in 0..P.next_multiple_of(POINTS_PER_VECTOR) {
            let t = points.get(index).map_or(PADDING_T, |point| point.t);
            // These are the column's factors above and below the edge, for a row that follows it.
            let before = edge.earlier_share * (1.0 - t) + t;
            let after = edge.earlier_share * edge.share * (1.0 - t) + t;
            // One division serves all four terms.
            let reciprocal = 1.0 / (before * after * (1.0 - t));
            let ratio = t * reciprocal * after * (1.0 - t);
            terms.ratio_if_follows[index] = ratio;
            terms.ratio_if_followed[index] = -edge.share * ratio;
            terms.change_if_followed[index] = -reciprocal * after;
            terms.change_if_follows[index] = reciprocal * before;
        }
        terms
    }
}

/// Adds an edge's leaf sum to its parent's, and the edge's part to its column's contribution.
#[inline(always)]
fn add_edge<const W: usize, const P: usize>(
    leaf_sum: &[PerRow<W>; P],
    change: &[PerRow<W>; P],
    parent_leaf_sum: &mut [PerRow<W>; P],
    contribution: &mut PerRow<W>,
) {
    // With local sums the compiler knows that the arrays do not overlap, and vectorises.
    let mut new_parent_sum = *parent_leaf_sum;
    let mut integrals = [0.0; W];
    for point in 0..P {
        for row in 0..W {
            new_parent_sum[point][row] += leaf_sum[point][row];
            integrals[row] += leaf_sum[point][row] * change[point][row];
        }
    }
    *parent_leaf_sum = new_parent_sum;
    contribution.iter_mut().zip(integrals).for_each(|(sum, integral)| *sum += integral);
}

/// Moves up an edge whose leaves have all been visited. `above` is the path, from the root on.
#[inline(always)]
fn ascend<const W: usize, const P: usize>(
    state: &EdgeState<W, P>,
    above: &mut [EdgeState<W, P>],
    contributions: &mut Contributions<W>,
) {
    let [.., parent] = above else { unreachable!("every edge has the root above it") };
    let n_columns = contributions.n_columns;
    // In the matrix of interactions, a column's own sum is on the diagonal.
    let stride = if contributions.interactions { n_columns + 1 } else { 1 };
    let own_sum = &mut contributions.sums[state.column * stride];
    add_edge(&state.leaf_sum, &state.change, &mut parent.leaf_sum, own_sum);
    if !contributions.interactions {
        return;
    }
    for other in above[1..].iter().filter(|other| other.column != state.column) {
        let cell = &mut contributions.sums[state.column * n_columns + other.column];
        let mut sums = *cell;
        for point in 0..P {
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum += state.leaf_sum[point][row]
                    * state.change[point][row]
                    * other.change[point][row];
            }
        }
        *cell = sums;
    }
}
