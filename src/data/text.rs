//! What a cell of text stands for: a missing value, a number, a date or a duration.
//!
//! A reader of CSV or JSON guesses each column's type anew in every file, and leaves as text
//! whatever it is unsure of. These functions read only the spellings that have one meaning.

use super::Label;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Words that mean a missing value even among other words. pandas reads all but the last as one.
const MISSING_WORDS: [&str; 12] =
    ["", "#N/A", "<NA>", "N/A", "n/a", "NA", "NULL", "null", "NaN", "nan", "None", "?"];
/// Further marks that spreadsheets, databases and statistics programs write for a missing value.
const MISSING_MARKS: [&str; 5] = ["-", "--", ".", "NaT", "\\N"];

/// Besides ISO 8601, the spellings of a date in which day, month and year cannot be mistaken.
const CLEAR_DATES: [&str; 8] = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
/// Spellings that leave open which number is the day, or the century. Two-digit years between
/// dots or dashes are left out, since versions and part numbers look like that.
const UNCLEAR_DATES: [&str; 9] = [
    "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y",
    "%d-%b-%y",
];
/// `%Y` also takes shorter numbers, which are not years.
const MIN_YEAR: i16 = 1000;
/// What people write in and around a number. A comma alone can mean thousands or decimals.
const NUMBER_FORMATTING: [char; 12] =
    [',', '.', '\'', '%', '$', '€', '£', '¥', '(', ')', '\u{a0}', '\u{2212}'];
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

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
    let truth = ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text))?;
    Some(Label::Int(truth as i128))
}

/// A date or a timestamp, as seconds since 1970. One without an offset is in UTC.
pub fn parse_instant(text: &str) -> Option<f64> {
    let text = text.trim();
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    if !text.ends_with(|last: char| last.is_ascii_digit() || "Zz]".contains(last)) {
        return None;
    }
    if let Ok(pieces) = Pieces::parse(text) {
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
        return Some(seconds(
            local.duration_since(EPOCH) - SignedDuration::from_secs(offset.into()),
        ));
    }
    let local = match CLEAR_DATES.iter().find_map(|format| leading_date(format, text)) {
        Some((date, "")) => date.to_datetime(Time::midnight()),
        Some((date, time)) => date.to_datetime(parse_time_of_day(time)?),
        // A month, such as 2024-03, stands for its first day.
        None if text.len() == "YYYY-MM".len() => format!("{text}-01").parse().ok()?,
        None => return None,
    };
    Some(seconds(local.duration_since(EPOCH)))
}

/// A length of time or a time of day, as seconds.
pub fn parse_duration(text: &str) -> Option<f64> {
    let text = text.trim();
    if let Some(time) = parse_time_of_day(text) {
        return Some(seconds(time.duration_since(Time::midnight())));
    }
    let length = |text: &str| {
        text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
    };
    // pandas writes minus one hour as "-1 days +23:00:00", or in JSON as "P-1DT23H0M0S".
    let duration = if let Some((days, rest)) = text.split_once(" +") {
        length(days)? + length(rest)?
    } else if let Some((days, rest)) = text.strip_prefix("P-").and_then(|text| text.split_once('D'))
    {
        length(&format!("P{rest}"))? - length(&format!("P{days}D"))?
    } else {
        length(text)?
    };
    Some(seconds(duration))
}

/// Whether this starts with a date such as 03/04/2024, which can be read in several ways.
pub fn is_unclear_date(text: &str) -> bool {
    UNCLEAR_DATES.iter().any(|format| leading_date(format, text.trim()).is_some())
}

/// Whether this is a number only once separators and units are taken out, as 2,500 and $3 are.
pub fn is_formatted_number(text: &str) -> bool {
    // With dots alone it is more likely a version or a network address.
    let is_formatted = text.contains(|letter| letter != '.' && NUMBER_FORMATTING.contains(&letter));
    is_formatted && text.replace(NUMBER_FORMATTING, "").trim().parse::<i128>().is_ok()
}

