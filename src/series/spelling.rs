//! The loops that spell out a table's values, a batch of rows at a time.

use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::table::{Column, Spot, Table};
use crate::values::{Array, Word};

/// A piece has about this many words, and a block of them stays in the processor's fastest cache.
const PIECE_WORDS: usize = 32 << 10;
const BLOCK_WORDS: usize = 512;
/// With fewer values than this in a column, a lexicon costs more than it saves.
const LEXICON_VALUES: usize = 16 << 10;

/// The spelling of each distinct value of a 16-bit column, which is what most archives hold.
struct Lexicon {
    /// By stored value, a position in `words`.
    positions: Vec<u16>,
    words: Vec<Word>,
}

/// Spells one column, with its separators.
struct Speller {
    missing: &'static [u8],
    /// What stands before and after each value.
    separators: [Option<u8>; 2],
    lexicon: Option<Lexicon>,
}

impl Speller {
    fn new(column: &Column, missing: &'static [u8], separators: [Option<u8>; 2]) -> Self {
        let plain = Self { missing, separators, lexicon: None };
        if column.meaning.dtype.size() != 2 || column.stored.iter().map(Array::len).sum::<usize>() < LEXICON_VALUES {
            return plain;
        }
        let mut positions = vec![0; 1 << 16];
        column.stored.iter().flat_map(Array::cells::<u16>).for_each(|&stored| positions[usize::from(stored)] = 1);
        let distinct: Vec<u16> = zip(0..=u16::MAX, &positions).filter(|seen| *seen.1 == 1).map(|seen| seen.0).collect();
        zip(&distinct, 0..=u16::MAX).for_each(|(&stored, position)| positions[usize::from(stored)] = position);
        let mut words = vec![Word::default(); distinct.len()];
        plain.spell(column, &Array::from_cells(column.meaning.dtype, &distinct), 0..distinct.len(), words.iter_mut());
        Self { lexicon: Some(Lexicon { positions, words }), ..plain }
    }

    fn spell<'a>(&self, column: &Column, stored: &Array, rows: Range<usize>, out: impl Iterator<Item = &'a mut Word>) {
        if let Some(Lexicon { positions, words }) = &self.lexicon {
            let word = |&stored: &u16| words[usize::from(positions[usize::from(stored)])];
            return zip(out, &stored.cells()[rows]).for_each(|(out, stored)| *out = word(stored));
        }
        let batch = column.physical(stored, rows.clone());
        let values = batch.typed();
        for (out, row) in zip(out, 0..rows.len()) {
            *out = values.word(row, self.missing).between(self.separators);
        }
    }
}

/// Joins rows that are each like `row`, once `fill` has put in the words that differ.
fn piece(rows: Range<usize>, row: &[Word], mut fill: impl FnMut(Range<usize>, &mut [Word])) -> Bytes {
    let block_rows = BLOCK_WORDS.div_ceil(row.len()).min(rows.len());
    let (mut words, mut out) = (row.repeat(block_rows), Vec::with_capacity(14 * rows.len() * row.len()));
    for start in rows.clone().step_by(block_rows) {
        let block = start..rows.end.min(start + block_rows);
        let words = &mut words[..block.len() * row.len()];
        fill(block, words);
        Word::join(words, &mut out);
    }
    out.into()
}

/// All values of one column, each followed by a comma.
pub(crate) fn json_values(table: Arc<Table>, column: usize) -> impl Iterator<Item = Bytes> + Send {
    let speller = Speller::new(&table.columns[column], b"null", [None, Some(b',')]);
    table.batches(PIECE_WORDS).map(move |(spot, rows)| {
        let column = &table.columns[column];
        piece(rows, &[Word::default()], |rows, words| {
            speller.spell(column, &column.stored[spot], rows, words.iter_mut())
        })
    })
}

/// All rows. `around_time` gives what stands before and after the time in each row of a spot.
pub(crate) fn csv_rows(
    table: Arc<Table>,
    around_time: fn(&Spot) -> [Vec<u8>; 2],
) -> impl Iterator<Item = Bytes> + Send {
    let (mut spellers, count) = (None::<Vec<Speller>>, table.columns.len());
    table.batches(PIECE_WORDS.div_ceil(2 + 2 * count)).map(move |(spot, rows)| {
        let speller = |(column, number)| Speller::new(column, b"", [Some(b','), (number == count).then_some(b'\n')]);
        // Made with the first piece, on the thread that spells it.
        let spellers = &*spellers.get_or_insert_with(|| zip(&table.columns, 1..).map(speller).collect());
        let [before, after] = around_time(&table.spots[spot]);
        let mut row: Vec<Word> = Word::all(&before).collect();
        let time = row.len();
        row.extend([Word::default()].into_iter().chain(Word::all(&after)).chain(vec![Word::default(); count]));
        piece(rows, &row, |rows, words| {
            zip(words.chunks_exact_mut(row.len()), table.times.words(&table.steps(&rows)))
                .for_each(|(row, word)| row[time] = word);
            for ((speller, column), at) in zip(spellers, &table.columns).zip(row.len() - count..) {
                speller.spell(
                    column,
                    &column.stored[spot],
                    rows.clone(),
                    words.chunks_exact_mut(row.len()).map(|row| &mut row[at]),
                );
            }
        })
    })
}
