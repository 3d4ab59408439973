//! Histograms of the rows of all workers, in one exchange for all new nodes.

use super::histogram::Histogram;
use super::search::Family;
use super::{GrowTask, TreeGrower};
use crate::parallel;

impl TreeGrower<'_> {
    /// The nodes' histograms for each family and then each panel. Also settles their rows' number.
    pub(super) fn pool_histograms(
        &self,
        job: &GrowTask,
        families: &mut [Family],
        task_rows: usize,
    ) -> Vec<[Option<Histogram>; 2]> {
        let (panels, n_planes) = (&self.bins.groups, job.stats.n_planes());
        let wholes: Vec<_> =
            families.iter_mut().map(|family| std::mem::take(&mut family.histograms)).collect();
        let tasks = families.iter().zip(wholes).flat_map(|(family, wholes)| {
            let wholes = wholes.into_iter().chain(std::iter::repeat_with(|| None));
            panels.iter().zip(wholes).map(|(panel, whole)| (&family.buds[..], panel, whole))
        });
        let mut built = parallel::map(tasks, |(buds, panel, whole)| {
            let build =
                |side: usize| buds.get(side).map(|bud| self.build(job, panel, bud, task_rows));
            // Only the sums are known to all workers yet, so those tell which sibling is the smaller.
            let size = |side: usize| {
                let sums = &buds[side].sums;
                if job.stats.counted { sums[sums.len() - 1] } else { job.stats.weight(sums) }
            };
            match whole {
                // A root's histogram is known for this worker's rows, and a parent's for all.
                Some(root) if buds.len() == 1 => (panel, [Some(root), None], None),
                Some(whole) if size(0) <= size(1) => (panel, [build(0), None], Some(whole)),
                Some(whole) => (panel, [None, build(1)], Some(whole)),
                None => (panel, [build(0), build(1)], None),
            }
        });

        let mut counts: Vec<i64> = families
            .iter()
            .flat_map(|family| &family.buds)
            .map(|bud| bud.rows.len() as i64)
            .collect();
        let words = built.iter_mut().flat_map(|(panel, pair, _)| {
            pair.iter_mut().flatten().flat_map(|histogram| histogram.words(panel, n_planes))
        });
        self.bins
            .sample()
            .allreduce()
            .add_words(&mut words.chain([&mut counts[..]]).collect::<Vec<_>>());
        for (bud, count) in families.iter_mut().flat_map(|family| &mut family.buds).zip(counts) {
            bud.n_rows = count as usize;
            bud.open = self.is_open(job, bud);
        }

        parallel::map(built, |(panel, mut pair, whole)| {
            if let Some(mut rest) = whole {
                pair.iter().flatten().for_each(|smaller| rest.add::<-1>(smaller, panel, n_planes));
                pair[usize::from(pair[0].is_some())] = Some(rest);
            }
            pair
        })
    }
}
