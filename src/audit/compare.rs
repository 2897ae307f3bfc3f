//! Compares what an index says of one variable with what one source's own header says.
//!
//! People rename variables, add dimensions, split uncompressed chunks and correct coordinates in an index. None of
//! that makes it wrong, so references are matched by their offsets, and only what changes values is held against it.

use std::collections::BTreeMap;
use std::iter::zip;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Audit;
use super::census::Census;
use crate::cf::{Axis, TimeUnits, text_attr};
use crate::codec::{self, Codec};
use crate::error::{Cause, Error, Result};
use crate::grid::{self, Dims, Region};
use crate::model::{ChunkRef, Dataset, Layout, RefCursor, Span, Variable};
use crate::read::read_uncached;
use crate::scan::{Scan, Wanted};
use crate::source::{Identity, Source, Sources, WHOLE_FILE};
use crate::values::{DType, Scalar};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Finding {
    Wrong(String),
    /// The index masks 0 only because HDF5's default fill is 0. That is mended rather than refused.
    ZeroIsData,
}

impl Finding {
    pub fn fault(&self, variable: &str) -> Option<Error> {
        let Self::Wrong(why) = self else { return None };
        Some(Error::data(format!(
            "the index is wrong about {variable}: {why}; run `zarrgate index` on the files and serve that"
        )))
    }
}

/// A coordinate's values, as seconds if they are times.
#[derive(PartialEq)]
pub(super) struct Coordinate {
    values: Vec<f64>,
    dated: bool,
}

impl Coordinate {
    fn read(variable: &Variable) -> Result<Self> {
        let cells = read_uncached(variable, &variable.whole())?;
        Ok(match TimeUnits::from_attrs(&variable.attrs) {
            Some(units) => {
                let seconds = units
                    .decode(&cells, &variable.meaning)
                    .into_iter()
                    .map(|instant| instant.map_or(f64::NAN, |micros| micros as f64 / 1e6));
                Self { values: seconds.collect(), dated: true }
            }
            None => Self { values: variable.meaning.physical(&cells, DType::F64).cells().to_vec(), dated: false },
        })
    }
}

/// A scanned source.
pub(super) struct Subject {
    source: Arc<Source>,
    scan: Scan,
    dataset: Dataset,
    /// Each stored chunk by its offset: its array and its row.
    chunks: BTreeMap<u64, (usize, usize)>,
}

/// Where a source's array lies in the index's: the index's position minus the source's, for each of the source's dimensions.
type Shift = Vec<i64>;

impl Subject {
    /// `None` for a file that has no header that we can read, such as a Zarr chunk.
    pub fn scan(source: &Arc<Source>, identity: &Identity) -> Result<Option<Self>> {
        if source.location.name().split('.').all(|part| part.parse::<u64>().is_ok()) {
            return Ok(None);
        }
        let pinned = source.pinned(identity);
        let scan = match Scan::try_file(&pinned, Wanted(&[]))? {
            Ok(scan) => scan,
            Err(why) if why.is(Cause::CutShort) => {
                return Err(source
                    .fault(format!("cannot be served: {}", why.message()))
                    .remedy("restore it, or run `zarrgate index` on the files"));
            }
            Err(_) => return Ok(None),
        };
        let mut chunks = BTreeMap::new();
        for (array, refs) in scan.tables.iter().enumerate() {
            let offsets = refs
                .iter()
                .flat_map(|refs| refs.iter())
                .map(|found| if let ChunkRef::InFile(span) = found { Some(span.offset) } else { None });
            chunks.extend(offsets.enumerate().filter_map(|(row, offset)| Some((offset?, (array, row)))));
        }
        let dataset = scan.dataset(Some(&pinned), &Sources::new(pinned.archive().clone()));
        Ok(Some(Self { source: source.clone(), scan, dataset, chunks }))
    }

