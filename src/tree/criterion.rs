//! How good a split is. Each formula is written once, for four candidate splits at a time.

use super::constraints::UNBOUNDED;
use super::stats::{RowStats, StatsLayout};
use crate::numeric::math::ln;
use crate::numeric::simd::vectorized;
use fearless_simd::{f64x4, prelude::*};

/// What a tree minimises, in the units of the rows' integers.
#[derive(Clone, Copy)]
pub enum Criterion {
    /// The loss's second-order model, with penalties on the leaf values.
    Newton {
        l1: f64,
        l2: f64,
    },
    Gini,
    Entropy,
    /// The weight outside each leaf's heaviest class.
    Error,
}

/// Penalties on leaf values.
#[derive(Clone, Copy, Default)]
pub struct Penalties {
    pub l1: f64,
    pub l2: f64,
}

impl Penalties {
    /// The leaf value for these sums of gradients and hessians.
    pub fn newton_step(self, [gradient, hessian]: [f64; 2]) -> f64 {
        Bounded { l1: self.l1, l2: self.l2, bounds: UNBOUNDED }.value(gradient, hessian)
    }
}

/// Room for one item for each of a node's sums. The common shapes live in registers.
pub trait Shape: Copy {
    type Of<T: Copy>: AsRef<[T]> + AsMut<[T]> + Clone;
    fn filled<T: Copy>(self, item: T) -> Self::Of<T>;
    fn counted(self) -> bool;
}

/// Two sums, and a count if `N` is 3.
#[derive(Clone, Copy)]
pub struct Pair<const N: usize>;

impl<const N: usize> Shape for Pair<N> {
    type Of<T: Copy> = [T; N];

    #[inline(always)]
    fn filled<T: Copy>(self, item: T) -> [T; N] {
        [item; N]
    }

    #[inline(always)]
    fn counted(self) -> bool {
        N == 3
    }
}

impl Shape for RowStats<'_> {
    type Of<T: Copy> = Vec<T>;

    fn filled<T: Copy>(self, item: T) -> Vec<T> {
        vec![item; self.n_sums()]
    }

    #[inline(always)]
    fn counted(self) -> bool {
        self.counted
    }
}

/// A criterion's formula for one side of a split.
pub trait Formula: Copy {
    /// The side's weight.
    #[inline(always)]
    fn weight<S: Simd>(self, sums: &[f64x4<S>]) -> f64x4<S> {
        sums[1]
    }

    /// The side's score, as a fraction so that both sides can share one division, and its leaf value.
    fn score<S: Simd>(self, simd: S, sums: &[f64x4<S>], weight: f64x4<S>) -> Score<S>;
}

pub struct Score<S: Simd> {
    over: f64x4<S>,
    under: f64x4<S>,
    /// Only formulas that obey monotone constraints work this out.
    value: Option<f64x4<S>>,
}

/// Newton's criterion with an L2 penalty alone: `G² / (H + l2)`.
#[derive(Clone, Copy)]
pub struct Ridge(pub f64);

impl Formula for Ridge {
    #[inline(always)]
    fn score<S: Simd>(self, _: S, sums: &[f64x4<S>], weight: f64x4<S>) -> Score<S> {
        Score { over: sums[0] * sums[0], under: weight + self.0, value: None }
    }
}

/// Newton's criterion with both penalties, and leaf values held within bounds.
#[derive(Clone, Copy)]
pub struct Bounded {
    pub l1: f64,
    pub l2: f64,
    pub bounds: [f64; 2],
}

impl Bounded {
    pub fn value(self, gradient: f64, hessian: f64) -> f64 {
        ((gradient.clamp(-self.l1, self.l1) - gradient)
            / (hessian + self.l2).max(f64::MIN_POSITIVE))
        .clamp(self.bounds[0], self.bounds[1])
    }
}

impl Formula for Bounded {
    #[inline(always)]
    fn score<S: Simd>(self, simd: S, sums: &[f64x4<S>], weight: f64x4<S>) -> Score<S> {
        let (gradient, curvature) = (sums[0], weight + self.l2);
        let value = ((gradient.max(-self.l1).min(self.l1) - gradient) / curvature)
            .max(self.bounds[0])
            .min(self.bounds[1]);
        let loss = (gradient * value + value.abs() * self.l1) * 2.0 + curvature * value * value;
        Score { over: -loss, under: f64x4::splat(simd, 1.0), value: Some(value) }
    }
}

