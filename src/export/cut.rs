//! Cuts a block into full-size chunks, on all cores.

use crate::error::Result;
use crate::grid::{self, Cells, Dims, Region};
use crate::pool;
use crate::values::Array;

/// Chunks narrower than this are cut side by side, so that each cache line of the block is loaded once.
const LINE_BYTES: u64 = 64;
/// Bounds the chunks that one thread holds.
const BAND_BYTES: u64 = 8 << 20;
/// Tiny chunks are handed to threads in runs of at least this size.
const JOB_BYTES: u64 = 1 << 20;

pub(super) struct Cutter<'a> {
    pub frame: &'a Region,
    pub cells: &'a Array,
    pub chunk: &'a [u64],
    /// The cell that fills a chunk past the edge of the array.
    pub padding: &'a [u8],
}

impl Cutter<'_> {
    /// Gives `encode` the bytes of each chunk in `area`, and then `deliver` its index and the result.
    pub fn run(
        &self,
        area: &Region,
        width: usize,
        encode: impl Fn(&[u8]) -> Result<Vec<u8>> + Sync,
        deliver: impl Fn(Dims, Vec<u8>) -> Result<()> + Sync,
    ) -> Result<()> {
        let size = self.padding.len() as u64;
        let (chunk_bytes, row_bytes) = (grid::volume(self.chunk) * size, self.chunk.last().unwrap_or(&1) * size);
        let mut abreast: Dims = self.chunk.iter().map(|_| 1).collect();
        if let Some(last) = abreast.last_mut() {
            *last = (LINE_BYTES / row_bytes).min(BAND_BYTES / chunk_bytes).max(1);
        }
        let mut bands = area.in_chunks(self.chunk).divide(&abreast);
        let bands_a_job = JOB_BYTES.div_ceil(chunk_bytes * grid::volume(&abreast)) as usize;
        let jobs = std::iter::from_fn(|| Some(bands.by_ref().take(bands_a_job).collect()));
        pool::for_each(width, jobs.take_while(|job: &Vec<Region>| !job.is_empty()), |job| {
            let mut encoded = Vec::new();
            pool::compute(|| {
                job.iter().try_for_each(|band| {
                    let chunks = self.cut(band, row_bytes as usize);
                    band.indices().zip(chunks).try_for_each(|(index, bytes)| {
                        encoded.push((index, encode(&bytes)?));
                        Ok(())
                    })
                })
            })?;
            encoded.into_iter().try_for_each(|(index, bytes)| deliver(index, bytes))
        })
    }

    /// The chunks of a band, which lie side by side along the last dimension.
    fn cut(&self, band: &Region, row_bytes: usize) -> Vec<Vec<u8>> {
        let whole: Region =
            band.ranges().zip(self.chunk).map(|(range, len)| range.start * len..range.end * len).collect();
        let count = band.cells() as usize;
        if count == 1 {
            return vec![self.padded(&whole)];
        }
        let chunk_bytes = grid::volume(self.chunk) as usize * self.padding.len();
        let mut chunks: Vec<Vec<u8>> = (0..count).map(|_| Vec::with_capacity(chunk_bytes)).collect();
        // A slice at a time, so that it is dealt out from the fastest cache.
        for slice in whole.divide(&grid::shrink_leading(&whole.shape, 8 << 10)) {
            let rows = self.padded(&slice);
            match row_bytes {
                2 => deal::<2>(&rows, &mut chunks),
                4 => deal::<4>(&rows, &mut chunks),
                8 => deal::<8>(&rows, &mut chunks),
                16 => deal::<16>(&rows, &mut chunks),
                32 => deal::<32>(&rows, &mut chunks),
                _ => rows.chunks(row_bytes).zip((0..count).cycle()).for_each(|(row, at)| chunks[at].extend(row)),
            }
        }
        chunks
    }

    fn padded(&self, wanted: &Region) -> Vec<u8> {
        let (held, len) = (wanted.intersect(self.frame), wanted.cells() as usize);
        let mut bytes = if held == *wanted { vec![0; len * self.padding.len()] } else { self.padding.repeat(len) };
        if !held.is_empty() {
            let cells = Cells::plain(self.cells.bytes(), self.padding.len());
            cells.copy_to(&self.frame.walk_to(&held), &mut bytes, &wanted.walk_to(&held), &held.shape);
        }
        bytes
    }
}

/// Deals out runs of `N` bytes to the chunks in turn.
fn deal<const N: usize>(rows: &[u8], chunks: &mut [Vec<u8>]) {
    let (runs, count) = (rows.as_chunks::<N>().0, chunks.len());
    for (at, chunk) in chunks.iter_mut().enumerate() {
        let filled = chunk.len();
        chunk.resize(filled + rows.len() / count, 0);
        let places = chunk[filled..].as_chunks_mut::<N>().0;
        places.iter_mut().zip(runs.chunks_exact(count)).for_each(|(place, row)| *place = row[at]);
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use proptest::prelude::*;

    use super::*;
    use crate::values::DType;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn each_chunk_holds_its_cells_and_padding(dims in prop::collection::vec((0..3u64, 1..20u64, 1..9u64), 0..4)) {
            let chunk: Dims = dims.iter().map(|dim| dim.2).collect();
            let frame: Region = dims.iter().map(|&(skip, len, chunk)| skip * chunk..skip * chunk + len).collect();
            let cells = Array::from_cells(DType::U16, &(0..frame.cells() as u16).collect::<Vec<_>>());
            let got = Mutex::new(Vec::new());
            let cutter = Cutter { frame: &frame, cells: &cells, chunk: &chunk, padding: &[255, 255] };
            let keep = |index, bytes| {
                got.lock().push((index, bytes));
                Ok(())
            };
            cutter.run(&frame, 1, |bytes| Ok(bytes.to_vec()), keep).unwrap();

            let cell = |index: Dims| {
                let cell = Region { start: index, shape: chunk.iter().map(|_| 1).collect() };
                if cell.intersect(&frame).is_empty() { u16::MAX } else { frame.walk_to(&cell).first as u16 }
            };
            let bytes = |index: &Dims| Region::chunk(index, &chunk).indices().map(cell).flat_map(u16::to_le_bytes).collect();
            let want: Vec<(Dims, Vec<u8>)> = frame.in_chunks(&chunk).indices().map(|index| (index.clone(), bytes(&index))).collect();
            prop_assert_eq!(got.into_inner(), want);
        }
    }
}
