//! A choice of time steps by period, month and hour.

use std::ops::Range;

use super::{Calendar, Instant, Period, SECOND};
use crate::error::{Error, Result};

/// `start` and `end` are inclusive. An empty list lets every month or hour through.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TimeFilter {
    pub start: Option<Period>,
    pub end: Option<Period>,
    pub months: Vec<u8>,
    pub hours: Vec<u8>,
}

impl TimeFilter {
    /// Takes a parameter if it is `start`, `end`, `months` or `hours`, and says whether it was.
    pub fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        let list = |allowed: std::ops::RangeInclusive<u8>| {
            let number = |text: &str| text.parse().ok().filter(|number| allowed.contains(number));
            let numbers =
                value.split([',', '+', ' ']).filter(|text| !text.is_empty()).map(number).collect::<Option<Vec<u8>>>();
            let invalid = || {
                Error::request(format!(
                    "{value:?} is not a list of numbers from {} to {}",
                    allowed.start(),
                    allowed.end()
                ))
            };
            numbers.filter(|numbers| !numbers.is_empty()).ok_or_else(invalid)
        };
        let about = |error: Error| error.during(name);
        match name {
            "start" => self.start = Some(Period::typed(value).map_err(about)?),
            "end" => self.end = Some(Period::typed(value).map_err(about)?),
            "months" => self.months.extend(list(1..=12).map_err(about)?),
            "hours" => self.hours.extend(list(0..=23).map_err(about)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it can leave holes between `start` and `end`.
    pub fn is_sieve(&self) -> bool {
        !self.months.is_empty() || !self.hours.is_empty()
    }

    /// The instants from `start` through `end`.
    pub fn range(&self, calendar: Calendar) -> Result<Range<Instant>> {
        let start =
            self.start.map_or(Ok(Instant::MIN + 1), |period| period.range(calendar).map(|range| range.start))?;
        let end = self.end.map_or(Ok(Instant::MAX), |period| period.range(calendar).map(|range| range.end))?;
        if start > end || start == end && self.start != self.end {
            return Err(Error::request("start is after end; swap them"));
        }
        Ok(start..end)
    }

    /// Whether an instant is in one of the months and hours.
    pub fn sieves_through(&self, calendar: Calendar, instant: Instant) -> bool {
        let hour = || (instant.div_euclid(3600 * SECOND)).rem_euclid(24) as u8;
        (self.months.is_empty() || self.months.contains(&calendar.date(instant).month))
            && (self.hours.is_empty() || self.hours.contains(&hour()))
    }
}
