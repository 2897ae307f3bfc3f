//! The compression of a tile's strips, which are runs of cells in time order.
//!
//! Cells become differences of order 0, 1 or 2, taken of their bits so that floats stay exact, and are split into byte
//! planes. Each plane drops its zero words and goes into a zstd frame of its own, since each has its own statistics.
//! Nights, dry days and high bytes are long runs of zeros, which a bitmap removes in a fraction of the time that zstd
//! would take to find them.

use std::iter::zip;

use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, compress_bound};

use super::shuffle;
use crate::pool::Spares;
use crate::values::{Array, DType, vectorised};

/// One bit of the bitmap stands for a word, and one byte for a group.
type Word = [u8; 4];
type Group = [Word; 8];
/// For each byte of a bitmap, how many words are kept before each of its eight, and in all.
static PLACES: [[u8; 9]; 256] = {
    let (mut places, mut at) = ([[0; 9]; 256], 0);
    while at < 256 * 9 {
        places[at / 9][at % 9] = ((at / 9) % (1 << (at % 9))).count_ones() as u8;
        at += 1;
    }
    places
};
/// The order of differences is chosen by trying each on this many cells.
const TRIAL_CELLS: usize = 4096;

#[derive(Default)]
pub(crate) struct StripCodec {
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
    planes: Vec<u8>,
    squeezed: Vec<u8>,
    frame: Vec<u8>,
}

pub(crate) fn with_strip_codec<T>(work: impl FnOnce(&mut StripCodec) -> T) -> T {
    static IDLE: Spares<StripCodec> = Spares::new();
    IDLE.with(StripCodec::default, work)
}

macro_rules! by_width {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

impl StripCodec {
    /// Makes room for a strip, and gives the length of a plane: a whole number of groups.
    fn prepare(&mut self, cells: usize, size: usize) -> usize {
        let len = cells.next_multiple_of(size_of::<Group>());
        self.planes.resize(len * size, 0);
        self.squeezed.resize((len + len / size_of::<Group>()) * size + size_of::<Group>(), 0);
        len
    }

    /// The order of differences that suits cells like these.
    pub fn best_order(&mut self, cells: &[u8], size: usize) -> u8 {
        let trial = &cells[..cells.len().min(TRIAL_CELLS * size)];
        (0..=2).min_by_key(|&order| self.pack(trial, size, order).map(|strip| strip.len())).unwrap_or(0)
    }

    /// The strip of some aligned cells of `size` bytes.
    pub fn pack(&mut self, cells: &[u8], size: usize, order: u8) -> Option<Vec<u8>> {
        let len = self.prepare(cells.len() / size, size);
        by_width!(size, to_planes(cells, order, &mut self.planes));
        self.compressor.set_compression_level(1).ok()?;
        // Short matches in noise save nothing, and each one restarts the search at its slowest pace.
        self.compressor.set_parameter(CParameter::MinMatch(7)).ok()?;
        self.frame.clear();
        self.frame.reserve(compress_bound(self.squeezed.len()));
        let mut out = vec![order];
        let mut ends = vec![0];
        for plane in self.planes.chunks(len) {
            let start = ends[ends.len() - 1];
            let kept = squeeze(plane, &mut self.squeezed[start..]);
            // A plane that is nearly empty is not worth the tables of a frame.
            ends.pop_if(|_| start > 0 && kept < len / 8);
            ends.push(start + kept);
        }
        for &[start, end] in ends.array_windows() {
            self.compressor.compress_to_buffer(&self.squeezed[start..end], &mut self.frame).ok()?;
            out.extend_from_slice(&self.frame);
        }
        Some(out)
    }

    /// At least `count` cells, or `None` if the bytes are not a strip of that many.
    pub fn unpack(&mut self, strip: &[u8], dtype: DType, count: usize) -> Option<Array> {
        let ((&order, frames), len) = (strip.split_first()?, self.prepare(count, dtype.size()));
        let filled = self.decompressor.decompress_to_buffer(frames, &mut self.squeezed[..]).ok()?;
        let expanded = |at: usize, plane| Some(at + expand(self.squeezed.get(at..)?, plane)?);
        self.planes.chunks_mut(len).try_fold(0, expanded).filter(|&used| used == filled)?;
        let mut cells = Array::zeroed(dtype, len);
        shuffle::undo(&self.planes, dtype.size(), cells.bytes_mut());
        by_width!(dtype.size(), sum_differences(cells.bytes_mut(), order));
        Some(cells)
    }
}

/// Writes a plane's bitmap and then its words that are not zero, and gives their length. No branch depends on a word.
fn squeeze(plane: &[u8], out: &mut [u8]) -> usize {
    let groups: &[Group] = bytemuck::cast_slice(plane);
    let (marks, kept) = out.split_at_mut(groups.len());
    let (kept, mut count): (&mut [Word], _) = (kept.as_chunks_mut().0, 0);
    for (mark, group) in zip(marks, groups) {
        *mark = !bytemuck::cast::<_, wide::i32x8>(*group).simd_eq(wide::i32x8::ZERO).to_bitmask() as u8;
        if *mark != 0 {
            let places = &PLACES[usize::from(*mark)];
            let room = &mut kept[count..][..group.len()];
            zip(group, places).for_each(|(word, &place)| room[usize::from(place) % group.len()] = *word);
            count += usize::from(places[group.len()]);
        }
    }
    groups.len() + count * size_of::<Word>()
}

/// Undoes [`squeeze`], and gives the length that it read. It looks up to a group beyond that.
fn expand(squeezed: &[u8], plane: &mut [u8]) -> Option<usize> {
    let groups: &mut [Group] = bytemuck::cast_slice_mut(plane);
    let (marks, kept) = squeezed.split_at_checked(groups.len())?;
    let (kept, mut count): (&[Word], _) = (kept.as_chunks().0, 0);
    for (&mark, group) in zip(marks, groups) {
        if mark == 0 {
            *group = Group::default();
            continue;
        }
        let (next, places): (&Group, _) = (kept.get(count..)?.first_chunk()?, &PLACES[usize::from(mark)]);
        let words: Group = std::array::from_fn(|at| next[usize::from(places[at]) % next.len()]);
        let bits = wide::i32x8::from_array([1, 2, 4, 8, 16, 32, 64, 128]);
        *group = bytemuck::cast(
            bytemuck::cast::<_, wide::i32x8>(words) & (wide::i32x8::splat(mark.into()) & bits).simd_eq(bits),
        );
        count += usize::from(places[next.len()]);
    }
    Some(marks.len() + count * size_of::<Word>())
}

/// The bits of a cell, in wrapping arithmetic. Zigzag coding keeps small differences small.
trait Bits: bytemuck::Pod {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn zigzag(self) -> Self;
    fn unzigzag(self) -> Self;
    fn byte(self, number: usize) -> u8;
}

macro_rules! bits {
    ($($bits:ty),*) => {$(
        impl Bits for $bits {
            #[inline]
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline]
            fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
            #[inline]
            fn zigzag(self) -> Self { self << 1 ^ (self >> (Self::BITS - 1)).wrapping_neg() }
            #[inline]
            fn unzigzag(self) -> Self { self >> 1 ^ (self & 1).wrapping_neg() }
            #[inline]
            fn byte(self, number: usize) -> u8 { (self >> (8 * number)) as u8 }
        }
    )*};
}
bits!(u8, u16, u32, u64);

