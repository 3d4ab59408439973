//! Holding rows out, evenly through each class, so that sorted or periodic rows do no harm.

use crate::data::Sample;
use crate::numeric::rng::RngKey;
use std::collections::{HashMap, HashSet};

/// Whether the item of this rank is held out: one at a random place in every stretch of `1 / share`.
/// The last, partial stretch gives none, and the first has two or more, so no class is held out whole.
fn is_held(rank: usize, count: usize, share: f64, key: RngKey, fold: usize) -> bool {
    let start_of = |stretch: usize| (stretch as f64 / share).ceil() as usize;
    let guess = (rank as f64 * share) as usize;
    let stretch = (guess.saturating_sub(1)..=guess + 1)
        .rfind(|&stretch| start_of(stretch) <= rank)
        .unwrap_or(0);
    let (start, end) = (start_of(stretch), start_of(stretch + 1));
    end <= count && rank == start + (key.at(stretch).below(end - start) + fold) % (end - start)
}

/// The rest of a sample and about `share` of it, or `None` if that is no row.
/// Queries stay whole. With `n_classes` above 0, each class gives its share.
/// Up to `1 / share` folds of one key hold out different rows.
pub fn split_off<'a>(
    sample: &Sample<'a>,
    n_classes: usize,
    share: f64,
    key: RngKey,
    fold: usize,
) -> Option<[Sample<'a>; 2]> {
    let (allreduce, mut held) = (sample.allreduce(), vec![false; sample.n_local_rows()]);
    if let Some(queries) = &sample.queries {
        // Queries rank by their first rows.
        let mut decided = HashMap::new();
        let (stretches, totals) = sample.ranks.count_before(allreduce, 1, |rows, count| {
            count[0] = queries[rows].iter().collect::<HashSet<_>>().len()
        });
        for (rows, mut before) in stretches {
            for row in rows {
                held[row] = *decided.entry(queries[row]).or_insert_with(|| {
                    before[0] += 1;
                    is_held(before[0] - 1, totals[0], share, key, fold)
                });
            }
        }
    } else {
        let class_of = |row: usize| if n_classes > 0 { sample.targets[row] as usize } else { 0 };
        let (stretches, totals) =
            sample.ranks.count_before(allreduce, n_classes.max(1), |rows, counts| {
                rows.for_each(|row| counts[class_of(row)] += 1)
            });
        for (rows, mut before) in stretches {
            for (row, class) in rows.map(|row| (row, class_of(row))) {
                held[row] = is_held(before[class], totals[class], share, key.at(class), fold);
                before[class] += 1;
            }
        }
    }
    allreduce
        .any(held.contains(&true))
        .then(|| [false, true].map(|wanted| sample.subset(|row| held[row] == wanted)))
}
