//! One tree of gradient boosting: splits from the loss's derivatives, then a step in each leaf.

use crate::binning::BinnedData;
use crate::boost::gradient_sampling::{GradientSample, subsample_size};
use crate::boost::{Derivatives, Settings};
use crate::data::Sample;
use crate::error::Result;
use crate::loss::{Loss, WeightedValues, derivative_scales, has_mixed_units};
use crate::memory;
use crate::model::{Link, Scores, Tree, add_values};
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::TreeGrower;

/// Where scores are logarithms, no tree moves one further than this, however small the hessians.
const MAX_LOG_STEP: f64 = 3.0;
/// Where scores are in the target's units, the limit only keeps them finite.
const MAX_LINEAR_STEP: f64 = 1e200;

/// Fits the trees of a round. It holds what they share, and several threads may use it at once.
pub struct TreeFitter<'a> {
    pub settings: &'a Settings,
    pub bins: &'a BinnedData<'a>,
    pub loss: Box<dyn Loss + 'a>,
    /// Which rows this round's trees learn from, if not all.
    bag: Option<Vec<bool>>,
    /// How many rows this round's trees draw by gradient, if they do.
    subsample_size: Option<f64>,
    /// Whether the scores start at zero, and so may be far from all targets.
    starts_from_zero: bool,
    /// The number of classes, if each has an output.
    n_softmax_classes: Option<usize>,
    /// For each output, the factors on its gradients and hessians in a tree for all outputs.
    projection_factors: Vec<[f64; 2]>,
}

/// The buffers for fitting one tree at a time.
pub struct TreeWorkspace<'a> {
    pub grower: TreeGrower<'a>,
    pub derivatives: Derivatives,
    gradient_sample: GradientSample,
}

impl<'a> TreeFitter<'a> {
    /// Fits one output's tree, and adds it to that output's scores.
    pub fn fit_tree(
        &self,
        workspace: &mut TreeWorkspace,
        round: usize,
        output: usize,
        scores: &mut [f64],
    ) -> Result<Tree> {
        // 1. Compute each row's gradient and hessian.
        let shift = self.compute_derivatives(&mut workspace.derivatives, output, scores)?;

        // 2. Grow a tree on them.
        let mut tree = self.grow(workspace, round, output)?;
        tree.first_output = output as u32;

        // 3. Set the leaf values.
        let derivatives = &workspace.derivatives;
        let leaves = &workspace.grower.rows.leaves;
        tree.values = self.leaf_values(derivatives, shift, output, scores, leaves, tree.n_leaves());
        self.settings.tree.constraints.enforce(self.bins.inputs(), &mut tree);

        // 4. Update the scores.
        add_values(scores, &tree, leaves);
        Ok(tree)
    }

    /// The `loss` must have just evaluated the `first_scores`.
    pub fn new(
        settings: &'a Settings,
        bins: &'a BinnedData<'a>,
        loss: Box<dyn Loss + 'a>,
        first_scores: &Scores,
        starts_from_zero: bool,
    ) -> Self {
        let n_outputs = first_scores.n_outputs();
        let n_softmax_classes = matches!(loss.link(), Link::Softmax(_)).then_some(n_outputs);
        let needs_factors =
            settings.multi_output_trees && has_mixed_units(bins.sample(), &loss.link());
        let projection_factors = if needs_factors {
            standardizing_factors(&*loss, bins.sample(), first_scores)
        } else {
            vec![[1.0; 2]; n_outputs]
        };
        Self {
            settings,
            bins,
            loss,
            bag: None,
            subsample_size: None,
            starts_from_zero,
            n_softmax_classes,
            projection_factors,
        }
    }

    pub fn sample(&self) -> &'a Sample<'a> {
        self.bins.sample()
    }

