//! Reads through tiles. A miss that covers a whole span reads its whole patch, from the chunks it must decode anyway.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::sink::{Buffers, Form, Want};
use super::{Reader, Route, Ticket, price};
use crate::cache::{Span, Spans, Tier, Tile};
use crate::error::Result;
use crate::grid::{self, Cells, Region, Walk};
use crate::model::{Dataset, Variable};
use crate::pool;
use crate::values::Array;

/// A request that misses more tiles than this in one span reads only its own cells.
const MOST_CUT_IN_A_SPAN: usize = 8;
/// Requests that reach the same chunks this close together are moving through the archive side by side.
const TOGETHER: Duration = Duration::from_millis(100);
/// Tiles are cut in batches of about this size, so finished ones outlive a request that is stopped.
const BATCH_BYTES: u64 = 4 << 20;

pub(super) fn has_tiles(dataset: &Dataset, variable: &Variable) -> bool {
    variable.shape.len() > 1 && variable.meaning.dtype.is_numeric() && dataset.step_dim(variable) == Some(variable.axis)
}

/// One tile, and the part of each box that lies in it.
struct Visit<'a> {
    span: &'a Span,
    tile: Tile,
    boxes: Vec<(usize, Region)>,
}

/// What to take from tiles, and what is cheaper straight from the sources.
#[derive(Default)]
struct Itinerary<'a> {
    visits: Vec<Visit<'a>>,
    direct: Vec<(usize, Region)>,
}

impl Reader {
    fn spans(&self, variable: &Variable) -> Result<Arc<Spans>> {
        self.spans.get_or_load(variable.id, || Spans::of(variable, &self.caches.span_folders, false).map(Arc::new))
    }

