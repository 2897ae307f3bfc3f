//! Time units (`hours since 1900-01-01`) and dates as people type them.

use super::{Calendar, DAY, DateTime, Instant, SECOND, text_attr};
use crate::error::{Error, Result};
use crate::values::{Array, Attrs, DType, Meaning};

/// Beyond about 150,000 years from 1970 a time is taken for garbage.
const MAX_MICROS: i64 = i64::MAX / 2;

/// Each unit's spellings, the CF one first, and its length in nanoseconds. Longest first.
const UNITS: [(&[&str], i64); 7] = [
    (&["days", "day", "d"], 86_400_000_000_000),
    (&["hours", "hour", "hrs", "hr", "h"], 3_600_000_000_000),
    (&["minutes", "minute", "mins", "min"], 60_000_000_000),
    (&["seconds", "second", "secs", "sec", "s"], 1_000_000_000),
    (&["milliseconds", "millisecond", "millisecs", "millisec", "msecs", "msec", "ms"], 1_000_000),
    (&["microseconds", "microsecond", "microsecs", "microsec", "us"], 1000),
    (&["nanoseconds", "nanosecond", "ns"], 1),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TimeUnits {
    pub calendar: Calendar,
    pub epoch: Instant,
    pub step_nanos: i64,
}

impl TimeUnits {
    pub fn from_attrs(attrs: &Attrs) -> Option<Self> {
        Self::parse(text_attr(attrs, "units")?, text_attr(attrs, "calendar").unwrap_or_default())
    }

    /// `None` for what has no exact meaning, such as months in a calendar whose months differ.
    pub fn parse(units: &str, calendar: &str) -> Option<Self> {
        let calendar = Calendar::from_name(calendar)?;
        let units = units.to_lowercase();
        let (unit, epoch) = units.split_once(" since ")?;
        let step_nanos = match (unit.trim(), calendar) {
            ("months" | "month", Calendar::Days360) => 30 * DAY * 1000,
            ("common_years" | "common_year", Calendar::NoLeap) => 365 * DAY * 1000,
            (unit, _) => UNITS.iter().find(|known| known.0.contains(&unit))?.1,
        };
        let mut epoch = Period::parse(epoch).ok()?;
        if matches!(calendar, Calendar::Standard | Calendar::Julian) && epoch.first.year <= 0 {
            // These calendars have no year 0: -1 is the year before 1.
            epoch.first.year = Some(epoch.first.year + 1).filter(|&year| year <= 0)?;
        }
        Some(Self { calendar, epoch: calendar.instant(epoch.first)? - epoch.zone_micros, step_nanos })
    }

    /// Units into which all of `others` convert by whole numbers. The epoch is that of the first.
    pub fn common(first: Self, others: &[Self]) -> Self {
        let divides = |step: &i64| {
            let whole = |other: &Self| other.step_nanos % step == 0 && first.nanos_to(other) % i128::from(*step) == 0;
            whole(&first) && others.iter().all(whole)
        };
        Self { step_nanos: UNITS.iter().map(|unit| unit.1).find(divides).unwrap_or(1), ..first }
    }

    fn nanos_to(self, other: &Self) -> i128 {
        (i128::from(other.epoch) - i128::from(self.epoch)) * 1000
    }

    /// The scale and offset that turn a number in these units into one in `target`.
    pub fn conversion(self, target: Self) -> (f64, f64) {
        ((self.step_nanos / target.step_nanos) as f64, (target.nanos_to(&self) / i128::from(target.step_nanos)) as f64)
    }

    /// The `units` attribute, for units made by [`Self::common`].
    pub fn attribute(self) -> String {
        let unit = UNITS.iter().find(|unit| unit.1 == self.step_nanos).map_or("", |unit| unit.0[0]);
        format!("{unit} since {}", self.calendar.date(self.epoch).to_string().replace('T', " "))
    }

    /// The instant of each cell, `None` where it is missing or absurd.
    pub fn decode(self, stored: &Array, meaning: &Meaning) -> Vec<Option<Instant>> {
        let physical = meaning.physical(stored, DType::F64);
        let numbers = physical.cells::<f64>();
        let instant =
            |micros: Option<i64>| micros?.checked_add(self.epoch).filter(|sum| sum.unsigned_abs() < MAX_MICROS as u64);
        if meaning.true_dtype() == DType::I64 && !meaning.packing.is_scaled() {
            // Nanoseconds since 1970 do not fit a float.
            let exact = |count: i64| i64::try_from(i128::from(count) * i128::from(self.step_nanos) / 1000).ok();
            let known = |(&count, number): (&i64, &f64)| exact(count).filter(|_| !number.is_nan() && count != i64::MIN);
            return stored.cells::<i64>().iter().zip(numbers).map(known).map(instant).collect();
        }
        let step_micros = self.step_nanos as f64 / 1000.0;
        let rounded_to = |grain: i64| -> Vec<Option<Instant>> {
            let round = |number: &f64| {
                let micros = number * step_micros;
                let exact =
                    instant((micros.abs() < MAX_MICROS as f64).then_some((micros + 0.5f64.copysign(micros)) as i64))?;
                // A time in seconds or finer means its fraction, unless that is only the float's own error.
                let nearest = (exact + grain / 2).div_euclid(grain) * grain;
                let error = (micros.abs() * 4.0 * f64::EPSILON) as i64;
                Some(if step_micros > SECOND as f64 || (nearest - exact).abs() <= error { nearest } else { exact })
            };
            numbers.iter().map(round).collect()
        };
        // A float cannot hold 1/48 of a day, so round to the second, unless that would merge steps.
        let seconds = rounded_to(SECOND);
        let merged =
            |at: usize| seconds[at].is_some() && seconds[at] == seconds[at - 1] && numbers[at] > numbers[at - 1];
        if (1..numbers.len()).any(merged) { rounded_to(100) } else { seconds }
    }
}

/// A typed date, which stands for a stretch of time: `2020` is a year, `2020-06-01T12` an hour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Period {
    first: DateTime,
    /// How many of year, month, day, hour, minute, second and fraction were given.
    fields: usize,
    zone_micros: i64,
}

