//! TreeSHAP: exact path-dependent SHAP and interaction values, in time linear in a tree's size.
//!
//! The values are those of Lundberg's TreeSHAP, but this is not its recursion over subset sizes. It
//! is the integral form of the Shapley weights, as in Linear TreeSHAP (Yu, Xu, Bifet and Read, 2022).
//!
//! Take a leaf and a column on its path. Let `z` be the share of the training weight that the
//! column's splits let through (TreeSHAP's "zero fraction"). Let `o` be 1 if they let the row
//! through, and otherwise 0 (its "one fraction"). For `t` between 0 and 1, define:
//!
//! - the column's *factor*, `z (1 - t) + o t`;
//! - the column's *quotient*, `(o - z) / factor`;
//! - the leaf's *product*, which is that of the factors of all columns on its path.
//!
//! The leaf gives a column its value times the integral over `t` of product times quotient. It
//! gives a pair of columns the same with both their quotients, which the pair's two orders share
//! equally. These integrands are polynomials, so Gauss-Legendre [`quadrature`] is exact. The
//! [`kernel`] evaluates them for all leaves in one depth-first [`traversal`].
//!
//! Derived features of several columns count as further columns here; see [`players`].

mod kernel;
mod players;
mod quadrature;
mod traversal;

use crate::data::Table;
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Combine, Ensemble, Tree};
use crate::numeric::simd::{inlined, vectorized};
use crate::parallel::{self, check_interrupt, interruptible};
use crate::predict::{BoundInputs, Model, PredictOptions, RowSchedule, split_rows};
use kernel::{Contributions, Lanes, SplitState, TreeLanes};
use players::Players;
use quadrature::{QuadraturePoint, gauss_legendre};
use std::array;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use traversal::Traversal;

/// The number of rows that go through a tree together, one in each SIMD lane.
const TILE_ROWS: usize = 32;
/// A single row takes this many outputs at a time through a tree that adds to several.
const OUTPUT_LANES: usize = 4;
/// Up to this many rows go one by one, because most of a tile would be empty.
const MAX_SINGLE_ROWS: usize = TILE_ROWS / 4;
/// Rows with more sums than this go one by one too, because a tile would take too much memory.
const MAX_TILE_WIDTH: usize = 1 << 20;
/// The number of quadrature points in one pass over a tree. A deep tree takes several passes.
const POINTS_PER_PASS: usize = 6;
/// The number of points in the single, cheaper pass that is enough for a shallow tree.
const SHALLOW_POINTS: usize = POINTS_PER_PASS / 2;
/// A rule of `n` points is exact for a path with up to `2 n` distinct columns.
const COLUMNS_PER_POINT: usize = 2;
/// About this many quadrature points at one leaf make a [`RowSchedule`]'s unit of work. The estimate
/// only decides how to use threads.
const POINTS_PER_WORK_UNIT: usize = 2;

/// A tree with this many leaf values takes long enough to be worth a check for an interrupt.
const MIN_VALUES_TO_CHECK: usize = 256;

/// Divides a model's [`Output::Decision`](crate::Output::Decision) among the caller's columns.
pub struct Explainer {
    ensemble: Arc<Ensemble>,
    players: Players,
    /// One for each tree.
    traversals: Vec<Traversal>,
    /// The quadrature rules that the trees need, by their number of points.
    rules: BTreeMap<usize, Vec<QuadraturePoint>>,
    /// The inputs that some split tests.
    used_inputs: BTreeSet<u32>,
}

impl Explainer {
    /// Prepares the model's trees.
    pub fn new(model: &Model) -> Result<Self> {
        let ensemble = model.shared_ensemble();
        ensure!(
            ensemble.combine != Combine::Median,
            "AdaBoost.R2 predicts the median of its trees, which is not additive, \
             so its predictions cannot be shared out among the columns"
        );
        memory::check(ensemble.trees.iter().map(Traversal::n_bytes).sum())?;
        let players = Players::new(&ensemble);
        let traversals: Vec<Traversal> =
            parallel::map(&ensemble.trees, |tree| Traversal::new(tree, &players.of_inputs));
        let mut rules = BTreeMap::new();
        for n_points in traversals.iter().map(n_points) {
            rules.entry(n_points).or_insert_with(|| gauss_legendre(n_points));
        }
        let splits = ensemble.trees.iter().flat_map(|tree| &tree.splits);
        let used_inputs = splits.map(|split| split.input).collect();
        Ok(Self { ensemble, players, traversals, rules, used_inputs })
    }

