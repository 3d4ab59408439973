//! What a search has found, and how many features of each kind it keeps.

use crate::data::Derived;
use crate::parallel::check_interrupt;

/// At most this many promising features are combinations,
pub const MAX_COMBINATIONS: usize = 16;
/// this many are oblique,
const MAX_OBLIQUE: usize = 10;
/// and this many are of the other kinds.
const MAX_OTHERS: usize = 20;
/// Of each of those three, at most this many come from the same columns. More would be nearly
/// alike, and would crowd the other columns out of the trees' draws.
const MAX_OF_SAME_COLUMNS: usize = 3;

/// Derived features that have no tables yet; [`schema_with`](super::schema_with) gives them those.
#[derive(Default)]
pub struct Found {
    /// Features that held-out rows have confirmed.
    pub confirmed: Vec<Derived>,
    /// Features that are yet to be judged. Each has a score that ranks it among those of its kind.
    promising: Vec<(Derived, f64)>,
}

impl Found {
    /// These confirmed features, and no others.
    pub fn only(confirmed: Vec<Derived>) -> Self {
        Self { confirmed, promising: Vec::new() }
    }

    /// Takes the candidates of the highest positive scores as promising, while there is room.
    pub fn offer(&mut self, mut candidates: Vec<(Derived, f64)>) {
        candidates.retain(|&(_, score)| score > 0.0);
        candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (feature, score) in candidates {
            let quota = Quota::of(&feature);
            let taken = self.promising.iter().map(|(other, _)| other);
            let rivals: Vec<&Derived> = taken.filter(|other| Quota::of(other) == quota).collect();
            let n_alike = rivals.iter().filter(|of| of.sources() == feature.sources()).count();
            if rivals.len() < quota.size() && n_alike < MAX_OF_SAME_COLUMNS {
                self.promising.push((feature, score));
            }
        }
    }

    pub fn has_promising(&self) -> bool {
        !self.promising.is_empty()
    }

    /// The confirmed features, and then the promising ones.
    pub fn all(&self) -> Vec<Derived> {
        let promising = self.promising.iter().map(|(feature, _)| feature);
        self.confirmed.iter().chain(promising).cloned().collect()
    }
}

/// What the searches on several folds have found.
pub struct FoundInFolds {
    pub by_fold: Vec<Found>,
    /// For a fit on all rows: the features that at least half of the folds have confirmed, and the
    /// promising ones whose scores add up to most.
    pub merged: Found,
}

impl FoundInFolds {
    pub fn new(by_fold: Vec<Found>) -> Self {
        let votes = by_fold.iter().flat_map(|fold| &fold.confirmed).map(|feature| (feature, 1.0));
        let mut votes = totals(votes);
        votes.retain(|&(_, n_votes)| 2.0 * n_votes >= by_fold.len() as f64);
        let mut merged = Found::only(votes.into_iter().map(|(feature, _)| feature).collect());

        let scores = by_fold.iter().flat_map(|fold| &fold.promising);
        let mut scores = totals(scores.map(|(feature, score)| (feature, *score)));
        scores.retain(|(feature, _)| !merged.confirmed.contains(feature));
        merged.offer(scores);
        Self { by_fold, merged }
    }

    /// Each fold comes with whether its promising features are confirmed. None remain promising.
    pub fn judged(folds: Vec<(Found, bool)>) -> Self {
        let (by_fold, verdicts): (Vec<Found>, Vec<bool>) = folds.into_iter().unzip();
        let n_for = verdicts.iter().filter(|&&is_confirmed| is_confirmed).count();
        let Self { by_fold, merged } = Self::new(by_fold);
        let settle = |(found, is_confirmed): (Found, bool)| {
            Found::only(if is_confirmed { found.all() } else { found.confirmed })
        };
        Self {
            merged: settle((merged, 2 * n_for >= verdicts.len())),
            by_fold: by_fold.into_iter().zip(verdicts).map(settle).collect(),
        }
    }
}

/// Each distinct feature with the sum of its scores, in the order in which they first come.
fn totals<'a>(scores: impl Iterator<Item = (&'a Derived, f64)>) -> Vec<(Derived, f64)> {
    let mut totals: Vec<(Derived, f64)> = Vec::new();
    for (feature, score) in scores {
        check_interrupt();
        match totals.iter_mut().find(|(known, _)| known == feature) {
            Some((_, total)) => *total += score,
            None => totals.push((feature.clone(), score)),
        }
    }
    totals
}

/// The kinds of promising features that each have room of their own.
#[derive(Clone, Copy, PartialEq)]
enum Quota {
    Combinations,
    Oblique,
    Others,
}

impl Quota {
    fn of(feature: &Derived) -> Self {
        match feature {
            Derived::Combination { .. } => Self::Combinations,
            Derived::Oblique { .. } => Self::Oblique,
            _ => Self::Others,
        }
    }

    fn size(self) -> usize {
        match self {
            Self::Combinations => MAX_COMBINATIONS,
            Self::Oblique => MAX_OBLIQUE,
            Self::Others => MAX_OTHERS,
        }
    }
}
