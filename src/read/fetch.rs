//! Brings stored bytes from a remote source in one transfer, or from the disk cache in none.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use super::gather::Gather;
use crate::cache::Tier;
use crate::codec::MAX_CHUNK_BYTES;
use crate::digest;
use crate::error::{Error, Result};
use crate::model::Span;
use crate::pool::{Budget, Held};
use crate::source::Source;

/// Bounds the bytes in transit, however many requests are open.
static IN_TRANSIT: LazyLock<Budget> = LazyLock::new(|| Budget::new(48 << 20));

fn hull(ranges: &[Range<u64>]) -> Range<u64> {
    ranges.iter().map(|range| range.start).min().unwrap_or(0)..ranges.iter().map(|range| range.end).max().unwrap_or(0)
}

fn slice(bytes: &Bytes, held: &Range<u64>, range: &Range<u64>) -> Bytes {
    bytes.slice((range.start - held.start) as usize..(range.end - held.start) as usize)
}

impl Gather<'_> {
    /// The bytes of ranges that lie near each other. Windows are too small to cache singly, so `as_one` keeps their hull.
    pub(super) fn fetch(self, source: &Arc<Source>, ranges: &[Range<u64>], as_one: bool) -> Result<Vec<Bytes>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        let (path, all) = (&self.variable.path, hull(ranges));
        if as_one {
            let bytes = self.fetch(source, std::slice::from_ref(&all), false)?.remove(0);
            return Ok(ranges.iter().map(|range| slice(&bytes, &all, range)).collect());
        }
        let Some(caches) = self.caches else {
            let bytes = source.read(path, all.clone())?;
            return Ok(ranges.iter().map(|range| slice(&bytes, &all, range)).collect());
        };
        let keys = |stamp| {
            ranges.iter().map(|range| digest::join([stamp, range.start.into(), range.end.into()])).collect::<Vec<_>>()
        };
        let stamp = source.stamp();
        let _claim = caches.flights.claim(keys(stamp), || self.ticket.check())?;
        let reserved = IN_TRANSIT.reserve(all.end - all.start);
        let found: Option<Vec<Bytes>> = keys(stamp).into_iter().map(|key| caches.fetched(key)).collect();
        if let Some(found) = found {
            source.confirm()?;
            source.admit(path)?;
            if source.stamp() == stamp {
                self.ticket.record(Tier::FetchedOnDisk, 0);
                return Ok(found);
            }
        }
        self.ticket.check()?;
        self.ticket.record(Tier::Source, 0);
        let bytes = Held::bytes(source.read(path, all.clone())?, reserved, all.end - all.start);
        let pieces: Vec<Bytes> = ranges.iter().map(|range| slice(&bytes, &all, range)).collect();
        if source.stamp() == stamp {
            keys(stamp).into_iter().zip(&pieces).for_each(|(key, piece)| caches.keep_fetched(key, piece));
        }
        Ok(pieces)
    }

    pub(super) fn stored_bytes(self, span: &Span, prefix: &[u8]) -> Result<Bytes> {
        let source =
            span.source.as_ref().ok_or_else(|| Error::data("a reference names no file; make the index again"))?;
        let range = source.locate(span.offset, span.len)?;
        if range.end - range.start > MAX_CHUNK_BYTES {
            return Err(source.fault("has a chunk over the limit of 1 GiB"));
        }
        if source.is_remote() {
            let bytes = self.fetch(source, &[range], false)?.remove(0);
            return Ok(if prefix.is_empty() { bytes } else { [prefix, &bytes].concat().into() });
        }
        self.ticket.record(Tier::Source, 0);
        let mut bytes = vec![0; prefix.len() + (range.end - range.start) as usize];
        let (before, stored) = bytes.split_at_mut(prefix.len());
        before.copy_from_slice(prefix);
        source.read_into(&self.variable.path, range.start, stored).map(|()| bytes.into())
    }
}
