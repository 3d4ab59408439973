//! Dates and durations in text, as seconds.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Besides ISO 8601, the spellings of a date in which day, month and year cannot be mistaken.
/// A month stands for its first day.
const CLEAR_DATE_FORMATS: [&str; 14] = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%a, %d %b %Y",
    "%A, %B %d, %Y",
    "%Y-%m",
    "%Y %b",
    "%b %Y",
    "%B %Y",
];
/// Spellings of which one cell leaves open which number is the day, or what the century is.
/// Two-digit years between dots or dashes are left out, since versions and part numbers look so.
pub const NUMERIC_DATE_FORMATS: [&str; 9] = [
    "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y",
    "%d-%b-%y",
];
const TIME_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
/// `%Y` also takes shorter numbers, which are not years.
const MIN_YEAR: i16 = 1000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// A date or a timestamp, as seconds since 1970. One without an offset is in UTC.
pub fn parse_instant(text: &str) -> Option<f64> {
    let text = text.trim();
    let text = text.strip_suffix(" UTC").or(text.strip_suffix(" GMT")).unwrap_or(text);
    // Most words fail this test, which is far quicker than trying every format.
    if text.bytes().filter(u8::is_ascii_digit).count() < "YYYY".len() {
        return None;
    }
    if let Ok(pieces) = Pieces::parse(text) {
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
        let offset = SignedDuration::from_secs(offset.into());
        return Some(seconds(local.duration_since(EPOCH) - offset));
    }
    (CLEAR_DATE_FORMATS.iter().find_map(|format| parse_instant_as(format, text)))
        .or_else(|| parse_quarter(text))
}

/// A date in this format, with or without a time of day after it.
pub fn parse_instant_as(format: &str, text: &str) -> Option<f64> {
    let (date, time) = leading_date(format, text.trim())?;
    let time = if time.is_empty() { Time::midnight() } else { parse_time_of_day(time)? };
    Some(seconds(date.to_datetime(time).duration_since(EPOCH)))
}

/// Whether a text starts with a date in this format.
pub fn fits_date_format(format: &str, text: &str) -> bool {
    leading_date(format, text.trim()).is_some()
}

/// A length of time or a time of day.
pub fn parse_duration(text: &str) -> Option<f64> {
    let text = text.trim();
    let length = |text: &str| {
        text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
    };
    let duration = if !text.contains(char::is_alphabetic) {
        return parse_clock(text);
    } else if let Some(time) = parse_time_of_day(text) {
        time.duration_since(Time::midnight())
    } else if let Some((days, rest)) = text.split_once(" +") {
        // pandas writes minus one hour as "-1 days +23:00:00", or in JSON as "P-1DT23H0M0S".
        length(days)? + length(rest)?
    } else if let Some((days, rest)) = text.strip_prefix("P-").and_then(|rest| rest.split_once('D'))
    {
        length(&format!("P{rest}"))? - length(&format!("P{days}D"))?
    } else {
        length(text)?
    };
    Some(seconds(duration))
}

/// Hours and minutes such as 9:30, with or without seconds. Minutes and seconds, such as 59:30.5,
/// look the same. They come out sixty times too long, which keeps their order.
fn parse_clock(text: &str) -> Option<f64> {
    let (hours, rest) = text.split_once(':')?;
    let hours = SignedDuration::from_hours(hours.parse::<u32>().ok()?.into());
    let has_seconds = rest.contains(':');
    // An ISO 8601 time takes two digits for each part, which tells a clock from a score such as 3:1.
    let padded = if has_seconds { format!("00:{rest}") } else { format!("00:00:{rest}") };
    let within_hour = padded.parse::<Time>().ok()?.duration_since(Time::midnight());
    Some(seconds(hours + within_hour * if has_seconds { 1 } else { 60 }))
}

/// The start of a quarter such as 2024Q3 or 2024 Q3.
fn parse_quarter(text: &str) -> Option<f64> {
    let (year, quarter) = text.split_once('Q')?;
    let first_month =
        ["01", "04", "07", "10"].get(quarter.parse::<usize>().ok()?.checked_sub(1)?)?;
    parse_instant_as("%Y-%m", &format!("{}-{first_month}", year.trim_end_matches([' ', '-'])))
}