    pub fn new_workspace(&self) -> TreeWorkspace<'a> {
        TreeWorkspace {
            grower: TreeGrower::new(self.bins, &self.settings.tree),
            derivatives: Derivatives::default(),
            gradient_sample: GradientSample::default(),
        }
    }

    fn round_key(&self, round: usize) -> RngKey {
        RngKey::new(self.settings.seed, Purpose::Features).at(round)
    }

    /// Decides how many rows the next round needs, from the training loss before and after this one.
    pub fn plan_next_subsample(&mut self, loss_before: f64, loss_after: f64) {
        let settings = self.settings;
        let relative_drop = (loss_before - loss_after) / loss_after;
        let size = subsample_size(settings, self.sample(), relative_drop);
        // A custom loss is known only up to a constant, and starts at zero.
        self.subsample_size = size.filter(|_| settings.samples_by_gradient && loss_after > 0.0);
    }

    /// Draws the rows that this round's trees learn from, each with the probability `subsample`.
    pub fn draw_bag(&mut self, round: usize) {
        let subsample = self.settings.subsample;
        if subsample >= 1.0 {
            return;
        }
        let sample = self.sample();
        let key = RngKey::new(self.settings.seed, Purpose::Rows).at(round);
        let bag = self.bag.get_or_insert_with(|| memory::zeroed(sample.n_local_rows()));
        parallel::map_row_blocks(bag.len(), &mut bag[..], |block, bag| {
            for (rows, first_rank) in sample.ranks.runs(block.clone()) {
                let bag = &mut bag[rows.start - block.start..][..rows.len()];
                let ranked = (first_rank..).zip(bag);
                vectorized!(ranked.for_each(|(rank, in_bag)| {
                    *in_bag = key.at(rank).uniform() < subsample;
                }));
            }
        });
        // One row is always in, so that the bag is never empty.
        if let Some(row) = sample.ranks.row(key.below(sample.n_global_rows())) {
            bag[row] = true;
        }
    }

    /// Computes one output's derivatives. Gives the shift that it subtracted from every gradient,
    /// which [`TreeFitter::leaf_values`] makes up for.
    pub fn compute_derivatives(
        &self,
        derivatives: &mut Derivatives,
        output: usize,
        scores: &[f64],
    ) -> Result<f64> {
        let weights = &self.sample().weights;
        let fill = |derivatives: &mut Derivatives, shift: Option<f64>| {
            derivatives.fill(weights, self.loss.has_hessians(), |rows, gradients, hessians| {
                let scores = &scores[rows.clone()];
                self.loss.write_derivatives(output, rows, scores, gradients, hessians);
                if let Some(shift) = shift {
                    gradients.iter_mut().for_each(|gradient| *gradient -= shift);
                }
            })
        };
        fill(derivatives, None)?;
        // Far from all targets, the gradients share a large part. Quantizing that would round away
        // their differences, which are what splits depend on.
        if self.starts_from_zero
            && let Some(shift) = derivatives.mean_gradient_if_one_sided(weights)
        {
            fill(derivatives, Some(shift))?;
            return Ok(shift);
        }
        Ok(0.0)
    }

    /// Grows a tree without leaf values on the workspace's derivatives.
    fn grow(&self, workspace: &mut TreeWorkspace, round: usize, output: usize) -> Result<Tree> {
        let sample = self.sample();
        let settings = self.settings;
        let key = self.round_key(round).at(output);
        let derivatives = &mut workspace.derivatives;
        let task = match self.subsample_size {
            Some(size) => {
                let row_key = RngKey::new(settings.seed, Purpose::Rows).at(round).at(output);
                let keys = [row_key, key];
                workspace.gradient_sample.grow_task(derivatives, sample, size, settings, keys)?
            }
            None => derivatives.grow_task(&sample.weights, self.bag.as_deref(), settings, key),
        };
        let (tree, _) = workspace.grower.grow(&task)?;
        Ok(tree)
    }

    /// Grows one tree for all outputs, on the derivatives along a direction that each round draws
    /// anew. This is SketchBoost's random projection (Iosipoi and Vakhrushev, 2022).
    pub fn grow_on_projection(
        &self,
        workspace: &mut TreeWorkspace,
        round: usize,
        scores: &Scores,
    ) -> Result<Tree> {
        let key = self.round_key(round);
        let direction = self.random_direction(key, scores.n_outputs());
        let weights = &self.sample().weights;
        workspace.derivatives.fill(
            weights,
            self.loss.has_hessians(),
            |rows, gradients, hessians| {
                let mut output_gradients = gradients.to_vec();
                let mut output_hessians = hessians.to_vec();
                gradients.fill(0.0);
                hessians.fill(0.0);
                for (output, &component) in direction.iter().enumerate() {
                    self.loss.write_derivatives(
                        output,
                        rows.clone(),
                        &scores.output(output)[rows.clone()],
                        &mut output_gradients,
                        &mut output_hessians,
                    );
                    let [gradient_factor, hessian_factor] = self.projection_factors[output];
                    let gradient_factor = gradient_factor * component;
                    let hessian_factor = hessian_factor * component * component;
                    vectorized!({
                        add_scaled(gradients, gradient_factor, &output_gradients);
                        add_scaled(hessians, hessian_factor, &output_hessians);
                    });
                }
            },
        )?;
        self.grow(workspace, round, 0)
    }

    /// A vector of length 1 with a component for each output. It leaves `key.at(0)` to the tree.
    fn random_direction(&self, key: RngKey, n_outputs: usize) -> Vec<f64> {
        let draws: Vec<f64> = (1..=n_outputs).map(|at| key.at(at).uniform()).collect();
        // Raising every class's score alike changes nothing, so their components sum to zero.
        let centre = match self.n_softmax_classes {
            Some(n_classes) => draws.iter().sum::<f64>() / n_classes as f64,
            None => 0.5,
        };
        let length = draws.iter().map(|draw| (draw - centre) * (draw - centre)).sum::<f64>().sqrt();
        draws.iter().map(|draw| (draw - centre) / length).collect()
    }

    /// What each leaf is to add to one output, given each row's leaf.
    pub fn leaf_values(
        &self,
        derivatives: &Derivatives,
        shift: f64,
        output: usize,
        scores: &[f64],
        leaves: &[u32],
        n_leaves: usize,
    ) -> Vec<f64> {
        let steps = if let Some(refit) = self.loss.leaf_refit() {
            let mut residuals = self.residuals_by_leaf(output, scores, leaves, n_leaves);
            refit.best_constants(output, &mut residuals)
        } else {
            let weights = &self.sample().weights;
            let sums = derivatives.leaf_sums(weights, self.bag.as_deref(), leaves, n_leaves);
            sums.into_iter().map(|sums| self.settings.penalties.newton_step(sums)).collect()
        };
        let shrinkage = self.shrinkage();
        let max_step = self.max_step();
        steps.iter().map(|step| (shrinkage * (step - shift)).clamp(-max_step, max_step)).collect()
    }

    fn shrinkage(&self) -> f64 {
        match self.n_softmax_classes {
            // All classes step at once, each as if the others stood still. Friedman's factor of
            // `(K - 1) / K` allows for that.
            Some(n_classes @ 3..) => self.settings.learning_rate * (1.0 - 1.0 / n_classes as f64),
            _ => self.settings.learning_rate,
        }
    }

    fn max_step(&self) -> f64 {
        // Ranking and survival have no link, but their scores are logarithms all the same.
        let is_regressor = self.sample().queries.is_none() && self.sample().events.is_none();
        match self.loss.link() {
            Link::Identity | Link::Sorted if is_regressor => MAX_LINEAR_STEP,
            _ => MAX_LOG_STEP,
        }
    }

    /// For each leaf, the residuals of its rows in the bag, with their weights.
    fn residuals_by_leaf(
        &self,
        output: usize,
        scores: &[f64],
        leaves: &[u32],
        n_leaves: usize,
    ) -> Vec<WeightedValues> {
        let sample = self.sample();
        let targets = sample.target(output);
        let is_in_bag = |row: usize| self.bag.as_ref().is_none_or(|bag| bag[row]);
        let by_block = parallel::map_row_blocks(leaves.len(), (), |rows, ()| {
            let leaves = &leaves[rows.clone()];
            let mut sizes = vec![0; n_leaves];
            for &leaf in leaves {
                sizes[leaf as usize] += 1;
            }
            let mut by_leaf: Vec<WeightedValues> =
                sizes.into_iter().map(memory::with_capacity).collect();
            for (row, &leaf) in rows.zip(leaves).filter(|&(row, _)| is_in_bag(row)) {
                by_leaf[leaf as usize]
                    .push((targets[row] - scores[row], sample.weights.fixed_point(row)));
            }
            by_leaf
        });
        parallel::map(0..n_leaves, |leaf| {
            let parts = by_block.iter().map(|by_leaf| &by_leaf[leaf]);
            let mut residuals = memory::with_capacity(parts.clone().map(Vec::len).sum());
            parts.for_each(|part| residuals.extend_from_slice(part));
            residuals
        })
    }
}

/// For each column of targets, the factors that give its gradients a variance of 1 and its hessians
/// a mean of 1. Without them, the column with the largest units would choose every split.
fn standardizing_factors(loss: &dyn Loss, sample: &Sample, scores: &Scores) -> Vec<[f64; 2]> {
    let inverse = |size: f64| if size > 0.0 { 1.0 / size } else { 0.0 };
    let scales = derivative_scales(loss, sample, scores).into_iter();
    scales.map(|scale| [inverse(scale.gradient_variance.sqrt()), inverse(scale.hessian)]).collect()
}

#[inline(always)]
fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}
