//! Serves a parser's many small reads from a few large ones.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::pool;
use crate::source::{Source, WHOLE_FILE};

const MAX_HELD_BYTES: u64 = 16 << 20;
const MAX_READ_BYTES: usize = 256 << 20;

pub(super) struct BlockReader {
    source: Arc<Source>,
    len: u64,
    block_bytes: u64,
    blocks: Mutex<HashMap<u64, Bytes>>,
    failure: Mutex<Option<Error>>,
    overrun: AtomicBool,
}

impl BlockReader {
    pub fn new(source: Arc<Source>) -> Result<Self> {
        let (len, block_bytes) =
            (source.locate(0, WHOLE_FILE)?.end, if source.is_remote() { 32 << 10 } else { 8 << 10 });
        Ok(Self {
            source,
            len,
            block_bytes,
            blocks: Mutex::default(),
            failure: Mutex::default(),
            overrun: AtomicBool::new(false),
        })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the file is at least that long.
    pub fn reaches(&self, end: u64) -> bool {
        self.overrun.fetch_or(end > self.len, Ordering::Relaxed);
        end <= self.len
    }

    /// Whether anything was looked for past the end.
    pub fn was_overrun(&self) -> bool {
        self.overrun.load(Ordering::Relaxed)
    }

    /// The first read of the file itself that failed.
    pub fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        self.source.read("", range).inspect_err(|error| {
            self.failure.lock().get_or_insert_with(|| error.clone());
        })
    }

    fn block(&self, number: u64) -> Result<Bytes> {
        if let Some(block) = self.blocks.lock().get(&number) {
            return Ok(block.clone());
        }
        let block = self.fetch(number * self.block_bytes..self.len.min((number + 1) * self.block_bytes))?;
        let mut blocks = self.blocks.lock();
        if blocks.len() as u64 * self.block_bytes > MAX_HELD_BYTES {
            blocks.clear();
        }
        blocks.insert(number, block.clone());
        Ok(block)
    }

    fn checked(&self, offset: u64, len: usize) -> Result<Range<u64>> {
        let end = offset.checked_add(len as u64).filter(|&end| self.reaches(end) && len <= MAX_READ_BYTES);
        Ok(offset..end.ok_or_else(|| Error::data("it is cut short or damaged"))?)
    }

    pub fn read(&self, offset: u64, len: usize) -> Result<Bytes> {
        let range = self.checked(offset, len)?;
        let (first, skip) = (offset / self.block_bytes, (offset % self.block_bytes) as usize);
        match (skip + len).div_ceil(self.block_bytes as usize) {
            _ if len == 0 => Ok(Bytes::new()),
            1 => Ok(self.block(first)?.slice(skip..skip + len)),
            2 => Ok([&self.block(first)?[skip..], &self.block(first + 1)?[..skip + len - self.block_bytes as usize]]
                .concat()
                .into()),
            _ => self.fetch(range),
        }
    }

    /// Structures of up to `len` bytes that lie scattered between data. Remote ones are fetched at once, with no margin.
    pub fn read_scattered(&self, offsets: &[u64], len: usize) -> Result<Vec<Bytes>> {
        pool::map(if self.source.is_remote() { pool::WAITING_THREADS } else { 1 }, offsets, |&offset| {
            let len = len.min(self.len.saturating_sub(offset) as usize);
            let held = self.blocks.lock().contains_key(&(offset / self.block_bytes));
            if held { self.read(offset, len) } else { self.fetch(self.checked(offset, len)?) }
        })
    }
}