/// The date that a text starts with, and what follows it after a space.
fn leading_date<'a>(format: &str, text: &'a str) -> Option<(Date, &'a str)> {
    let (mut fields, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    if fields.day().is_none() {
        // A month must have both its digits, or a range such as 1000-5 would pass for one.
        (length >= "YYYY-MM".len()).then(|| fields.set_day(Some(1)))?.ok()?;
    }
    let date = fields.to_date().ok().filter(|date| date.year() >= MIN_YEAR)?;
    let rest = text.get(length..)?;
    Some((date, if rest.is_empty() { rest } else { rest.strip_prefix(' ')? }))
}

/// A time such as 9:30, 09:30:15.5 or 9:30 PM, without a date or an offset.
fn parse_time_of_day(text: &str) -> Option<Time> {
    TIME_FORMATS.iter().find_map(|format| Time::strptime(format, text).ok())
}

/// Rounds as `_times.py` does, so that a time reads the same as text and as a time.
fn seconds(duration: SignedDuration) -> f64 {
    const NANOSECONDS: i128 = 1_000_000_000;
    let total = duration.as_nanos();
    total.div_euclid(NANOSECONDS) as f64 + total.rem_euclid(NANOSECONDS) as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_numeric_date(text: &str) -> bool {
        NUMERIC_DATE_FORMATS.iter().any(|format| fits_date_format(format, text))
    }

    #[test]
    fn every_clear_spelling_gives_the_same_instant() {
        // `date -u -d 2024-04-01 +%s` prints this.
        let midnight = 1_711_929_600.0;
        let days = [
            "2024-04-01",
            " 2024-4-1 ",
            "2024/04/01",
            "1 Apr 2024",
            "01-APR-2024",
            "April 1, 2024",
            "Mon, 01 Apr 2024 00:00:00 GMT",
            "2024-04-01 12:00 AM",
            "2024-04-01T02:00:00+02:00",
            "2024-03-31 19:00:00.000-0500",
            "2024-04-01 00:00:00 UTC",
            "2024-04-01T00:00Z",
            "2024-04",
            "Apr 2024",
            "2024Q2",
            "2024 Q2",
        ];
        for text in days {
            assert_eq!(parse_instant(text), Some(midnight), "{text}");
        }
        assert_eq!(parse_instant("2024/04/01 1:30"), Some(midnight + 5400.0));
        assert_eq!(parse_instant_as("%m/%d/%Y", "4/1/2024 1:00 PM"), Some(midnight + 46_800.0));
        assert_eq!(parse_instant("1969-12-31T23:59:59.75"), Some(-0.25));
        assert_eq!(parse_instant("9999-12-31T23:59:59"), Some(253_402_300_799.0));
    }

    #[test]
    fn unclear_and_impossible_dates_are_not_read() {
        for text in ["03/04/2024", "3/4/24", "31.12.2024 10:00", "12-31-2024", "4-Mar-24"] {
            assert!(parse_instant(text).is_none() && is_numeric_date(text), "{text}");
        }
        let others = [
            "2024-02-30",
            "1.2.10",
            "10-11-12",
            "2024/03/04 1:30+02:00",
            "é1234",
            "1000-5",
            "2024Q0",
        ];
        for text in others {
            assert!(parse_instant(text).is_none() && !is_numeric_date(text), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_pandas_and_polars_write_them() {
        for text in ["1 days 02:00:00", "P1DT2H0M0S", "PT93600S", "26:00:00", "26:00"] {
            assert_eq!(parse_duration(text), Some(93_600.0), "{text}");
        }
        assert_eq!(parse_duration("-1 days +23:00:00.5"), Some(-3599.5));
        assert_eq!(parse_duration("P-1DT23H0M0S"), Some(-3600.0));
        assert_eq!(parse_duration("9:30 PM"), parse_duration("21:30"));
        assert_eq!(parse_duration("0:34.5"), Some(34.5 * 60.0));
        for text in ["3 months", "3:1", "2:3:1", "1:61"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
