//! The split criteria. Each formula scores one child, for four candidate splits at a time.
//!
//! A higher score is better. The gain of a split is its children's scores minus the node's own.
//! In gradient boosting, with `G` and `H` for a node's sums of gradients and hessians:
//!
//! ```text
//! T(G)       = sign(G) max(|G| - l1, 0)
//! leaf value = -T(G) / (H + l2)
//! score      = T(G)² / (H + l2)
//! gain       = score(left) + score(right) - score(node)
//! ```
//!
//! The L1 penalty lives in [`BoundedNewton`], whose score comes to the one above unless a monotone
//! constraint bounds the leaf value. [`PlainNewton`] is the fast case of no L1 and no bounds.

use crate::numeric::math::ln;
use crate::tree::constraints::UNBOUNDED;
use fearless_simd::{f64x4, prelude::*};

/// What a tree minimises, in the fixed-point units of the rows' statistics.
#[derive(Clone, Copy)]
pub enum Criterion {
    /// The second-order approximation of the loss, with L1 and L2 penalties on the leaf values.
    Newton { l1: f64, l2: f64 },
    /// The Gini impurity.
    Gini,
    /// The entropy of the classes.
    Entropy,
    /// The misclassification error: the weight outside each leaf's heaviest class.
    Error,
}

/// L1 and L2 penalties on leaf values.
#[derive(Clone, Copy, Default)]
pub struct Penalties {
    pub l1: f64,
    pub l2: f64,
}

impl Penalties {
    /// The leaf value for these sums of gradients and hessians.
    pub fn newton_step(self, [gradient, hessian]: [f64; 2]) -> f64 {
        BoundedNewton { l1: self.l1, l2: self.l2, bounds: UNBOUNDED }.leaf_value(gradient, hessian)
    }
}

/// A score as a fraction. Both children can then share one division, and most splits need none.
pub struct ScoreFraction<S: Simd> {
    pub numerator: f64x4<S>,
    pub denominator: f64x4<S>,
    /// A child's leaf value. Only the formula that obeys monotone constraints computes it.
    /// For a whole split, it is the right child's value minus the left's.
    pub value: Option<f64x4<S>>,
}

/// A criterion's formula. The `sums` that it is given have no count of rows.
pub trait ScoreFormula: Copy {
    /// Whether the sums are the weights of classes, and not a gradient and a hessian.
    const HAS_CLASSES: bool = false;

    /// The weight of a child. By default that is its hessian.
    #[inline(always)]
    fn weight<S: Simd>(self, sums: &[f64x4<S>]) -> f64x4<S> {
        sums[1]
    }

    /// The score of a child.
    fn score<S: Simd>(self, simd: S, sums: &[f64x4<S>], weight: f64x4<S>) -> ScoreFraction<S>;
}

/// Newton's criterion with only an L2 penalty: `G² / (H + l2)`.
#[derive(Clone, Copy)]
pub struct PlainNewton {
    pub l2: f64,
}

impl ScoreFormula for PlainNewton {
    #[inline(always)]
    fn score<S: Simd>(self, _: S, sums: &[f64x4<S>], weight: f64x4<S>) -> ScoreFraction<S> {
        let gradient = sums[0];
        ScoreFraction { numerator: gradient * gradient, denominator: weight + self.l2, value: None }
    }
}

/// Newton's criterion with both penalties, and with the leaf value `v` held within bounds:
/// `-(2 (G v + l1 |v|) + (H + l2) v²)`.
#[derive(Clone, Copy)]
pub struct BoundedNewton {
    pub l1: f64,
    pub l2: f64,
    pub bounds: [f64; 2],
}

impl BoundedNewton {
    pub fn leaf_value(self, gradient: f64, hessian: f64) -> f64 {
        // The L1 penalty soft-thresholds the gradient.
        let descent = gradient.clamp(-self.l1, self.l1) - gradient;
        let curvature = (hessian + self.l2).max(f64::MIN_POSITIVE);
        (descent / curvature).clamp(self.bounds[0], self.bounds[1])
    }
}

impl ScoreFormula for BoundedNewton {
    #[inline(always)]
    fn score<S: Simd>(self, simd: S, sums: &[f64x4<S>], weight: f64x4<S>) -> ScoreFraction<S> {
        let gradient = sums[0];
        let descent = gradient.max(-self.l1).min(self.l1) - gradient;
        let curvature = weight + self.l2;
        let value = (descent / curvature).max(self.bounds[0]).min(self.bounds[1]);
        let loss = (gradient * value + value.abs() * self.l1) * 2.0 + curvature * value * value;
        ScoreFraction { numerator: -loss, denominator: f64x4::splat(simd, 1.0), value: Some(value) }
    }
}

/// Minus the weighted impurity, up to a term that no split changes. With class weights `w` and
/// their total `W`, that is `Σ w² / W` for Gini, `Σ w ln(w / W)` for entropy and `max w` for error.
///
/// Gini is the default, so it is compiled on its own and its loop has no branch.
#[derive(Clone, Copy)]
pub struct ClassPurity<const IS_GINI: bool>(pub Criterion);

impl<const IS_GINI: bool> ScoreFormula for ClassPurity<IS_GINI> {
    const HAS_CLASSES: bool = true;

    #[inline(always)]
    fn weight<S: Simd>(self, sums: &[f64x4<S>]) -> f64x4<S> {
        let mut weight = sums[0];
        for &class_weight in &sums[1..] {
            weight += class_weight;
        }
        weight
    }

    #[inline(always)]
    fn score<S: Simd>(self, simd: S, sums: &[f64x4<S>], weight: f64x4<S>) -> ScoreFraction<S> {
        let mut numerator = f64x4::splat(simd, 0.0);
        for &class_weight in sums {
            numerator = if IS_GINI {
                numerator + class_weight * class_weight
            } else if matches!(self.0, Criterion::Entropy) {
                let [a, b, c, d] = (class_weight / weight).to_array();
                numerator + class_weight * f64x4::load_array(simd, [ln(a), ln(b), ln(c), ln(d)])
            } else {
                numerator.max(class_weight)
            };
        }
        let denominator = if IS_GINI { weight } else { f64x4::splat(simd, 1.0) };
        ScoreFraction { numerator, denominator, value: None }
    }
}
