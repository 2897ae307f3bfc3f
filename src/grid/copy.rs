//! The one routine that moves a box of cells between buffers.
//!
//! It undoes byte shuffling and big-endian order on the way, so a pixel is picked without touching the rest of a chunk.

use std::marker::PhantomData;

use smallvec::SmallVec;

use super::Dims;

const SQUARE: usize = 8;

/// Where a box's cells lie in a buffer, counted in cells. A stride of 0 repeats a cell.
#[derive(Debug, Clone)]
pub(crate) struct Walk {
    pub first: u64,
    pub strides: Dims,
}

/// A buffer to copy from.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a> {
    pub bytes: &'a [u8],
    pub size: usize,
    /// Byte `k` of every cell is stored together, in plane `k`.
    pub shuffled: bool,
    /// The bytes of each cell must be reversed.
    pub swapped: bool,
}

impl<'a> Cells<'a> {
    pub fn plain(bytes: &'a [u8], size: usize) -> Self {
        Self { bytes, size, shuffled: false, swapped: false }
    }

    /// Copies a box into a buffer that no other thread has.
    pub fn copy_to(self, from: &Walk, buffer: &mut [u8], to: &Walk, shape: &[u64]) {
        // SAFETY: the buffer is borrowed exclusively, and this is the only copy into it.
        unsafe { copy(self, from, &Target::new(buffer), to, shape) }
    }
}

/// A buffer that several threads fill at once, each its own cells.
pub(crate) struct Target<'a> {
    start: *mut u8,
    len: usize,
    buffer: PhantomData<&'a mut [u8]>,
}

// SAFETY: the only access is through `copy`, whose callers keep to separate cells.
unsafe impl Sync for Target<'_> {}
// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for Target<'_> {}

impl<'a> Target<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { start: buffer.as_mut_ptr(), len: buffer.len(), buffer: PhantomData }
    }

    #[expect(clippy::mut_from_ref, reason = "callers keep to separate bytes")]
    #[inline]
    unsafe fn bytes(&self, at: usize, len: usize) -> &mut [u8] {
        assert!(at <= self.len && len <= self.len - at);
        // SAFETY: in bounds as just checked, and not shared by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(at), len) }
    }
}

/// One loop of a copy: how many cells, and the step in each buffer.
#[derive(Clone, Copy)]
struct Loop {
    count: usize,
    from: usize,
    to: usize,
}

/// Copies a box of `shape`.
///
/// # Safety
/// No other thread may copy to the same cells of `target` at the same time.
pub(crate) unsafe fn copy(cells: Cells, from: &Walk, target: &Target, to: &Walk, shape: &[u64]) {
    if shape.contains(&0) {
        return;
    }
    let mut loops: SmallVec<[Loop; 4]> = SmallVec::new();
    for (dim, &count) in shape.iter().enumerate().filter(|(_, count)| **count > 1) {
        let next = Loop { count: count as usize, from: from.strides[dim] as usize, to: to.strides[dim] as usize };
        match loops.last_mut() {
            Some(last) if last.from == next.from * next.count && last.to == next.to * next.count => {
                *last = Loop { count: last.count * next.count, ..next };
            }
            _ => loops.push(next),
        }
    }
    // The innermost loop writes neighbouring cells; where none does, it writes one.
    let contiguous = loops.iter().position(|each| each.to == 1);
    let run = contiguous.map_or(Loop { count: 1, from: 1, to: 1 }, |at| loops.remove(at));
    // Next comes a loop that reads neighbouring cells, if there is one, so that a transpose can work in squares.
    let reading = loops.iter().position(|each| each.from == 1).or(loops.len().checked_sub(1));
    let rows = reading.map_or(Loop { count: 1, from: 0, to: 0 }, |at| loops.remove(at));
    let plane: unsafe fn(Cells, usize, &Target, usize, Loop, Loop) = match cells.size {
        1 => copy_plane::<1>,
        2 => copy_plane::<2>,
        4 => copy_plane::<4>,
        8 => copy_plane::<8>,
        _ => copy_plane_of_any_size,
    };
    // SAFETY: passed on from the caller.
    nest(&loops, from.first as usize, to.first as usize, &mut |from, to| unsafe {
        plane(cells, from, target, to, rows, run);
    });
}

fn nest(loops: &[Loop], from: usize, to: usize, body: &mut impl FnMut(usize, usize)) {
    match loops.split_first() {
        None => body(from, to),
        Some((outer, inner)) => {
            (0..outer.count).for_each(|i| nest(inner, from + i * outer.from, to + i * outer.to, body))
        }
    }
}

