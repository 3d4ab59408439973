//! What a cell of text stands for: a missing value, a number, a date or a duration.
//!
//! A reader of CSV or JSON guesses each column's type anew in every file, and leaves as text
//! whatever it is unsure of. These functions read only the spellings that have one meaning.

mod times;

pub use times::{
    NUMERIC_DATE_FORMATS, fits_date_format, parse_duration, parse_instant, parse_instant_as,
};

use super::Label;

/// Words that mean a missing value even among other words. pandas reads all but the last as one.
const MISSING_WORDS: [&str; 12] =
    ["", "#N/A", "<NA>", "N/A", "n/a", "NA", "NULL", "null", "NaN", "nan", "None", "?"];
/// Further marks that spreadsheets, databases and statistics programs write for a missing value.
const MISSING_MARKS: [&str; 5] = ["-", "--", ".", "NaT", "\\N"];
/// What people write in and around a number. A comma alone can mean thousands or decimals.
const NUMBER_FORMATTING: [char; 11] = [',', '.', '\'', '%', '$', '€', '£', '¥', '(', ')', '\u{a0}'];
const MINUS_SIGN: char = '\u{2212}';

/// Whether this is exactly a word that readers of files turn into a missing value.
pub fn is_missing_word(text: &str) -> bool {
    MISSING_WORDS.contains(&text)
}

/// Whether this stands for a missing value, in any letter case, where it is not a known category.
pub fn is_missing(text: &str) -> bool {
    let text = text.trim();
    MISSING_WORDS.iter().chain(&MISSING_MARKS).any(|mark| mark.eq_ignore_ascii_case(text))
}

/// A number, or `true` or `false`. Whole numbers keep all their digits.
pub fn parse_number(text: &str) -> Option<Label> {
    let text = text.trim();
    if let Ok(whole) = text.parse() {
        return Some(Label::Int(whole));
    }
    if let Ok(number) = text.parse() {
        return Some(Label::Float(number).canonical().into_owned());
    }
    if let Some(digits) = text.strip_prefix(MINUS_SIGN) {
        return parse_number(&format!("-{digits}"));
    }
    let truth = ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text))?;
    Some(Label::Int(truth as i128))
}

/// A number just beyond a bound such as `<0.5`, `>100` or `90+`.
pub fn parse_bound(text: &str) -> Option<f64> {
    let text = text.trim();
    let number = |digits: &str| parse_number(digits.trim_start_matches('='))?.number();
    match text.strip_prefix(['<', '≤']) {
        Some(digits) => Some(number(digits)?.next_down()),
        None => Some(number(text.strip_prefix(['>', '≥']).or(text.strip_suffix('+'))?)?.next_up()),
    }
}

/// Whether this is a number only once separators and units are taken out, as 2,500 and $3 are.
pub fn is_formatted_number(text: &str) -> bool {
    // With dots alone it is more likely a version or a network address.
    let is_formatted = text.contains(|letter| letter != '.' && NUMBER_FORMATTING.contains(&letter));
    is_formatted && text.replace(NUMBER_FORMATTING, "").trim().parse::<i128>().is_ok()
}

/// Whether this looks like an identifier with digits in it, such as 207a, V45.1 or 98103-1234.
pub fn is_code(text: &str) -> bool {
    let text = text.trim();
    text.starts_with(char::is_alphanumeric)
        && text.ends_with(char::is_alphanumeric)
        && text.contains(|letter: char| letter.is_ascii_digit())
        && !text.contains(' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_numbers_are_read() {
        assert_eq!(parse_number(" +2.0e1"), Some(Label::Int(20)));
        assert_eq!(parse_number("9007199254740993"), Some(Label::Int((1 << 53) + 1)));
        assert_eq!(parse_number("TRUE"), Some(Label::Int(1)));
        assert_eq!(parse_number("\u{2212}0.5"), Some(Label::Float(-0.5)));
        for text in ["2,500", "$3.50", "12 %", "1.234,5", "(7)"] {
            assert!(parse_number(text).is_none() && is_formatted_number(text), "{text}");
        }
        for text in ["12 kg", "10.0.0.1", "%"] {
            assert!(parse_number(text).is_none() && !is_formatted_number(text), "{text}");
        }
    }

    #[test]
    fn bounds_lie_just_beyond_their_numbers() {
        assert_eq!(parse_bound("< 0.5"), Some(0.5f64.next_down()));
        assert_eq!(parse_bound(">=90"), parse_bound("90+"));
        assert_eq!(parse_bound("90+"), Some(90f64.next_up()));
        assert_eq!(parse_bound("A+"), None);
    }
}
