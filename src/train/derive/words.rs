//! The words of free text that say most about the target.

use super::gathered::GatheredRows;
use crate::binning::Residuals;
use crate::data::{Derived, FIRST_CATEGORY, Kind, Label, for_each_word};
use crate::numeric::math::square;
use crate::parallel::check_interrupt;
use std::collections::HashMap;

/// At most this many words are kept, of all columns together,
const MAX_WORDS: usize = 512;
/// and at most one for each this many rows.
const ROWS_PER_WORD: usize = 10;
/// Free text has at least this many distinct texts,
const MIN_DISTINCT_TEXTS: usize = 50;
/// which have this many words on average. Shorter ones are names, and do better as categories.
const MIN_MEAN_WORDS: usize = 3;
/// Short texts count too if most are lists of tags, such as "Comedy|Drama".
const LIST_SEPARATORS: [char; 2] = ['|', ';'];
/// Both are judged on about this many of the texts.
const N_PROBED_TEXTS: usize = 1000;
/// A word must be in this many different texts. Otherwise it only stands for a category or two.
const MIN_TEXTS: usize = 3;
/// A word's mean starts as if it had this many rows with no residual.
const PRIOR_ROWS: f64 = 10.0;

/// The rows that have one text, or one word.
#[derive(Clone)]
struct Occurrences {
    n_texts: usize,
    /// The last text that was added, so that a word counts once in a text that repeats it.
    last_text: usize,
    /// For each output, the sums of the gradients and of the hessians.
    sums: Vec<[f64; 2]>,
}

/// The best words of all columns of text, the best first. The caller has said that the
/// `categorical` columns hold no free text.
pub fn best(rows: &GatheredRows, residuals: &[Residuals], categorical: &[usize]) -> Vec<Derived> {
    let total = |of: &Residuals| [of.gradients.iter().sum(), of.hessians.iter().sum()];
    let totals: Vec<[f64; 2]> = residuals.iter().map(total).collect();
    let prior_share = PRIOR_ROWS / rows.n_rows() as f64;
    // This is the gain of a split on the word, summed over the outputs.
    let gain = |word: &Occurrences| -> f64 {
        let of_output =
            |(&[gradient, hessian], &[all_gradient, all_hessian]): (&[f64; 2], &[f64; 2])| {
                let score = |gradient: f64, hessian: f64| {
                    square(gradient) / (hessian + prior_share * all_hessian)
                };
                score(gradient, hessian) + score(all_gradient - gradient, all_hessian - hessian)
            };
        word.sums.iter().zip(&totals).map(of_output).sum()
    };

    let mut scored = Vec::new();
    for column in
        rows.free_columns(is_free_text).filter(|&at| !categorical.contains(&(at as usize)))
    {
        let mut words: Vec<_> = count_words(rows, column, residuals).into_iter().collect();
        words.retain(|(_, found)| found.n_texts >= MIN_TEXTS);
        words.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        scored.extend(
            words.into_iter().map(|(word, found)| (Derived::Word { column, word }, gain(&found))),
        );
    }
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    scored.truncate(MAX_WORDS.min(rows.n_rows() / ROWS_PER_WORD));
    scored.into_iter().map(|(word, _)| word).collect()
}

fn is_free_text(kind: &Kind) -> bool {
    let Kind::Categories(texts) = kind else { return false };
    let spaced = texts.iter().step_by((texts.len() / N_PROBED_TEXTS).max(1));
    let mut n_words = 0;
    spaced.clone().for_each(|text| for_each_word(text, |_| n_words += 1));
    let n_lists = spaced
        .clone()
        .filter_map(Label::text)
        .filter(|text| text.contains(LIST_SEPARATORS))
        .count();
    let n_probed = spaced.count();
    texts.len() >= MIN_DISTINCT_TEXTS
        && (n_words >= MIN_MEAN_WORDS * n_probed || 2 * n_lists > n_probed)
}

fn count_words(
    rows: &GatheredRows,
    column: u32,
    residuals: &[Residuals],
) -> HashMap<String, Occurrences> {
    let texts = rows.schema.features[column as usize].categories();
    let codes = rows.column(column).into_iter().map(|code| code as usize);
    let mut by_code: Vec<(usize, usize)> = codes.zip(0..).collect();
    by_code.retain(|&(code, _)| code >= FIRST_CATEGORY);
    by_code.sort_unstable();

    let none = Occurrences { n_texts: 0, last_text: 0, sums: vec![[0.0; 2]; residuals.len()] };
    let mut words: HashMap<String, Occurrences> = HashMap::new();
    for same_text in by_code.chunk_by(|a, b| a.0 == b.0) {
        check_interrupt();
        let code = same_text[0].0;
        let sum = |values: &[f64]| same_text.iter().map(|&(_, row)| values[row]).sum();
        let sums: Vec<[f64; 2]> =
            residuals.iter().map(|of| [sum(&of.gradients), sum(&of.hessians)]).collect();
        for_each_word(&texts[code - FIRST_CATEGORY], |word| {
            let found = words.entry(word.to_owned()).or_insert_with(|| none.clone());
            if std::mem::replace(&mut found.last_text, code) != code {
                found.n_texts += 1;
                let terms = found.sums.as_flattened_mut().iter_mut().zip(sums.as_flattened());
                terms.for_each(|(total, sum)| *total += sum);
            }
        });
    }
    words
}