    pub fn compare(&self, audit: &Audit, indexed: &Variable, census: &Census) -> Result<Option<Finding>> {
        let wrong = |why: String| Ok(Some(Finding::Wrong(format!("in {} {why}", self.source.location.name()))));
        let Some((stored, _)) = indexed.stored().next() else { return Ok(None) };
        let Some(steps) = census.steps_of(&self.source) else {
            let namesake = self
                .dataset
                .variables
                .iter()
                .position(|own| own.path == indexed.path && own.shape.len() <= indexed.shape.len());
            let has_data = namesake
                .and_then(|array| self.scan.tables[array].as_ref())
                .is_some_and(|refs| refs.iter().any(|found| !matches!(found, ChunkRef::Missing)));
            return if has_data && census.slabs.is_empty() && !indexed.whole().is_empty() {
                wrong("it has data, which the index lacks".into())
            } else {
                Ok(None)
            };
        };
        let (layout, mut cursor) = (&*stored.layout, RefCursor::default());
        let (mut placed, mut missing): (Option<(usize, Shift)>, Vec<Region>) = (None, Vec::new());
        for chunk in indexed.within(&indexed.whole(), &steps).in_chunks(&layout.chunks).indices() {
            let area = Region::chunk(&chunk, &layout.chunks).intersect(&indexed.whole());
            match cursor.get(stored, &chunk)? {
                ChunkRef::Missing => missing.push(area),
                ChunkRef::InFile(span)
                    if span.len != WHOLE_FILE
                        && span.source.as_ref().is_some_and(|source| Arc::ptr_eq(source, &self.source)) =>
                {
                    match self.place(layout, &span, &area) {
                        Err(_) if self.scan.header.omitted.contains_key(&indexed.path) => return Ok(None),
                        Err(why) => return wrong(why),
                        Ok(here) if *placed.get_or_insert_with(|| here.clone()) != here => {
                            return wrong("its chunks are not in the order that the index says".into());
                        }
                        Ok(_) => {}
                    }
                }
                _ => {}
            }
        }
        let Some((array, shift)) = placed else { return Ok(None) };
        let own = &self.dataset.variables[array];
        if own.path != indexed.path
            && self.dataset.get(&indexed.path).is_some()
            && audit.dataset.get(&own.path).is_some()
        {
            return wrong(format!("its references point at {}", own.path));
        }
        if missing.iter().any(|area| self.has_data(array, area, &shift)) {
            return wrong("it has chunks that the index lacks".into());
        }
        match self.compare_labels(audit, indexed, own, &shift, census)?.or_else(|| compare_packing(indexed, own)) {
            Some(why) => wrong(why),
            None => Ok((indexed.meaning.packing.fill == Some(Scalar::default())
                && own.meaning.packing.masks().all(|mask| mask != Scalar::default()))
            .then_some(Finding::ZeroIsData)),
        }
    }

