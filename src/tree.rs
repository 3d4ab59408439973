//! The one grower of weighted CART trees.
//!
//! Start with all rows in the root. Find each new node's best split; take the nodes that the policy
//! picks, part their rows, and go on with their children. Boosters differ only in the integers that
//! they give each row and in the criterion.

mod cluster;
mod constraints;
mod criterion;
mod histogram;
mod kernel;
mod list_scan;
mod lists;
mod partition;
mod rows;
mod rule;
mod sapling;
mod scan;
mod search;
mod split;
mod stats;
mod symmetric;

pub use constraints::Constraints;
pub use criterion::{Criterion, Penalties};
pub use histogram::Histogram;
pub use partition::partition_rows;
pub use rows::RowPartition;
pub use stats::{NodeSums, Packing, RowStats, SUM_BITS, StatsLayout};

use crate::binning::BinnedData;
use crate::error::Result;
use crate::model::Tree;
use crate::numeric::rng::RngKey;
use crate::parallel;
use crate::params::Policy;
use histogram::Pool;
use lists::Lists;
use rows::Span;
use rule::Test;
use sapling::{Place, Sapling};
use search::Family;
use smallvec::{SmallVec, smallvec};
use split::Choice;
use symmetric::Levels;

/// What every tree of a fit must respect.
#[derive(Clone)]
pub struct TreeParams {
    pub policy: Policy,
    pub max_depth: usize,
    pub max_leaves: usize,
    pub min_samples_leaf: usize,
    pub min_samples_split: usize,
    pub min_weight_fraction: f64,
    pub min_gain: f64,
    pub constraints: Constraints,
}

/// What one tree is to learn.
pub struct GrowTask<'a> {
    pub stats: RowStats<'a>,
    /// The sums of the rows in the bag.
    pub total: NodeSums,
    pub criterion: Criterion,
    /// Turns a gain in the rows' integers into the caller's units.
    pub gain_unit: f64,
    /// The rows to learn from, if not all.
    pub bag: Option<&'a [bool]>,
    /// The root's histogram for each panel, if known.
    pub root: Option<&'a [Histogram]>,
    pub key: RngKey,
}

/// A node that may yet be split.
#[derive(Clone)]
struct Bud {
    place: Place,
    depth: usize,
    key: RngKey,
    sums: NodeSums,
    rows: Span,
    /// With those of the other workers, once it has been searched.
    n_rows: usize,
    entries: Span,
    /// The range of its leaves' values, under monotone constraints.
    bounds: Option<[f64; 2]>,
    /// The columns above it, under interaction constraints.
    path: Vec<usize>,
    open: bool,
    histograms: Vec<Option<Histogram>>,
    choice: Option<Choice>,
    gain: f64,
}

/// Grows trees on one binned sample, reusing its buffers.
pub struct TreeGrower<'a> {
    pub bins: &'a BinnedData<'a>,
    pub limits: &'a TreeParams,
    pub rows: RowPartition,
    usable_columns: Vec<usize>,
    lists: Lists<'a>,
    pool: Pool,
}

impl<'a> TreeGrower<'a> {
    pub fn new(bins: &'a BinnedData<'a>, limits: &'a TreeParams) -> Self {
        let (n_rows, inputs) = (bins.sample().n_local_rows(), bins.inputs());
        let mut usable_columns: Vec<usize> =
            bins.usable_inputs().iter().map(|&input| inputs[input].column as usize).collect();
        usable_columns.sort_unstable();
        usable_columns.dedup();
        Self {
            bins,
            limits,
            rows: RowPartition::new(n_rows),
            usable_columns,
            lists: Lists::new(&bins.presorted),
            pool: Pool::new(),
        }
    }

