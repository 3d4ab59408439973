//! The best split of each new node: one task for each pair of siblings and each panel or strip.

use super::constraints::Candidates;
use super::criterion::{Criterion, Terms};
use super::histogram::{Histogram, Pool};
use super::list_scan::BestInStrip;
use super::split::{Choice, best_in_panel};
use super::{Bud, GrowTask, Policy, TreeGrower};
use crate::binning::FeatureGroup;
use crate::parallel;
use smallvec::SmallVec;

/// Histograms are kept for subtraction only while those of all waiting nodes fit in this many bytes.
pub const HISTOGRAM_BUDGET: usize = 1 << 30;
/// A thread is worth waking for this many updates, or bins to scan.
const PARALLEL_WORK: usize = 1 << 13;

/// A root, or two siblings, and whatever histograms of all their rows there are.
pub struct Family {
    pub buds: SmallVec<[Bud; 2]>,
    pub histograms: Vec<Option<Histogram>>,
}

/// What a task found for one node.
#[derive(Default)]
struct Finding {
    choice: Option<Choice>,
    histogram: Option<Histogram>,
}

impl<'a> TreeGrower<'a> {
    pub(super) fn terms<'b>(&self, job: &GrowTask<'b>, bud: &'b Bud) -> Terms<'b> {
        let min_count = self.limits.min_samples_leaf as f64;
        // Rows go uncounted only if a leaf may hold one, or if each weighs exactly 1.
        let for_count = if job.stats.counted { 1.0 } else { min_count };
        let min_weight =
            for_count.max(self.limits.min_weight_fraction * job.stats.weight(&job.total) as f64);
        Terms {
            stats: job.stats,
            criterion: job.criterion,
            total: &bud.sums,
            n_rows: bud.n_rows,
            bounds: bud.bounds,
            min_weight,
            min_count,
        }
    }