    /// Finds the chunk that a reference points at, and checks that the index decodes it rightly.
    fn place(&self, indexed: &Layout, span: &Span, area: &Region) -> Result<(usize, Shift), String> {
        const MOVED: &str = "its chunks are not where the index says, so the file has changed";
        let (&offset, &(array, row)) = self.chunks.range(..=span.offset).next_back().ok_or(MOVED)?;
        let Some(ChunkRef::InFile(chunk)) = self.scan.tables[array].as_ref().map(|refs| &refs[row]) else {
            return Err(MOVED.into());
        };
        let spec = &self.scan.header.arrays[array];
        let own = &*spec.layout;
        let effective = |codecs: &[Codec], skipped| {
            codec::applied(codecs, skipped).filter(|codec| **codec != Codec::Shuffle(1)).cloned().collect::<Vec<_>>()
        };
        let (mut filters, mut len) = (effective(&own.codecs, chunk.skipped), chunk.len);
        // Some indexers leave out a checksum at the end, which does no harm.
        if span.len + 4 == len && filters.pop_if(|last| *last == Codec::Fletcher32).is_some() {
            len -= 4;
        }
        let within = span.offset - offset;
        if if filters.is_empty() {
            within >= len || !within.is_multiple_of(own.cell_size() as u64)
        } else {
            (within, span.len) != (0, len)
        } {
            return Err(MOVED.into());
        }
        let described = |layout: &Layout, filters: &[Codec]| {
            format!(
                "{} with the filters [{}]",
                layout.meaning.dtype.to_numpy(layout.big_endian),
                filters.iter().map(Codec::name).collect::<Vec<_>>().join(", ")
            )
        };
        let indexed_filters = effective(&indexed.codecs, 0);
        let same_type =
            own.meaning.true_dtype() == indexed.meaning.true_dtype() || own.meaning.dtype == indexed.meaning.dtype;
        if !same_type || own.big_endian != indexed.big_endian || filters != indexed_filters {
            return Err(format!(
                "it is stored as {}, and the index says {}",
                described(own, &filters),
                described(indexed, &indexed_filters)
            ));
        }
        let long = |layout: &Layout| {
            zip(layout.chunks.clone(), layout.cell_strides()).filter(|side| side.0 > 1).collect::<Vec<_>>()
        };
        let added = area
            .shape
            .len()
            .checked_sub(spec.shape.len())
            .filter(|&added| indexed.chunks[..added].iter().all(|&len| len == 1));
        let same_rows = added.is_some_and(|added| {
            zip(&indexed.chunks[added..], zip(&indexed.cell_strides()[added..], own.cell_strides()))
                .all(|(len, (a, b))| *len == 1 || *a == b)
        });
        if long(own) != long(indexed) && !(filters.is_empty() && same_rows) {
            return Err(format!(
                "its chunks are {}, and the index says {}",
                grid::shown(&own.chunks),
                grid::shown(&indexed.chunks)
            ));
        }
        // An index that has dropped or moved dimensions of length 1 is not followed further.
        let Some(added) = added.filter(|_| same_rows) else { return Ok((array, Vec::new())) };
        let corner = Region::chunk(&grid::unravel(row as u64, &spec.chunk_counts()), &own.chunks).start;
        let start: Dims = zip(corner, grid::unravel(within / own.cell_size() as u64, &own.chunks))
            .map(|(corner, within)| corner + within)
            .collect();
        if zip(zip(&start, &area.shape[added..]), &spec.shape).any(|((start, len), own)| start + len > *own) {
            return Err("its last chunk is only partly filled, and the index takes the padding for data, which shifts all that follows".into());
        }
        Ok((array, zip(&area.start[added..], start).map(|(&indexed, own)| indexed as i64 - own as i64).collect()))
    }

    fn has_data(&self, array: usize, area: &Region, shift: &[i64]) -> bool {
        let spec = &self.scan.header.arrays[array];
        let start = zip(&area.start[area.start.len() - shift.len()..], shift)
            .map(|(&start, shift)| u64::try_from(start as i64 - shift).ok());
        let Some(start) = start
            .collect::<Option<Dims>>()
            .filter(|start| start.len() == spec.shape.len() && zip(start, &spec.shape).all(|(at, len)| at < len))
        else {
            return false;
        };
        let chunk: Dims = zip(&start, &spec.layout.chunks).map(|(at, len)| at / len).collect();
        let row = grid::dot(&chunk, &grid::strides(&spec.chunk_counts()));
        self.scan.tables[array].as_ref().is_some_and(|refs| !matches!(refs[row as usize], ChunkRef::Missing))
    }