    /// Grows a tree without leaf values, and gives each leaf's sums. `self.rows` then has each row's leaf.
    pub fn grow(&mut self, job: &GrowTask) -> Result<(Tree, Vec<NodeSums>)> {
        let [in_bag, out_of_bag] = self.rows.root(job.bag);
        let (mut sapling, mut levels) = (Sapling::default(), None);
        let (mut families, mut waiting) = (vec![self.root(job, in_bag)], Vec::new());
        loop {
            self.bins.interrupt().check()?;
            for bud in self.search(job, families, waiting.len()) {
                if bud.choice.is_some() || (bud.open && self.limits.policy == Policy::Symmetric) {
                    waiting.push(bud);
                } else {
                    self.close(&mut sapling, bud);
                }
            }
            if let (Policy::Symmetric, [first, ..]) = (self.limits.policy, &waiting[..]) {
                let levels = levels.get_or_insert_with(|| Levels::new(first));
                self.choose_level(job, levels, &mut waiting)?;
            }
            let batch = self.next_batch(&mut waiting, self.limits.max_leaves - sapling.n_leaves());
            if batch.is_empty() {
                break;
            }
            families = self.split(job, &mut sapling, batch);
        }
        waiting.into_iter().for_each(|bud| self.close(&mut sapling, bud));

        let covers =
            self.rows.end(&sapling.endings, sapling.n_leaves(), &self.bins.sample().weights);
        let (tree, leaf_sums) = sapling.into_tree(covers);
        if out_of_bag.len() > 0 {
            self.rows.send_down(&self.bins.matrix, &tree, &out_of_bag);
        }
        Ok((tree, leaf_sums))
    }

    fn root(&mut self, job: &GrowTask, rows: Span) -> Family {
        let bounds =
            (!self.limits.constraints.monotone.is_empty()).then_some(constraints::UNBOUNDED);
        let entries = self.lists.root(&job.stats, job.bag);
        let mut root = Bud {
            place: None,
            depth: 0,
            key: job.key,
            sums: job.total.clone(),
            n_rows: rows.len(),
            rows,
            entries,
            bounds,
            path: Vec::new(),
            open: false,
            histograms: Vec::new(),
            choice: None,
            gain: 0.0,
        };
        root.open = self.is_open(job, &root);
        let known = job.root.unwrap_or_default().iter().zip(&*self.bins.groups);
        let histograms = parallel::map(known, |(histogram, panel)| {
            let mut copy = self.pool.zeroed(panel, job.stats.n_planes());
            copy.add::<1>(histogram, panel, job.stats.n_planes());
            Some(copy)
        });
        Family { buds: smallvec![root], histograms }
    }

    /// Takes the nodes to split next: a whole level, unless their order decides who gets the last leaves.
    fn next_batch(&self, waiting: &mut Vec<Bud>, leaves_left: usize) -> Vec<Bud> {
        if self.limits.policy == Policy::Leafwise && self.limits.max_leaves < usize::MAX {
            let best = (0..waiting.len())
                .reduce(|best, at| if waiting[at].gain > waiting[best].gain { at } else { best });
            return best
                .filter(|_| leaves_left > 0)
                .map(|at| waiting.swap_remove(at))
                .into_iter()
                .collect();
        }
        if waiting.len() > leaves_left {
            waiting.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        }
        waiting.extract_if(.., |bud| bud.choice.is_some()).take(leaves_left).collect()
    }

    fn close(&self, sapling: &mut Sapling, mut bud: Bud) {
        bud.histograms.drain(..).flatten().for_each(|histogram| self.pool.give_back(histogram));
        sapling.add_leaf(bud);
    }

