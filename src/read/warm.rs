//! Cuts every tile of a dataset in one pass over its sources, and keeps them where nothing evicts them.

use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;

use super::tiled::has_tiles;
use super::{Form, Reader, Route, Ticket, Transpose, price};
use crate::cache::{Area, Span, Spans, Tile};
use crate::error::{Context, Error, Result};
use crate::grid::Region;
use crate::model::{Dataset, Variable};
use crate::pool;

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub written: u64,
    pub written_bytes: u64,
    pub already_there: u64,
}

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "{} tiles written ({}), {} already there",
            self.written,
            ByteSize(self.written_bytes),
            self.already_there
        )
    }
}

/// The variables that tiles can speed up.
pub(crate) fn variables(dataset: &Dataset) -> impl Iterator<Item = &Variable> {
    dataset
        .variables
        .iter()
        .map(|variable| &**variable)
        .filter(|variable| has_tiles(dataset, variable) && !dataset.is_axis(variable))
}

/// The patches of one column of source chunks over one span, of which some are still to be cut.
struct Column<'a> {
    variable: &'a Variable,
    span: &'a Span,
    drift: u64,
    region: Region,
}

impl Column<'_> {
    fn tiles(&self, region: &Region) -> Result<Vec<Tile>> {
        self.span
            .patches(region, &self.variable.shape)
            .map(|patch| self.span.tile(self.variable, &patch, self.drift))
            .collect()
    }

    fn transpose<'a>(&'a self, reader: &'a Reader, memory: u64, ticket: &'a Ticket) -> Transpose<'a> {
        let mut unit = self.span.patch.clone();
        unit[self.span.axis] = self.region.shape[self.span.axis];
        Transpose {
            reader,
            variable: self.variable,
            region: self.region.clone(),
            unit,
            form: Form::Stored,
            memory,
            ticket,
        }
    }
}

impl Reader {
    /// Warms a box of each of some variables. Tiles already there are skipped, so a killed run resumes.
    pub fn warm(
        &self,
        dataset: &Dataset,
        boxes: &[(&Variable, Region)],
        memory: u64,
        ticket: &Ticket,
    ) -> Result<Report> {
        let folder = self.caches.disk.folder(Area::Warm)?;
        let (tiles, drift, mut report) = (&self.caches.tiles, dataset.sources.drift(), Report::default());
        let spans = boxes
            .iter()
            .map(|(variable, _)| Spans::of(variable, &self.caches.span_folders, true))
            .collect::<Result<Vec<_>>>()?;
        let mut columns = Vec::new();
        for ((variable, wanted), spans) in boxes.iter().zip(&spans).filter(|((_, wanted), _)| !wanted.is_empty()) {
            for span in spans.over(&variable.steps_of(wanted)) {
                for piece in wanted.with(span.axis, 0..1).split(&span.column) {
                    let mut patches = span.patches(&piece, &variable.shape);
                    let Some(first) = patches.next() else { continue };
                    let last = patches.last().unwrap_or(first.clone());
                    let hull: Region =
                        first.ranges().zip(last.ranges()).map(|(first, last)| first.start..last.end).collect();
                    let column = Column { variable, span, drift, region: hull.with(span.axis, span.steps.clone()) };
                    let (there, missing) =
                        column.tiles(&column.region)?.into_iter().fold((0, false), |(there, missing), tile| {
                            if tiles.is_pinned(&tile) { (there + 1, missing) } else { (there, true) }
                        });
                    report.already_there += there;
                    columns.extend(missing.then_some(column));
                }
            }
        }
        // With many columns each core takes its own. Else two at a time keep all busy, unless one needs the memory.
        let fit = |lanes: &u64| {
            columns.iter().all(|column| column.transpose(self, memory / lanes, ticket).scratch_bytes() == 0)
        };
        let cores = pool::cores() as u64;
        let apart = columns.len() as u64 >= 8 * cores && !dataset.sources.any_remote() && fit(&cores);
        let lanes = if apart { cores } else { Some(2).filter(fit).unwrap_or(1) };
        self.check_space(dataset, &columns, memory / lanes, ticket)?;
        ticket.commit_to(
            columns.iter().map(|column| price(column.variable, std::slice::from_ref(&column.region))).sum(),
        )?;

        let (written, written_bytes) = (AtomicU64::new(0), AtomicU64::new(0));
        let cut = |column: &Column| {
            let transpose = column.transpose(self, memory / lanes, ticket);
            transpose.run(&transpose.groups().collect::<Vec<_>>(), |block, cells| {
                if dataset.sources.drift() != drift {
                    return Err(Error::unavailable(
                        "a source changed while it was being read; run `zarrgate warm` again",
                    ));
                }
                let mut missing = column.tiles(block)?;
                missing.retain(|tile| !tiles.is_pinned(tile));
                let together = missing.first().map_or(1, |tile| tile.shape.per_cache_line());
                pool::for_each(pool::cores(), missing.chunks(together), |neighbours| {
                    let bytes = pool::compute(|| tiles.pin(neighbours, cells, block))
                        .context_at("a tile cannot be written; free some space and run again", &folder)?;
                    written_bytes.fetch_add(bytes, Ordering::Relaxed);
                    written.fetch_add(neighbours.len() as u64, Ordering::Relaxed);
                    Ok(())
                })
            })
        };
        pool::for_each(
            lanes as usize,
            &columns,
            |column| if apart { pool::alone(|| cut(column)) } else { cut(column) },
        )?;
        for (spans, (variable, _)) in spans.iter().zip(boxes) {
            for span in &spans.spans {
                spans.drop_outdated(span.key(drift)?, &self.caches.disk);
            }
            self.spans.remove(&variable.id);
        }
        Ok(Report { written: written.into_inner(), written_bytes: written_bytes.into_inner(), ..report })
    }