    /// Units and coordinates. Where another file has the same as this one, a difference is the indexer's own correction.
    fn compare_labels(
        &self,
        audit: &Audit,
        indexed: &Variable,
        own: &Variable,
        shift: &[i64],
        census: &Census,
    ) -> Result<Option<String>> {
        let twin = || match census.other_than(&self.source) {
            Some(other) => Self::scan(other, &other.identity()?),
            None => Ok(None),
        };
        let units = |variable: &Variable| text_attr(&variable.attrs, "units").map(String::from);
        let same_times =
            TimeUnits::from_attrs(&own.attrs).is_some_and(|own| Some(own) == TimeUnits::from_attrs(&indexed.attrs));
        if let Some((ours, theirs)) = units(own).zip(units(indexed)).filter(|(ours, theirs)| {
            ours != theirs && !same_times && Axis::of(own.name(), &own.attrs).is_none_or(|axis| axis == Axis::Time)
        }) && twin()?
            .is_some_and(|twin| twin.dataset.get(&own.path).is_some_and(|other| units(other).as_ref() != Some(&ours)))
        {
            return Ok(Some(format!("its units are {ours:?}, and the index says {theirs:?}")));
        }
        if indexed.is_coordinate() {
            return Ok(None);
        }
        for (dim, &shift) in shift.iter().enumerate() {
            let pair = self
                .dataset
                .coordinate(own, dim)
                .zip(audit.dataset.coordinate(indexed, dim + indexed.shape.len() - own.shape.len()));
            let Some((mine, label)) = pair.filter(|(a, b)| {
                a.meaning.dtype.is_numeric() && b.meaning.dtype.is_numeric() && a.shape[0].max(b.shape[0]) <= 1 << 26
            }) else {
                continue;
            };
            let known = audit.coordinates.lock().get(&label.id).cloned();
            // If the index's own coordinate cannot be read, its reads say so.
            let Ok(theirs) = known.map_or_else(|| Coordinate::read(label).map(Arc::new), Ok) else { continue };
            audit.coordinates.lock().insert(label.id, theirs.clone());
            let ours = Coordinate::read(mine)?;
            let is_longitude = Axis::of(label.name(), &label.attrs) == Some(Axis::Longitude);
            let differs = |(at, value): (i64, &f64)| {
                let other = usize::try_from(at).ok().and_then(|at| theirs.values.get(at));
                let gap = |other: &f64| {
                    if is_longitude { (other - value + 180.0).rem_euclid(360.0) - 180.0 } else { other - value }
                };
                other.is_some_and(|other| gap(other).abs() > if ours.dated { 1.0 } else { 1e-6 * value.abs().max(1.0) })
            };
            if ours.dated == theirs.dated && (shift..).zip(&ours.values).any(differs) {
                let shared = |twin: Self| {
                    twin.dataset
                        .get(&mine.path)
                        .is_some_and(|other| Coordinate::read(other).is_ok_and(|other| other == ours))
                };
                if !twin()?.is_some_and(shared) {
                    return Ok(Some(format!("its {} values are not those of the index", mine.name())));
                }
            }
        }
        Ok(None)
    }
}

fn compare_packing(indexed: &Variable, own: &Variable) -> Option<String> {
    let (ours, theirs) = (&own.meaning.packing, &indexed.meaning.packing);
    if own.meaning.true_dtype() != indexed.meaning.true_dtype() {
        return Some("its _Unsigned is not that of the index".into());
    }
    // A float32 attribute may have gone through its shortest decimal form.
    let differ = |a: f64, b: f64| (a - b).abs() > 2e-7 * a.abs();
    if differ(ours.scale.unwrap_or(1.0), theirs.scale.unwrap_or(1.0))
        || differ(ours.offset.unwrap_or(0.0), theirs.offset.unwrap_or(0.0))
    {
        return Some("its scale_factor or add_offset is not that of the index".into());
    }
    let unmasked =
        |mask: &Scalar| !own.meaning.dtype.to_f64(*mask).is_nan() && theirs.masks().all(|known| known != *mask);
    let mask = ours.masks().find(unmasked).filter(|_| !indexed.is_coordinate())?;
    Some(format!("{} marks missing values, and the index does not say so", own.meaning.dtype.json(mask)))
}
