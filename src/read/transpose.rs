//! The one blocked transpose: reads a box once, and hands it over in blocks made of whole target chunks.
//!
//! Where the source chunks under a target chunk do not fit in memory, they pass through a scratch file.

use std::iter::zip;
use std::os::unix::fs::FileExt;

use super::sink::{Buffers, Form};
use super::{Reader, Ticket};
use crate::cache::Area;
use crate::error::{Context, Result};
use crate::grid::{self, Cells, Dims, Region};
use crate::model::Variable;
use crate::pool;
use crate::values::Array;

/// Two blocks are in hand at once, so that one is read while the other is written.
const LANES: u64 = 2;
/// Blocks grow to this size where they can; larger ones only cost page faults.
const GOOD_BLOCK_BYTES: u64 = 16 << 20;

pub(crate) struct Transpose<'a> {
    pub reader: &'a Reader,
    /// Must not be text.
    pub variable: &'a Variable,
    pub region: Region,
    /// The target chunk, counted from the corner of `region`.
    pub unit: Dims,
    pub form: Form,
    pub memory: u64,
    pub ticket: &'a Ticket,
}

impl Transpose<'_> {
    fn bytes(&self, shape: &[u64]) -> u64 {
        grid::volume(shape).saturating_mul(self.form.dtype(self.variable, &self.region).size() as u64)
    }

    fn clipped(&self, shape: impl IntoIterator<Item = u64>) -> Dims {
        zip(shape, &self.region.shape).map(|(len, &most)| len.min(most).max(1)).collect()
    }

    /// The smallest shape that covers any one source chunk. An uncompressed chunk can be read by the row.
    fn source_chunk(&self) -> Dims {
        let mut widest: Dims = self.unit.iter().map(|_| 1).collect();
        for stored in
            self.variable.parts_in(&self.variable.steps_of(&self.region)).iter().filter_map(|part| part.stored.as_ref())
        {
            let layout = &stored.layout;
            let chunk =
                if layout.is_raw() { grid::shrink_leading(&layout.chunks, 16 << 10) } else { layout.chunks.clone() };
            zip(&mut widest, chunk).for_each(|(widest, len)| *widest = len.max(*widest));
        }
        self.clipped(widest)
    }

    /// Doubles sides while the shape stays within `max_bytes`, each time the one that `urgency` rates highest.
    fn grown(&self, mut shape: Dims, max_bytes: u64, urgency: impl Fn(&[u64], usize) -> Option<u64>) -> Dims {
        loop {
            let doubled = |dim: usize| self.clipped((0..shape.len()).map(|each| shape[each] << u32::from(each == dim)));
            let growable = (0..shape.len())
                .filter(|&dim| shape[dim] < self.region.shape[dim] && self.bytes(&doubled(dim)) <= max_bytes);
            match growable.filter_map(|dim| Some((urgency(&shape, dim)?, dim))).max() {
                Some((_, dim)) => shape = doubled(dim),
                None => return shape,
            }
        }
    }

    /// Whole target chunks around whole source chunks, as nearly as memory allows, so that few are decoded twice.
    fn group_shape(&self) -> Dims {
        let chunk = self.source_chunk();
        let covering = self.clipped(zip(&chunk, &self.unit).map(|(chunk, &unit)| chunk.next_multiple_of(unit)));
        let cuts_chunks = |shape: &[u64], dim: usize| {
            !shape[dim].is_multiple_of(chunk[dim]) || !self.region.start[dim].is_multiple_of(chunk[dim])
        };
        let waste = |shape: &[u64], dim: usize| {
            Some(16 * chunk[dim] / shape[dim]).filter(|&share| share > 0 && cuts_chunks(shape, dim))
        };
        let tidy = self.grown(covering, self.memory / LANES, waste);
        self.grown(tidy, GOOD_BLOCK_BYTES.min(self.memory / LANES), |_, _| Some(0))
    }

    /// The bytes of scratch file that it needs.
    pub fn scratch_bytes(&self) -> u64 {
        let (group, unit) = (self.bytes(&self.group_shape()), self.bytes(&self.clipped(self.unit.clone())));
        if group > (self.memory / LANES).max(unit) { group } else { 0 }
    }

    /// The boxes that are each read in one go. Work can be shared out or resumed by these.
    pub fn groups(&self) -> impl Iterator<Item = Region> + use<> {
        self.region.divide(&self.group_shape())
    }

    /// Hands every block of `groups` to `sink` as a C-order array.
    pub fn run(&self, groups: &[Region], sink: impl Fn(&Region, &Array) -> Result<()> + Sync) -> Result<()> {
        if self.scratch_bytes() == 0 {
            return pool::for_each(LANES as usize, groups, |group| sink(group, &self.read(group)?));
        }
        groups.iter().try_for_each(|group| self.spill(group, &sink))
    }

    fn read(&self, region: &Region) -> Result<Array> {
        let mut buffers = Buffers::new(self.variable, std::slice::from_ref(region), self.form)?;
        let sinks = buffers.sinks();
        self.reader.gather(self.variable, false, self.ticket).run(&sinks.wants())?;
        drop(sinks);
        Ok(buffers.into_arrays().remove(0))
    }

    /// Each slab of source chunks is cut into one piece for each block. The file holds the pieces block by block.
    fn spill(&self, group: &Region, sink: &(impl Fn(&Region, &Array) -> Result<()> + Sync)) -> Result<()> {
        const FAILED: &str =
            "the scratch file cannot be used; free some space, or give another --cache-dir or more --memory";
        let within_group = |shape: &[u64], dim: usize| (shape[dim] < group.shape[dim]).then_some(0);
        let room = self.memory / LANES / 2;
        let slab_shape = self.grown(self.source_chunk(), room, within_group);
        let block_shape = self.grown(self.clipped(self.unit.clone()), room, within_group);
        let folder = self.reader.caches.disk.folder(Area::Scratch).unwrap_or_else(|_| std::env::temp_dir());
        let file = tempfile::tempfile_in(&folder).or_else(|_| tempfile::tempfile()).context_at(FAILED, &folder)?;

        let (dtype, mut end) = (self.form.dtype(self.variable, group), 0);
        let placed = |block: Region| {
            end += self.bytes(&block.shape);
            (end - self.bytes(&block.shape), block)
        };
        let blocks: Vec<(u64, Region)> = group.divide(&block_shape).map(placed).collect();
        // In C order, the pieces before one fill whole layers of its block along each dimension.
        let offset = |start: u64, block: &Region, piece: &Region| {
            let layer = |dim: usize| {
                (piece.start[dim] - block.start[dim])
                    * grid::volume(&piece.shape[..dim])
                    * grid::volume(&block.shape[dim + 1..])
            };
            start + self.bytes(&[(0..piece.shape.len()).map(layer).sum()])
        };
        pool::for_each(LANES as usize, group.split(&slab_shape), |slab| {
            let cells = self.read(&slab)?;
            blocks.iter().try_for_each(|(start, block)| {
                let piece = block.intersect(&slab);
                if piece.is_empty() {
                    return Ok(());
                }
                file.write_all_at(cells.cut(&slab, &piece).bytes(), offset(*start, block, &piece))
                    .context_at(FAILED, &folder)
            })
        })?;
        pool::for_each(LANES as usize, &blocks, |(start, block)| {
            self.ticket.check()?;
            let mut cells = Array::zeroed(dtype, block.cells() as usize);
            for piece in block.split(&slab_shape) {
                let mut bytes = vec![0; self.bytes(&piece.shape) as usize];
                file.read_exact_at(&mut bytes, offset(*start, block, &piece)).context_at(FAILED, &folder)?;
                Cells::plain(&bytes, dtype.size()).copy_to(
                    &piece.walk_to(&piece),
                    cells.bytes_mut(),
                    &block.walk_to(&piece),
                    &piece.shape,
                );
            }
            sink(block, &cells)
        })
    }
}
