//! Cuts a variable's time axis into spans, and each span's grid into patches. A tile is one patch over one span.
//!
//! Spans end at file boundaries. Where the cache folder already holds a span of the same files, its ends are kept, so
//! that an append leaves the old tiles in use.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Area, DiskCache, Tile};
use crate::digest::{self, Digest};
use crate::error::Result;
use crate::grid::{self, Dims, Region};
use crate::model::{ChunkRef, RefCursor, Slab, Variable};
use crate::pool;
use crate::source::Source;
use crate::values::DType;

/// Part of every key: raise it when the bytes of a tile change their meaning.
const TILE_FORMAT: Digest = 2;
/// Longer spans make a pixel's read quicker. Large chunks get shorter ones, which bounds the scratch file of `warm`.
const SPAN_STEPS: std::ops::RangeInclusive<u64> = 2048..=16384;
const COLUMN_BYTES: u64 = 16 << 30;
const TILE_BYTES: u64 = 5 << 19;
/// Once appends have left more short spans than this in the place of one, they are joined.
const MOST_FRAGMENTS: usize = 16;

/// A span's folder. `files` says which files it is made of, and `state` what they held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SpanKey {
    head: u64,
    units: usize,
    files: u64,
    pub(super) state: Digest,
}

impl Display for SpanKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}-{:x}-{:016x}-{:032x}", self.head, self.units, self.files, self.state)
    }
}

impl SpanKey {
    fn parse(name: &str) -> Option<Self> {
        let numbers: Vec<u128> =
            name.split('-').map(|part| u128::from_str_radix(part, 16).ok()).collect::<Option<_>>()?;
        let [head, units, files, state] = numbers[..] else { return None };
        Some(Self { head: head as u64, units: units as usize, files: files as u64, state })
            .filter(|key| key.to_string() == name)
    }
}

/// For each first unit, the spans that start at it, and whether each is warmed.
type Listing = HashMap<u64, Vec<(bool, SpanKey)>>;

/// The spans in the cache folder. A listing serves for twenty times as long as it took, so that a dataset of thousands
/// of variables does not make one for each.
pub(crate) struct SpanFolders {
    disk: Arc<DiskCache>,
    last: Mutex<Option<(Instant, Arc<Listing>)>>,
}

impl SpanFolders {
    pub(super) fn new(disk: Arc<DiskCache>) -> Self {
        Self { disk, last: Mutex::default() }
    }

    fn list(&self) -> Arc<Listing> {
        let (mut last, now) = (self.last.lock(), Instant::now());
        if let Some((_, listing)) = last.as_ref().filter(|(until, _)| now < *until) {
            return listing.clone();
        }
        let mut listing = Listing::new();
        for area in [Area::Warm, Area::Tiles] {
            for key in self.disk.groups(area).iter().filter_map(|name| SpanKey::parse(name)) {
                listing.entry(key.head).or_default().push((area == Area::Warm, key));
            }
        }
        last.insert((now + (20 * now.elapsed()).min(Duration::from_secs(1)), Arc::new(listing))).1.clone()
    }
}

/// A slab, or a piece of a long one.
struct Unit {
    steps: Range<u64>,
    /// Which variable of which files this is, whatever they hold.
    name: u64,
    digest: Digest,
    sources: Vec<Arc<Source>>,
    /// The stored type, the chunk with 1 along the axis, and whether it is uncompressed.
    form: (DType, Dims, bool),
}

pub(crate) struct Span {
    pub steps: Range<u64>,
    pub axis: usize,
    pub dtype: DType,
    /// A source chunk, with 1 along the axis. Patches do not cross these.
    pub column: Dims,
    pub patch: Dims,
    pub sources: Vec<Arc<Source>>,
    /// The key before the state of the sources is added.
    stem: SpanKey,
    /// The key, the drift at which it was made, and whether the sources were confirmed since.
    current: Mutex<Option<(SpanKey, u64, bool)>>,
    /// Where every chunk is a file of its own: what is known of the files of each column.
    columns: Option<Mutex<HashMap<Dims, ColumnFiles>>>,
}

#[derive(Clone)]
struct ColumnFiles {
    sources: Arc<[Arc<Source>]>,
    stamps: Digest,
    drift: u64,
    confirmed: bool,
}

pub(crate) struct Spans {
    pub spans: Vec<Span>,
    /// Warmed spans that start at one of this variable's files.
    pub pinned: Vec<SpanKey>,
}

