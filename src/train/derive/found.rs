//! What a search has found, and how many features of each kind it keeps.

use crate::data::Derived;

/// At most this many promising features are combinations,
pub const MAX_COMBINATIONS: usize = 16;
/// this many are oblique,
const MAX_OBLIQUE: usize = 10;
/// and this many are of the other kinds.
const MAX_OTHERS: usize = 20;
/// Of each of those three, at most this many come from the same columns. More would be nearly
/// alike, and would crowd the other columns out of the trees' draws.
const MAX_OF_SAME_COLUMNS: usize = 3;

/// Derived features that have no tables yet; [`with_derived`](super::with_derived) gives them those.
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

    /// What the searches on several folds agree on: the features that at least half of them have
    /// confirmed, and the promising ones that score highest in all.
    pub fn merge(folds: &[Self]) -> Self {
        let mut merged = Self::default();
        for feature in folds.iter().flat_map(|fold| &fold.confirmed) {
            let n_votes = folds.iter().filter(|fold| fold.confirmed.contains(feature)).count();
            if 2 * n_votes >= folds.len() && !merged.confirmed.contains(feature) {
                merged.confirmed.push(feature.clone());
            }
        }
        let mut totals: Vec<(Derived, f64)> = Vec::new();
        for (feature, score) in folds.iter().flat_map(|fold| &fold.promising) {
            match totals.iter_mut().find(|(known, _)| known == feature) {
                Some((_, total)) => *total += score,
                None => totals.push((feature.clone(), *score)),
            }
        }
        totals.retain(|(feature, _)| !merged.confirmed.contains(feature));
        merged.offer(totals);
        merged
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
