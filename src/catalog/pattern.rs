//! Paths with fields, such as `hrrr/{time:%Y%m%d}/{var}_{time:%H}z.nc`.

use std::fmt::Write;

use regex::Regex;

use crate::cf::{Calendar, DAY, DateTime, Instant, SECOND, Step, TimeFilter};
use crate::error::{Error, Result};
use crate::source::Location;

pub(super) const CALENDAR: Calendar = Calendar::ProlepticGregorian;
const MAX_FILES: usize = 5_000_000;
/// Each field's letter, its digits, and the step that it counts.
const FIELDS: [(char, usize, Step); 8] = [
    ('Y', 4, Step::Years(1)),
    ('y', 2, Step::Years(1)),
    ('m', 2, Step::Months(1)),
    ('d', 2, Step::Micros(DAY)),
    ('j', 3, Step::Micros(DAY)),
    ('H', 2, Step::Micros(3600 * SECOND)),
    ('M', 2, Step::Micros(60 * SECOND)),
    ('S', 2, Step::Micros(SECOND)),
];

/// For a glob or a pattern, the folder before its first wildcard or field; `None` for a plain path.
pub(super) fn fixed_part(source: &str) -> Option<&str> {
    let wildcards: &[char] =
        if source.starts_with("http://") || source.starts_with("https://") { &[] } else { &['*', '?', '['] };
    let first = [source.find(wildcards), source.find("{time"), source.find("{var}")].into_iter().flatten().min();
    let first = first.filter(|_| Location::has_scheme(source) || !std::path::Path::new(source).exists())?;
    Some(&source[..source[..first].rfind('/').map_or(0, |slash| slash + 1)])
}

enum Piece {
    Text(String),
    /// A position in [`FIELDS`].
    Field(usize),
}

pub(crate) struct Pattern(Vec<Piece>);

