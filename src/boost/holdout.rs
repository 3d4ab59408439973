//! Holding rows out, evenly through each class, so that sorted or periodic rows do no harm.

use crate::data::Sample;
use crate::rng::Key;
use std::collections::HashMap;

/// Whether the item of this rank is held out: one at a random place in every stretch of `1 / share`.
/// The last, partial stretch gives none, and the first has two or more, so no class is held out whole.
fn is_held(rank: usize, count: usize, share: f64, key: Key, fold: usize) -> bool {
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
    key: Key,
    fold: usize,
) -> Option<[Sample<'a>; 2]> {
    let held: Vec<bool> = if let Some(queries) = &sample.queries {
        let mut ranks = HashMap::new();
        for &query in queries.iter() {
            let next = ranks.len();
            ranks.entry(query).or_insert(next);
        }
        queries.iter().map(|query| is_held(ranks[query], ranks.len(), share, key, fold)).collect()
    } else {
        let class_of = |row: usize| if n_classes > 0 { sample.targets[row] as usize } else { 0 };
        let mut counts = vec![0; n_classes.max(1)];
        let mut rank_of = |row| {
            counts[class_of(row)] += 1;
            counts[class_of(row)] - 1
        };
        let ranks: Vec<usize> = (0..sample.len()).map(&mut rank_of).collect();
        ranks
            .iter()
            .enumerate()
            .map(|(row, &rank)| {
                is_held(rank, counts[class_of(row)], share, key.at(class_of(row)), fold)
            })
            .collect()
    };
    held.contains(&true)
        .then(|| [false, true].map(|wanted| sample.subset(|row| held[row] == wanted)))
}