/// The date that a text starts with, and what follows it after a space.
fn leading_date<'a>(format: &str, text: &'a str) -> Option<(Date, &'a str)> {
    let (fields, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    let date = fields.to_date().ok().filter(|date| date.year() >= MIN_YEAR)?;
    let rest = text.get(length..)?;
    Some((date, if rest.is_empty() { rest } else { rest.strip_prefix(' ')? }))
}

/// A time such as 9:30 or 09:30:15.5, without a date or an offset.
fn parse_time_of_day(text: &str) -> Option<Time> {
    let formats = ["%H:%M:%S%.f", "%H:%M"];
    formats.iter().find_map(|format| Time::strptime(format, text).ok())
}

/// Rounds as `_columns.py` does, so that a time reads the same as text and as a time.
fn seconds(duration: SignedDuration) -> f64 {
    const NANOSECONDS: i128 = 1_000_000_000;
    let total = duration.as_nanos();
    total.div_euclid(NANOSECONDS) as f64 + total.rem_euclid(NANOSECONDS) as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_clear_spelling_gives_the_same_instant() {
        // `date -u -d 2024-03-04 +%s` prints this.
        let midnight = 1_709_510_400.0;
        let days = [
            "2024-03-04",
            " 2024-3-4 ",
            "2024/03/04",
            "4 Mar 2024",
            "04-MAR-2024",
            "March 4, 2024",
            "2024-03-04T02:00:00+02:00",
            "2024-03-03 19:00:00.000-0500",
            "2024-03-04 00:00:00 UTC",
            "2024-03-04T00:00Z",
        ];
        for text in days {
            assert_eq!(parse_instant(text), Some(midnight), "{text}");
        }
        assert_eq!(parse_instant("2024/03/04 1:30"), Some(midnight + 5400.0));
        assert_eq!(parse_instant("2024-03"), Some(midnight - 3.0 * 86_400.0));
        assert_eq!(parse_instant("1969-12-31T23:59:59.75"), Some(-0.25));
        assert_eq!(parse_instant("9999-12-31T23:59:59"), Some(253_402_300_799.0));
    }

    #[test]
    fn unclear_and_impossible_dates_are_not_read() {
        for text in ["03/04/2024", "3/4/24", "31.12.2024 10:00", "12-31-2024", "4-Mar-24"] {
            assert!(parse_instant(text).is_none() && is_unclear_date(text), "{text}");
        }
        for text in ["2024-02-30", "1.2.10", "10-11-12", "2024/03/04 1:30+02:00", "é1", "555-1234"]
        {
            assert!(parse_instant(text).is_none() && !is_unclear_date(text), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_pandas_and_polars_write_them() {
        for text in ["1 days 02:00:00", "P1DT2H0M0S", "PT93600S", "26:00:00", "1 day, 2:00:00"] {
            assert_eq!(parse_duration(text), Some(93_600.0), "{text}");
        }
        assert_eq!(parse_duration("-1 days +23:00:00.5"), Some(-3599.5));
        assert_eq!(parse_duration("P-1DT23H0M0S"), Some(-3600.0));
        assert_eq!(parse_duration("9:30"), Some(34_200.0));
        assert_eq!(parse_duration("3 months"), None);
    }

    #[test]
    fn only_plain_numbers_are_read() {
        assert_eq!(parse_number(" +2.0e1"), Some(Label::Int(20)));
        assert_eq!(parse_number("9007199254740993"), Some(Label::Int((1 << 53) + 1)));
        assert_eq!(parse_number("TRUE"), Some(Label::Int(1)));
        for text in ["2,500", "$3.50", "12 %", "1.234,5", "(7)"] {
            assert!(parse_number(text).is_none() && is_formatted_number(text), "{text}");
        }
        for text in ["12 kg", "10.0.0.1", "%"] {
            assert!(parse_number(text).is_none() && !is_formatted_number(text), "{text}");
        }
    }
}
