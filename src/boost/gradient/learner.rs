//! One tree of a round: splits from the loss's derivatives, then a step in each leaf.

use crate::binning::BinnedData;
use crate::boost::Derivatives;
use crate::boost::Settings;
use crate::data::Sample;
use crate::error::Result;
use crate::loss::{Group, LeafFit, Loss};
use crate::model::{Link, Tree};
use crate::model::{Scores, add_values};
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::TreeGrower;

/// Where scores are logarithms, no tree moves one further than this, however small the hessians.
const MAX_LOG_STEP: f64 = 3.0;

/// What the trees of a round have in common.
pub struct Learner<'a> {
    pub settings: &'a Settings,
    pub bins: &'a BinnedData<'a>,
    pub loss: Box<dyn Loss + 'a>,
    pub bag: Option<Vec<bool>>,
    /// Whether the scores start at zero, and so may be far from all targets.
    pub from_zero: bool,
    /// The number of classes, if each has an output.
    pub n_classes: Option<f64>,
}

/// Room for one tree at a time.
pub struct Buffers<'a> {
    pub grower: TreeGrower<'a>,
    pub gradients: Derivatives,
}

impl<'a> Learner<'a> {
    pub fn sample(&self) -> &'a Sample<'a> {
        self.bins.sample()
    }

