//! Walks a version 1 B-tree of chunks one level at a time, so that a remote file takes one round trip for each level.

use std::collections::HashSet;

use super::blocks::BlockReader;
use crate::error::{Error, Result};
use crate::grid::Dims;

/// A chunk's first cell, its address, its stored size and its filter mask.
pub(super) type Entry<'a> = (&'a [u64], u64, u64, u32);

pub(super) struct Tree<'a> {
    pub reader: &'a BlockReader,
    /// What addresses count from.
    pub base: u64,
    pub address_bytes: usize,
    pub rank: usize,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Tree<'_> {
    pub fn for_each(&self, root: u64, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        /// libhdf5's default. A node with more is read again.
        const USUAL_ENTRIES: usize = 64;
        let damaged = || Error::data("its chunk index is damaged");
        let (head_bytes, key_bytes) = (8 + 2 * self.address_bytes, 8 + 8 * (self.rank + 1));
        let entry_bytes = key_bytes + self.address_bytes;
        let (mut level, mut seen) = (vec![self.base.saturating_add(root)], HashSet::new());
        while !level.is_empty() {
            let mut below = Vec::new();
            for batch in level.chunks(1024) {
                for (&offset, mut node) in
                    batch.iter().zip(self.reader.read_scattered(batch, head_bytes + USUAL_ENTRIES * entry_bytes)?)
                {
                    let Some(&[b'T', b'R', b'E', b'E', 1, height, low, high]) =
                        node.first_chunk().filter(|_| seen.insert(offset))
                    else {
                        return Err(damaged());
                    };
                    let len = head_bytes + usize::from(u16::from_le_bytes([low, high])) * entry_bytes;
                    if node.len() < len {
                        node = self.reader.read(offset, len)?;
                    }
                    for entry in node[head_bytes..len].chunks_exact(entry_bytes) {
                        let address = number(&entry[key_bytes..]);
                        if height > 0 {
                            below.push(self.base.saturating_add(address));
                            continue;
                        }
                        let start: Dims = entry[8..].chunks_exact(8).take(self.rank).map(number).collect();
                        visit((&start, address, number(&entry[..4]), number(&entry[4..8]) as u32))?;
                    }
                }
            }
            level = below;
        }
        Ok(())
    }
}