impl Spans {
    /// With `rebuilding`, even warmed fragments are joined.
    pub fn of(variable: &Variable, folders: &SpanFolders, rebuilding: bool) -> Result<Self> {
        let units = units(variable, &variable.slabs()?);
        let existing = folders.list();
        let starting_at = |at: usize| existing.get(&units[at].name).into_iter().flatten();
        // Whether the best span found at a unit is warmed, and its length.
        let found_at = |at: usize| {
            let fits = |key: &SpanKey| {
                let run = units[at..].get(..key.units).filter(|run| joinable(run) == run.len());
                run.is_some_and(|run| !run.is_empty() && files_of(run) == key.files)
            };
            starting_at(at).filter(|found| fits(&found.1)).map(|found| (found.0, found.1.units)).max()
        };
        let (mut spans, mut at) = (Vec::new(), 0);
        while at < units.len() {
            let long_enough = units[at..].iter().position(|unit| {
                unit.steps.end - units[at].steps.start >= span_steps(units[at].form.0, &units[at].form.1)
            });
            let natural = joinable(&units[at..long_enough.map_or(units.len(), |last| at + last + 1)]);
            let found: Vec<(usize, (bool, usize))> =
                (0..natural).filter_map(|i| Some((i, found_at(at + i)?))).collect();
            let kept =
                |found_here: &&(usize, (bool, usize))| found.len() <= MOST_FRAGMENTS || found_here.1.0 && !rebuilding;
            let len = match found.iter().find(kept) {
                Some(&(0, (_, len)) | &(len, _)) => len,
                None => natural,
            };
            spans.push(Span::new(variable, &units[at..at + len]));
            at += len;
        }
        let pinned = (0..units.len()).flat_map(starting_at).filter(|found| found.0).map(|found| found.1).collect();
        Ok(Self { spans, pinned })
    }

    pub fn over(&self, steps: &Range<u64>) -> impl Iterator<Item = &Span> {
        let (first, end) = (self.spans.partition_point(|span| span.steps.end <= steps.start), steps.end);
        self.spans[first..].iter().take_while(move |span| span.steps.start < end)
    }

    /// Deletes the warmed spans that `key` has replaced: the same files in another state.
    pub fn drop_outdated(&self, key: SpanKey, disk: &DiskCache) {
        for old in self.pinned.iter().filter(|old| **old != key && SpanKey { state: key.state, ..**old } == key) {
            disk.remove_group(Area::Warm, &old.to_string());
        }
    }
}

fn span_steps(dtype: DType, column: &[u64]) -> u64 {
    (COLUMN_BYTES / grid::volume(column).saturating_mul(dtype.size() as u64))
        .clamp(*SPAN_STEPS.start(), *SPAN_STEPS.end())
}

fn units(variable: &Variable, slabs: &[Slab]) -> Vec<Unit> {
    let label = digest::of(&(&variable.path, variable.slab_source.is_some()));
    let mut units = Vec::with_capacity(slabs.len());
    for slab in slabs {
        let Some(stored) = variable.parts_in(&slab.steps).first().and_then(|part| part.stored.as_ref()) else {
            continue;
        };
        let layout = &stored.layout;
        let mut column: Dims =
            layout.chunks.iter().zip(&variable.shape).map(|(chunk, len)| *chunk.min(len).max(&1)).collect();
        column[variable.axis] = 1;
        let len = span_steps(layout.meaning.dtype, &column).next_multiple_of(if layout.is_raw() {
            1
        } else {
            layout.chunks[variable.axis]
        });
        // A Zarr store has no one file, and its digest covers its location instead.
        let start = if slab.sources.is_empty() { digest::join([label, slab.digest]) } else { label };
        let files = slab.sources.iter().fold(start, |files, source| digest::join([files, source.location.digest()]));
        for start in slab.steps.clone().step_by(len as usize) {
            let steps = start..slab.steps.end.min(start + len);
            let name = digest::join([files, (start - slab.steps.start).into(), (steps.end - start).into()]) as u64;
            let form = (layout.meaning.dtype, column.clone(), layout.is_raw());
            units.push(Unit { steps, name, digest: slab.digest, sources: slab.sources.clone(), form });
        }
    }
    units
}

/// How many of the first units can share a span.
fn joinable(units: &[Unit]) -> usize {
    let apart = |pair: &[Unit]| pair[0].steps.end != pair[1].steps.start || pair[0].form != pair[1].form;
    units.windows(2).position(apart).map_or(units.len(), |last| last + 1)
}

fn files_of(units: &[Unit]) -> u64 {
    units.iter().fold(0, |files, unit| digest::join([files, unit.name.into()])) as u64
}