    /// Estimates the tiles' size from how a sample compresses, and fails if the disk has less.
    fn check_space(&self, dataset: &Dataset, columns: &[Column], memory: u64, ticket: &Ticket) -> Result<()> {
        let Some(free) = self.caches.disk.free_bytes() else { return Ok(()) };
        let scratch =
            columns.iter().map(|column| column.transpose(self, memory, ticket).scratch_bytes()).max().unwrap_or(0);
        let raw = |column: &Column| column.region.cells() * column.span.dtype.size() as u64;
        if columns.iter().map(raw).sum::<u64>() + scratch <= free {
            return Ok(());
        }
        let mut needed = scratch;
        for of_variable in columns.chunk_by(|a, b| a.variable.id == b.variable.id) {
            let middle = &of_variable[of_variable.len() / 2];
            let Some(mut sample) = middle.tiles(&middle.region)?.pop().map(|tile| tile.shape) else { continue };
            sample.region.shape[sample.axis] = sample.steps().min(96);
            sample.dtype = middle.variable.meaning.dtype;
            let cells = self.read(dataset, middle.variable, &sample.region, Route::Once, &ticket.aside())?;

            let packed: usize = sample.pack(&cells, &sample.region).iter().flatten().map(Vec::len).sum();
            let cell_bytes = (packed as f64 / sample.region.cells() as f64).min(middle.span.dtype.size() as f64);
            needed += (of_variable.iter().map(|column| column.region.cells()).sum::<u64>() as f64 * cell_bytes) as u64;
        }
        if needed <= free {
            return Ok(());
        }
        let (needed, free) = (ByteSize(needed), ByteSize(free));
        Err(Error::data(format!(
            "the tiles will not fit: they need about {needed}, and the cache's disk has {free} free"
        ))
        .remedy("warm less with --bbox, --var, --start and --end, or give another --cache-dir"))
    }

    /// Deletes the warmed tiles of a dataset, and says how many bytes that freed.
    pub fn drop_warmed(&self, dataset: &Dataset) -> Result<u64> {
        let disk = &self.caches.disk;
        let freed = |variable| {
            Ok(Spans::of(variable, &self.caches.span_folders, false)?
                .pinned
                .iter()
                .map(|key| disk.remove_group(Area::Warm, &key.to_string()))
                .sum::<u64>())
        };
        variables(dataset).map(freed).sum()
    }
}
