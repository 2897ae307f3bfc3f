//! Dates in every CF calendar. Years are astronomical: 0 is the year before 1.

use std::io::Write;

/// Microseconds since 1970-01-01 of the calendar in use.
pub(crate) type Instant = i64;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;

/// 1582-10-15, the first Gregorian day of the standard calendar.
const REFORM_DAY: i64 = -141_427;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Calendar {
    /// Julian until 1582-10-04, Gregorian after.
    Standard,
    ProlepticGregorian,
    Julian,
    NoLeap,
    AllLeap,
    Days360,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DateTime {
    pub year: i64,
    pub month: u8,
    pub day: u8,
    /// Since midnight.
    pub micros: i64,
}

impl Calendar {
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "standard" | "gregorian" | "" => Self::Standard,
            "proleptic_gregorian" | "tai" | "utc" => Self::ProlepticGregorian,
            "julian" => Self::Julian,
            "noleap" | "no_leap" | "365_day" => Self::NoLeap,
            "all_leap" | "366_day" => Self::AllLeap,
            "360_day" => Self::Days360,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::ProlepticGregorian => "proleptic_gregorian",
            Self::Julian => "julian",
            Self::NoLeap => "noleap",
            Self::AllLeap => "all_leap",
            Self::Days360 => "360_day",
        }
    }

    /// Whether an instant is also Unix time with the same date.
    pub fn is_unix_at(self, instant: Instant) -> bool {
        self == Self::ProlepticGregorian || self == Self::Standard && instant >= REFORM_DAY * DAY
    }

    /// The day number of 1 March. Counting from March puts the leap day last.
    fn march(self, year: i64) -> i64 {
        match self {
            Self::Standard | Self::ProlepticGregorian => {
                365 * year + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400) - 719_468
            }
            // Numbered so that a day has the same number in the Julian and the Gregorian calendar.
            Self::Julian => 365 * year + year.div_euclid(4) - 719_470,
            Self::NoLeap => 365 * (year - 1970) + 59,
            Self::AllLeap => 366 * (year - 1970) + 60,
            Self::Days360 => 360 * (year - 1970) + 60,
        }
    }

    fn days_before(self, months_since_march: i64) -> i64 {
        if self == Self::Days360 { 30 * months_since_march } else { (153 * months_since_march + 2) / 5 }
    }

    /// Midnight of a day. Months past 12 and days past the month's end run on.
    pub fn midnight(self, year: i64, month: i64, day: i64) -> Instant {
        let rules = if self == Self::Standard && (year, month, day) < (1582, 10, 15) { Self::Julian } else { self };
        let months = year * 12 + month - 3;
        (rules.march(months.div_euclid(12)) + rules.days_before(months.rem_euclid(12)) + day - 1) * DAY
    }

    /// `None` if this calendar has no such date.
    pub fn instant(self, date: DateTime) -> Option<Instant> {
        let midnight = self.midnight(date.year, date.month.into(), date.day.into());
        (self.date(midnight) == DateTime { micros: 0, ..date }).then_some(midnight + date.micros)
    }

    pub fn date(self, instant: Instant) -> DateTime {
        let number = instant.div_euclid(DAY);
        let rules = if self == Self::Standard && number < REFORM_DAY { Self::Julian } else { self };
        let guess = ((number - rules.march(0)) * 400).div_euclid(rules.march(400) - rules.march(0));
        let year = guess + i64::from(rules.march(guess + 1) <= number) - i64::from(rules.march(guess) > number);
        let in_year = number - rules.march(year);
        let months = if rules == Self::Days360 { in_year / 30 } else { (5 * in_year + 2) / 153 };
        DateTime {
            year: year + i64::from(months >= 10),
            month: ((months + 2) % 12 + 1) as u8,
            day: (in_year - rules.days_before(months) + 1) as u8,
            micros: instant.rem_euclid(DAY),
        }
    }
}

impl DateTime {
    /// Appends ISO 8601, with a fraction only where there is one.
    pub fn write(self, out: &mut Vec<u8>) {
        let pair = |number: i64| [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8];
        if (0..10_000).contains(&self.year) {
            out.extend([pair(self.year / 100), pair(self.year % 100)].as_flattened());
        } else {
            let _ = write!(out, "{:05}", self.year);
        }
        let (seconds, fraction) = (self.micros / SECOND, self.micros % SECOND);
        let fields = [self.month.into(), self.day.into(), seconds / 3600, seconds / 60 % 60, seconds % 60].map(pair);
        let rest: [[u8; 3]; 5] = std::array::from_fn(|at| [b"--T::"[at], fields[at][0], fields[at][1]]);
        out.extend(rest.as_flattened());
        let _ = match fraction {
            0 => Ok(()),
            _ if fraction % 1000 == 0 => write!(out, ".{:03}", fraction / 1000),
            _ => write!(out, ".{fraction:06}"),
        };
    }
}

impl std::fmt::Display for DateTime {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        out.write_str(&String::from_utf8_lossy(&text))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The day after, by the rules as a person would state them.
    fn tomorrow(calendar: Calendar, date: DateTime) -> (i64, u8, u8) {
        let DateTime { year, month, day, .. } = date;
        let gregorian = calendar == Calendar::ProlepticGregorian || calendar == Calendar::Standard && year > 1582;
        let leap = match calendar {
            Calendar::NoLeap => false,
            Calendar::AllLeap => true,
            _ => year % 4 == 0 && !(gregorian && year % 100 == 0 && year % 400 != 0),
        };
        let lengths = [31, 28 + u8::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        match if calendar == Calendar::Days360 { 30 } else { lengths[usize::from(month) - 1] } {
            _ if calendar == Calendar::Standard && (year, month, day) == (1582, 10, 4) => (1582, 10, 15),
            last if day < last => (year, month, day + 1),
            _ if month < 12 => (year, month + 1, 1),
            _ => (year + 1, 1, 1),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn days_follow_each_other(
            name in prop::sample::select(vec!["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]),
            first in prop_oneof![-900_000..900_000i64, Just(REFORM_DAY - 200)],
        ) {
            let calendar = Calendar::from_name(name).unwrap();
            for number in first..first + 400 {
                let (today, next) = (calendar.date(number * DAY), calendar.date((number + 1) * DAY));
                prop_assert_eq!((next.year, next.month, next.day), tomorrow(calendar, today));
                prop_assert_eq!(calendar.instant(today), Some(number * DAY));
            }
        }
    }
}
