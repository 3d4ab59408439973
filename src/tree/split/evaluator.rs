//! Scores the splits of one node, and rejects those that break a limit or a monotone constraint.
//!
//! A search is written once, as an [`Evaluation`]. [`NodeContext::evaluate`] runs it with a
//! [`SplitEvaluator`] that is compiled for the node's formula, its number of sums and the CPU
//! level.

use super::criterion::{
    BoundedNewton, ClassPurity, Criterion, PlainNewton, ScoreFormula, ScoreFraction,
};
use super::optimism::RowNoise;
use crate::numeric::simd::vectorized;
use crate::tree::constraints::UNBOUNDED;
use crate::tree::stats::{RowStats, StatsLayout};
use fearless_simd::{f64x4, prelude::*};

/// A node, as the search for its split sees it.
#[derive(Clone, Copy)]
pub struct NodeContext<'a> {
    pub stats: RowStats<'a>,
    pub criterion: Criterion,
    /// The node's sums.
    pub total: &'a [i64],
    pub n_rows: usize,
    /// The range of the leaf values below the node, if there are monotone constraints.
    pub bounds: Option<[f64; 2]>,
    /// The least weight of a child.
    pub min_weight: f64,
    /// The least number of rows in a child. It is checked only if rows are counted.
    pub min_count: f64,
    pub noise: RowNoise,
}

/// Work that needs a [`SplitEvaluator`]. It is a trait because a closure cannot be generic.
/// `run` must be `#[inline(always)]`, or it is not compiled for the CPU level.
pub trait Evaluation {
    type Output;

    fn run<S: Simd, F: ScoreFormula, H: SumsShape>(
        self,
        evaluator: SplitEvaluator<S, F, H>,
    ) -> Self::Output;
}

impl NodeContext<'_> {
    /// The formula for this node's leaf values, if its criterion is Newton's.
    pub fn newton(&self) -> Option<BoundedNewton> {
        let Criterion::Newton { l1, l2 } = self.criterion else { return None };
        Some(BoundedNewton { l1, l2, bounds: self.bounds.unwrap_or(UNBOUNDED) })
    }

    /// Runs the work with the fastest evaluator that suits the node.
    pub fn evaluate<E: Evaluation>(&self, work: E) -> E::Output {
        if let Some(newton) = self.newton() {
            return if newton.l1 == 0.0 && self.bounds.is_none() {
                self.evaluate_newton(PlainNewton { l2: newton.l2 }, work)
            } else {
                self.evaluate_newton(newton, work)
            };
        }
        if !matches!(self.criterion, Criterion::Gini) {
            return self.evaluate_with(ClassPurity::<false>(self.criterion), self.stats, work);
        }
        let gini = ClassPurity::<true>(self.criterion);
        let is_binary = matches!(self.stats.layout, StatsLayout::Classes { n_classes: 2, .. });
        if is_binary && !self.stats.counted {
            self.evaluate_with(gini, FixedSums::<2>, work)
        } else {
            self.evaluate_with(gini, self.stats, work)
        }
    }

    fn evaluate_newton<E: Evaluation>(&self, formula: impl ScoreFormula, work: E) -> E::Output {
        if self.stats.counted {
            self.evaluate_with(formula, FixedSums::<3>, work)
        } else {
            self.evaluate_with(formula, FixedSums::<2>, work)
        }
    }

    fn evaluate_with<E: Evaluation>(
        &self,
        formula: impl ScoreFormula,
        shape: impl SumsShape,
        work: E,
    ) -> E::Output {
        vectorized!(simd => work.run(SplitEvaluator::new(simd, formula, shape, self)))
    }

    /// The score of the node if it is not split.
    pub fn unsplit_score(&self) -> f64 {
        self.evaluate(UnsplitScore)
    }

    /// The score of the split with these sums on the left, or minus infinity if it is forbidden.
    /// `direction` is the monotone constraint on its input.
    pub fn score_split(&self, left: &[i64], direction: f64) -> f64 {
        self.evaluate(SingleSplit { left, direction })
    }
}

struct UnsplitScore;

impl Evaluation for UnsplitScore {
    type Output = f64;

