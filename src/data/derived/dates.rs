//! The parts of a date.

use jiff::Timestamp;
use jiff::tz::Offset;

/// A part of a date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatePart {
    /// From 0 to 23.
    Hour,
    /// From 0 for Monday to 6 for Sunday.
    Weekday,
    /// The day of the month, from 1.
    Day,
    /// From 1 to 12.
    Month,
    /// From 1 to 366.
    DayOfYear,
}

impl DatePart {
    /// Every part.
    pub const ALL: [Self; 5] = [Self::Hour, Self::Weekday, Self::Day, Self::Month, Self::DayOfYear];

    /// A time has parts only within this many seconds of 1970, which is about 7,900 years.
    pub const MAX_SECONDS: f64 = 2.5e11;

    /// This part of a time in seconds since 1970.
    pub fn of(self, seconds: f64) -> f64 {
        if seconds.is_nan() || seconds.abs() >= Self::MAX_SECONDS {
            return f64::NAN;
        }
        let time = Timestamp::from_second(seconds.floor() as i64).expect("it is within the range");
        let time = Offset::UTC.to_datetime(time);
        match self {
            Self::Hour => time.hour().into(),
            Self::Weekday => time.weekday().to_monday_zero_offset().into(),
            Self::Day => time.day().into(),
            Self::Month => time.month().into(),
            Self::DayOfYear => time.day_of_year().into(),
        }
    }
}