impl Period {
    /// Reads a date with the year first: ISO 8601, also without padding or separators, or with `/`, `.` or a space.
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text).ok_or_else(|| {
            Error::request(format!(
                "{text:?} is not a date; put the year first, as in 2020, 2020-06-30 or 2020-06-30T12:00"
            ))
        })
    }

    fn read(text: &str) -> Option<Self> {
        let text = text.trim().to_uppercase();
        let text = ["UTC", "GMT", "Z"].iter().fold(text.as_str(), |text, zone| text.trim_end_matches(zone).trim_end());
        let (date, time) = text.split_once(['T', ' ', '_']).unwrap_or((text, ""));
        // In a query string the `+` of a zone arrives as a space.
        let time = time.trim();
        let (clock, zone) = time.find(['+', '-', ' ']).map_or((time, ""), |at| time.split_at(at));
        let (clock, fraction) = clock.split_once('.').unwrap_or((clock, ""));
        let (sign, date) = date.strip_prefix('-').map_or((1, date), |rest| (-1, rest));

        let mut fields = numbers(date, &['-', '/', '.'], 4)?;
        if !clock.is_empty() {
            fields.extend(numbers(clock, &[':'], 2).filter(|_| fields.len() == 3)?);
        }
        let field = |at: usize, default: i64, most: i64| {
            Some(fields.get(at).copied().unwrap_or(default)).filter(|&n| n <= most)
        };
        let seconds = field(3, 0, 24)? * 3600 + field(4, 0, 59)? * 60 + field(5, 0, 60)?;
        let fraction_micros = format!("0.{fraction}").parse::<f64>().ok().filter(|part| *part < 1.0)? * SECOND as f64;
        let first = DateTime {
            year: sign * field(0, 0, 99_999)?,
            month: field(1, 1, 12).filter(|&month| month > 0)? as u8,
            day: field(2, 1, 31).filter(|&day| day > 0)? as u8,
            micros: seconds * SECOND + fraction_micros.round() as i64,
        };
        let zone_minutes = match numbers(zone.trim().trim_start_matches(['+', '-']), &[':'], 2).as_deref() {
            _ if zone.is_empty() => 0,
            Some(&[hours @ 0..=24]) => hours * 60,
            Some(&[hours @ 0..=24, minutes @ 0..60]) => hours * 60 + minutes,
            _ => return None,
        };
        let zone_micros = zone_minutes * 60 * SECOND * if zone.contains('-') { -1 } else { 1 };
        (fields.len() <= 6).then_some(Self {
            first,
            fields: fields.len() + usize::from(!fraction.is_empty()),
            zone_micros,
        })
    }

    /// As [`Self::parse`], but a short year is refused: in `01/02/03` nobody can tell which part it is.
    pub fn typed(text: &str) -> Result<Self> {
        let digits = text.trim().trim_start_matches('-').bytes().take_while(u8::is_ascii_digit).count();
        Self::parse(text).and_then(|period| {
            let ambiguous =
                || Error::request(format!("{text:?} is ambiguous; start with a four-digit year, as in 2020-06-30"));
            if digits < 4 { Err(ambiguous()) } else { Ok(period) }
        })
    }

    /// The instants that it covers. The 31st is the end of a month in the 360-day calendar too.
    pub fn range(self, calendar: Calendar) -> Result<std::ops::Range<Instant>> {
        let DateTime { year, month, day, micros } = self.first;
        let next_month = calendar.midnight(year, i64::from(month) + 1, 1);
        let real = |calendar: Calendar| calendar.instant(self.first);
        let start = match real(calendar) {
            Some(start) => start,
            None if day >= 29 && real(Calendar::ProlepticGregorian).is_some() => return Ok(next_month..next_month),
            None => {
                let date = format!("{year:04}-{month:02}-{day:02}");
                return Err(Error::request(format!("the {} calendar has no day {date}", calendar.name())));
            }
        };
        let end = match self.fields {
            1 => calendar.midnight(year + 1, 1, 1),
            2 => next_month,
            3 => start - micros + DAY,
            4 => start + 3600 * SECOND,
            5 => start + 60 * SECOND,
            6 => start + SECOND,
            _ => start + 1,
        };
        Ok(start - self.zone_micros..end - self.zone_micros)
    }
}

