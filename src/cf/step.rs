//! A regular period of a calendar: so many minutes, hours, days, months or years.

use std::str::FromStr;

use super::{Calendar, DAY, Instant, SECOND};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Micros(i64),
    Months(i64),
    Years(i64),
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let unit = lower.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let count = if unit.len() == lower.len() {
            Some(1)
        } else {
            lower[..lower.len() - unit.len()].parse().ok().filter(|count| (1..=10_000).contains(count))
        };
        match (count, unit.trim()) {
            (Some(count), "s") => Ok(Self::Micros(count * SECOND)),
            (Some(count), "min") => Ok(Self::Micros(count * 60 * SECOND)),
            (Some(count), "h") => Ok(Self::Micros(count * 3600 * SECOND)),
            (Some(count), "d") => Ok(Self::Micros(count * DAY)),
            (Some(count), "mo") => Ok(Self::Months(count)),
            (Some(count), "y") => Ok(Self::Years(count)),
            _ => Err(Error::request(format!(
                "{text:?} is not a period; give a count and min, h, d, mo or y, as in 1h, 1d, 1mo or 1y"
            ))),
        }
    }
}

fn months(calendar: Calendar, instant: Instant) -> i64 {
    let date = calendar.date(instant);
    date.year * 12 + i64::from(date.month) - 1
}

impl Step {
    /// Where period 0 starts and how long one is, in microseconds or in months.
    fn scale(self, calendar: Calendar, first: Instant) -> (i64, i64) {
        match self {
            Self::Micros(len) => (first.div_euclid(DAY) * DAY, len),
            Self::Months(len) => (months(calendar, first), len),
            Self::Years(len) => (months(calendar, first).div_euclid(12) * 12, 12 * len),
        }
    }

    /// Which period holds `instant`, counting from the start of the day, month or year of `first`.
    pub fn number(self, calendar: Calendar, first: Instant, instant: Instant) -> i64 {
        let (origin, len) = self.scale(calendar, first);
        (if matches!(self, Self::Micros(_)) { instant } else { months(calendar, instant) } - origin).div_euclid(len)
    }

    /// Where the period of that number starts.
    pub fn start(self, calendar: Calendar, first: Instant, number: i64) -> Instant {
        let (origin, len) = self.scale(calendar, first);
        let at = origin + number * len;
        if matches!(self, Self::Micros(_)) {
            at
        } else {
            calendar.midnight(at.div_euclid(12), at.rem_euclid(12) + 1, 1)
        }
    }
}
