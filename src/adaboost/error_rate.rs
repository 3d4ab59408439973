//! A classifier's scores for its training rows, and their error rate.
//!
//! Both change in every round, so one pass over the rows updates the scores and judges them.

use crate::data::Sample;
use crate::memory;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::look_up::look_up;
use crate::numeric::math::at_least;
use crate::numeric::simd::vectorized;
use crate::parallel;

/// Rows are worked on in chunks that stay in the fastest cache.
const CHUNK_ROWS: usize = 256;

pub struct ErrorRate<'a> {
    sample: &'a Sample<'a>,
    n_outputs: usize,
    /// One output after another.
    pub scores: Vec<f64>,
    /// The share of the weight on rows whose class is not the first with the highest score.
    /// It is NaN until a learner has been added.
    pub value: f64,
}

impl<'a> ErrorRate<'a> {
    pub fn new(sample: &'a Sample<'a>, n_outputs: usize) -> Self {
        let scores = memory::zeroed(n_outputs * sample.n_local_rows());
        Self { sample, n_outputs, scores, value: f64::NAN }
    }

    /// Adds a learner, given its values one leaf after another, and each row's leaf.
    pub fn add(&mut self, leaf_values: &[f64], leaves: &[u32]) {
        let sample = self.sample;
        // A stump votes for two classes at most, so the other outputs need no update.
        let of_output = |output: usize| {
            let values = leaf_values.iter().skip(output).step_by(self.n_outputs).copied();
            values.clone().any(|value| value != 0.0).then(|| memory::collect(values))
        };
        let values_by_output: Vec<Option<Vec<f64>>> = (0..self.n_outputs).map(of_output).collect();

        let outputs: Vec<&mut [f64]> = self.scores.chunks_mut(leaves.len().max(1)).collect();
        let by_block = parallel::map_row_blocks(leaves.len(), outputs, |block, mut outputs| {
            let mut wrong_weight = ExactSum::default();
            let mut n_wrong = 0;
            let mut buffer = [0.0; CHUNK_ROWS];
            vectorized!(for chunk in parallel::row_chunks(0..block.len(), CHUNK_ROWS) {
                let rows = block.start + chunk.start..block.start + chunk.end;
                let buffer = &mut buffer[..rows.len()];
                for (scores, values) in outputs.iter_mut().zip(&values_by_output) {
                    let Some(values) = values else { continue };
                    look_up(values, leaves[rows.clone()].iter().map(|&leaf| leaf as usize), buffer);
                    let scores = scores[chunk.clone()].iter_mut();
                    scores.zip(&*buffer).for_each(|(score, value)| *score += value);
                }
                write_predicted_classes(&outputs, chunk.start, buffer);
                let pairs = buffer.iter_mut().zip(&sample.targets[rows.clone()]);
                if sample.weights.are_ones {
                    n_wrong += pairs.map(|(class, target)| u64::from(class != target)).sum::<u64>();
                } else {
                    pairs.for_each(|(slot, target)| *slot = f64::from(slot != target));
                    sample.weights.apply(rows.start, buffer);
                    wrong_weight = wrong_weight + ExactSum::of(buffer);
                }
            });
            wrong_weight + ExactSum::of(&[n_wrong as f64])
        });
        let wrong_weight = sample.allreduce().sum(by_block.into_iter().sum::<ExactSum>());
        self.value = wrong_weight.value() / sample.weights.total;
    }
}

/// Writes the first class with the highest score, for up to [`CHUNK_ROWS`] rows from `start` on.
#[inline(always)]
fn write_predicted_classes(outputs: &[&mut [f64]], start: usize, classes: &mut [f64]) {
    // A single output is the score of the second of two classes. The first's is zero.
    if let [scores] = outputs {
        let rows = classes.iter_mut().zip(&scores[start..]);
        return rows.for_each(|(class, &score)| *class = if score > 0.0 { 1.0 } else { 0.0 });
    }
    let mut highest = [f64::NEG_INFINITY; CHUNK_ROWS];
    classes.fill(0.0);
    for (class, scores) in outputs.iter().enumerate() {
        for ((best, highest), &score) in classes.iter_mut().zip(&mut highest).zip(&scores[start..])
        {
            // Assigning would compile to a masked store, which is slow on some CPUs.
            *best += if score > *highest { class as f64 - *best } else { 0.0 };
            *highest = at_least(*highest, score);
        }
    }
}