    #[inline(always)]
    fn run<S: Simd, F: ScoreFormula, H: SumsShape>(
        self,
        evaluator: SplitEvaluator<S, F, H>,
    ) -> f64 {
        evaluator.unsplit_score()
    }
}

struct SingleSplit<'a> {
    left: &'a [i64],
    direction: f64,
}

impl Evaluation for SingleSplit<'_> {
    type Output = f64;

    #[inline(always)]
    fn run<S: Simd, F: ScoreFormula, H: SumsShape>(
        self,
        mut evaluator: SplitEvaluator<S, F, H>,
    ) -> f64 {
        evaluator.direction = f64x4::splat(evaluator.simd, self.direction);
        let left = splat_sums(evaluator.simd, evaluator.shape, self.left);
        evaluator.score(left.as_ref())[0]
    }
}

/// The number of sums that a node has, as a type, so that the common cases stay in registers.
pub trait SumsShape: Copy {
    /// A container with one item for each sum.
    type Of<T: Copy>: AsRef<[T]> + AsMut<[T]> + Clone;
    /// Whether [`segments`](super::segments) can bound the scores of the criteria that use this shape.
    const HAS_SCORE_BOUND: bool;

    fn filled<T: Copy>(self, item: T) -> Self::Of<T>;

    /// Whether the last sum is a count of rows.
    fn counted(self) -> bool;
}

/// Two sums, followed by a count if `N` is 3. They serve Newton's criterion, and Gini for two classes.
#[derive(Clone, Copy)]
struct FixedSums<const N: usize>;

impl<const N: usize> SumsShape for FixedSums<N> {
    type Of<T: Copy> = [T; N];
    const HAS_SCORE_BOUND: bool = true;

    #[inline(always)]
    fn filled<T: Copy>(self, item: T) -> [T; N] {
        [item; N]
    }

    #[inline(always)]
    fn counted(self) -> bool {
        N == 3
    }
}

/// Any number of sums, on the heap.
impl SumsShape for RowStats<'_> {
    type Of<T: Copy> = Vec<T>;
    const HAS_SCORE_BOUND: bool = false;

    fn filled<T: Copy>(self, item: T) -> Vec<T> {
        vec![item; self.n_sums()]
    }

    #[inline(always)]
    fn counted(self) -> bool {
        self.counted
    }
}

/// The same sums in every lane of a vector.
#[inline(always)]
fn splat_sums<S: Simd, H: SumsShape>(simd: S, shape: H, sums: &[i64]) -> H::Of<f64x4<S>> {
    let mut vectors = shape.filled(f64x4::splat(simd, 0.0));
    for (vector, &sum) in vectors.as_mut().iter_mut().zip(sums) {
        *vector = f64x4::splat(simd, sum as f64);
    }
    vectors
}

/// Scores four splits of one node at a time, given the sums of their left children.
pub struct SplitEvaluator<S: Simd, F, H: SumsShape> {
    pub simd: S,
    pub shape: H,
    formula: F,
    total: H::Of<f64x4<S>>,
    /// The sums of the right children of the latest splits.
    right: H::Of<f64x4<S>>,
    min_weight: f64x4<S>,
    min_count: f64x4<S>,
    /// The least weight of a left child. A scan raises it to rule out a child of only missing
    /// values.
    pub min_left_weight: f64x4<S>,
    /// The monotone constraint in each lane: 1 if the right child's value must not be below the
    /// left's, -1 if it must not be above, and 0 if it is free.
    pub direction: f64x4<S>,
}

impl<S: Simd, F: ScoreFormula, H: SumsShape> SplitEvaluator<S, F, H> {
    #[inline(always)]
    fn new(simd: S, formula: F, shape: H, context: &NodeContext) -> Self {
        let zero = f64x4::splat(simd, 0.0);
        let min_weight = f64x4::splat(simd, context.min_weight);
        Self {
            simd,
            shape,
            formula,
            total: splat_sums(simd, shape, context.total),
            right: shape.filled(zero),
            min_weight,
            min_count: f64x4::splat(simd, context.min_count),
            min_left_weight: min_weight,
            direction: zero,
        }
    }

