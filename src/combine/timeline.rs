//! Orders files, and gives every step of every file its position on the common axis.

use std::collections::{BTreeSet, HashMap};

use super::{File, Overlap};
use crate::cf::{Calendar, Instant, TimeUnits, text_attr};
use crate::error::{Error, Result};
use crate::index::native::{ArrayRecord, FileRecord};
use crate::model::is_time_name;

pub(super) struct Timeline {
    /// `None` if there is nothing to join along, so that files can only be merged.
    pub dim: Option<String>,
    /// The files have no such dimension: each is one step of it.
    pub stacked: bool,
    pub len: u64,
    /// The files from earliest to latest.
    pub order: Vec<usize>,
    /// For each file, the rising position of each of its steps.
    pub positions: Vec<Vec<u64>>,
    /// The instant at each position, if the paths gave them.
    pub path_times: Option<Vec<Instant>>,
}

/// The coordinate of the joining dimension; in a file without one, a scalar time.
fn time_array(record: &FileRecord) -> Option<&ArrayRecord> {
    let scalar = |array: &&ArrayRecord| {
        array.spec.shape.is_empty()
            && (is_time_name(array.spec.name()) || text_attr(&array.spec.attrs, "standard_name") == Some("time"))
    };
    match &record.dim {
        Some(dim) => record.arrays.iter().find(|array| array.spec.is_coordinate() && array.spec.name() == dim),
        None => record.arrays.iter().find(scalar),
    }
}

/// A file's times, if it has usable ones. A missing time, or one that runs backwards, counts as the one before it.
pub(crate) fn instants_of(record: &FileRecord) -> Option<(Calendar, Vec<Instant>)> {
    if let Some(instant) = record.path_time.filter(|_| record.dim.is_none()) {
        return Some((Calendar::ProlepticGregorian, vec![instant]));
    }
    let array = time_array(record)?;
    let units = TimeUnits::from_attrs(&array.spec.attrs)?;
    let decoded = units.decode(&array.cells()?, &array.spec.layout.meaning);
    let mut latest = decoded.iter().flatten().next().copied().or(decoded.is_empty().then_some(0))?;
    let rising = decoded.into_iter().map(|instant| {
        latest = latest.max(instant.unwrap_or(latest));
        latest
    });
    Some((units.calendar, rising.collect()))
}

fn steps_of(record: &FileRecord, stacked: bool) -> u64 {
    let along = |array: &ArrayRecord| Some(array.spec.shape[record.axis_of(array)?]);
    time_array(record).and_then(along).or_else(|| record.arrays.iter().find_map(along)).unwrap_or(stacked.into())
}

/// The variables that make two files rivals for the same steps.
fn data_of(record: &FileRecord) -> BTreeSet<&str> {
    let changing = |array: &&ArrayRecord| {
        record.axis_of(array).is_some() && array.cells().is_none() && !array.spec.is_coordinate()
    };
    let rank = record.arrays.iter().filter(changing).map(|array| array.spec.shape.len()).max();
    record
        .arrays
        .iter()
        .filter(changing)
        .filter(|array| Some(array.spec.shape.len()) == rank)
        .map(|array| array.spec.path.as_str())
        .collect()
}

