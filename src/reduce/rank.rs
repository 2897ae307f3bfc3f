//! Finds the values of given ranks in each pixel's history, exactly and without sorting.
//!
//! Stored bits become integer keys in the same order. A bisection then counts the keys above a guess, for a cache line
//! of pixels at once. It has no branches, and takes one pass for each bit in which a pixel's values differ.

use std::collections::BTreeSet;
use std::ops::{Add, BitAnd, BitXor};

use bytemuck::Pod;

use super::Stored;
use super::strip::Strips;
use crate::values::{Array, Scalar, vectorised};

/// A strip's keys take this much for each step.
pub(super) const ROW_BYTES: usize = 64;

/// The two stored values around a percentile, and how far it lies from the first towards the second.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bracket {
    pub values: [f64; 2],
    pub fraction: f64,
}

impl Bracket {
    pub const NONE: Self = Self { values: [f64::NAN; 2], fraction: 0.0 };
}

trait Key: Pod + Ord + From<bool> + Into<i64> + Add<Output = Self> + BitAnd<Output = Self> + BitXor<Output = Self> {
    const MIN: Self;
    const MAX: Self;
    /// All ones for a negative key, else 0.
    fn sign(self) -> Self;
    /// One more, unless it is the greatest.
    fn successor(self) -> Self;
    fn wrapped_successor(self) -> Self;
    /// Halfway, rounded down.
    fn between(self, other: Self) -> Self;
}

macro_rules! keys {
    ($($type:ty),*) => {$(
        impl Key for $type {
            const MIN: Self = Self::MIN;
            const MAX: Self = Self::MAX;
            #[inline(always)]
            fn sign(self) -> Self { self >> (Self::BITS - 1) }
            fn successor(self) -> Self { self.saturating_add(1) }
            #[inline(always)]
            fn wrapped_successor(self) -> Self { self.wrapping_add(1) }
            fn between(self, other: Self) -> Self { (self & other) + ((self ^ other) >> 1) }
        }
    )*};
}
keys!(i8, i16, i32, i64);

/// Maps stored bits to keys, and keys back to stored bits.
struct Order<K> {
    flip: K,
    flip_negative: K,
    /// The keys of a float's infinities. Those beyond are NaN.
    infinities: Option<[K; 2]>,
    /// The keys that mean "missing", each once.
    masks: BTreeSet<K>,
}

impl<K: Key> Order<K> {
    fn of(stored: &Stored) -> Self {
        let (dtype, zero) = (stored.dtype, K::zeroed());
        let signed = dtype.is_float() || dtype.with_sign(true) != dtype;
        let bare = Self {
            flip: if signed { zero } else { K::MIN },
            flip_negative: if dtype.is_float() { K::MAX } else { zero },
            infinities: None,
            masks: BTreeSet::new(),
        };
        let key = |scalar: Scalar| bare.map(bytemuck::pod_read_unaligned(&scalar.to_bytes(dtype)));
        let masks_zero = dtype.is_float() && stored.masks.iter().any(|&mask| dtype.to_f64(mask) == 0.0);
        let zeros = [0.0, -0.0].into_iter().filter(|_| masks_zero).map(|zero| dtype.float(zero));
        Self {
            infinities: dtype.is_float().then(|| [f64::NEG_INFINITY, f64::INFINITY].map(|end| key(dtype.float(end)))),
            masks: stored.masks.iter().copied().chain(zeros).map(key).collect(),
            ..bare
        }
    }

    #[inline(always)]
    fn map(&self, bits: K) -> K {
        bits ^ self.flip ^ (bits.sign() & self.flip_negative)
    }

    /// Turns stored bits into keys, with the greatest key for a missing value. Gives each lane's count of values.
    fn make_keys<const LANES: usize>(&self, rows: &mut [[K; LANES]]) -> [u64; LANES] {
        let mut counts = [rows.len() as u64; LANES];
        let mut discount = |missing: [u64; LANES]| counts.iter_mut().zip(missing).for_each(|(count, n)| *count -= n);
        if self.flip != self.flip_negative {
            rewrite(rows, |bits| self.map(bits));
        }
        if let Some([low, high]) = self.infinities {
            rewrite(rows, move |key| if key < low || key > high { K::MAX } else { key });
            discount(count(rows, |_, key| key == K::MAX));
        }
        // The greatest key first, while it is still told from those that the other masks become.
        for &mask in self.masks.iter().rev() {
            let missing = count(rows, move |_, key| key == mask);
            if missing != [0; LANES] {
                rewrite(rows, move |key| if key == mask { K::MAX } else { key });
                discount(missing);
            }
        }
        counts
    }
}

fn rewrite<K: Key, const LANES: usize>(rows: &mut [[K; LANES]], change: impl Fn(K) -> K) {
    vectorised(
        #[inline(always)]
        || rows.as_flattened_mut().iter_mut().for_each(|key| *key = change(*key)),
    );
}