    fn itinerary<'a>(variable: &Variable, spans: &'a Spans, areas: &[&Region], drift: u64) -> Result<Itinerary<'a>> {
        let mut plan = Itinerary::default();
        let Some(steps) = areas.first().map(|area| variable.steps_of(area)) else { return Ok(plan) };
        let pixels: u64 = areas.iter().map(|area| area.with(variable.axis, 0..1).cells()).sum();
        let mut next = steps.start;
        let mut bypass = |direct: &mut Vec<_>, tiled: &std::ops::Range<u64>| {
            if next < tiled.start {
                direct.extend(areas.iter().map(|area| variable.within(area, &(next..tiled.start))).enumerate());
            }
            next = tiled.end;
        };
        for span in spans.over(&steps) {
            // A tile gives whole spans, so for a few steps of many pixels the source chunks are less work.
            let wanted = grid::overlap(&span.steps, &steps);
            let from_sources = (wanted.end - wanted.start).saturating_mul(pixels.max(grid::volume(&span.column)));
            if pixels.saturating_mul(span.steps.end - span.steps.start) > from_sources.saturating_mul(2) {
                continue;
            }
            bypass(&mut plan.direct, &span.steps);
            let mut known = HashMap::new();
            for (member, area) in areas.iter().enumerate() {
                for patch in span.patches(area, &variable.shape) {
                    let at = *known.entry(patch.clone()).or_insert(plan.visits.len());
                    if at == plan.visits.len() {
                        plan.visits.push(Visit { span, tile: span.tile(variable, &patch, drift)?, boxes: Vec::new() });
                    }
                    let visit = &mut plan.visits[at];
                    visit.boxes.push((member, area.intersect(&visit.tile.shape.region)));
                }
            }
        }
        bypass(&mut plan.direct, &(steps.end..steps.end));
        Ok(plan)
    }

    /// How long ago a tile was last cut from the chunks under this one.
    fn note_cut(&self, variable: &Variable, visit: &Visit) -> Option<Duration> {
        let key = (variable.id, visit.tile.shape.region.in_chunks(&visit.span.column).start);
        let before = self.cuts.get(&key);
        self.cuts.insert(key, Instant::now());
        before.map(|before| before.elapsed())
    }

    /// What a read would decode from the sources, given the tiles that exist now.
    pub(super) fn price_tiled(&self, dataset: &Dataset, variable: &Variable, regions: &[Region]) -> Result<u64> {
        let (spans, whole) = (self.spans(variable)?, variable.whole());
        let inside: Vec<Region> = regions.iter().map(|region| region.intersect(&whole)).collect();
        let plan = Self::itinerary(variable, &spans, &inside.iter().collect::<Vec<_>>(), dataset.sources.drift())?;
        let missing = plan.visits.into_iter().filter(|visit| !self.caches.tiles.contains(&visit.tile));
        let boxes: Vec<Region> =
            missing.flat_map(|visit| visit.boxes).chain(plan.direct).map(|member| member.1).collect();
        Ok(price(variable, &boxes))
    }

    pub(super) fn read_tiled(
        &self,
        dataset: &Dataset,
        variable: &Variable,
        wants: &[Want],
        route: Route,
        ticket: &Ticket,
    ) -> Result<()> {
        let (spans, drift) = (self.spans(variable)?, dataset.sources.drift());
        let areas: Vec<&Region> = wants.iter().map(|want| &want.area).collect();
        let Itinerary { visits, mut direct } = Self::itinerary(variable, &spans, &areas, drift)?;
        let tour = Tour { reader: self, variable, wants, ticket };
        let missed = tour.visit_all(&visits)?;

        let mut to_cut = Vec::new();
        for in_span in missed.chunk_by(|a, b| std::ptr::eq(a.span, b.span)) {
            let whole_span = in_span[0].boxes[0].1.range(variable.axis) == in_span[0].span.steps;
            if whole_span && in_span.len() <= MOST_CUT_IN_A_SPAN {
                to_cut.push(in_span);
            } else {
                direct.extend(in_span.iter().flat_map(|visit| visit.boxes.iter().cloned()));
            }
        }
        let regions: Vec<Region> =
            to_cut.iter().copied().flatten().map(|visit| visit.tile.shape.region.clone()).collect();
        let fits = price(variable, &regions) <= self.caches.chunks.max_bytes() * 3 / 4;
        let mut rest = &to_cut[..];
        while !rest.is_empty() {
            // Remote files need many reads in flight, which takes larger batches.
            let mut room = BATCH_BYTES * if dataset.sources.any_remote() { 4 } else { 1 };
            let has_room = |in_span: &&&[&Visit]| {
                let had_room = room > 0;
                room = room.saturating_sub(in_span.iter().map(|visit| visit.tile.shape.bytes()).sum());
                had_room
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take_while(has_room).count());
            // Keeping chunks slows a first touch, and pays only if another patch of the same chunks follows in time.
            let since_last = self.note_cut(variable, batch[0][0]);
            let keep_chunks =
                since_last.is_some_and(|since| fits || since < TOGETHER) || fits && route == Route::TilesAndChunks;
            tour.cut(&batch.concat(), keep_chunks, || dataset.sources.drift() == drift)?;
            for span in batch.iter().map(|in_span| in_span[0].span).filter(|_| dataset.sources.drift() == drift) {
                spans.drop_outdated(span.key(drift)?, &self.caches.disk);
            }
        }
        let direct: Vec<Want> =
            direct.into_iter().map(|(member, area)| Want { area, sink: wants[member].sink }).collect();
        self.gather(variable, true, ticket).run(&direct)
    }
}

struct Tour<'a> {
    reader: &'a Reader,
    variable: &'a Variable,
    wants: &'a [Want<'a>],
    ticket: &'a Ticket,
}