    pub(super) fn candidates(
        &self,
        path: &[usize],
        key: crate::numeric::rng::RngKey,
    ) -> Candidates<'a> {
        self.limits.constraints.candidates(self.bins.inputs(), &self.usable_columns, path, key)
    }

    /// Whether a node has rows enough to split, and is not already pure.
    pub(super) fn is_open(&self, job: &GrowTask, bud: &Bud) -> bool {
        let measures = &bud.sums[..bud.sums.len() - usize::from(job.stats.counted)];
        let is_mixed = matches!(job.criterion, Criterion::Newton { .. })
            || measures.iter().filter(|&&weight| weight > 0).count() > 1;
        is_mixed
            && bud.n_rows >= self.limits.min_samples_split.max(2 * self.limits.min_samples_leaf)
    }

    /// Gives a node its split if that gains enough. Like CART, classification trees accept a gain of
    /// zero. Other trees do so at a root with levels below it, where XOR starts.
    pub(super) fn adopt(&self, job: &GrowTask, bud: &mut Bud, choice: Option<Choice>) {
        let whole = self.terms(job, bud).whole_score();
        let rounding = 8.0 * f64::EPSILON * whole.abs();
        let gain = choice.as_ref().map_or(f64::NEG_INFINITY, |choice| choice.score - whole);
        let is_worthwhile = match job.criterion {
            Criterion::Newton { .. } => {
                gain > rounding || (gain >= 0.0 && bud.place.is_none() && self.limits.max_depth > 1)
            }
            _ => gain.is_finite(),
        };
        bud.gain = if gain > rounding { gain * job.gain_unit } else { 0.0 };
        bud.choice = choice.filter(|_| is_worthwhile && bud.gain >= self.limits.min_gain);
    }

    /// Finds each node's best split. For symmetric trees, it only builds their histograms.
    pub(super) fn search(
        &self,
        job: &GrowTask,
        mut families: Vec<Family>,
        n_waiting: usize,
    ) -> Vec<Bud> {
        let (n_panels, n_units) =
            (self.bins.groups.len(), self.bins.groups.len() + self.bins.presorted.len());
        let node_bytes = n_panels * Pool::bytes(job.stats.n_planes());
        let is_single_worker = self.bins.sample().allreduce().is_single_worker();
        // Workers hold the histograms of all families at once while they add them up.
        if !is_single_worker
            && families.len() > 1
            && 2 * families.len() * node_bytes > HISTOGRAM_BUDGET / 4
        {
            let (n_waiting, later) =
                (n_waiting + families.len(), families.split_off(families.len() / 2));
            return [families, later]
                .into_iter()
                .flat_map(|half| self.search(job, half, n_waiting))
                .collect();
        }
        let may_keep =
            (n_waiting + 2 * families.len()).saturating_mul(node_bytes) <= HISTOGRAM_BUDGET;
        let rows_to_add =
            |family: &Family| family.buds.iter().map(|bud| bud.rows.len()).min().unwrap_or(0);
        let n_rows: usize = families.iter().map(rows_to_add).sum();
        let work = (n_rows + 512 * families.len()) * self.usable_columns.len();
        // A task that would hold up the others builds its histogram on several threads.
        let task_rows = (n_rows * n_panels / (2 * parallel::n_threads() + 1)).max(1024);

        let mut pooled = (!is_single_worker)
            .then(|| self.pool_histograms(job, &mut families, task_rows))
            .into_iter()
            .flatten();
        let parents: Vec<_> =
            families.iter_mut().map(|family| std::mem::take(&mut family.histograms)).collect();
        let candidates: Vec<SmallVec<[_; 2]>> = families
            .iter()
            .map(|family| {
                family.buds.iter().map(|bud| self.candidates(&bud.path, bud.key)).collect()
            })
            .collect();
        let tasks = parents.into_iter().enumerate().flat_map(|(family, parents)| {
            let parents = parents.into_iter().chain(std::iter::repeat_with(|| None));
            parents.take(n_units).enumerate().map(move |(unit, parent)| (family, unit, parent))
        });
        let tasks = tasks.map(|task| (task, pooled.next()));
        let findings =
            parallel::map_if(work >= PARALLEL_WORK, tasks, |((family, unit, parent), pooled)| {
                let (buds, candidates) = (&families[family].buds[..], &candidates[family][..]);
                match unit.checked_sub(n_panels) {
                    Some(strip) => self.search_strip(job, buds, candidates, strip),
                    None => {
                        let histograms = pooled
                            .unwrap_or_else(|| self.histograms(job, buds, unit, parent, task_rows));
                        self.search_panel(job, buds, candidates, unit, histograms, may_keep)
                    }
                }
            });

        let (mut findings, mut buds) =
            (findings.into_iter(), Vec::with_capacity(2 * families.len()));
        for mut family in families {
            let mut best = [None, None];
            for (unit, pair) in findings.by_ref().take(n_units).enumerate() {
                for ((bud, best), finding) in family.buds.iter_mut().zip(&mut best).zip(pair) {
                    *best = Choice::better(best.take(), finding.choice);
                    bud.histograms.extend((unit < n_panels).then_some(finding.histogram));
                }
            }
            family.buds.iter_mut().zip(best).for_each(|(bud, choice)| self.adopt(job, bud, choice));
            buds.extend(family.buds);
        }
        buds
    }

    /// The histogram of this worker's rows of a node.
    pub(super) fn build(
        &self,
        job: &GrowTask,
        panel: &FeatureGroup,
        bud: &Bud,
        task_rows: usize,
    ) -> Histogram {
        self.pool.build(panel, &job.stats, &self.rows.parts(&bud.rows), bud.rows.len() / task_rows)
    }

    /// The histograms of a family's open nodes. The largest is what the other leaves of the family's.
    fn histograms(
        &self,
        job: &GrowTask,
        buds: &[Bud],
        panel: usize,
        whole: Option<Histogram>,
        task_rows: usize,
    ) -> [Option<Histogram>; 2] {
        let panel = &self.bins.groups[panel];
        let build = |bud: &Bud| self.build(job, panel, bud, task_rows);
        let larger = usize::from(buds.len() == 2 && buds[1].rows.len() > buds[0].rows.len());
        let mut built = [None, None];
        match whole {
            Some(mut rest) if buds[larger].open => {
                built[1 - larger] = buds.get(1 - larger).map(build);
                built[1 - larger]
                    .iter()
                    .for_each(|smaller| rest.add::<-1>(smaller, panel, job.stats.n_planes()));
                built[larger] = Some(rest);
            }
            unused => {
                unused.into_iter().for_each(|histogram| self.pool.give_back(histogram));
                built
                    .iter_mut()
                    .zip(buds)
                    .for_each(|(built, bud)| *built = bud.open.then(|| build(bud)));
            }
        }
        built
    }

    fn search_panel(
        &self,
        job: &GrowTask,
        buds: &[Bud],
        candidates: &[Candidates],
        panel: usize,
        histograms: [Option<Histogram>; 2],
        may_keep: bool,
    ) -> [Finding; 2] {
        let (panel, mut findings) = (&self.bins.groups[panel], <[Finding; 2]>::default());
        for (((bud, candidates), histogram), finding) in
            buds.iter().zip(candidates).zip(histograms).zip(&mut findings)
        {
            let Some(histogram) = histogram else { continue };
            let by_level = self.limits.policy == Policy::Symmetric;
            if bud.open && !by_level {
                finding.choice = best_in_panel(
                    &self.pool,
                    panel,
                    self.bins.mappers(),
                    candidates,
                    &self.terms(job, bud),
                    &histogram,
                );
            }
            // The children of a small node are built faster than a histogram comes back from memory.
            let is_large = 2 * bud.n_rows >= panel.block_bins[0] * job.stats.n_planes();
            if bud.open
                && (by_level || (may_keep && is_large && bud.depth + 1 < self.limits.max_depth))
            {
                finding.histogram = Some(histogram);
            } else {
                self.pool.give_back(histogram);
            }
        }
        findings
    }

    fn search_strip(
        &self,
        job: &GrowTask,
        buds: &[Bud],
        candidates: &[Candidates],
        strip: usize,
    ) -> [Finding; 2] {
        let (listings, scales) = (&self.bins.presorted[strip].listings[..], self.bins.mappers());
        std::array::from_fn(|side| {
            let choice = buds.get(side).filter(|bud| bud.open).and_then(|bud| {
                let (terms, entries) =
                    (&self.terms(job, bud), self.lists.entries(&bud.entries, strip));
                terms.try_out(BestInStrip {
                    values: self.lists.values(job.stats),
                    listings,
                    entries,
                    scales,
                    candidates: &candidates[side],
                    terms,
                })
            });
            Finding { choice, histogram: None }
        })
    }
}