    /// Adds the nodes' splits to the tree, and gives the children that are not leaves for certain.
    fn split(&mut self, job: &GrowTask, sapling: &mut Sapling<'a>, batch: Vec<Bud>) -> Vec<Family> {
        let decision = (self.limits.policy == Policy::Symmetric).then_some(sapling.n_leaves() - 1);
        let is_last_batch = sapling.n_leaves() + batch.len() == self.limits.max_leaves;
        let (mut parents, mut tests) = (Vec::new(), Vec::new());
        for mut bud in batch {
            let choice = bud.choice.take().expect("only nodes with a choice are split");
            let at = sapling.add_split(bud.place, &choice, bud.gain, decision);
            let test = Test::new(&self.bins.matrix, choice.input, &choice.rule);
            let mut right = bud.sums.clone();
            stats::add_sums(&mut right, &choice.left, -1);
            let sides = [(Some((at, 0)), choice.left), (Some((at, 1)), right)];
            if is_last_batch || bud.depth + 1 == self.limits.max_depth {
                bud.histograms
                    .into_iter()
                    .flatten()
                    .for_each(|histogram| self.pool.give_back(histogram));
                sapling.add_leaves(sides, bud.rows, Some(test));
            } else {
                parents.push((bud, choice.input, sides));
                tests.push(test);
            }
        }
        let rows = self
            .rows
            .split(&parents.iter().map(|parent| &parent.0.rows).zip(tests).collect::<Vec<_>>());
        let goes_right =
            if self.bins.presorted.is_empty() { &[][..] } else { self.rows.mark_sides(&rows) };
        let entries = self
            .lists
            .split(&parents.iter().map(|parent| &parent.0.entries).collect::<Vec<_>>(), goes_right);
        let families = parents.into_iter().zip(rows).zip(entries);
        families
            .map(|(((parent, input, sides), rows), entries)| {
                self.family(job, parent, input, sides, rows, entries)
            })
            .collect()
    }

    fn family(
        &self,
        job: &GrowTask,
        mut parent: Bud,
        input: usize,
        sides: [(Place, NodeSums); 2],
        rows: [Span; 2],
        entries: [Span; 2],
    ) -> Family {
        let (constraints, input) = (&self.limits.constraints, &self.bins.inputs()[input]);
        let bounds =
            parent.bounds.zip(self.terms(job, &parent).newton()).map(|(bounds, newton)| {
                let middle = sides
                    .iter()
                    .map(|(_, sums)| newton.value(sums[0] as f64, sums[1] as f64) / 2.0)
                    .sum();
                constraints::narrow(bounds, constraints.direction(input), middle)
            });
        if !constraints.interactions.is_empty() && !parent.path.contains(&(input.column as usize)) {
            parent.path.push(input.column as usize);
        }
        let children = sides.into_iter().zip(rows).zip(entries).enumerate().map(
            |(side, (((place, sums), rows), entries))| {
                // The parent's own draws use the keys below its key, so the children take theirs from far off.
                let (key, bounds, path) = (
                    parent.key.at(usize::MAX - 1 - side),
                    bounds.map(|bounds| bounds[side]),
                    parent.path.clone(),
                );
                let mut bud = Bud {
                    place,
                    depth: parent.depth + 1,
                    key,
                    sums,
                    n_rows: rows.len(),
                    rows,
                    entries,
                    bounds,
                    path,
                    open: false,
                    histograms: Vec::new(),
                    choice: None,
                    gain: 0.0,
                };
                bud.open = self.is_open(job, &bud);
                bud
            },
        );
        let buds: SmallVec<_> = children.collect();
        Family { buds, histograms: parent.histograms }
    }

    /// Adds rows, which come in parts, to a histogram for each panel. An empty list starts from zero.
    pub fn add_to_histograms(
        &self,
        histograms: &mut Vec<Histogram>,
        stats: &RowStats,
        parts: &[&[u32]],
    ) {
        let n_rows: usize = parts.iter().map(|rows| rows.len()).sum();
        let n_tasks =
            (n_rows / 1024).min(2 * parallel::n_threads() / self.bins.groups.len().max(1));
        let earlier =
            std::mem::take(histograms).into_iter().map(Some).chain(std::iter::repeat_with(|| None));
        *histograms = parallel::map(self.bins.groups.iter().zip(earlier), |(panel, earlier)| {
            let added = self.pool.build(panel, stats, parts, n_tasks);
            let Some(mut histogram) = earlier else { return added };
            histogram.add::<1>(&added, panel, stats.n_planes());
            self.pool.give_back(added);
            histogram
        });
    }
}