impl Timeline {
    pub fn of(files: &[File], overlap: Option<Overlap>, new_dim: Option<&str>) -> Result<Self> {
        let records: Vec<&FileRecord> = files.iter().map(|file| file.record).collect();
        let own_dim = records.iter().find(|record| record.dim.is_some());
        if let Some((first, other)) = own_dim.and_then(|first| {
            Some((first, records.iter().find(|other| other.dim.is_some() && other.dim != first.dim)?))
        }) {
            let [a, b] = [first, other]
                .map(|record| format!("{} runs along {:?}", record.name(), record.dim.as_deref().unwrap_or_default()));
            return Err(Error::data(format!(
                "{a} and {b}; index them separately, or name a common dimension with --concat-dim"
            )));
        }
        let from_paths = own_dim.is_none() && records.iter().all(|record| record.path_time.is_some());
        let scalar_time = records
            .first()
            .and_then(|record| time_array(record))
            .filter(|_| records.len() > 1)
            .map(|array| array.spec.name());
        let dim = own_dim
            .and_then(|record| record.dim.as_deref())
            .or(new_dim)
            .or(from_paths.then_some("time"))
            .or(scalar_time);
        let stacked = own_dim.is_none() && dim.is_some();
        let steps: Vec<u64> = records.iter().map(|record| steps_of(record, stacked)).collect();
        if steps.iter().fold(0, |sum, &count| count.saturating_add(sum)) > 1 << 26 && records.len() > 1 {
            return Err(Error::data("the files have more than the limit of 67 million steps; index fewer at once"));
        }
        let dim = dim.map(String::from);
        if records.len() == 1 && !stacked {
            return Ok(Self {
                dim: None,
                stacked,
                len: 0,
                order: vec![0],
                positions: vec![Vec::new()],
                path_times: None,
            });
        }
        let instants = match dated(&records, &steps)? {
            Some(instants) => instants,
            None => counted(&records, &steps),
        };
        let mut order: Vec<usize> = (0..records.len()).collect();
        order.sort_by_key(|&file| instants[file].first().copied().unwrap_or(Instant::MAX));

        // A step's key is its instant and how often that instant has come before.
        let mut keys: Vec<Vec<(Instant, u32)>> = vec![Vec::new(); records.len()];
        let mut ends: HashMap<Instant, Vec<usize>> = HashMap::new();
        for &file in order.iter().filter(|&&file| steps[file] > 0) {
            let several = steps[file] > 1 && overlap.is_none();
            let rivals = ends
                .get(&instants[file][0])
                .into_iter()
                .flatten()
                .filter(|&&earlier| !data_of(records[earlier]).is_disjoint(&data_of(records[file])));
            let mut last = rivals.filter(|_| several).filter_map(|&earlier| keys[earlier].last().copied()).max();
            keys[file] = instants[file]
                .iter()
                .map(|&instant| {
                    *last.insert((instant, last.filter(|last| last.0 == instant).map_or(0, |last| last.1 + 1)))
                })
                .collect();
            if let Some(last) = last.filter(|last| several && last.0 > instants[file][0]) {
                ends.entry(last.0).or_default().push(file);
            }
        }
        let mut all: Vec<(Instant, u32)> = keys.concat();
        all.sort_unstable();
        all.dedup();
        let positions = keys
            .iter()
            .map(|keys| keys.iter().map(|key| all.partition_point(|other| other < key) as u64).collect())
            .collect();
        let path_times = from_paths.then(|| all.iter().map(|key| key.0).collect());
        Ok(Self { dim, stacked, len: all.len() as u64, order, positions, path_times })
    }
}

/// The instants of every file, or `None` if no file has any.
fn dated(records: &[&FileRecord], steps: &[u64]) -> Result<Option<Vec<Vec<Instant>>>> {
    let found: Vec<_> = records.iter().map(|record| instants_of(record)).collect();
    let Some((first, calendar)) = found.iter().enumerate().find_map(|(file, found)| Some((file, found.as_ref()?.0)))
    else {
        return Ok(None);
    };
    let instants = found.into_iter().enumerate().map(|(file, found)| {
        let names = (records[first].name(), records[file].name());
        match found {
            _ if steps[file] == 0 => Ok(Vec::new()),
            Some((own, instants))
                if own == calendar || own.is_unix_at(instants[0]) && calendar.is_unix_at(instants[0]) =>
            {
                Ok(instants)
            }
            Some((own, _)) => {
                Err(format!("{} has the {} calendar and {} the {} one", names.0, calendar.name(), names.1, own.name()))
            }
            None => Err(format!("{} has usable times and {} has none", names.0, names.1)),
        }
    });
    instants
        .collect::<Result<_, _>>()
        .map(Some)
        .map_err(|why| Error::data(format!("{why}; leave one out, or index them separately")))
}

/// Stands in for instants where files are ordered by name. Files that hold different variables run side by side.
fn counted(records: &[&FileRecord], steps: &[u64]) -> Vec<Vec<Instant>> {
    let data: Vec<_> = records.iter().map(|record| data_of(record)).collect();
    let families: BTreeSet<_> = data.iter().collect();
    let apart = families.iter().map(|family| family.len()).sum::<usize>()
        == families.iter().copied().flatten().collect::<BTreeSet<_>>().len();
    let mut next: HashMap<Option<&BTreeSet<&str>>, Instant> = HashMap::new();
    let count = |(data, &steps): (_, &u64)| {
        let next = next.entry(apart.then_some(data)).or_default();
        *next += steps as i64;
        (*next - steps as i64..*next).collect()
    };
    data.iter().zip(steps).map(count).collect()
}
