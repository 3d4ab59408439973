//! Symmetric trees: all nodes of a level take the one split that gains most over all of them.
//! A node where it is forbidden or gains nothing stays whole, and may take a later level's.

use super::histogram::{Histogram, Pool};
use super::scan::{AddGains, GainTable, OneCut, Position};
use super::search::HISTOGRAM_BUDGET;
use super::split::{Choice, Lanes, beats};
use super::{Bud, GrowTask, TreeGrower};
use crate::binning::LANES;
use crate::error::{Result, ensure};
use crate::parallel;

/// What the levels of one tree share.
pub struct Levels {
    /// The root, whose histograms give categories their order.
    root: Bud,
    /// The column that each level took.
    path: Vec<usize>,
}

impl Levels {
    pub fn new(root: &Bud) -> Self {
        Self { root: root.clone(), path: Vec::new() }
    }
}

fn histogram(bud: &Bud, panel: usize) -> &Histogram {
    bud.histograms[panel].as_ref().expect("open nodes of symmetric trees keep their histograms")
}

impl TreeGrower<'_> {
    /// Offers the next level's split to the nodes, all of which are open.
    pub(super) fn choose_level(
        &self,
        job: &GrowTask,
        levels: &mut Levels,
        buds: &mut [Bud],
    ) -> Result<()> {
        if levels.path.len() == self.limits.max_depth || buds.is_empty() {
            return Ok(());
        }
        let bytes = buds.len() * self.bins.groups.len() * Pool::bytes(job.stats.n_planes());
        ensure!(
            bytes <= 4 * HISTOGRAM_BUDGET,
            "symmetric trees of this max_depth need over 4 GB for this many features; lower max_depth"
        );
        let candidates = self.candidates(&levels.path, job.key.at(levels.path.len()));
        let root_terms = self.terms(job, &levels.root);
        let blocks = self
            .bins
            .groups
            .iter()
            .enumerate()
            .flat_map(|(at, panel)| (0..panel.block_bins.len()).map(move |block| (at, block)));
        let found = parallel::map(blocks, |(panel, block)| {
            let root = histogram(&levels.root, panel);
            let lanes = Lanes::new(
                &self.bins.groups[panel],
                block,
                self.bins.mappers(),
                &candidates,
                &root_terms,
                root,
            );
            let with_missing = (0..lanes.inputs.len())
                .any(|lane| root.block(block).is_occupied(&job.stats, lane, 0));
            let n_bins = self.bins.groups[panel].block_bins[block];
            let mut table = vec![vec![[0.0; LANES]; n_bins + 1]; 1 + usize::from(with_missing)];
            for bud in &*buds {
                let terms = self.terms(job, bud);
                lanes.with_sweep(&self.pool, &terms, histogram(bud, panel), |sweep| {
                    terms.try_out(AddGains { sweep, table: &mut table })
                });
            }
            let allowed =
                lanes.inputs.iter().enumerate().filter(|&(_, &input)| candidates.allows(input));
            let cuts: Vec<_> =
                allowed.map(|(lane, _)| (lane, best_in_lane(&table, lane))).collect();
            (panel, lanes, cuts)
        });
        let cuts = found.iter().flat_map(|(panel, lanes, cuts)| {
            cuts.iter().map(move |&(lane, cut)| (*panel, lanes, lane, cut))
        });
        let best = cuts.reduce(|a, b| {
            if beats((b.3.0, b.1.inputs[b.2]), (a.3.0, a.1.inputs[a.2])) { b } else { a }
        });
        let Some((panel, lanes, lane, cut)) = best.filter(|best| best.3.0 > 0.0) else {
            return Ok(());
        };

        let shared = lanes.choice(&root_terms, histogram(&levels.root, panel), lane, cut);
        levels.path.push(self.bins.inputs()[shared.input].column as usize);
        for bud in buds {
            let terms = self.terms(job, bud);
            let left = lanes.left_sums(&terms, histogram(bud, panel), lane, cut.1);
            let score = terms
                .try_out(OneCut { left: &left, direction: candidates.direction(shared.input) });
            self.adopt(job, bud, Some(Choice { score, left, ..shared.clone() }));
            bud.depth = levels.path.len() - 1;
        }
        Ok(())
    }
}

fn best_in_lane(table: &GainTable, lane: usize) -> (f64, Position) {
    let mut best = (0.0, Position::default());
    for (side, gains) in table.iter().enumerate() {
        for (last_left, gains) in gains.iter().enumerate() {
            if gains[lane % LANES] > best.0 {
                best = (gains[lane], Position { last_left, missing_left: side == 1 });
            }
        }
    }
    best
}
