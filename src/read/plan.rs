//! Turns boxes of a variable into chunk reads. This is pure arithmetic, so a read is priced before it costs anything.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::grid::{self, Dims, Region, Walk};
use crate::model::{Part, Stored, Variable};

/// Skipping more than this in an uncompressed chunk is worth another system call.
const GAP_BYTES: u64 = 4096;
const WINDOW_BYTES: u64 = 4 << 20;

/// One stored chunk, and the boxes that want cells from it.
#[derive(Clone)]
pub(super) struct Task<'a> {
    pub part: &'a Part,
    pub stored: &'a Stored,
    pub chunk: Dims,
    /// The cells of the variable that the chunk supplies.
    pub area: Region,
    /// Positions in the list of boxes.
    pub members: Arc<[usize]>,
    /// The parts after `part` that begin in the same chunk, as a choice of hours leaves them.
    pub later: &'a [Part],
}

/// Chunk positions with 0 along the axis, each with the boxes that touch it.
type Columns = Arc<[(Dims, Arc<[usize]>)]>;

/// Finds the columns of some boxes, again only when a part is chunked differently from the one before.
struct ColumnFinder<'a> {
    axis: usize,
    regions: Vec<(usize, &'a Region)>,
    last: Option<(&'a [u64], Columns)>,
}

impl<'a> ColumnFinder<'a> {
    fn columns(&mut self, chunks: &'a [u64]) -> Columns {
        if let Some((_, columns)) = self.last.as_ref().filter(|last| last.0 == chunks) {
            return columns.clone();
        }
        let mut members: BTreeMap<Dims, Vec<usize>> = BTreeMap::new();
        for &(member, region) in &self.regions {
            flat(region, self.axis)
                .in_chunks(chunks)
                .indices()
                .for_each(|place| members.entry(place).or_default().push(member));
        }
        self.last
            .insert((chunks, members.into_iter().map(|(place, members)| (place, members.into())).collect()))
            .1
            .clone()
    }
}

fn flat(region: &Region, axis: usize) -> Region {
    if region.shape.is_empty() { region.clone() } else { region.with(axis, 0..1) }
}

/// Groups boxes by their steps, so that a chunk is read once for a whole group.
fn groups<'a>(variable: &Variable, regions: impl Iterator<Item = &'a Region>) -> Vec<(Range<u64>, ColumnFinder<'a>)> {
    let mut groups: BTreeMap<(u64, u64), Vec<(usize, &Region)>> = BTreeMap::new();
    for (member, region) in regions.enumerate().filter(|(_, region)| !region.is_empty()) {
        let steps = variable.steps_of(region);
        groups.entry((steps.start, steps.end)).or_default().push((member, region));
    }
    let finder = |regions| ColumnFinder { axis: variable.axis, regions, last: None };
    groups.into_iter().map(|((start, end), regions)| (start..end, finder(regions))).collect()
}

/// The chunks under boxes that lie inside the variable, in the order of the files.
pub(super) fn tasks<'a>(
    variable: &'a Variable,
    regions: impl Iterator<Item = &'a Region>,
) -> impl Iterator<Item = Task<'a>> + Send {
    let axis = variable.axis;
    groups(variable, regions).into_iter().flat_map(move |(steps, mut finder)| {
        let parts = variable.parts_in(&steps);
        let stored_parts = parts.iter().enumerate().filter_map(|(at, part)| Some((at, part, part.stored.as_ref()?)));
        stored_parts.flat_map(move |(at, part, stored)| {
            let (columns, positions) = (finder.columns(&stored.layout.chunks), new_chunks(parts, at, axis, &steps));
            let sharing = |pair: &&[Part; 2]| {
                shares_chunk(pair, axis, &steps) && pair[1].chunks_over(axis, &steps).start + 1 == positions.end
            };
            let later = if positions.is_empty() { 0 } else { parts[at..].array_windows().take_while(sharing).count() };
            positions.clone().flat_map(move |position| {
                let (columns, later) =
                    (columns.clone(), &parts[at + 1..][..if position + 1 == positions.end { later } else { 0 }]);
                (0..columns.len()).map(move |column| {
                    let (mut chunk, members) = columns[column].clone();
                    chunk.get_mut(axis).into_iter().for_each(|along| *along = position);
                    Task { part, stored, area: area(axis, part, stored, &chunk), chunk, members, later }
                })
            })
        })
    })
}