/// Gini, entropy or error: minus the weighted impurity, up to a term that no split changes.
#[derive(Clone, Copy)]
pub struct Purity<const IS_GINI: bool>(pub Criterion);

impl<const IS_GINI: bool> Formula for Purity<IS_GINI> {
    #[inline(always)]
    fn weight<S: Simd>(self, sums: &[f64x4<S>]) -> f64x4<S> {
        let mut weight = sums[0];
        for &class in &sums[1..] {
            weight += class;
        }
        weight
    }

    #[inline(always)]
    fn score<S: Simd>(self, simd: S, sums: &[f64x4<S>], weight: f64x4<S>) -> Score<S> {
        let mut over = f64x4::splat(simd, 0.0);
        for &class in sums {
            over = match self.0 {
                _ if IS_GINI => over + class * class,
                Criterion::Entropy => {
                    let [a, b, c, d] = (class / weight).to_array();
                    over + class * f64x4::load_array(simd, [ln(a), ln(b), ln(c), ln(d)])
                }
                _ => over.max(class),
            };
        }
        let under = if IS_GINI { weight } else { f64x4::splat(simd, 1.0) };
        Score { over, under, value: None }
    }
}

/// The terms on which one node may be split.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub stats: RowStats<'a>,
    pub criterion: Criterion,
    /// The node's sums.
    pub total: &'a [i64],
    pub n_rows: usize,
    /// The range of the node's leaf values, if there are monotone constraints.
    pub bounds: Option<[f64; 2]>,
    pub min_weight: f64,
    pub min_count: f64,
}

/// Work that needs a [`Judge`], and is compiled once for each kind of judge and CPU level.
pub trait Trial {
    type Verdict;
    fn run<S: Simd, F: Formula, H: Shape>(self, judge: Judge<S, F, H>) -> Self::Verdict;
}

impl Terms<'_> {
    pub fn newton(&self) -> Option<Bounded> {
        let Criterion::Newton { l1, l2 } = self.criterion else { return None };
        Some(Bounded { l1, l2, bounds: self.bounds.unwrap_or(UNBOUNDED) })
    }

    pub fn try_out<T: Trial>(&self, trial: T) -> T::Verdict {
        match self.newton() {
            Some(newton) if newton.l1 == 0.0 && self.bounds.is_none() => {
                self.with_pair(Ridge(newton.l2), trial)
            }
            Some(newton) => self.with_pair(newton, trial),
            None if !matches!(self.criterion, Criterion::Gini) => {
                self.with(Purity::<false>(self.criterion), self.stats, trial)
            }
            None if matches!(self.stats.form, StatsLayout::Classes { n_classes: 2, .. })
                && !self.stats.counted =>
            {
                self.with(Purity::<true>(self.criterion), Pair::<2>, trial)
            }
            None => self.with(Purity::<true>(self.criterion), self.stats, trial),
        }
    }

    fn with_pair<T: Trial>(&self, formula: impl Formula, trial: T) -> T::Verdict {
        if self.stats.counted {
            self.with(formula, Pair::<3>, trial)
        } else {
            self.with(formula, Pair::<2>, trial)
        }
    }

    fn with<T: Trial>(&self, formula: impl Formula, shape: impl Shape, trial: T) -> T::Verdict {
        vectorized!(simd => trial.run(Judge::new(simd, formula, shape, self)))
    }

    /// The score of the node if it stays whole.
    pub fn whole_score(&self) -> f64 {
        struct Whole;
        impl Trial for Whole {
            type Verdict = f64;

            #[inline(always)]
            fn run<S: Simd, F: Formula, H: Shape>(self, judge: Judge<S, F, H>) -> f64 {
                judge.whole_score()
            }
        }
        self.try_out(Whole)
    }
}

/// Scores the splits of one node.
pub struct Judge<S: Simd, F, H: Shape> {
    pub simd: S,
    pub shape: H,
    formula: F,
    total: H::Of<f64x4<S>>,
    right: H::Of<f64x4<S>>,
    min_weight: f64x4<S>,
    min_count: f64x4<S>,
    /// The least weight on the left, which the scan raises to keep missing values from going alone.
    pub min_left_weight: f64x4<S>,
    /// For each lane, 1 if values must not fall from left to right, -1 if they must not rise, or 0.
    pub direction: f64x4<S>,
}