    /// Each output's mean under the leaves' training weights.
    /// A row's SHAP values add up to the difference between its output and this.
    pub fn expected_values(&self) -> Vec<f64> {
        let mut means = self.ensemble.base.clone();
        for (tree, traversal) in self.ensemble.trees.iter().zip(&self.traversals) {
            let means = &mut means[tree.first_output as usize..];
            for (leaf, share) in traversal.leaf_shares.iter().enumerate() {
                for (mean, value) in means.iter_mut().zip(tree.leaf_values(leaf)) {
                    *mean += share * value;
                }
            }
        }
        let (factor, addend) = self.ensemble.decision_scale(self.ensemble.n_rounds());
        means.iter().map(|mean| mean * factor + addend).collect()
    }

    /// The SHAP values by row, then column, then output. The options' offset has no part in them.
    pub fn values(&self, table: &Table, options: PredictOptions) -> Result<Vec<f64>> {
        interruptible(options.poll, || self.run(table, false, options.n_jobs))
    }

    /// The SHAP interaction values by row, then column, then column again, then output.
    pub fn interactions(&self, table: &Table, options: PredictOptions) -> Result<Vec<f64>> {
        interruptible(options.poll, || self.run(table, true, options.n_jobs))
    }

    fn run(&self, table: &Table, interactions: bool, n_jobs: Option<i64>) -> Result<Vec<f64>> {
        let inputs = BoundInputs::new(&self.ensemble, table)?;
        let n_outputs = self.ensemble.n_outputs();
        let width = n_cells(inputs.n_columns(), interactions) * n_outputs;
        let n_sums = n_cells(self.players.count(), interactions) * n_outputs;
        let trees = self.ensemble.trees.iter().zip(&self.traversals);
        let points_by_tree = trees.map(|(tree, traversal)| tree.values.len() * n_points(traversal));
        let tree_work: usize = points_by_tree.map(|points| points / POINTS_PER_WORK_UNIT).sum();
        // The results, and the sums of at least one row beside them.
        let n_values = inputs.n_rows().saturating_mul(width).saturating_add(n_sums);
        memory::require(n_values.saturating_mul(size_of::<f64>()));
        let schedule = RowSchedule {
            n_rows: inputs.n_rows(),
            width,
            work_per_row: n_sums + tree_work,
            tile_rows: TILE_ROWS,
        };
        let is_for_all_outputs = |tree: &Tree| tree.width() == n_outputs;
        schedule.run(n_jobs, |rows, results| {
            if rows.len() > MAX_SINGLE_ROWS && n_sums <= MAX_TILE_WIDTH {
                self.explain::<TILE_ROWS, 1>(&inputs, rows, interactions, results)
            } else if n_outputs > 1 && self.ensemble.trees.iter().all(is_for_all_outputs) {
                self.explain::<OUTPUT_LANES, OUTPUT_LANES>(&inputs, rows, interactions, results)
            } else {
                self.explain::<1, 1>(&inputs, rows, interactions, results)
            }
        })
    }

