//! The weight of each recipe in the blend, chosen by a grid search on the held-out rows.

use super::trials::TriedRecipe;
use crate::data::Sample;
use crate::error::Result;
use crate::model::{Combine, Scores};
use crate::train::Trainer;

/// Weights are whole multiples of one over this.
const GRID_STEPS: usize = 6;
/// Unequal weights may win by chance. So with `n` held-out rows, a blend's loss is multiplied by
/// `1 + UNEVENNESS_COST * Σ weight² / n`.
const UNEVENNESS_COST: f64 = 15.0;
/// Promising derived features may win by chance too, and they make predictions slower. So the weight
/// of the wide recipes adds this much over `n` to that factor.
const WIDE_COST: f64 = 20.0;

impl Trainer<'_> {
    /// The weights whose blend does best on each fold's `held_out` rows, drawn towards even ones.
    pub(super) fn blend_weights(
        &self,
        held_out: &[&Sample],
        tried: &[&TriedRecipe],
    ) -> Result<Vec<f64>> {
        if tried.len() == 1 {
            return Ok(vec![1.0]);
        }
        let candidates = weight_grid(tried.len());
        let mut losses = vec![0.0; candidates.len()];
        for (fold, rows) in held_out.iter().enumerate() {
            let first = &tried[0].trials[fold];
            let base = &first.ensemble.base;
            let offset = rows.offset.as_deref();
            let mut scores = Scores::new(base, Combine::Sum, rows.n_local_rows(), offset);
            let mut loss = self.validation_loss(rows, first.loss_units.clone())?;
            // Some losses are measured relative to the first scores that they see.
            loss(&scores)?;
            for (weights, total) in candidates.iter().zip(&mut losses) {
                let members = tried.iter().map(|tried| &tried.trials[fold].validation_scores[..]);
                scores.set_weighted_sum(weights.iter().copied().zip(members));
                *total += loss(&scores)?.scale_free;
            }
        }

        let n_held_out: usize = held_out.iter().map(|rows| rows.n_global_rows()).sum();
        let cost = |(weights, loss): &(Vec<f64>, f64)| {
            let unevenness: f64 = weights.iter().map(|weight| weight * weight).sum();
            let of_wide =
                weights.iter().zip(tried).filter(|(_, tried)| tried.recipe.uses_promising);
            let wide_weight: f64 = of_wide.map(|(weight, _)| weight).sum();
            loss * (1.0
                + (UNEVENNESS_COST * unevenness + WIDE_COST * wide_weight) / n_held_out as f64)
        };
        let best = candidates.into_iter().zip(losses).min_by(|a, b| cost(a).total_cmp(&cost(b)));
        Ok(best.expect("the grid is never empty").0)
    }
}

/// Every way to share a weight of 1 among the recipes, in steps of the grid.
fn weight_grid(n_recipes: usize) -> Vec<Vec<f64>> {
    // The digits of a number in this base are the recipes' steps.
    let base = GRID_STEPS + 1;
    let steps = |number: usize| (0..n_recipes as u32).map(move |at| number / base.pow(at) % base);
    (0..base.pow(n_recipes as u32))
        .filter(|&number| steps(number).sum::<usize>() == GRID_STEPS)
        .map(|number| steps(number).map(|steps| steps as f64 / GRID_STEPS as f64).collect())
        .collect()
}
