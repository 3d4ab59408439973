//! Holding rows out for validation, evenly through each class, so that sorted rows do no harm.

use super::Trainer;
use crate::data::Sample;
use crate::numeric::rng::{Purpose, RngKey};
use std::collections::{HashMap, HashSet};

/// `validation_fraction="auto"` holds out this share of the rows,
const AUTO_SHARE: f64 = 0.2;
/// but no more rows than this, which are enough to tell when to stop.
const MAX_AUTO_ROWS: f64 = 25_000.0;

/// A sample, divided in two.
pub struct Fold<'a> {
    pub train: Sample<'a>,
    pub held_out: Sample<'a>,
}

/// What rows are held out for. Each purpose has its own random draws.
#[derive(Clone, Copy)]
pub enum Holdout {
    Validation,
    Subsample,
    Calibration,
}

impl Trainer<'_> {
    /// The share of the rows that is held out for validation.
    pub(super) fn validation_share(&self, all: &Sample) -> f64 {
        let automatic = AUTO_SHARE.min(MAX_AUTO_ROWS / all.n_global_rows() as f64);
        self.params.validation_fraction.given().unwrap_or(automatic)
    }

    /// Holds out about `share` of each class, or of the queries. `None` if that is no row.
    /// The folds with a `number` below `1 / share` hold out different rows.
    pub(super) fn hold_out<'b>(
        &self,
        sample: &Sample<'b>,
        share: f64,
        purpose: Holdout,
        number: usize,
    ) -> Option<Fold<'b>> {
        let key = RngKey::new(self.params.random_state, Purpose::Holdout).at(purpose as usize);
        let draw = SystematicDraw { share, number };
        let is_held = match &sample.queries {
            Some(queries) => held_by_query(sample, queries, draw, key),
            None => held_by_class(sample, self.classes.len(), draw, key),
        };
        sample.allreduce().any(is_held.contains(&true)).then(|| Fold {
            train: sample.subset(|row| !is_held[row]),
            held_out: sample.subset(|row| is_held[row]),
        })
    }
}

/// Draws one item, at a random place, from every stretch of `1 / share` items.
#[derive(Clone, Copy)]
struct SystematicDraw {
    share: f64,
    /// Each fold takes the item after the one that the fold before it took.
    number: usize,
}

impl SystematicDraw {
    /// Whether the item of this rank among `count` is drawn. The last, partial stretch gives none,
    /// and the first has at least two items, so some item is always left.
    fn takes(self, rank: usize, count: usize, key: RngKey) -> bool {
        let start_of = |stretch: usize| (stretch as f64 / self.share).ceil() as usize;
        // Rounding can put this guess off by one.
        let guess = (rank as f64 * self.share) as usize;
        let mut candidates = guess.saturating_sub(1)..=guess + 1;
        let stretch = candidates.rfind(|&stretch| start_of(stretch) <= rank).unwrap_or(0);
        let start = start_of(stretch);
        let length = start_of(stretch + 1) - start;
        let place = (key.at(stretch).below(length) + self.number) % length;
        start + length <= count && rank == start + place
    }
}

/// Draws whole queries, which rank by their first rows.
fn held_by_query(sample: &Sample, queries: &[i64], draw: SystematicDraw, key: RngKey) -> Vec<bool> {
    let counts = sample.ranks.prefix_counts(sample.allreduce(), 1, |rows, count| {
        count[0] = queries[rows].iter().collect::<HashSet<_>>().len();
    });
    let mut is_held = vec![false; sample.n_local_rows()];
    let mut decided = HashMap::new();
    for (rows, before) in counts.partitions {
        let mut rank = before[0];
        for row in rows {
            is_held[row] = *decided.entry(queries[row]).or_insert_with(|| {
                rank += 1;
                draw.takes(rank - 1, counts.totals[0], key)
            });
        }
    }
    is_held
}

/// Draws rows from each class. A regressor's rows are all of one class.
fn held_by_class(
    sample: &Sample,
    n_classes: usize,
    draw: SystematicDraw,
    key: RngKey,
) -> Vec<bool> {
    let class_of = |row: usize| if n_classes > 0 { sample.targets[row] as usize } else { 0 };
    let counts =
        sample.ranks.prefix_counts(sample.allreduce(), n_classes.max(1), |rows, counts| {
            rows.for_each(|row| counts[class_of(row)] += 1);
        });
    let mut is_held = vec![false; sample.n_local_rows()];
    for (rows, mut ranks) in counts.partitions {
        for row in rows {
            let class = class_of(row);
            is_held[row] = draw.takes(ranks[class], counts.totals[class], key.at(class));
            ranks[class] += 1;
        }
    }
    is_held
}
