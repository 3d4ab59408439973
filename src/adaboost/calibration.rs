//! One temperature that turns summed votes into honest probabilities.

use crate::data::Sample;
use crate::math::{at_least, exp};

/// The positive factor on the scores (one output after another) with the least log loss.
/// Labels are smoothed by one row's worth, so that it stays finite when all rows are right.
pub fn temperature(sample: &Sample, scores: &[f64]) -> f64 {
    let n_rows = sample.len();
    // A single output is the second of two classes, against a first that stays at zero.
    let (implicit, n_outputs) = (usize::from(scores.len() == n_rows), scores.len() / n_rows);
    let score = |row: usize, class: usize| {
        class.checked_sub(implicit).map_or(0.0, |output| scores[output * n_rows + row])
    };
    let of_row = |row: usize| (0..n_outputs + implicit).map(move |class| score(row, class));
    let mean = |term: &(dyn Fn(usize) -> f64 + Sync)| {
        sample.average(|rows, terms| rows.zip(terms).for_each(|(row, slot)| *slot = term(row)))
    };
    let smoothing =
        1.0 / (1.0 + if sample.weights.repeats { sample.weights.total } else { n_rows as f64 });
    let observed = mean(&|row| {
        (1.0 - smoothing) * score(row, sample.targets[row] as usize)
            + smoothing * of_row(row).sum::<f64>() / (n_outputs + implicit) as f64
    });
    // The loss is convex, and its slope is the score that the probabilities expect less the one observed.
    let slope = |log_factor: f64| {
        let factor = exp(log_factor);
        let expected = mean(&|row| {
            let top = of_row(row).fold(f64::MIN, at_least);
            let chances = of_row(row).map(|score| (exp(factor * (score - top)), score));
            let (total, weighted) = chances
                .fold((0.0, 0.0), |(total, weighted), (chance, score)| {
                    (total + chance, weighted + chance * score)
                });
            weighted / total
        });
        expected - observed
    };
    let largest = scores.iter().fold(1e-100, |top, score| score.abs().max(top));
    let (mut low, mut high) = (-5.0 - crate::math::ln(largest), 9.0 - crate::math::ln(largest));
    while high - low > 4e-3 {
        let middle = (low + high) / 2.0;
        *(if slope(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    exp((low + high) / 2.0)
}