    /// Writes the results of some rows. The `W` lanes hold as many rows if `OUTPUTS` is 1, and
    /// otherwise as many outputs of one row.
    fn explain<const W: usize, const OUTPUTS: usize>(
        &self,
        inputs: &BoundInputs,
        rows: Range<usize>,
        interactions: bool,
        results: &mut [f64],
    ) {
        let ensemble = &*self.ensemble;
        let n_players = self.players.count();
        let n_outputs = ensemble.n_outputs();
        let width = results.len() / rows.len();
        let n_cells = n_cells(n_players, interactions);
        let (factor, _) = ensemble.decision_scale(ensemble.n_rounds());

        let max_depth = self.traversals.iter().map(|traversal| traversal.depth).max().unwrap_or(0);
        let mut paths = Paths::new(max_depth);
        let mut values = memory::zeroed::<Lanes<W>>(ensemble.inputs.len());
        // The tile's sums by output or group of outputs, then player or pair of players, then lane.
        let mut sums = memory::zeroed::<Lanes<W>>(n_cells * n_outputs.div_ceil(OUTPUTS));

        for (tile, results) in split_rows(rows, results, W / OUTPUTS, width) {
            for input in self.used_inputs.iter().map(|&input| input as usize) {
                let lanes = &mut values[input];
                inputs.read(input, tile.clone(), &mut lanes[..tile.len()]);
                if OUTPUTS > 1 {
                    *lanes = [lanes[0]; W];
                }
            }
            check_interrupt();
            sums.fill([0.0; W]);
            for (tree, traversal) in ensemble.trees.iter().zip(&self.traversals) {
                let tree_width = tree.width();
                let groups = sums.chunks_mut(n_cells).skip(tree.first_output as usize);
                for (output, sums) in (0..tree_width).step_by(OUTPUTS).zip(groups) {
                    let leaf_value = inlined(
                        #[inline(always)]
                        |leaf: u32| {
                            let values = &tree.values[leaf as usize * tree_width + output..];
                            // Spare lanes get whatever follows, and their results are not used.
                            array::from_fn(|lane| *values.get(lane % OUTPUTS).unwrap_or(&0.0))
                        },
                    );
                    let lanes = TreeLanes { tree, traversal, inputs: &values, leaf_value };
                    let mut contributions =
                        Contributions { sums, n_columns: n_players, interactions };
                    self.add_tree(&lanes, &mut paths, &mut contributions);
                }
            }
            for (group, sums) in sums.chunks_mut(n_cells).enumerate() {
                if interactions {
                    symmetrize_interactions(sums, n_players);
                    self.players.share_interactions(sums);
                } else {
                    self.players.share_values(sums);
                }
                for (row, results) in results.chunks_mut(width).enumerate() {
                    for (lane, output) in (row..).zip(group * OUTPUTS..n_outputs).take(OUTPUTS) {
                        let results = results[output..].iter_mut().step_by(n_outputs);
                        results.zip(&*sums).for_each(|(result, sum)| *result = sum[lane] * factor);
                    }
                }
            }
        }
    }

    /// Adds the contributions of one tree, in as many passes as its points need.
    #[inline]
    fn add_tree<const W: usize>(
        &self,
        lanes: &TreeLanes<W, impl Fn(u32) -> Lanes<W>>,
        paths: &mut Paths<W>,
        contributions: &mut Contributions<W>,
    ) {
        let (passes, rest) = self.rules[&n_points(lanes.traversal)].as_chunks::<POINTS_PER_PASS>();
        for points in passes {
            if lanes.tree.values.len() >= MIN_VALUES_TO_CHECK {
                check_interrupt();
            }
            vectorized!(kernel::run(lanes, points, &mut paths.full, contributions));
        }
        if let Some(points) = rest.first_chunk::<SHALLOW_POINTS>() {
            vectorized!(kernel::run(lanes, points, &mut paths.shallow, contributions));
        }
    }
}

/// The kernel's working memory, for each of the two sizes of a pass.
struct Paths<const W: usize> {
    full: Vec<SplitState<W, POINTS_PER_PASS>>,
    shallow: Vec<SplitState<W, SHALLOW_POINTS>>,
}

impl<const W: usize> Paths<W> {
    fn new(max_depth: usize) -> Self {
        let len = max_depth + 1;
        Self { full: vec![SplitState::START; len], shallow: vec![SplitState::START; len] }
    }
}

/// The number of values that a row has for one output.
fn n_cells(n_columns: usize, interactions: bool) -> usize {
    if interactions { n_columns * n_columns } else { n_columns }
}

/// The number of quadrature points for a tree: enough to be exact, rounded up to whole passes.
fn n_points(traversal: &Traversal) -> usize {
    let needed = traversal.max_path_columns.div_ceil(COLUMNS_PER_POINT);
    if needed <= SHALLOW_POINTS { SHALLOW_POINTS } else { needed.next_multiple_of(POINTS_PER_PASS) }
}

/// Turns the kernel's sums into SHAP interaction values. Each order of a pair gets half of the
/// pair's effect. The diagonal starts as the SHAP values, and keeps the main effects that are left.
fn symmetrize_interactions<const W: usize>(sums: &mut [[f64; W]], n_columns: usize) {
    for a in 0..n_columns {
        for b in 0..a {
            let cells = [(a, b), (b, a), (a, a), (b, b)].map(|(i, j)| i * n_columns + j);
            let [ab, ba, aa, bb] = sums.get_disjoint_mut(cells).expect("the four cells differ");
            for row in 0..W {
                let half = (ab[row] + ba[row]) / 2.0;
                ab[row] = half;
                ba[row] = half;
                aa[row] -= half;
                bb[row] -= half;
            }
        }
    }
}
