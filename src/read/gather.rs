//! Carries out a plan: looks up references, groups the reads into short jobs, and decodes them on the pool.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Ticket;
use super::plan::{self, Task};
use super::sink::{Sink, Want};
use crate::cache::{Caches, ChunkKey, DecodedChunk, Tier};
use crate::codec::{self, Decoder, MAX_CHUNK_BYTES, with_decoder};
use crate::error::{Error, Result};
use crate::grid::{self, Cells, Region};
use crate::model::{ChunkRef, RefCursor, Span, Variable};
use crate::pool;
use crate::source::{Source, WHOLE_FILE};
use crate::values::DType;

/// About a millisecond of decoding: the unit in which requests take turns on a core.
const JOB_BYTES: u64 = 1 << 20;
/// A read counts for at least this much, for the system calls that it takes.
const GROUPED_BYTES: u64 = 4 << 10;
/// Remote ranges this near are fetched as one, up to a transfer of the second size.
const NEAR_BYTES: u64 = 256 << 10;
const TRANSFER_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Gather<'a> {
    pub variable: &'a Variable,
    pub caches: Option<&'a Caches>,
    pub keep_chunks: bool,
    pub ticket: &'a Ticket,
}

/// A chunk, or a window of an uncompressed one.
struct Piece<'a> {
    task: Task<'a>,
    found: ChunkRef,
    /// The cells of the chunk to read, if not all.
    window: Option<Range<u64>>,
}

impl Piece<'_> {
    fn in_file(&self) -> Option<(&Arc<Source>, &Span)> {
        let ChunkRef::InFile(span) = &self.found else { return None };
        Some((span.source.as_ref()?, span))
    }

    fn remote(&self) -> Option<(&Arc<Source>, &Span)> {
        self.in_file().filter(|(source, _)| source.is_remote())
    }

    fn decoded_bytes(&self) -> u64 {
        let layout = &self.task.stored.layout;
        self.window.as_ref().map_or(layout.chunk_bytes(), |cells| (cells.end - cells.start) * layout.cell_size() as u64)
    }

    /// Where its bytes lie, given where its chunk's do.
    fn within(&self, chunk: Range<u64>) -> Range<u64> {
        let size = self.task.stored.layout.cell_size() as u64;
        let at = |cell: u64| chunk.start.saturating_add(cell * size);
        self.window.as_ref().map_or(chunk.clone(), |cells| at(cells.start)..at(cells.end))
    }

    /// Its bytes in its file, checked against the file's size and the limits.
    fn locate(&self, source: &Arc<Source>, span: &Span) -> Result<Range<u64>> {
        let (layout, chunk) = (&self.task.stored.layout, source.locate(span.offset, span.len)?);
        let (len, needed) = (chunk.end - chunk.start, layout.chunk_bytes());
        // NetCDF-3 pads to four bytes, and some indexers count the padding.
        if layout.is_raw() && !(needed..needed + 4).contains(&len) {
            return Err(source.fault(format!(
                "has a chunk of {len} bytes where {needed} are needed; run `zarrgate index` on the files"
            )));
        }
        let chunk = if layout.is_raw() { chunk.start..chunk.start + needed } else { chunk };
        let most =
            if layout.meaning.dtype == DType::Text { MAX_CHUNK_BYTES } else { needed.saturating_mul(2) + (1 << 20) };
        if len > most {
            return Err(source.fault(format!(
                "has a chunk of {len} bytes, far more than its {needed} decoded; run `zarrgate index` on the files"
            )));
        }
        Ok(self.within(chunk))
    }

    /// Whether one transfer can bring both this piece and the ones from `first` to `last`.
    fn travels_with(&self, first: &Self, last: &Self) -> bool {
        let place = |piece: &Self| {
            let (source, span) = piece.remote().filter(|(_, span)| span.len != WHOLE_FILE)?;
            Some((Arc::as_ptr(source), piece.within(span.offset..span.offset.saturating_add(span.len))))
        };
        let (Some(this), Some(first), Some(last)) = (place(self), place(first), place(last)) else { return false };
        this.0 == first.0
            && (first.1.start..=last.1.end.saturating_add(NEAR_BYTES)).contains(&this.1.start)
            && this.1.end - first.1.start <= TRANSFER_BYTES
    }
}