/// Whether the second part begins in the stored chunk in which the first ends.
fn shares_chunk([first, second]: &[Part; 2], axis: usize, steps: &Range<u64>) -> bool {
    first.shares_array(second) && {
        let (a, b) = (first.chunks_over(axis, steps), second.chunks_over(axis, steps));
        !a.is_empty() && !b.is_empty() && a.end == b.start + 1
    }
}

/// The positions of the chunks of one of some parts, less one that the part before it has too.
fn new_chunks(parts: &[Part], at: usize, axis: usize, steps: &Range<u64>) -> Range<u64> {
    let all = parts[at].chunks_over(axis, steps);
    let shared = parts[..=at].last_chunk().is_some_and(|pair| shares_chunk(pair, axis, steps));
    all.start + u64::from(shared)..all.end
}

fn area(axis: usize, part: &Part, stored: &Stored, chunk: &[u64]) -> Region {
    let area = Region::chunk(chunk, &stored.layout.chunks);
    if chunk.is_empty() {
        return area;
    }
    let step = |position: u64| (part.steps.start + position.saturating_sub(stored.skip)).min(part.steps.end);
    let held = area.range(axis);
    area.with(axis, if stored.repeated { part.steps.clone() } else { step(held.start)..step(held.end) })
}

impl<'a> Task<'a> {
    /// The same chunk as each of its parts sees it.
    pub fn for_each_part(&self, axis: usize) -> impl Iterator<Item = Self> + use<'a> {
        let first = Self { later: &[], ..self.clone() };
        let later = self.later.iter().filter_map(|part| Some((part, part.stored.as_ref()?)));
        std::iter::once(first.clone()).chain(later.map(move |(part, stored)| Self {
            part,
            stored,
            area: area(axis, part, stored, &first.chunk),
            ..first.clone()
        }))
    }

    /// Where a box inside `area` lies in the decoded chunk.
    pub fn walk_to(&self, axis: usize, inner: &Region) -> Walk {
        let layout = &self.stored.layout;
        let (mut inner, mut strides) = (inner.clone(), layout.cell_strides());
        if let Some(start) = inner.start.get_mut(axis) {
            *start = *start - self.part.steps.start + self.stored.skip;
            strides[axis] *= u64::from(!self.stored.repeated);
        }
        Region::chunk(&self.chunk, &layout.chunks).walk_with(&inner, strides)
    }

    /// Whether picking ranges of an uncompressed chunk beats reading all of it.
    pub fn prefers_windows(&self) -> bool {
        let layout = &self.stored.layout;
        layout.is_raw() && layout.chunk_bytes() > (GAP_BYTES * self.members.len() as u64).min(WINDOW_BYTES)
    }

    /// Cuts a box into pieces that are each one short run of an uncompressed chunk, and gives each one's cells.
    pub fn windows(&self, axis: usize, wanted: &Region) -> impl Iterator<Item = (Region, Range<u64>)> + use<'_, 'a> {
        let (strides, size) = (self.walk_to(axis, wanted).strides, self.stored.layout.cell_size() as u64);
        let mut dims: Vec<usize> = (0..strides.len()).filter(|&dim| wanted.shape[dim] > 1).collect();
        dims.sort_by_key(|&dim| strides[dim]);
        let (mut piece, mut extent): (Dims, u64) = (strides.iter().map(|_| 1).collect(), 1);
        for dim in dims {
            if strides[dim].saturating_sub(extent) * size > GAP_BYTES {
                break;
            }
            let more = (WINDOW_BYTES / size).saturating_sub(extent).checked_div(strides[dim]).unwrap_or(u64::MAX);
            piece[dim] = 1 + more.min(wanted.shape[dim] - 1);
            extent += (piece[dim] - 1) * strides[dim];
        }
        wanted.divide(&piece).map(move |piece| {
            let walk = self.walk_to(axis, &piece);
            let last: Dims = piece.shape.iter().map(|len| len - 1).collect();
            (piece, walk.first..walk.first + grid::dot(&last, &walk.strides) + 1)
        })
    }
}