/// Fills `brackets` for the pixels from `first` on. `quantile` is between 0 and 1.
pub(super) fn find(
    brackets: &mut [Bracket],
    first: usize,
    quantile: f64,
    block: &Array,
    strips: Strips,
    stored: &Stored,
) {
    let search = Search { first, quantile, block, strips, stored };
    match stored.dtype.size() {
        1 => search.run::<i8, ROW_BYTES>(brackets),
        2 => search.run::<i16, { ROW_BYTES / 2 }>(brackets),
        4 => search.run::<i32, { ROW_BYTES / 4 }>(brackets),
        _ => search.run::<i64, { ROW_BYTES / 8 }>(brackets),
    }
}

struct Search<'a> {
    first: usize,
    quantile: f64,
    block: &'a Array,
    strips: Strips<'a>,
    stored: &'a Stored,
}

impl Search<'_> {
    fn run<K: Key, const LANES: usize>(&self, brackets: &mut [Bracket]) {
        let order = Order::<K>::of(self.stored);
        let number = |key: K| self.stored.dtype.to_f64(Scalar::from_bytes(bytemuck::bytes_of(&order.map(key)), false));
        let (cells, mut rows) =
            (bytemuck::cast_slice(self.block.bytes()), vec![[K::MIN; LANES]; self.strips.steps.len()]);
        for (at, brackets) in brackets.chunks_mut(LANES).enumerate() {
            let mut places = rows.iter_mut();
            self.strips
                .walk(cells, self.first + at * LANES, |row| places.next().into_iter().for_each(|place| *place = *row));
            let counts = order.make_keys(&mut rows);
            // numpy's position, counted from the other end where unpacking reverses the order.
            let places = counts.map(|count| {
                let last = count.saturating_sub(1);
                let position = last as f64 * self.quantile;
                let ranks = [position as u64, (position as u64 + 1).min(last)];
                (if self.stored.descends() { ranks.map(|rank| last - rank) } else { ranks }, position.fract())
            });
            let ranks = places.map(|([a, b], _)| a.min(b));
            let (found, next) = select(&rows, &ranks);
            for (lane, bracket) in brackets.iter_mut().enumerate().filter(|(lane, _)| counts[*lane] > 0) {
                let (wanted, fraction) = places[lane];
                let values = wanted.map(|rank| number(if rank == ranks[lane] { found[lane] } else { next[lane] }));
                *bracket = Bracket { values, fraction };
            }
        }
    }
}

/// Each lane's key of the given rank, and its key of the rank after.
fn select<K: Key, const LANES: usize>(rows: &[[K; LANES]], ranks: &[u64; LANES]) -> ([K; LANES], [K; LANES]) {
    let mut low = fold(rows, K::MAX, |_, least, key| least.min(key));
    // One past the greatest key that cannot be a missing value: the answer, or the way to it.
    let mut high = fold(rows, K::MIN, |_, most, key| most.max(key.wrapped_successor()));
    let up_to =
        |guesses: [K; LANES]| count(rows, move |lane, key| key > guesses[lane]).map(|above| rows.len() as u64 - above);
    let mut rounds = 12;
    loop {
        for _ in 0..rounds {
            if (0..LANES).all(|lane| low[lane] >= high[lane]) {
                break;
            }
            let guesses = std::array::from_fn(|lane| low[lane].between(high[lane].max(low[lane])));
            for (lane, count) in up_to(guesses).into_iter().enumerate() {
                if count > ranks[lane] {
                    high[lane] = guesses[lane];
                } else {
                    low[lane] = guesses[lane].successor();
                }
            }
        }
        // Wide keys lie far apart, so the next one up is the answer long before the bounds meet.
        low = least_from(rows, low);
        let counts = up_to(low);
        if (0..LANES).all(|lane| counts[lane] > ranks[lane]) {
            let next = least_from(rows, low.map(K::successor));
            return (
                low,
                std::array::from_fn(|lane| if counts[lane] > ranks[lane] + 1 { low[lane] } else { next[lane] }),
            );
        }
        rounds = 4;
    }
}

/// How many keys of each lane pass `test(lane, key)`.
fn count<K: Key, const LANES: usize>(rows: &[[K; LANES]], test: impl Fn(usize, K) -> bool + Copy) -> [u64; LANES] {
    let mut totals = [0; LANES];
    // Counters are as narrow as keys, so they are emptied before they can overflow.
    for batch in rows.chunks(K::MAX.into() as usize) {
        let counted = fold(batch, K::zeroed(), move |lane, count, key| count + test(lane, key).into());
        totals.iter_mut().zip(counted).for_each(|(total, count)| *total += count.into() as u64);
    }
    totals
}

fn least_from<K: Key, const LANES: usize>(rows: &[[K; LANES]], from: [K; LANES]) -> [K; LANES] {
    fold(rows, K::MAX, move |lane, least, key| least.min(if key < from[lane] { K::MAX } else { key }))
}

/// Folds each lane by `step(lane, so_far, key)`.
fn fold<K: Key, const LANES: usize>(rows: &[[K; LANES]], start: K, step: impl Fn(usize, K, K) -> K) -> [K; LANES] {
    vectorised(
        #[inline(always)]
        move || {
            let step = step;
            let mut folded = [start; LANES];
            for row in rows {
                // Left alone, the compiler vectorises across the rows instead of the lanes, at a fifth of the speed.
                std::hint::black_box(());
                for lane in 0..LANES {
                    folded[lane] = step(lane, folded[lane], row[lane]);
                }
            }
            folded
        },
    )
}
