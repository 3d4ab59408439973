//! The sums of a node's rows by bin, for the inputs of one panel.

use super::kernel::{self, Block, Cell};
use super::stats::{Form, Stats, Sums};
use crate::binning::{LANES, PANEL_INPUTS, Panel};
use crate::simd::vectorized;
use crate::threads;
use std::sync::Mutex;

/// The most rows that are gathered, or summed in packed form, at once.
pub const RUN_ROWS: usize = 1 << 14;
const BLOCKS_PER_PLANE: usize = PANEL_INPUTS / LANES;

/// Planes of blocks: one plane of packed words, or one for each of a node's sums.
/// Only the bins that the panel has are kept clean.
#[derive(Clone)]
pub struct Histogram(Vec<Block>);

/// One block of a histogram, in all its planes.
#[derive(Clone, Copy)]
pub struct BlockView<'a>(&'a [Block]);

impl<'a> BlockView<'a> {
    #[inline(always)]
    pub fn plane(self, plane: usize) -> &'a [Cell; 257] {
        &self.0[plane * BLOCKS_PER_PLANE].0
    }

    /// The sums in one bin of one lane.
    pub fn sums(self, stats: &Stats, lane: usize, bin: usize) -> Sums {
        self.total(stats, lane, std::iter::once(bin))
    }

    /// The sums over some bins of one lane.
    pub fn total(
        self,
        stats: &Stats,
        lane: usize,
        bins: impl Iterator<Item = usize> + Clone,
    ) -> Sums {
        let add_up = |plane| {
            bins.clone().fold(0i64, |sum, bin| sum.wrapping_add(self.plane(plane)[bin][lane]))
        };
        match stats.form {
            Form::Packed { packing, .. } => {
                Sums::from_slice(&packing.unpack(add_up(0))[..stats.n_sums()])
            }
            _ => (0..stats.n_sums()).map(add_up).collect(),
        }
    }

    pub fn is_occupied(self, stats: &Stats, lane: usize, bin: usize) -> bool {
        (0..stats.n_planes()).any(|plane| self.plane(plane)[bin][lane] != 0)
    }
}

impl Histogram {
    pub fn block(&self, block: usize) -> BlockView<'_> {
        BlockView(&self.0[block..])
    }

    pub fn plane_mut(&mut self, plane: usize) -> &mut [Block] {
        &mut self.0[plane * BLOCKS_PER_PLANE..][..BLOCKS_PER_PLANE]
    }

    /// Adds `other`, or subtracts it if `SIGN` is -1. Packed words subtract field by field.
    pub fn add<const SIGN: i64>(&mut self, other: &Self, panel: &Panel, n_planes: usize) {
        vectorized!(for plane in 0..n_planes {
            for (block, &n_bins) in panel.block_bins.iter().enumerate() {
                let words = self.plane_mut(plane)[block].0[..n_bins].as_flattened_mut();
                for (word, other) in
                    words.iter_mut().zip(other.block(block).plane(plane).as_flattened())
                {
                    *word = word.wrapping_add(other.wrapping_mul(SIGN));
                }
            }
        })
    }

    /// Adds rows to the sums.
    pub fn add_rows(&mut self, pool: &Pool, panel: &Panel, stats: &Stats, rows: &[u32]) {
        let mut values = Vec::with_capacity(rows.len().min(RUN_ROWS));
        for run in rows.chunks(RUN_ROWS) {
            match stats.form {
                Form::Packed { words, .. } => {
                    kernel::add(self.plane_mut(0), panel, run, gather(words, run, &mut values))
                }
                Form::Runs { words, .. } => {
                    self.add_run(pool, panel, stats, run, gather(words, run, &mut values))
                }
                Form::Wide { gradients, hessians } => {
                    kernel::add(self.plane_mut(0), panel, run, gather(gradients, run, &mut values));
                    kernel::add(self.plane_mut(1), panel, run, gather(hessians, run, &mut values));
                }
                Form::Classes { classes, weights, n_classes } => {
                    let (sorted, ends) = sort_by_class(run, classes, n_classes);
                    for class in 0..n_classes {
                        let rows =
                            &sorted[if class == 0 { 0 } else { ends[class - 1] }..ends[class]];
                        kernel::add(
                            self.plane_mut(class),
                            panel,
                            rows,
                            gather(weights, rows, &mut values),
                        );
                    }
                }
            }
            if stats.counted && matches!(stats.form, Form::Wide { .. } | Form::Classes { .. }) {
                values.clear();
                values.resize(run.len(), 1);
                kernel::add(self.plane_mut(stats.n_sums() - 1), panel, run, &values);
            }
        }
    }

    /// Sums packed words in a spare histogram, then adds each field to its own plane.
    fn add_run(&mut self, pool: &Pool, panel: &Panel, stats: &Stats, rows: &[u32], words: &[i64]) {
        let Form::Runs { packing, .. } = stats.form else { return };
        if rows.len() > 1 && !vectorized!(packing.holds(words)) {
            let half = rows.len() / 2;
            self.add_run(pool, panel, stats, &rows[..half], &words[..half]);
            return self.add_run(pool, panel, stats, &rows[half..], &words[half..]);
        }
        let mut packed = pool.zeroed(panel, 1);
        kernel::add(packed.plane_mut(0), panel, rows, words);
        vectorized!(for (block, &n_bins) in panel.block_bins.iter().enumerate() {
            let words = packed.block(block).plane(0)[..n_bins].as_flattened();
            for plane in 0..stats.n_sums() {
                let sums = self.plane_mut(plane)[block].0.as_flattened_mut().iter_mut().zip(words);
                match plane {
                    0 => sums.for_each(|(sum, &word)| *sum += packing.unpack(word)[0]),
                    1 => sums.for_each(|(sum, &word)| *sum += packing.unpack(word)[1]),
                    _ => sums.for_each(|(sum, &word)| *sum += packing.unpack(word)[2]),
                }
            }
        });
        pool.give_back(packed);
    }
}