impl Tour<'_> {
    /// Takes what the caches hold, and gives back the visits that found nothing, in order.
    fn visit_all<'v>(&self, visits: &'v [Visit<'v>]) -> Result<Vec<&'v Visit<'v>>> {
        /// Less than this is done sooner than a helper wakes.
        const SHARED_CELLS: u64 = 96 << 10;
        const JOB_CELLS: u64 = 32 << 10;
        let cells: u64 = visits.iter().flat_map(|visit| &visit.boxes).map(|member| member.1.cells()).sum();
        let jobs = if cells < SHARED_CELLS { 1 } else { cells / JOB_CELLS };
        let per_job = visits.len().div_ceil(jobs as usize).clamp(1, 256);
        let hit = Mutex::new(vec![false; visits.len()]);
        pool::for_each(pool::cores(), visits.chunks(per_job).enumerate(), |(job, batch)| {
            self.ticket.check()?;
            let found: Vec<bool> = pool::compute(|| batch.iter().map(|visit| self.visit(visit).is_some()).collect());
            hit.lock()[job * per_job..][..found.len()].copy_from_slice(&found);
            batch
                .iter()
                .zip(found)
                .filter(|(_, found)| *found)
                .try_for_each(|(visit, _)| visit.span.confirm(&visit.tile))
        })?;
        Ok(visits.iter().zip(hit.into_inner()).filter(|(_, hit)| !hit).map(|(visit, _)| visit).collect())
    }

    fn visit(&self, visit: &Visit) -> Option<()> {
        let (tiles, shape, axis) = (&self.reader.caches.tiles, &visit.tile.shape, self.variable.axis);
        if let Some(cells) = tiles.unpacked(&visit.tile) {
            self.ticket.record(Tier::TileInMemory, 0);
            self.deliver_unpacked(visit, &cells);
            return Some(());
        }
        let mut held: Option<(u64, Array)> = None;
        for (member, area) in &visit.boxes {
            let mut one_pixel: grid::Dims = area.shape.iter().map(|_| 1).collect();
            one_pixel[axis] = area.shape[axis];
            for pixel in area.divide(&one_pixel) {
                let mut from = shape.walk_to(&pixel);
                let strip = shape.strip_at(from.first);
                if held.as_ref().is_none_or(|held| held.0 != strip) {
                    let (cells, tier) = tiles.strip(&visit.tile, strip)?;
                    self.ticket.record(tier, 0);
                    held = Some((strip, cells));
                }
                from.first -= shape.cells_of(strip).start;
                self.deliver(*member, &pixel, &held.as_ref()?.1, &from);
            }
        }
        Some(())
    }

    fn deliver_unpacked(&self, visit: &Visit, cells: &Array) {
        visit
            .boxes
            .iter()
            .for_each(|(member, area)| self.deliver(*member, area, cells, &visit.tile.shape.region.walk_to(area)));
    }

    /// Tiles hold stored values, so where the parts differ each is unpacked by itself.
    fn deliver(&self, member: usize, area: &Region, cells: &Array, from: &Walk) {
        let (variable, steps) = (self.variable, self.variable.steps_of(area));
        let cells = Cells::plain(cells.bytes(), cells.dtype().size());
        for part in variable.parts_in(&steps).iter().take(if variable.uniform { 1 } else { usize::MAX }) {
            let Some(stored) = &part.stored else { continue };
            let piece = if variable.uniform { area.clone() } else { variable.within(area, &part.steps) };
            let first = from.first + (piece.start[variable.axis] - steps.start) * from.strides[variable.axis];
            self.wants[member].sink.deliver(
                &piece,
                cells,
                &Walk { first, strides: from.strides.clone() },
                &stored.layout,
            );
        }
    }

    /// Reads whole tiles, delivers from them, and keeps them if the sources are `unchanged`.
    fn cut(&self, visits: &[&Visit], keep_chunks: bool, unchanged: impl Fn() -> bool) -> Result<()> {
        let caches = &self.reader.caches;
        let _claim =
            caches.flights.claim(visits.iter().map(|visit| visit.tile.key).collect(), || self.ticket.check())?;
        let mut missing = Vec::new();
        for visit in visits {
            match self.visit(visit) {
                Some(()) => visit.span.confirm(&visit.tile)?,
                None => missing.push(visit),
            }
        }
        let regions: Vec<Region> = missing.iter().map(|visit| visit.tile.shape.region.clone()).collect();
        let _memory = self.reader.cutting.reserve(missing.iter().map(|visit| visit.tile.shape.bytes()).sum());
        let mut buffers = Buffers::new(self.variable, &regions, Form::Stored)?;
        let sinks = buffers.sinks();
        self.reader.gather(self.variable, keep_chunks, self.ticket).run(&sinks.wants())?;
        drop(sinks);
        for (visit, cells) in missing.into_iter().zip(buffers.into_arrays()) {
            self.deliver_unpacked(visit, &cells);
            if unchanged() {
                caches.tiles.keep(visit.tile.clone(), cells, &caches.writer);
            }
        }
        Ok(())
    }
}
