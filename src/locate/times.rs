//! A decoded time axis, with its labels spelled out once for every reply.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::{MAX_CELLS, ReadFn, numbers};
use crate::cf::{Axis, Calendar, Instant, Period, TimeFilter, TimeUnits};
use crate::error::{Error, Result};
use crate::memory::mirrored;
use crate::model::{Dataset, Variable};
use crate::values::{Array, DType, Word};

/// The instant of a step whose time is missing.
pub(crate) const NO_TIME: Instant = Instant::MIN;

pub(crate) struct Times {
    /// `None` if the times cannot be decoded.
    pub calendar: Option<Calendar>,
    /// Instants as `i64`; or, with no calendar, the stored numbers as `f64`.
    values: Arc<Array>,
    rising: bool,
    labels: OnceLock<Labels>,
    /// It is kept for many replies, so its bytes are worth a mirror.
    shared: bool,
    bytes: OnceLock<Bytes>,
}

/// Every label as a JSON value followed by a comma, and where each ends.
struct Labels {
    json: Bytes,
    ends: Vec<u32>,
}

struct Shared(Arc<Array>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Times {
    pub fn dated(calendar: Calendar, instants: &[Instant]) -> Self {
        let rising = instants.is_sorted() && instants.first() != Some(&NO_TIME);
        Self::new(Some(calendar), Array::from_cells(DType::I64, instants), rising)
    }

    fn undated(numbers: &[f64]) -> Self {
        Self::new(None, Array::from_cells(DType::F64, numbers), false)
    }

    fn new(calendar: Option<Calendar>, values: Array, rising: bool) -> Self {
        Self {
            calendar,
            values: Arc::new(values),
            rising,
            labels: OnceLock::new(),
            shared: false,
            bytes: OnceLock::new(),
        }
    }

    /// For keeping between requests.
    pub fn shared(self) -> Arc<Self> {
        Arc::new(Self { shared: true, ..self })
    }

    fn for_sending(&self, bytes: Bytes) -> Bytes {
        if self.shared { mirrored(bytes) } else { bytes }
    }

    /// The variable that dates a dimension: its coordinate, else WRF's `Times`, else an auxiliary time.
    pub fn source<'a>(dataset: &'a Dataset, variable: &Variable, dim: usize) -> Option<&'a Arc<Variable>> {
        let along = |found: &&Arc<Variable>| {
            found.dims.first() == Some(&variable.dims[dim]) && found.shape[0] == variable.shape[dim]
        };
        let decodes = |found: &&Arc<Variable>| {
            found.dims.len() == 1 && found.meaning.dtype.is_numeric() && TimeUnits::from_attrs(&found.attrs).is_some()
        };
        let own = dataset.coordinate(variable, dim);
        let spelled =
            dataset.in_scope(variable, "Times").filter(along).filter(|found| !found.meaning.dtype.is_numeric());
        let auxiliary = || {
            dataset
                .variables
                .iter()
                .filter(along)
                .filter(decodes)
                .find(|found| Axis::of(found.name(), &found.attrs) == Some(Axis::Time))
        };
        own.filter(decodes).or(spelled).or_else(auxiliary).or(own)
    }

    /// With nothing to go by, steps are numbered from 0.
    pub fn of(dataset: &Dataset, variable: &Variable, dim: usize, read: ReadFn) -> Result<Self> {
        let len = variable.shape[dim];
        let counted = || Self::undated(&(0..len).map(|step| step as f64).collect::<Vec<_>>());
        let source = Self::source(dataset, variable, dim);
        if source.map_or(len, |source| source.whole().cells()) > MAX_CELLS {
            return Err(Error::request(format!(
                "{} has more than the limit of {MAX_CELLS} steps; read it as Zarr",
                variable.path
            )));
        }
        let Some(source) = source.filter(|_| len > 0) else { return Ok(counted()) };
        if !source.meaning.dtype.is_numeric() {
            let strings = read(source, &source.whole())?.strings();
            let instant = |letters: &[String]| {
                Some(Period::parse(&letters.concat()).ok()?.range(Calendar::ProlepticGregorian).ok()?.start)
            };
            let instants: Option<Vec<Instant>> =
                strings.chunks((strings.len() / len as usize).max(1)).map(instant).collect();
            return Ok(instants
                .filter(|instants| instants.len() as u64 == len)
                .map_or_else(counted, |instants| Self::dated(Calendar::ProlepticGregorian, &instants)));
        }
        if let Some(units) = TimeUnits::from_attrs(&source.attrs) {
            let decoded = units.decode(&read(source, &source.whole())?, &source.meaning);
            if decoded.iter().any(Option::is_some) {
                return Ok(Self::dated(
                    units.calendar,
                    &decoded.into_iter().map(|instant| instant.unwrap_or(NO_TIME)).collect::<Vec<_>>(),
                ));
            }
        }
        Ok(Self::undated(&numbers(source, &source.whole(), read)?))
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// With its labels and mirrors, which are made on first use.
    pub fn memory_bytes(&self) -> usize {
        64 * self.len()
    }

    /// The instants, with [`NO_TIME`] for a missing one.
    pub fn instants(&self) -> Option<(Calendar, &[Instant])> {
        Some((self.calendar?, self.values.cells()))
    }

    /// The instants or the numbers, eight bytes each, without a copy.
    pub fn bytes(&self, steps: &Range<usize>) -> Bytes {
        self.bytes
            .get_or_init(|| self.for_sending(Bytes::from_owner(Shared(self.values.clone()))))
            .slice(8 * steps.start..8 * steps.end)
    }

    /// Whether the instants are Unix times, so that they can be given as timestamps.
    pub fn is_unix(&self) -> bool {
        let checked = if self.rising { 1 } else { usize::MAX };
        self.instants().is_some_and(|(calendar, all)| {
            all.iter().take(checked).all(|&instant| instant == NO_TIME || calendar.is_unix_at(instant))
        })
    }

    pub fn is_rising(&self) -> bool {
        self.rising
    }

    /// The runs of steps that pass a filter.
    pub fn steps_in(&self, filter: &TimeFilter) -> Result<Vec<Range<u64>>> {
        let mut runs: Vec<Range<u64>> = Vec::new();
        if filter.is_empty() {
            runs.push(0..self.len() as u64);
            return Ok(runs);
        }
        let undated = || {
            Error::request(
                "these times cannot be decoded as dates, so start, end, months and hours do not apply; leave them out",
            )
        };
        let (calendar, instants) = self.instants().ok_or_else(undated)?;
        let range = filter.range(calendar)?;
        let position = |instant| instants.partition_point(|&other| other < instant) as u64;
        let candidates = if self.rising { position(range.start)..position(range.end) } else { 0..self.len() as u64 };
        if self.rising && !filter.is_sieve() {
            return Ok(Some(candidates).into_iter().filter(|steps| !steps.is_empty()).collect());
        }
        for step in candidates.filter(|&step| {
            range.contains(&instants[step as usize]) && filter.sieves_through(calendar, instants[step as usize])
        }) {
            match runs.last_mut().filter(|run| run.end == step) {
                Some(run) => run.end += 1,
                None => runs.push(step..step + 1),
            }
        }
        Ok(runs)
    }

    /// As [`Self::steps_in`], but choosing no step is an error that gives the time range.
    pub fn steps_in_or_fail(&self, filter: &TimeFilter) -> Result<Vec<Range<u64>>> {
        let runs = self.steps_in(filter)?;
        match self.ends().filter(|_| runs.is_empty()) {
            Some([first, last]) => {
                Err(Error::request(format!("no time step is in that period; the data runs from {first} to {last}")))
            }
            None => Ok(runs),
        }
    }

    /// The earliest and the latest date.
    pub fn ends(&self) -> Option<[String; 2]> {
        let (calendar, instants) = self.instants()?;
        let known = || instants.iter().copied().filter(|&instant| instant != NO_TIME);
        Some([known().min()?, known().max()?].map(|instant| calendar.date(instant).to_string()))
    }

    /// Only the steps in some runs.
    pub fn select(&self, runs: &[Range<u64>]) -> Self {
        let kept = self.values.select(runs);
        self.calendar.map_or_else(|| Self::undated(kept.cells()), |calendar| Self::dated(calendar, kept.cells()))
    }

    fn labels(&self) -> &Labels {
        self.labels.get_or_init(|| {
            let (mut json, mut ends) = (Vec::with_capacity(22 * self.len()), Vec::with_capacity(self.len() + 1));
            ends.push(0);
            for step in 0..self.len() {
                match self.instants() {
                    Some((_, instants)) if instants[step] == NO_TIME => json.extend(b"null"),
                    Some((calendar, instants)) => {
                        json.push(b'"');
                        calendar.date(instants[step]).write(&mut json);
                        json.push(b'"');
                    }
                    None => json.extend(Word::float(self.values.cells::<f64>()[step], b"null").bytes()),
                }
                json.push(b',');
                ends.push(json.len() as u32);
            }
            Labels { json: self.for_sending(json.into()), ends }
        })
    }

    /// The labels of some steps as JSON values, each followed by a comma.
    pub fn json(&self, steps: &Range<usize>) -> Bytes {
        let labels = self.labels();
        labels.json.slice(labels.ends[steps.start] as usize..labels.ends[steps.end] as usize)
    }

    /// The labels of some steps as plain text: ISO 8601, the stored number, or nothing.
    pub fn texts(&self, steps: &Range<usize>) -> impl Iterator<Item = &[u8]> + use<'_> {
        self.places(steps).map(|(rest, len)| &rest[..len])
    }

    /// The same as words.
    pub fn words(&self, steps: &Range<usize>) -> impl Iterator<Item = Word> {
        self.places(steps).map(|(rest, len)| Word::start_of(rest, len))
    }

    /// For each step, the labels from the start of its plain text, and that text's length.
    fn places(&self, steps: &Range<usize>) -> impl Iterator<Item = (&[u8], usize)> + use<'_> {
        let Labels { json, ends } = self.labels();
        let json: &[u8] = json;
        ends[steps.start..=steps.end].array_windows().map(move |&[start, end]| {
            match (&json[start as usize..], (end - start) as usize) {
                ([b'"', text @ ..], len) => (text, len - 3),
                (null @ [b'n', ..], _) => (null, 0),
                (number, len) => (number, len - 1),
            }
        })
    }
}