fn gather<'a>(values: &[i64], rows: &[u32], buffer: &'a mut Vec<i64>) -> &'a [i64] {
    buffer.clear();
    buffer.extend(rows.iter().map(|&row| values[row as usize]));
    buffer
}

/// The rows in order of class, and where each class ends. One class at a time fits the cache.
fn sort_by_class(rows: &[u32], classes: &[u16], n_classes: usize) -> (Vec<u32>, Vec<usize>) {
    let mut sorted = vec![0; rows.len()];
    if n_classes == 2 {
        let middle = super::rows::partition(rows, &mut sorted, |row| classes[row as usize] == 1);
        return (sorted, vec![middle, rows.len()]);
    }
    let mut next = vec![0; n_classes + 1];
    rows.iter().for_each(|&row| next[usize::from(classes[row as usize]) + 1] += 1);
    (1..n_classes).for_each(|class| next[class] += next[class - 1]);
    for &row in rows {
        let next = &mut next[usize::from(classes[row as usize])];
        sorted[*next] = row;
        *next += 1;
    }
    (sorted, next)
}

/// Spare histograms. Each thread reuses the one that it gave back last, which is still in its cache.
pub struct Pool(Vec<Mutex<Vec<Histogram>>>);

impl Pool {
    /// Spares beyond this many for each thread are shared, or they could pile up on one thread.
    const MOST_PRIVATE: usize = 4;

    pub fn new() -> Self {
        Self((0..=threads::count()).map(|_| Mutex::default()).collect())
    }

    /// The bytes that a histogram takes.
    pub fn bytes(n_planes: usize) -> usize {
        n_planes * BLOCKS_PER_PLANE * size_of::<Block>()
    }

    fn shelf(&self, shared: bool) -> std::sync::MutexGuard<'_, Vec<Histogram>> {
        let shelf = if shared {
            0
        } else {
            1 + rayon::current_thread_index().unwrap_or(0) % (self.0.len() - 1)
        };
        self.0[shelf].lock().expect("no thread panics while it holds a shelf")
    }

    /// A histogram with any contents.
    pub fn take(&self, n_planes: usize) -> Histogram {
        let n_blocks = n_planes * BLOCKS_PER_PLANE;
        let private = self.shelf(false).pop();
        let spare =
            private.or_else(|| self.shelf(true).pop()).filter(|spare| spare.0.len() >= n_blocks);
        spare.unwrap_or_else(|| Histogram(bytemuck::zeroed_vec(n_blocks)))
    }

    pub fn zeroed(&self, panel: &Panel, n_planes: usize) -> Histogram {
        let mut histogram = self.take(n_planes);
        for plane in 0..n_planes {
            for (block, &n_bins) in histogram.plane_mut(plane).iter_mut().zip(&panel.block_bins) {
                block.0[..n_bins].fill([0; LANES]);
            }
        }
        histogram
    }

    pub fn give_back(&self, histogram: Histogram) {
        let is_full = self.shelf(false).len() >= Self::MOST_PRIVATE;
        self.shelf(is_full).push(histogram);
    }

    /// The histogram of rows that come in parts, on one thread for each part if they are `worth_threads`.
    pub fn build(
        &self,
        panel: &Panel,
        stats: &Stats,
        parts: &[&[u32]],
        worth_threads: bool,
    ) -> Histogram {
        if worth_threads && parts.len() > 1 {
            let (first, second) = parts.split_at(parts.len() / 2);
            let (mut sum, other) = threads::join(
                || self.build(panel, stats, first, true),
                || self.build(panel, stats, second, true),
            );
            sum.add::<1>(&other, panel, stats.n_planes());
            self.give_back(other);
            return sum;
        }
        let mut histogram = self.zeroed(panel, stats.n_planes());
        match parts {
            // Each run costs a pass over the histogram, so short parts are joined first.
            [_, _, ..] if parts.iter().map(|rows| rows.len()).sum::<usize>() <= RUN_ROWS => {
                histogram.add_rows(self, panel, stats, &parts.concat())
            }
            _ => parts.iter().for_each(|rows| histogram.add_rows(self, panel, stats, rows)),
        }
        histogram
    }
}