    #[inline(always)]
    pub fn weight(&self, sums: &[f64x4<S>]) -> f64x4<S> {
        self.formula.weight(self.without_count(sums))
    }

    /// The score of the node if it is not split.
    #[inline(always)]
    pub fn unsplit_score(&self) -> f64 {
        let score = self.score_child(self.total.as_ref());
        score.numerator[0] / score.denominator[0]
    }

    /// The sum of both children's scores, or minus infinity for a forbidden split.
    #[inline(always)]
    pub fn score(&mut self, left: &[f64x4<S>]) -> f64x4<S> {
        let fraction = self.score_children(left);
        self.check_and_divide(left, fraction)
    }

    /// Like [`Self::score`], but `None` if no lane exceeds the bound.
    /// Few splits do, so most need neither the division nor the checks.
    #[inline(always)]
    pub fn score_if_above(&mut self, left: &[f64x4<S>], bound: ScoreBound<S>) -> Option<f64x4<S>> {
        let fraction = self.score_children(left);
        if fraction.numerator.simd_gt(fraction.denominator * bound.0).any_true() {
            Some(self.check_and_divide(left, fraction))
        } else {
            None
        }
    }

    #[inline(always)]
    fn without_count<'a>(&self, sums: &'a [f64x4<S>]) -> &'a [f64x4<S>] {
        &sums[..sums.len() - usize::from(self.shape.counted())]
    }

    #[inline(always)]
    fn score_child(&self, sums: &[f64x4<S>]) -> ScoreFraction<S> {
        self.formula.score(self.simd, self.without_count(sums), self.weight(sums))
    }

    /// Sets `self.right`, and adds both children's scores. Swapping the children gives the same
    /// bits, so two inputs that divide the rows in the same way tie exactly.
    #[inline(always)]
    fn score_children(&mut self, left: &[f64x4<S>]) -> ScoreFraction<S> {
        let sums = self.right.as_mut().iter_mut().zip(self.total.as_ref()).zip(left);
        for ((right, &total), &left) in sums {
            *right = total - left;
        }
        let left = self.score_child(left);
        let right = self.score_child(self.right.as_ref());
        let value = match (left.value, right.value) {
            (Some(left), Some(right)) => Some(right - left),
            _ => None,
        };
        ScoreFraction {
            numerator: left.numerator * right.denominator + right.numerator * left.denominator,
            denominator: left.denominator * right.denominator,
            value,
        }
    }

    /// Finishes the work of the latest call of [`Self::score_children`].
    #[inline(always)]
    fn check_and_divide(&self, left: &[f64x4<S>], fraction: ScoreFraction<S>) -> f64x4<S> {
        let right = self.right.as_ref();
        let mut is_allowed = self.weight(left).simd_ge(self.min_left_weight)
            & self.weight(right).simd_ge(self.min_weight);
        if self.shape.counted() {
            let smaller_count = left[left.len() - 1].min(right[right.len() - 1]);
            is_allowed &= smaller_count.simd_ge(self.min_count);
        }
        if let Some(increase) = fraction.value {
            is_allowed &= (increase * self.direction).simd_ge(0.0);
        }
        let score = fraction.numerator / fraction.denominator;
        is_allowed.select(score, f64x4::splat(self.simd, f64::NEG_INFINITY))
    }
}

/// A score that a split must exceed to be looked at closely.
#[derive(Clone, Copy)]
pub struct ScoreBound<S: Simd>(pub f64x4<S>);

impl<S: Simd> ScoreBound<S> {
    /// Far more than the rounding error of comparing a fraction without dividing.
    const RELATIVE_MARGIN: f64 = 1e-12;
    /// Lets a split tie with a score of exactly zero.
    const ABSOLUTE_MARGIN: f64 = 1e-100;

    /// A bound that every split which ties with `score` exceeds.
    #[inline(always)]
    pub fn just_below(simd: S, score: f64) -> Self {
        let bound = score - Self::RELATIVE_MARGIN * score.abs() - Self::ABSOLUTE_MARGIN;
        Self(f64x4::splat(simd, bound))
    }
}