unsafe fn copy_plane<const N: usize>(cells: Cells, from: usize, target: &Target, to: usize, rows: Loop, run: Loop) {
    let whole = cells.bytes.as_chunks::<N>().0;
    let planes: [&[u8]; N] = std::array::from_fn(|k| &cells.bytes[k * whole.len()..][..whole.len()]);
    let mut squared = 0;
    if !cells.shuffled && !cells.swapped && rows.from == 1 && run.count >= SQUARE {
        squared = rows.count / SQUARE * SQUARE;
        for row in (0..squared).step_by(SQUARE) {
            // SAFETY: passed on from the caller of `copy`. The rows are distinct, so they do not overlap.
            let out = std::array::from_fn(|i| {
                unsafe { target.bytes((to + (row + i) * rows.to) * N, run.count * N) }.as_chunks_mut::<N>().0
            });
            transpose(&whole[from + row..], run.from, out);
        }
    }
    for row in squared..rows.count {
        let from = from + row * rows.from;
        // SAFETY: passed on from the caller of `copy`.
        let out = unsafe { target.bytes((to + row * rows.to) * N, run.count * N) }.as_chunks_mut::<N>().0;
        match (cells.shuffled, run.from) {
            (false, 1) => out.copy_from_slice(&whole[from..][..out.len()]),
            (false, step) => out.iter_mut().enumerate().for_each(|(i, cell)| *cell = whole[from + i * step]),
            (true, 1) => interleave(&planes, from, out),
            (true, step) => {
                out.iter_mut()
                    .enumerate()
                    .for_each(|(i, cell)| (0..N).for_each(|k| cell[k] = planes[k][from + i * step]));
            }
        }
        if cells.swapped {
            out.iter_mut().for_each(|cell| cell.reverse());
        }
    }
}

/// Fills rows from columns that are `step` apart, a square at a time, which reads each cache line once.
fn transpose<const N: usize>(cells: &[[u8; N]], step: usize, mut out: [&mut [[u8; N]]; SQUARE]) {
    let len = out[0].len();
    // The last square overlaps the one before it, instead of being ragged.
    for start in (0..len).step_by(SQUARE).map(|start| start.min(len - SQUARE)) {
        let mut square = [[[0; N]; SQUARE]; SQUARE];
        for (i, column) in square.iter_mut().enumerate() {
            column.copy_from_slice(&cells[(start + i) * step..][..SQUARE]);
        }
        if N == 2 {
            // The compiler finds no vector form of this, and most archives have cells of two bytes.
            let columns = square.each_ref().map(|column| bytemuck::pod_read_unaligned(column.as_flattened()));
            for (out, row) in out.iter_mut().zip(wide::u16x8::transpose(columns)) {
                out[start..][..SQUARE].as_flattened_mut().copy_from_slice(bytemuck::bytes_of(&row));
            }
            continue;
        }
        for (row, out) in out.iter_mut().enumerate() {
            for (cell, column) in out[start..][..SQUARE].iter_mut().zip(&square) {
                *cell = column[row];
            }
        }
    }
}

/// Each width has the form of loop that compiles to vector instructions.
#[inline]
fn interleave<const N: usize>(planes: &[&[u8]; N], from: usize, out: &mut [[u8; N]]) {
    let mut planes = *planes;
    planes.iter_mut().for_each(|plane| *plane = &plane[from..][..out.len()]);
    for (i, cell) in out.iter_mut().enumerate() {
        match N {
            4 => {
                cell.copy_from_slice(&(0..N).fold(0, |word, k| word | u32::from(planes[k][i]) << (8 * k)).to_le_bytes())
            }
            8 => {
                cell.copy_from_slice(&(0..N).fold(0, |word, k| word | u64::from(planes[k][i]) << (8 * k)).to_le_bytes())
            }
            _ => (0..N).for_each(|k| cell[k] = planes[k][i]),
        }
    }
}

unsafe fn copy_plane_of_any_size(cells: Cells, from: usize, target: &Target, to: usize, rows: Loop, run: Loop) {
    let (cell_step, byte_step) = if cells.shuffled { (1, cells.bytes.len() / cells.size) } else { (cells.size, 1) };
    nest(&[rows, run], from, to, &mut |from, to| {
        // SAFETY: passed on from the caller of `copy`.
        let cell = unsafe { target.bytes(to * cells.size, cells.size) };
        cell.iter_mut().enumerate().for_each(|(k, byte)| *byte = cells.bytes[from * cell_step + k * byte_step]);
        if cells.swapped {
            cell.reverse();
        }
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::grid::{Region, dot, strides};

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_copy_equals_moving_each_byte_alone(
            dims in prop::collection::vec((0..3u64, 1..20u64, 0..3u64), 0..4),
            size in prop::sample::select(vec![1usize, 2, 3, 4, 8]),
            shuffled: bool,
            swapped: bool,
        ) {
            let outer: Region = dims.iter().map(|&(before, len, after)| 0..before + len + after).collect();
            let inner: Region = dims.iter().map(|&(before, len, _)| before..before + len).collect();
            let count = outer.cells() as usize;
            let bytes: Vec<u8> = (0..count * size).map(|i| (i * 7 + i / 251) as u8).collect();
            let mut got = vec![0; inner.cells() as usize * size];
            let cells = Cells { bytes: &bytes, size, shuffled, swapped };
            cells.copy_to(&outer.walk_to(&inner), &mut got, &inner.walk_to(&inner), &inner.shape);

            let byte = |cell: usize, k: usize| {
                let k = if swapped { size - 1 - k } else { k };
                bytes[if shuffled { k * count + cell } else { cell * size + k }]
            };
            let positions = inner.indices().map(|index| dot(&index, &strides(&outer.shape)) as usize);
            let want: Vec<u8> = positions.flat_map(|cell| (0..size).map(move |k| byte(cell, k))).collect();
            prop_assert_eq!(got, want);
        }
    }
}