impl Pattern {
    /// `{var}` must have been filled in.
    pub fn parse(source: &str) -> Result<Self> {
        let mut parts = source.split("{time");
        let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().into())];
        for part in parts {
            let invalid = || {
                Error::request(
                    "a time in a path is written {time:FORMAT}, with the fields %Y, %y, %m, %d, %j, %H, %M and %S",
                )
            };
            let (format, rest) = part.strip_prefix(':').and_then(|part| part.split_once('}')).ok_or_else(invalid)?;
            let mut fields = format.split('%');
            pieces.push(Piece::Text(fields.next().unwrap_or_default().into()));
            for field in fields {
                let known = FIELDS.iter().position(|known| field.starts_with(known.0)).ok_or_else(invalid)?;
                pieces.extend([Piece::Field(known), Piece::Text(field[1..].into())]);
            }
            pieces.push(Piece::Text(rest.into()));
        }
        Ok(Self(pieces))
    }

    fn fields(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|piece| if let Piece::Field(field) = piece { Some(*field) } else { None })
    }

    /// The step of its finest field, or `None` if it has no time.
    pub fn step(&self) -> Option<Step> {
        self.fields().max().map(|field| FIELDS[field].2)
    }

    fn spell(&self, text: impl Fn(&str) -> String, field: impl Fn(usize) -> String) -> String {
        self.0
            .iter()
            .map(|piece| match piece {
                Piece::Text(own) => text(own),
                Piece::Field(number) => field(*number),
            })
            .collect()
    }

    pub fn at(&self, instant: Instant) -> String {
        self.at_in(CALENDAR, instant)
    }

    pub fn at_in(&self, calendar: Calendar, instant: Instant) -> String {
        let DateTime { year, month, day, micros } = calendar.date(instant);
        let (in_year, seconds) = ((instant - calendar.midnight(year, 1, 1)) / DAY + 1, micros / SECOND);
        let values =
            [year, year % 100, month.into(), day.into(), in_year, seconds / 3600, seconds / 60 % 60, seconds % 60];
        self.spell(str::to_owned, |field| format!("{:01$}", values[field], FIELDS[field].1))
    }

    pub fn glob(&self) -> String {
        self.spell(str::to_owned, |field| "[0-9]".repeat(FIELDS[field].1))
    }

    /// Gives the time in a path that [`Self::glob`] found, or `None` if its fields are no date or disagree.
    pub fn reader(&self) -> Result<impl Fn(&str) -> Option<Instant> + '_> {
        let wild = |text: &str| {
            let mut regex = String::new();
            let mut in_set = false;
            for letter in text.chars() {
                let _ = match letter {
                    '[' | ']' => {
                        write!(regex, "{}", if std::mem::replace(&mut in_set, letter == '[') { "." } else { "" })
                    }
                    _ if in_set => Ok(()),
                    '*' => write!(regex, ".*?"),
                    '?' => write!(regex, "."),
                    _ => write!(regex, "{}", regex::escape(&letter.to_string())),
                };
            }
            regex
        };
        let regex = Regex::new(&format!(
            "{}/?$",
            self.spell(wild, |field| format!("([0-9]{{{}}})", FIELDS[field].1)).trim_end_matches('/')
        ));
        let regex = regex.map_err(|_| Error::request("the pattern is too complicated"))?;
        Ok(move |path: &str| {
            let mut values = [None; FIELDS.len()];
            for (field, digits) in self.fields().zip(regex.captures(path)?.iter().skip(1)) {
                let value: i64 = digits?.as_str().parse().ok()?;
                (*values[field].get_or_insert(value) == value).then_some(())?;
            }
            let [year, short_year, month, day, in_year, hour, minute, second] = values;
            let year = year.or(short_year.map(|year| year + if year < 69 { 2000 } else { 1900 }))?;
            let micros = [(hour, 24), (minute, 60), (second, 61)].iter().try_fold(0, |sum, (value, most)| {
                Some(sum * 60 + value.unwrap_or(0)).filter(|_| value.unwrap_or(0) < *most)
            })? * SECOND;
            let start = CALENDAR.instant(DateTime {
                year,
                month: month.unwrap_or(1) as u8,
                day: day.unwrap_or(1) as u8,
                micros,
            })?;
            Some(start + in_year.filter(|_| month.is_none()).map_or(0, |day| (day - 1) * DAY))
        })
    }

    /// Whether the file that starts at `instant` may hold steps that the filter wants.
    pub fn wants(instant: Instant, step: Step, filter: &TimeFilter) -> Result<bool> {
        let (range, end) =
            (filter.range(CALENDAR)?, step.start(CALENDAR, instant, step.number(CALENDAR, instant, instant) + 1));
        let within = |longest: i64, list: &[u8]| if end - instant <= longest { list.to_vec() } else { Vec::new() };
        let sieve = TimeFilter {
            months: within(31 * DAY, &filter.months),
            hours: within(3600 * SECOND, &filter.hours),
            ..TimeFilter::default()
        };
        Ok(instant < range.end
            && end > range.start
            && (sieve.sieves_through(CALENDAR, instant) || sieve.sieves_through(CALENDAR, end - 1)))
    }

    /// The time of every file from the filter's start to its end.
    pub fn instants(&self, step: Step, filter: &TimeFilter) -> Result<Vec<Instant>> {
        let (range, finest) = (filter.range(CALENDAR)?, self.step().unwrap_or(step));
        // A period that starts inside a file starts with that file.
        let first = finest.start(CALENDAR, range.start, finest.number(CALENDAR, range.start, range.start));
        let nth = |number: i64| {
            if let Step::Micros(len) = step { first + number * len } else { step.start(CALENDAR, first, number) }
        };
        let all: Vec<Instant> = (0..).map(nth).take_while(|&instant| instant < range.end).take(MAX_FILES + 1).collect();
        if all.len() > MAX_FILES {
            return Err(Error::request(format!(
                "the pattern stands for more than the limit of {MAX_FILES} files; give a longer --step or a shorter period"
            )));
        }
        Ok(all.into_iter().filter(|&instant| Self::wants(instant, finest, filter).unwrap_or(false)).collect())
    }
}
