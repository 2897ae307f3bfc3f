//! Short texts of one size, from which long replies are put together.
//!
//! Spelling many values first and joining them afterwards is twice as fast as appending each, where every load waits
//! to learn the address of the store before it.

use super::Number;

/// Up to 32 bytes, which hold any number or date with its separators.
#[derive(Clone, Copy, Default)]
pub(crate) struct Word {
    text: [u8; Self::MOST_BYTES],
    len: usize,
}

impl Word {
    const MOST_BYTES: usize = 32;

    /// Panics if the text is too long.
    #[inline]
    pub fn of(text: &[u8]) -> Self {
        let mut word = Self { len: text.len(), ..Self::default() };
        word.text[..text.len()].copy_from_slice(text);
        word
    }

    /// A text of any length.
    pub fn all(text: &[u8]) -> impl Iterator<Item = Self> {
        text.chunks(Self::MOST_BYTES).map(Self::of)
    }

    /// The first `len` bytes of `text`. Where more follow, they make it a copy of known length, which needs no call.
    #[inline]
    pub fn start_of(text: &[u8], len: usize) -> Self {
        text.first_chunk().map_or_else(|| Self::of(&text[..len]), |&text| Self { text, len })
    }

    /// The shortest form that reads back exactly, with no fraction for a whole number. NaN and the infinities, which
    /// JSON lacks, are `missing`.
    #[inline]
    pub fn float<F: Number + zmij::Float>(value: F, missing: &[u8]) -> Self {
        let (wide, whole) = (value.as_f64(), value.as_f64() as i32);
        if f64::from(whole) == wide {
            Self::integer(whole)
        } else if wide.is_finite() {
            Self::of(zmij::Buffer::new().format_finite(value).as_bytes())
        } else {
            Self::of(missing)
        }
    }

    #[inline]
    pub fn integer(value: impl itoa::Integer) -> Self {
        Self::of(itoa::Buffer::new().format(value).as_bytes())
    }

    #[inline]
    pub fn between(mut self, [before, after]: [Option<u8>; 2]) -> Self {
        if let Some(byte) = before {
            self.text.copy_within(..Self::MOST_BYTES - 1, 1);
            (self.text[0], self.len) = (byte, self.len + 1);
        }
        if let Some(byte) = after {
            self.text[self.len] = byte;
            self.len += 1;
        }
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.text[..self.len]
    }

    /// Appends the words to `out`.
    pub fn join(words: &[Self], out: &mut Vec<u8>) {
        let (start, total) = (out.len(), words.iter().map(|word| word.len).sum::<usize>());
        out.resize(start + total + Self::MOST_BYTES, 0);
        let room = &mut out[start..];
        words.iter().fold(0, |at, word| {
            room[at..at + Self::MOST_BYTES].copy_from_slice(&word.text);
            at + word.len
        });
        out.truncate(start + total);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_join_without_their_padding() {
        let mut words = [7.0, -0.25, f64::NAN, -f64::MIN_POSITIVE]
            .map(|value| Word::float(value, b"null"))
            .map(|word| word.between([Some(b' '), Some(b',')]))
            .to_vec();
        words.extend(Word::all(&[b'x'; 70]).chain([Word::start_of(&[b'y'; 40], 2), Word::start_of(b"zz", 1)]));
        let mut out = b"[".to_vec();
        Word::join(&words, &mut out);
        assert_eq!(out, format!("[ 7, -0.25, null, -2.2250738585072014e-308,{}yyz", "x".repeat(70)).as_bytes());
    }
}