impl<'a> Gather<'a> {
    pub fn run(mut self, wants: &'a [Want<'a>]) -> Result<()> {
        if let Some(caches) = self.caches.filter(|_| self.keep_chunks) {
            // A read that would flush the cache gains nothing from it.
            let areas: Vec<Region> = wants.iter().map(|want| want.area.clone()).collect();
            self.keep_chunks = plan::price(self.variable, &areas) <= caches.chunks.max_bytes() * 3 / 4;
        }
        let mut pieces = self.pieces(wants).peekable();
        let remote = pieces.peek().is_some_and(|first| first.as_ref().is_ok_and(|first| first.remote().is_some()))
            || self
                .variable
                .stored()
                .next()
                .and_then(|(stored, _)| stored.source.as_ref())
                .is_some_and(|source| source.is_remote());
        let jobs = std::iter::from_fn(|| {
            let mut job = match pieces.next()? {
                Ok(first) => vec![first],
                Err(error) => return Some(Err(error)),
            };
            let weight = |piece: &Piece| piece.decoded_bytes().max(GROUPED_BYTES);
            let mut bytes = weight(&job[0]);
            let joins = |next: &Piece, job: &[Piece], bytes| match job[0].remote() {
                Some(_) => next.travels_with(&job[0], &job[job.len() - 1]) && bytes < 16 * JOB_BYTES,
                None => next.remote().is_none() && bytes < JOB_BYTES,
            };
            while let Some(Ok(next)) = pieces.next_if(|next| next.as_ref().is_ok_and(|next| joins(next, &job, bytes))) {
                bytes += weight(&next);
                job.push(next);
            }
            Some(Ok(job))
        });
        pool::for_each(pool::width(remote), jobs, |job| self.work(&job?, wants))
    }

    fn pieces(self, wants: &'a [Want<'a>]) -> impl Iterator<Item = Result<Piece<'a>>> + Send {
        let (axis, mut cursor) = (self.variable.axis, RefCursor::default());
        plan::tasks(self.variable, wants.iter().map(|want| &want.area)).flat_map(move |task| {
            let mut pieces = smallvec::SmallVec::<[Result<Piece>; 1]>::new();
            match cursor.get(task.stored, &task.chunk) {
                Ok(found @ ChunkRef::InFile(_)) if task.prefers_windows() => {
                    for (task, &member) in task
                        .for_each_part(axis)
                        .flat_map(|own| task.members.iter().map(move |member| (own.clone(), member)))
                    {
                        let members: Arc<[usize]> =
                            if task.members.len() == 1 { task.members.clone() } else { [member].into() };
                        pieces.extend(task.windows(axis, &wants[member].area.intersect(&task.area)).map(
                            |(area, cells)| {
                                let task = Task { area, members: members.clone(), chunk: task.chunk.clone(), ..task };
                                Ok(Piece { task, found: found.clone(), window: Some(cells) })
                            },
                        ));
                    }
                }
                found => pieces.push(found.map(|found| Piece { task, found, window: None })),
            }
            pieces
        })
    }

    fn work(self, job: &[Piece], wants: &[Want]) -> Result<()> {
        self.ticket.check()?;
        let cached: Vec<Option<DecodedChunk>> =
            job.iter().map(|piece| self.key(piece).and_then(|(caches, key)| caches.chunks.get(&key))).collect();
        let uncached = || job.iter().zip(&cached).filter(|(_, cached)| cached.is_none()).map(|(piece, _)| piece);
        let mut fetched = Vec::new().into_iter();
        if let Some((source, _)) = job[0].remote() {
            let ranges =
                uncached().filter_map(|piece| piece.in_file().map(|(source, span)| piece.locate(source, span)));
            fetched = self.fetch(source, &ranges.collect::<Result<Vec<_>>>()?, job[0].window.is_some())?.into_iter();
        }
        pool::compute(|| {
            with_decoder(|decoder| {
                job.iter().zip(&cached).try_for_each(|(piece, cached)| match cached {
                    Some(chunk) => {
                        self.ticket.record(Tier::ChunkInMemory, 0);
                        self.deliver(piece, Self::cells_of(piece, chunk), wants);
                        Ok(())
                    }
                    None => self.load(piece, fetched.next().as_deref(), decoder, wants),
                })
            })
        })
    }

    /// Only whole chunks of numbers from files are cached.
    fn key(self, piece: &Piece) -> Option<(&'a Caches, ChunkKey)> {
        let Task { part, stored, chunk, .. } = &piece.task;
        let (source, _) =
            piece.in_file().filter(|_| piece.window.is_none() && stored.layout.meaning.dtype != DType::Text)?;
        Some((self.caches?, ChunkKey::Decoded(self.variable.id, part.steps.start, stored.row(chunk), source.stamp())))
    }

    fn cells_of<'c>(piece: &Piece, chunk: &'c DecodedChunk) -> Cells<'c> {
        Cells { shuffled: chunk.shuffled, ..Cells::plain(&chunk.bytes, piece.task.stored.layout.cell_size()) }
    }

    fn load(self, piece: &Piece, fetched: Option<&[u8]>, decoder: &mut Decoder, wants: &[Want]) -> Result<()> {
        let (task, layout) = (&piece.task, &piece.task.stored.layout);
        if matches!(piece.found, ChunkRef::Missing) {
            self.for_each_overlap(task, wants, |_, area, sink| sink.deliver_constant(area, layout.blank, layout));
        } else if layout.meaning.dtype == DType::Text {
            self.fill_input(piece, fetched, decoder)?;
            let count = grid::volume(&layout.chunks) as usize;
            let strings =
                decoder.text(&layout.codecs).and_then(|bytes| codec::text::decode(bytes, count, layout.json_text));
            let strings = strings.map_err(|error| self.undecodable(piece, &error))?;
            self.for_each_overlap(task, wants, |task, area, sink| {
                sink.deliver_text(area, &strings, &task.walk_to(self.variable.axis, area))
            });
        } else if let ChunkRef::Inline(bytes) = &piece.found
            && layout.is_raw()
            && bytes.len() as u64 == layout.chunk_bytes()
        {
            self.ticket.record(Tier::Source, 0);
            self.deliver(piece, Cells::plain(bytes, layout.cell_size()), wants);
        } else if let Some((caches, key)) = self.key(piece).filter(|_| self.keep_chunks) {
            self.ticket.record(Tier::ChunkInMemory, 0);
            let chunk = caches.chunks.get_or_load(key, || {
                let cells = self.decode(piece, fetched, decoder)?;
                Ok(DecodedChunk::new(Bytes::copy_from_slice(cells.bytes), cells.shuffled))
            })?;
            if self.key(piece).is_some_and(|now| now.1 != key) {
                // The read found the file changed, so these cells do not belong under the old stamp.
                caches.chunks.remove(&key);
            }
            self.deliver(piece, Self::cells_of(piece, &chunk), wants);
        } else {
            let cells = self.decode(piece, fetched, decoder)?;
            self.deliver(piece, cells, wants);
        }
        Ok(())
    }

    fn fill_input(self, piece: &Piece, fetched: Option<&[u8]>, decoder: &mut Decoder) -> Result<()> {
        match (&piece.found, &fetched, piece.in_file()) {
            (ChunkRef::Inline(bytes), ..) => decoder.input(bytes.len()).copy_from_slice(bytes),
            (_, Some(bytes), _) => decoder.input(bytes.len()).copy_from_slice(bytes),
            (.., Some((source, span))) => {
                let range = piece.locate(source, span)?;
                source.read_into(
                    &self.variable.path,
                    range.start,
                    decoder.input((range.end - range.start) as usize),
                )?;
            }
            _ => {
                return Err(Error::data(format!(
                    "a reference of {} names no file; make the index again",
                    self.variable.path
                )));
            }
        }
        self.ticket.record(if fetched.is_some() { Tier::FetchedOnDisk } else { Tier::Source }, piece.decoded_bytes());
        Ok(())
    }

    fn decode<'d>(self, piece: &Piece, fetched: Option<&[u8]>, decoder: &'d mut Decoder) -> Result<Cells<'d>> {
        self.fill_input(piece, fetched, decoder)?;
        let layout = &piece.task.stored.layout;
        let (skipped, size) = (piece.in_file().map_or(0, |(_, span)| span.skipped), layout.cell_size());
        decoder
            .cells(&layout.codecs, skipped, piece.decoded_bytes() as usize / size, size)
            .map_err(|error| self.undecodable(piece, &error))
    }

    fn undecodable(self, piece: &Piece, error: &Error) -> Error {
        let what = format!("a chunk of {} that cannot be decoded ({})", self.variable.path, error.message());
        match piece.in_file() {
            Some((source, _)) => source.fault(format!("has {what}; restore the file, or run `zarrgate index` again")),
            None => Error::data(format!("the index holds {what}; make it again")),
        }
    }

    fn deliver(self, piece: &Piece, mut cells: Cells, wants: &[Want]) {
        let (task, layout) = (&piece.task, &piece.task.stored.layout);
        cells.swapped = layout.big_endian;
        self.for_each_overlap(task, wants, |task, area, sink| {
            let mut from = task.walk_to(self.variable.axis, area);
            from.first -= piece.window.as_ref().map_or(0, |cells| cells.start);
            sink.deliver(area, cells, &from, layout);
        });
    }

    /// Visits what each box wants of a chunk, in each part that the chunk supplies.
    fn for_each_overlap(self, task: &Task, wants: &[Want], visit: impl Fn(&Task, &Region, &Sink)) {
        let of_part = |task: &Task| {
            for want in task.members.iter().map(|&member| &wants[member]) {
                visit(task, &want.area.intersect(&task.area), want.sink);
            }
        };
        if task.later.is_empty() {
            of_part(task)
        } else {
            task.for_each_part(self.variable.axis).for_each(|task| of_part(&task))
        }
    }
}
