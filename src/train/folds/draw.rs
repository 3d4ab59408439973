//! Draws the units that a fold holds out, so that each class gives about its share.
//!
//! The units, or blocks of them, are cut into *stretches* of `1 / share`. A fold takes one from each
//! stretch, at a random place, and the next fold takes the one after it. This systematic sample
//! covers the rows evenly however they are sorted, and no period in them can line up with it.

use super::order::{Layout, N_STRETCHES};
use crate::data::Sample;
use crate::memory;
use crate::numeric::rng::RngKey;
use crate::parallel::{self, check_interrupt, row_block_len, row_chunks};
use std::ops::Range;

/// A class is drawn again by itself if a fold has this many times too few or too many of its units.
const MAX_IMBALANCE: f64 = 2.0;

/// The first row of a unit, which decides for the others.
struct Unit {
    row: usize,
    class: usize,
    /// Its position among all workers' units of the class.
    position: usize,
}

pub struct Draw<'a> {
    sample: &'a Sample<'a>,
    /// For each row, the rank of the first row of its unit.
    first_ranks: &'a [usize],
    /// A list for each block of rows.
    units: Vec<Vec<Unit>>,
    /// The number of units in each class. A regressor's are all of one class.
    class_sizes: Vec<usize>,
    layout: &'a Layout,
    share: f64,
    key: RngKey,
}

impl<'a> Draw<'a> {
    pub fn new(
        sample: &'a Sample<'a>,
        n_classes: usize,
        first_ranks: &'a [usize],
        layout: &'a Layout,
        share: f64,
        key: RngKey,
    ) -> Self {
        // Events and censored rows are drawn as two classes, so that each side has some events.
        let class_of = |row: usize| match &sample.events {
            Some(events) => usize::from(events[row]),
            None if n_classes > 0 => sample.targets[row] as usize,
            None => 0,
        };
        let n_classes = if sample.events.is_some() { 2 } else { n_classes };
        let is_first = |&row: &usize| first_ranks[row] == sample.ranks.rank(row);
        let count = |rows: Range<usize>| {
            let mut counts = vec![0; n_classes.max(1)];
            rows.filter(is_first).for_each(|row| counts[class_of(row)] += 1);
            counts
        };
        let blocks_of = |rows: Range<usize>| row_chunks(rows.clone(), row_block_len(rows.len()));
        let add = |sums: &mut [usize], counts: &[usize]| {
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        };
        let counts =
            sample.ranks.prefix_counts(sample.allreduce(), n_classes.max(1), |rows, sums| {
                parallel::map(blocks_of(rows), count).iter().for_each(|counts| add(sums, counts));
            });
        let mut blocks = Vec::new();
        for (rows, mut positions) in counts.partitions {
            for (rows, counts) in blocks_of(rows.clone()).zip(parallel::map(blocks_of(rows), count))
            {
                blocks.push((rows, positions.clone(), counts.iter().sum()));
                add(&mut positions, &counts);
            }
        }
        let units = parallel::map(blocks, |(rows, mut positions, n_units)| {
            let mut units = memory::with_capacity(n_units);
            for row in rows.filter(is_first) {
                let class = class_of(row);
                units.push(Unit { row, class, position: positions[class] });
                positions[class] += 1;
            }
            units
        });
        Self { sample, first_ranks, units, class_sizes: counts.totals, layout, share, key }
    }

    /// Whether each row is held out in the fold of this number. The first `1 / share` folds hold
    /// out different rows. Every class keeps a unit to train on, and fold 0 holds one out if it can.
    pub fn held_out(&self, fold: usize) -> Vec<bool> {
        check_interrupt();
        let mut is_held = memory::zeroed(self.sample.n_local_rows());
        let mut n_held = vec![0; self.class_sizes.len()];
        let taken = parallel::map(&self.units, |units| {
            memory::collect(units.iter().filter(|unit| self.takes(unit, fold)))
        });
        for unit in taken.iter().flatten() {
            is_held[unit.row] = true;
            n_held[unit.class] += 1;
        }
        let n_held = self.sample.allreduce().sums(n_held);
        let is_fair = |class: usize| self.is_fair(n_held[class], self.class_sizes[class]);
        if !(0..n_held.len()).all(is_fair) {
            for unit in self.units.iter().flatten().filter(|unit| !is_fair(unit.class)) {
                is_held[unit.row] = self.takes_in_one_run(unit, fold);
            }
        }
        self.follow_first_rows(&mut is_held);
        is_held
    }