impl Span {
    fn new(variable: &Variable, units: &[Unit]) -> Self {
        let (axis, (dtype, column, raw)) = (variable.axis, units[0].form.clone());
        let steps = units[0].steps.start..units[units.len() - 1].steps.end;
        // Picking a sixteenth of a chunk costs next to nothing beside decoding it.
        let pixels =
            (TILE_BYTES / ((steps.end - steps.start) * dtype.size() as u64)).min((grid::volume(&column) / 16).max(64));
        // An uncompressed row is one read, however many of its cells are wanted.
        let plane: Vec<usize> =
            (0..column.len()).rev().filter(|&dim| dim != axis).take(if raw { 1 } else { 2 }).collect();
        let mut patch: Dims = column.iter().map(|_| 1).collect();
        while let Some(&dim) = plane.iter().filter(|&&dim| patch[dim] < column[dim]).min_by_key(|&&dim| patch[dim]) {
            if grid::volume(&patch) * 2 > pixels {
                break;
            }
            patch[dim] = column[dim].min(patch[dim] * 2);
        }
        let state = units.iter().fold(TILE_FORMAT, |state, unit| digest::join([state, unit.digest, unit.name.into()]));
        let stem = SpanKey { head: units[0].name, units: units.len(), files: files_of(units), state };
        let mut sources: Vec<_> = units.iter().flat_map(|unit| unit.sources.iter().cloned()).collect();
        sources.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let columns =
            (variable.slab_source.is_none() && units.iter().any(|unit| unit.sources.is_empty())).then(Mutex::default);
        Self { steps, axis, dtype, column, patch, sources, stem, current: Mutex::default(), columns }
    }

    /// The patches that a box touches, with one step along the axis.
    pub fn patches(&self, region: &Region, shape: &[u64]) -> impl Iterator<Item = Region> {
        let (flat, whole) = (region.with(self.axis, 0..1), Region::whole(shape));
        flat.split(&self.column).flat_map(move |piece| {
            let column = Region::chunk(&piece.in_chunks(&self.column).start, &self.column).intersect(&whole);
            let within = piece.relative_to(&column.start).in_chunks(&self.patch).indices();
            within.map(move |index| Region::chunk(&index, &self.patch).moved_by(&column.start).intersect(&column))
        })
    }

    fn column_of(&self, patch: &Region) -> Dims {
        patch.with(self.axis, 0..1).in_chunks(&self.column).start
    }

    /// The key for the sources as they were last seen.
    pub fn key(&self, drift: u64) -> Result<SpanKey> {
        let mut current = self.current.lock();
        if let Some((key, ..)) = current.filter(|current| current.1 == drift) {
            return Ok(key);
        }
        let unknown: Vec<_> =
            self.sources.iter().filter(|source| source.recorded.is_none() && !source.was_seen()).cloned().collect();
        for_each_source(&unknown, |source| source.look().map(drop))?;
        Ok(current.insert((SpanKey { state: stamps(self.stem.state, &self.sources), ..self.stem }, drift, false)).0)
    }

    /// The tile of one of this span's patches.
    pub fn tile(&self, variable: &Variable, patch: &Region, drift: u64) -> Result<Tile> {
        let Some(columns) = &self.columns else { return Ok(Tile::new(self, self.key(drift)?, patch, 0)) };
        let (mut columns, place) = (columns.lock(), self.column_of(patch));
        if columns.get(&place).is_none_or(|known| known.drift != drift) {
            let (mut sources, mut cursor, mut chunk) = (Vec::new(), RefCursor::default(), place.clone());
            for (part, stored) in
                variable.parts_in(&self.steps).iter().filter_map(|part| Some((part, part.stored.as_ref()?)))
            {
                for position in part.chunks_over(self.axis, &self.steps) {
                    chunk[self.axis] = position;
                    if let ChunkRef::InFile(span) = cursor.get(stored, &chunk)? {
                        sources.extend(span.source);
                    }
                }
            }
            columns.insert(
                place.clone(),
                ColumnFiles { stamps: stamps(0, &sources), sources: sources.into(), drift, confirmed: false },
            );
        }
        Ok(Tile::new(self, self.key(drift)?, patch, columns[&place].stamps))
    }

    /// Tiles outlive the process that cut them, so before one is used its sources must exist and be allowed.
    pub fn confirm(&self, tile: &Tile) -> Result<()> {
        if let Some((.., confirmed @ false)) = &mut *self.current.lock() {
            for_each_source(&self.sources, Source::confirm)?;
            *confirmed = true;
        }
        let mut columns = self.columns.as_ref().map(Mutex::lock);
        if let Some(files) = columns
            .as_mut()
            .and_then(|columns| columns.get_mut(&self.column_of(&tile.shape.region)))
            .filter(|files| !files.confirmed)
        {
            for_each_source(&files.sources, Source::confirm)?;
            files.confirmed = true;
        }
        Ok(())
    }
}

fn stamps(start: Digest, sources: &[Arc<Source>]) -> Digest {
    sources.iter().fold(start, |state, source| digest::join([state, source.stamp()]))
}

fn for_each_source(sources: &[Arc<Source>], work: impl Fn(&Arc<Source>) -> Result<()> + Sync) -> Result<()> {
    let waits = sources.iter().any(|source| source.is_remote() && !source.was_seen());
    pool::for_each(if waits { pool::WAITING_THREADS } else { 1 }, sources, work)
}