    pub fn buffers(&self) -> Buffers<'a> {
        Buffers {
            grower: TreeGrower::new(self.bins, &self.settings.tree),
            gradients: Derivatives::default(),
        }
    }

    pub fn draw_bag(&mut self, round: usize) {
        let (key, share, sample) = (
            RngKey::new(self.settings.seed, Purpose::Rows).at(round),
            self.settings.subsample,
            self.sample(),
        );
        if share < 1.0 {
            let (bag, shard_rows) = (
                self.bag.get_or_insert_with(|| vec![false; sample.n_local_rows()]),
                parallel::row_block_len(sample.n_local_rows()),
            );
            parallel::map(
                bag.chunks_mut(shard_rows).zip((0..).step_by(shard_rows)),
                |(bag, first)| {
                    for (rows, rank) in sample.ranks.runs(first..first + bag.len()) {
                        let ranked = (rank..).zip(&mut bag[rows.start - first..rows.end - first]);
                        vectorized!(ranked.for_each(|(rank, in_bag)| *in_bag = key.at(rank).uniform() < share));
                    }
                },
            );
            // One row is always in, so that the bag is never empty.
            if let Some(row) = sample.ranks.row(key.below(sample.n_global_rows())) {
                bag[row] = true;
            }
        }
    }

    /// Fits one output's tree and adds it to that output's scores.
    pub fn fit_tree(
        &self,
        buffers: &mut Buffers,
        round: usize,
        output: usize,
        scores: &mut [f64],
    ) -> Result<Tree> {
        let shift = self.derive(&mut buffers.gradients, output, scores)?;
        let mut tree = self.grow(buffers, self.key(round).at(output))?;
        let leaves = &buffers.grower.rows.leaves;
        tree.values =
            self.steps(&buffers.gradients, shift, output, scores, (leaves, tree.n_leaves()));
        tree.first_output = output as u32;
        self.settings.tree.constraints.enforce(self.bins.inputs(), &mut tree);
        add_values(scores, &tree, leaves);
        Ok(tree)
    }

    /// Grows one tree for all outputs, on the derivatives along a direction that each round draws
    /// anew: a sketch of one dimension (after Iosipoi and Vakhrushev, 2022).
    pub fn grow_on_sketch(
        &self,
        buffers: &mut Buffers,
        round: usize,
        scores: &Scores,
    ) -> Result<Tree> {
        let (key, n_outputs) = (self.key(round), scores.n_outputs());
        let mut direction: Vec<f64> =
            (1..=n_outputs).map(|output| key.at(output).uniform()).collect();
        // Raising every class's score alike changes nothing.
        let centre = self.n_classes.map_or(0.5, |count| direction.iter().sum::<f64>() / count);
        let length =
            direction.iter().map(|part| (part - centre) * (part - centre)).sum::<f64>().sqrt();
        direction.iter_mut().for_each(|part| *part = (*part - centre) / length);
        buffers.gradients.fill(
            &self.sample().weights,
            self.loss.has_hessians(),
            |rows, gradients, hessians| {
                let (mut slopes, mut curvatures) = (gradients.to_vec(), hessians.to_vec());
                gradients.fill(0.0);
                hessians.fill(0.0);
                for (output, &part) in direction.iter().enumerate() {
                    let scores = &scores.output(output)[rows.clone()];
                    self.loss.derive(output, rows.clone(), scores, &mut slopes, &mut curvatures);
                    vectorized!({
                        gradients
                            .iter_mut()
                            .zip(&slopes)
                            .for_each(|(sum, term)| *sum += part * term);
                        hessians
                            .iter_mut()
                            .zip(&curvatures)
                            .for_each(|(sum, term)| *sum += part * part * term);
                    });
                }
            },
        )?;
        self.grow(buffers, key.at(0))
    }

    fn key(&self, round: usize) -> RngKey {
        RngKey::new(self.settings.seed, Purpose::Features).at(round)
    }

    /// Works out one output's derivatives. Gives what it took off every gradient.
    pub fn derive(
        &self,
        gradients: &mut Derivatives,
        output: usize,
        scores: &[f64],
    ) -> Result<f64> {
        let fill = |gradients: &mut Derivatives, shift: Option<f64>| {
            gradients.fill(
                &self.sample().weights,
                self.loss.has_hessians(),
                |rows, gradients, hessians| {
                    self.loss.derive(output, rows.clone(), &scores[rows], gradients, hessians);
                    if let Some(shift) = shift {
                        gradients.iter_mut().for_each(|gradient| *gradient -= shift);
                    }
                },
            )
        };
        fill(gradients, None)?;
        let shift = self.from_zero.then(|| gradients.common_part(&self.sample().weights)).flatten();
        if shift.is_some() {
            fill(gradients, shift)?;
        }
        Ok(shift.unwrap_or(0.0))
    }

    fn grow(&self, Buffers { grower, gradients }: &mut Buffers, key: RngKey) -> Result<Tree> {
        let Settings { tree: limits, is_exact, penalties, .. } = self.settings;
        let job = gradients.job(
            &self.sample().weights,
            self.bag.as_deref(),
            limits,
            *is_exact,
            *penalties,
            key,
        );
        Ok(grower.grow(&job)?.0)
    }

    /// What each leaf is to add to one output, given each row's leaf.
    pub fn steps(
        &self,
        gradients: &Derivatives,
        shift: f64,
        output: usize,
        scores: &[f64],
        (leaves, n_leaves): (&[u32], usize),
    ) -> Vec<f64> {
        let steps = match self.loss.leaf_fit() {
            Some(fit) => self.refit(fit, output, scores, leaves, n_leaves),
            None => gradients
                .leaf_sums(&self.sample().weights, self.bag.as_deref(), leaves, n_leaves)
                .into_iter()
                .map(|sums| self.settings.penalties.newton_step(sums))
                .collect(),
        };
        let is_linear = matches!(self.loss.link(), Link::Identity | Link::Sorted)
            && self.sample().queries.is_none();
        let max_step = if is_linear { 1e200 } else { MAX_LOG_STEP };
        // All classes step at once, each as if the others stood still. Friedman's factor allows for that.
        let rate = self.settings.learning_rate
            * self.n_classes.filter(|&count| count > 2.0).map_or(1.0, |count| 1.0 - 1.0 / count);
        steps.iter().map(|step| (rate * (step - shift)).clamp(-max_step, max_step)).collect()
    }

    /// Each leaf's best constant for the residuals of its rows in the bag.
    fn refit(
        &self,
        fit: &dyn LeafFit,
        output: usize,
        scores: &[f64],
        leaves: &[u32],
        n_leaves: usize,
    ) -> Vec<f64> {
        let (sample, share) = (self.sample(), parallel::row_block_len(leaves.len()));
        let targets = sample.target(output);
        let by_shard = parallel::map(leaves.chunks(share).enumerate(), |(shard, leaves)| {
            let mut sizes = vec![0; n_leaves];
            leaves.iter().for_each(|&leaf| sizes[leaf as usize] += 1);
            let mut residuals: Vec<Group> = sizes.into_iter().map(Vec::with_capacity).collect();
            for (row, &leaf) in (shard * share..)
                .zip(leaves)
                .filter(|(row, _)| self.bag.as_ref().is_none_or(|bag| bag[*row]))
            {
                residuals[leaf as usize]
                    .push((targets[row] - scores[row], sample.weights.count(row)));
            }
            residuals
        });
        let of_leaf = |leaf: usize| {
            by_shard
                .iter()
                .map(|residuals: &Vec<Group>| &residuals[leaf][..])
                .collect::<Vec<_>>()
                .concat()
        };
        fit.fit(output, &mut parallel::map(0..n_leaves, of_leaf))
    }
}