/// The bytes that reading some boxes from the sources would decode.
pub(crate) fn price(variable: &Variable, regions: &[Region]) -> u64 {
    let inside: Vec<Region> = regions.iter().map(|region| region.intersect(&variable.whole())).collect();
    let mut total = 0u64;
    for (steps, mut finder) in groups(variable, inside.iter()) {
        let cells_a_step: u64 = finder.regions.iter().map(|member| flat(member.1, variable.axis).cells()).sum();
        let parts = variable.parts_in(&steps);
        for (at, part) in parts.iter().enumerate() {
            let Some(layout) = part.stored.as_ref().map(|stored| &stored.layout) else { continue };
            let columns = match finder.regions[..] {
                _ if layout.is_raw() => 0,
                [(_, only)] => flat(only, variable.axis).in_chunks(&layout.chunks).cells(),
                _ => finder.columns(&layout.chunks).len() as u64,
            };
            let (along, wanted) = (new_chunks(parts, at, variable.axis, &steps), grid::overlap(&part.steps, &steps));
            let raw = if layout.is_raw() {
                cells_a_step * layout.cell_size() as u64 * (wanted.end - wanted.start)
            } else {
                0
            };
            total = total
                .saturating_add(grid::volume(&[columns, along.end - along.start, layout.chunk_bytes()]))
                .saturating_add(raw);
        }
    }
    total
}

/// Cuts a box into blocks of about `bytes` along the lines of each part's own chunks, so that none is decoded twice.
pub(crate) fn blocks(variable: &Variable, region: &Region, bytes: u64) -> Vec<Region> {
    let of_part = |part: &Part| {
        let (piece, stored) = (variable.within(region, &part.steps), part.stored.as_ref()?);
        let (layout, cells) = (&stored.layout, bytes / stored.layout.cell_size() as u64);
        let chunk = if layout.is_raw() { grid::shrink_leading(&layout.chunks, cells) } else { layout.chunks.clone() };
        let (mut to_own, mut from_own): (Dims, Dims) = chunk.iter().map(|_| (0, 0)).unzip();
        (to_own[variable.axis], from_own[variable.axis]) = (stored.skip, part.steps.start);
        let own = piece.moved_by(&to_own).relative_to(&from_own);
        let block = grid::grow_trailing(&chunk, &own.ranges().map(|range| range.end).collect::<Dims>(), cells);
        Some(own.split(&block).map(move |block| block.moved_by(&from_own).relative_to(&to_own)))
    };
    variable.parts_in(&variable.steps_of(region)).iter().filter_map(of_part).flatten().collect()
}

/// The stored chunk that is exactly this box, padding past the variable's edge included.
pub(crate) fn whole_chunk<'a>(variable: &'a Variable, region: &Region) -> Option<(&'a Stored, Dims)> {
    let (axis, steps) = (variable.axis, variable.steps_of(region));
    let [part] = variable.parts_in(&steps) else { return None };
    let stored = part.stored.as_ref().filter(|stored| stored.layout.chunks == region.shape)?;
    let mut start = region.start.clone();
    if let Some(start) = start.get_mut(axis) {
        *start = if stored.repeated { 0 } else { *start - part.steps.start + stored.skip };
    }
    let aligned = start.iter().zip(&region.shape).all(|(start, len)| start % len == 0);
    aligned.then(|| (stored, start.iter().zip(&region.shape).map(|(start, len)| start / len).collect()))
}