impl<S: Simd, F: Formula, H: Shape> Judge<S, F, H> {
    #[inline(always)]
    fn new(simd: S, formula: F, shape: H, terms: &Terms) -> Self {
        let zero = f64x4::splat(simd, 0.0);
        let total = Self::spread(simd, shape, terms.total);
        let (min_weight, min_count) = (zero + terms.min_weight, zero + terms.min_count);
        Self {
            simd,
            shape,
            formula,
            total,
            right: shape.filled(zero),
            min_weight,
            min_count,
            min_left_weight: min_weight,
            direction: zero,
        }
    }

    /// The same sums in every lane.
    #[inline(always)]
    pub fn spread(simd: S, shape: H, sums: &[i64]) -> H::Of<f64x4<S>> {
        let mut spread = shape.filled(f64x4::splat(simd, 0.0));
        for (lanes, &sum) in spread.as_mut().iter_mut().zip(sums) {
            *lanes = f64x4::splat(simd, sum as f64);
        }
        spread
    }

    /// The sums without their count.
    #[inline(always)]
    fn measures<'a>(&self, sums: &'a [f64x4<S>]) -> &'a [f64x4<S>] {
        &sums[..sums.len() - usize::from(self.shape.counted())]
    }

    #[inline(always)]
    pub fn weight(&self, sums: &[f64x4<S>]) -> f64x4<S> {
        self.formula.weight(self.measures(sums))
    }

    #[inline(always)]
    pub fn whole_score(&self) -> f64 {
        let total = self.total.as_ref();
        let score = self.formula.score(self.simd, self.measures(total), self.weight(total));
        score.over[0] / score.under[0]
    }

    /// Both sides' scores, given the left sums. Swapping the sides gives the same bits, so ties
    /// between inputs are true ties.
    #[inline(always)]
    fn both_sides(&mut self, left: &[f64x4<S>]) -> Score<S> {
        for ((right, &total), &left) in
            self.right.as_mut().iter_mut().zip(self.total.as_ref()).zip(left)
        {
            *right = total - left;
        }
        let right = self.right.as_ref();
        let a = self.formula.score(self.simd, self.measures(left), self.weight(left));
        let b = self.formula.score(self.simd, self.measures(right), self.weight(right));
        let rise = if let (Some(left), Some(right)) = (a.value, b.value) {
            Some(right - left)
        } else {
            None
        };
        Score { over: a.over * b.under + b.over * a.under, under: a.under * b.under, value: rise }
    }

    /// The summed scores of both sides, or minus infinity for a forbidden split.
    #[inline(always)]
    pub fn score(&mut self, left: &[f64x4<S>]) -> f64x4<S> {
        let both = self.both_sides(left);
        self.divide(left, both)
    }

    /// [`Judge::score`], unless no lane passes the bar. Few do, so most need no division or checks.
    #[inline(always)]
    pub fn score_over(&mut self, left: &[f64x4<S>], bar: Bar<S>) -> Option<f64x4<S>> {
        let both = self.both_sides(left);
        if both.over.simd_gt(both.under * bar.0).any_true() {
            Some(self.divide(left, both))
        } else {
            None
        }
    }

    #[inline(always)]
    fn divide(&self, left: &[f64x4<S>], both: Score<S>) -> f64x4<S> {
        let right = self.right.as_ref();
        let mut allowed = self.weight(left).simd_ge(self.min_left_weight)
            & self.weight(right).simd_ge(self.min_weight);
        if self.shape.counted() {
            allowed &= left[left.len() - 1].min(right[right.len() - 1]).simd_ge(self.min_count);
        }
        if let Some(rise) = both.value {
            allowed &= (rise * self.direction).simd_ge(0.0);
        }
        allowed.select(both.over / both.under, f64x4::splat(self.simd, f64::NEG_INFINITY))
    }
}

/// A little below a score, so that rounding cannot keep one that ties with it from passing.
#[derive(Clone, Copy)]
pub struct Bar<S: Simd>(f64x4<S>);

impl<S: Simd> Bar<S> {
    #[inline(always)]
    pub fn below(simd: S, score: f64) -> Self {
        Self(f64x4::splat(simd, score - 1e-12 * score.abs() - 1e-100))
    }
}