    fn takes(&self, unit: &Unit, fold: usize) -> bool {
        match self.layout {
            Layout::Scattered => self.takes_by_itself(unit, fold),
            Layout::BlocksOfEachClass => {
                let share_before =
                    (unit.position as f64 + 0.5) / self.class_sizes[unit.class] as f64;
                self.takes_block_at(share_before * N_STRETCHES, fold)
            }
            Layout::Blocks(positions) => self.takes_block_at(positions[unit.row], fold),
            Layout::Latest(positions) => self.place_of(positions[unit.row]) == fold,
        }
    }

    fn takes_by_itself(&self, unit: &Unit, fold: usize) -> bool {
        let start_of = |stretch: usize| (stretch as f64 / self.share).round() as usize;
        // Rounding can put this guess off by one.
        let guess = (unit.position as f64 * self.share) as usize;
        let mut candidates = guess.saturating_sub(1)..=guess + 1;
        let stretch = candidates.rfind(|&stretch| start_of(stretch) <= unit.position).unwrap_or(0);
        let start = start_of(stretch);
        let length = start_of(stretch + 1) - start;
        let first_place = self.key.at(unit.class).at(stretch).below(length);
        unit.position == start + (first_place + fold) % length
    }

    /// `position` is measured in stretches.
    fn takes_block_at(&self, position: f64, fold: usize) -> bool {
        let first_place = self.key.at(position as usize).below(self.n_places());
        self.place_of(position) == (first_place + fold) % self.n_places()
    }

    /// The number of whole blocks in a stretch.
    fn n_places(&self) -> usize {
        (1.0 / self.share) as usize
    }

    /// Which block of its stretch a position lies in, counted from the end.
    fn place_of(&self, position: f64) -> usize {
        ((1.0 - position.fract()) / self.share) as usize
    }

    fn is_fair(&self, n_held: usize, class_size: usize) -> bool {
        let wanted = self.share * class_size as f64;
        let range = wanted / MAX_IMBALANCE..=wanted * MAX_IMBALANCE;
        wanted >= 1.0 && n_held < class_size && range.contains(&(n_held as f64))
    }

    /// For a class that is small, or that lies in only a few blocks: a run of its own units.
    fn takes_in_one_run(&self, unit: &Unit, fold: usize) -> bool {
        let size = self.class_sizes[unit.class];
        let length = ((self.share * size as f64).round() as usize).max(1).min(size - 1);
        let start = self.key.at(unit.class).below(size) + fold * length;
        let is_used_up = fold * length >= size;
        !is_used_up && (unit.position + size - start % size) % size < length
    }

    /// Puts the other rows of each unit on the side of its first row, which may be another worker's.
    fn follow_first_rows(&self, is_held: &mut [bool]) {
        let sample = self.sample;
        if self.class_sizes.iter().sum::<usize>() == sample.n_global_rows() {
            return;
        }
        let held_units = self.units.iter().flatten().filter(|unit| is_held[unit.row]);
        let local: Vec<usize> = memory::collect(held_units.map(|unit| self.first_ranks[unit.row]));
        let mut held_ranks = sample.allreduce().reduce(local, |all, more| all.extend(more));
        parallel::sort_unstable_by_key(&mut held_ranks, |&rank| rank);
        parallel::map_row_blocks(is_held.len(), is_held, |rows, is_held| {
            for (is_held, first_rank) in is_held.iter_mut().zip(&self.first_ranks[rows]) {
                *is_held = held_ranks.binary_search(first_rank).is_ok();
            }
        });
    }
}
