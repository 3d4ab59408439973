//! The words of free text.

use crate::data::schema::item_at;
use crate::data::{Label, text};
use crate::memory;
use crate::parallel::{self, check_interrupt};
use std::borrow::Cow;
use std::collections::HashMap;
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

/// One task splits this many cells into words, which takes a few milliseconds.
const CELLS_PER_TASK: usize = 512;

/// Unicode's rules keep "end.Next" together, but in typed text that is a missing space.
const FURTHER_BREAKS: [char; 3] = ['.', ':', '_'];

/// Visits the words of a cell, by Unicode's rules for word boundaries, in lower case.
///
/// A reader of files may turn a cell such as "NA" or "12" into a missing value or a number. Such
/// cells therefore have no words, and a word needs a letter.
pub fn for_each_word(cell: &Label, visit: impl FnMut(&str)) {
    let cell = match cell {
        Label::Text(text) => Cow::from(text),
        Label::Bytes(bytes) => String::from_utf8_lossy(bytes),
        _ => return,
    };
    if text::is_missing(&cell) || text::parse_number(&cell).is_some() {
        return;
    }
    let folded = fold_case(&cell);
    let words = folded.unicode_words().flat_map(|word| word.split(FURTHER_BREAKS));
    words.filter(|word| word.contains(char::is_alphabetic)).for_each(visit);
}

/// One spelling for all letter cases, widths and encodings of accents.
fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Going through upper case makes "straße" and "STRASSE" the same.
    let normalized: String = text.nfkc().collect();
    normalized.to_uppercase().to_lowercase().replace('’', "'").nfc().collect()
}

/// Which of some words each distinct cell of a column has.
pub struct WordMatrix {
    /// For each cell, a bit for each word.
    bits: Vec<u8>,
    bytes_per_cell: usize,
}

impl WordMatrix {
    /// `positions` gives each word its number, counting from 0. Cells that are not used stay empty.
    pub fn new(cells: &[Label], is_used: &[bool], positions: &HashMap<&str, usize>) -> Self {
        let bytes_per_cell = positions.len().div_ceil(8);
        let mut bits = memory::zeroed(cells.len() * bytes_per_cell);
        let parts = bits.chunks_mut(CELLS_PER_TASK * bytes_per_cell);
        let tasks = cells.chunks(CELLS_PER_TASK).zip(is_used.chunks(CELLS_PER_TASK)).zip(parts);
        parallel::map(tasks, |((cells, is_used), bits)| {
            check_interrupt();
            let all = cells.iter().zip(bits.chunks_mut(bytes_per_cell)).zip(is_used);
            for ((cell, bits), _) in all.filter(|&(_, &is_used)| is_used) {
                for_each_word(cell, |word| {
                    if let Some(position) = positions.get(word) {
                        bits[position / 8] |= 1 << (position % 8);
                    }
                });
            }
        });
        Self { bits, bytes_per_cell }
    }

    /// Whether the cell at a position, which was read as a number, has the word of this number.
    pub fn has(&self, cell: f64, word: usize) -> bool {
        let at = cell.floor() * self.bytes_per_cell as f64 + (word / 8) as f64;
        cell >= 0.0 && item_at(&self.bits, at).is_some_and(|byte| (byte >> (word % 8)) & 1 == 1)
    }
}