/// Numbers between separators; or, in an unbroken run, one of `first_width` digits and then pairs.
fn numbers(text: &str, separators: &[char], first_width: usize) -> Option<Vec<i64>> {
    let number = |digits: &str| digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()));
    if text.contains(separators) || text.len() <= first_width {
        return text.split(separators).map(number).collect();
    }
    let pairs = (first_width..text.len()).step_by(2).map(|at| text.get(at..at + 2));
    std::iter::once(text.get(..first_width)).chain(pairs).map(|digits| number(digits?)).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    // The expected dates are cftime's.
    #[rstest]
    #[case("days since 1983-01-01 00:00:00", "standard", 6209.0 + 1.0 / 48.0, "2000-01-01T00:30:00")]
    #[case("hours since 1-1-1 00:00:0.0", "standard", 17_067_072.0, "1948-01-01T00:00:00")]
    #[case("days since 1850-01-01", "360_day", 59.5, "1850-02-30T12:00:00")]
    #[case("days since 0000-01-01", "noleap", 730_059.0, "2000-03-01T00:00:00")]
    #[case("Seconds since 1992-10-8 15:15:42.5 -6:00", "", 0.0, "1992-10-08T21:15:42.500")]
    #[case("minutes since 2001-01-01T00:00:00Z", "julian", -1.0, "2000-12-31T23:59:00")]
    #[case("months since 1960-01-01", "360_day", 13.5, "1961-02-16T00:00:00")]
    fn stored_times_decode(#[case] units: &str, #[case] calendar: &str, #[case] number: f64, #[case] want: &str) {
        let units = TimeUnits::parse(units, calendar).unwrap();
        let instants = units.decode(&Array::from_cells(DType::F64, &[number]), &Meaning::plain(DType::F64));
        assert_eq!(units.calendar.date(instants[0].unwrap()).to_string(), want);
    }

    #[rstest]
    #[case("2020", "2020-01-01T00:00:00", "2021-01-01T00:00:00")]
    #[case("2020-2", "2020-02-01T00:00:00", "2020-03-01T00:00:00")]
    #[case("2020/12/31", "2020-12-31T00:00:00", "2021-01-01T00:00:00")]
    #[case("20200630t06", "2020-06-30T06:00:00", "2020-06-30T07:00:00")]
    #[case(" 2020-06-30 12:30z ", "2020-06-30T12:30:00", "2020-06-30T12:31:00")]
    #[case("2020-06-30T12:00:00 02:00", "2020-06-30T10:00:00", "2020-06-30T10:00:01")]
    fn a_typed_date_covers_its_whole_period(#[case] text: &str, #[case] start: &str, #[case] end: &str) {
        let range = Period::typed(text).unwrap().range(Calendar::Standard).unwrap();
        assert_eq!([range.start, range.end].map(|instant| Calendar::Standard.date(instant).to_string()), [start, end]);
    }

    #[rstest]
    fn nonsense_is_no_date(
        #[values("", "01/02/03", "2020-13", "2020-02-30", "2020T5", "é2020", "20201", "2020-1-1T25")] text: &str,
    ) {
        assert!(Period::typed(text).and_then(|period| period.range(Calendar::Standard)).is_err());
    }
}