fn to_planes<B: Bits>(cells: &[u8], order: u8, planes: &mut [u8]) {
    let cells: &[B] = bytemuck::cast_slice(cells);
    match order {
        0 => split(cells, planes, |_, _, now| now),
        1 => split(cells, planes, |_, last, now| now.minus(last)),
        _ => split(cells, planes, |earlier, last, now| now.minus(last).minus(last.minus(earlier))),
    }
}

/// The cells before the first count as zero.
fn split<B: Bits>(cells: &[B], planes: &mut [u8], difference: impl Fn(B, B, B) -> B + Copy) {
    let cell = |at: usize| cells.get(at).copied().unwrap_or(B::zeroed());
    let start = [difference(B::zeroed(), B::zeroed(), cell(0)), difference(B::zeroed(), cell(0), cell(1))];
    let from = |at: usize| cells.get(at..).unwrap_or_default();
    for (number, plane) in planes.chunks_mut(planes.len() / size_of::<B>()).enumerate() {
        zip(&mut *plane, start).for_each(|(out, step)| *out = step.zigzag().byte(number));
        let places = zip(&mut plane[2..], zip(cells, zip(from(1), from(2))));
        vectorised(move || {
            places.for_each(move |(out, (&earlier, (&last, &now)))| {
                *out = difference(earlier, last, now).zigzag().byte(number)
            })
        });
        plane[cells.len()..].fill(0);
    }
}

fn sum_differences<B: Bits>(cells: &mut [u8], order: u8) {
    let cells: &mut [B] = bytemuck::cast_slice_mut(cells);
    cells.iter_mut().for_each(|cell| *cell = cell.unzigzag());
    let (mut slope, mut sum) = (B::zeroed(), B::zeroed());
    match order {
        0 => {}
        1 => cells.iter_mut().for_each(|cell| {
            sum = sum.plus(*cell);
            *cell = sum;
        }),
        _ => cells.iter_mut().for_each(|cell| {
            slope = slope.plus(*cell);
            sum = sum.plus(slope);
            *cell = sum;
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_order_keeps_every_bit(
            runs in prop::collection::vec((prop_oneof![Just(0u8), any::<u8>()], prop_oneof![Just(1usize), 1..90usize]), 8..60),
            dtype in prop::sample::select(vec![DType::U8, DType::I16, DType::F32, DType::F64]),
            order in 0..=2u8,
        ) {
            let bytes: Vec<u8> = runs.into_iter().flat_map(|(byte, len)| vec![byte; len]).collect();
            let mut cells = Array::zeroed(dtype, bytes.len() / dtype.size());
            let len = cells.bytes().len();
            cells.bytes_mut().copy_from_slice(&bytes[..len]);
            let mut codec = StripCodec::default();
            let strip = codec.pack(cells.bytes(), dtype.size(), order).unwrap();
            let unpacked = codec.unpack(&strip, dtype, cells.len()).unwrap();
            prop_assert_eq!(&unpacked.bytes()[..len], cells.bytes());
            prop_assert!(codec.unpack(&strip[..strip.len() - 1], dtype, cells.len()).is_none());
        }
    }
}
