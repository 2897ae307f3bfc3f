//! The one read path: plan boxes of a variable into chunk reads, fetch, decode, copy.
//!
//! Everything here blocks, and is called from threads that may. Zarr chunks, series, statistics, maps and exports all
//! come through [`Reader`].

mod fetch;
mod gather;
mod plan;
mod sink;
mod ticket;
mod tiled;
mod transpose;
pub(crate) mod warm;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use plan::{blocks, price, whole_chunk};
pub(crate) use sink::Form;
pub(crate) use ticket::Ticket;

pub(crate) use transpose::Transpose;

use self::gather::Gather;
use self::sink::Buffers;
use crate::cache::{Caches, DiskCache, Spans};
use crate::error::Result;
use crate::grid::{Dims, Region};
use crate::memory::{MemoryCache, Shares};
use crate::model::{Dataset, Span, Variable};
use crate::pool::{Budget, Reservation};
use crate::values::Array;

/// Which caches a read goes through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// One pass that will not come back: use what is cached, add nothing.
    Once,
    /// Keep the decoded chunks.
    Chunks,
    /// Long in time and small in space: read tiles, and cut the missing ones.
    Tiles,
    /// Both, for clients that go on to the rest of a chunk.
    TilesAndChunks,
}

pub(crate) struct Reader {
    pub caches: Caches,
    /// Memory for large replies that are being made or sent.
    pub working: Budget,
    light: Budget,
    /// Memory for tiles that are being cut.
    cutting: Budget,
    spans: MemoryCache<u64, Arc<Spans>>,
    /// When a tile was last cut, by the variable's id and the first chunk under it.
    cuts: MemoryCache<(u64, Dims), std::time::Instant>,
}

/// Reads with no cache at all, as the indexer does.
pub(crate) fn read_uncached(variable: &Variable, region: &Region) -> Result<Array> {
    let mut buffers = Buffers::new(variable, std::slice::from_ref(region), Form::Served)?;
    let sinks = buffers.sinks();
    Gather { variable, caches: None, keep_chunks: false, ticket: &Ticket::default() }.run(&sinks.wants())?;
    drop(sinks);
    Ok(buffers.into_arrays().remove(0))
}

impl Reader {
    pub fn new(memory: u64, disk: DiskCache) -> Self {
        let shares = Shares::of(memory);
        let spans_bytes = |spans: &Arc<Spans>| spans.spans.iter().map(|span| 300 + 8 * span.sources.len()).sum();
        Self {
            caches: Caches::new(shares, disk),
            working: Budget::new(shares.working),
            light: Budget::new(shares.light),
            cutting: Budget::new(shares.cutting),
            spans: MemoryCache::new(32 << 20, spans_bytes),
            cuts: MemoryCache::new(2 << 20, |_| 0),
        }
    }

    /// A box in the variable's own type and packing. Cells past the variable's edge read as missing.
    pub fn read(
        &self,
        dataset: &Dataset,
        variable: &Variable,
        region: &Region,
        route: Route,
        ticket: &Ticket,
    ) -> Result<Array> {
        Ok(self.read_many(dataset, variable, std::slice::from_ref(region), route, ticket)?.remove(0))
    }

    /// Several boxes over the same steps. Each source chunk is decoded once.
    pub fn read_many(
        &self,
        dataset: &Dataset,
        variable: &Variable,
        regions: &[Region],
        route: Route,
        ticket: &Ticket,
    ) -> Result<Vec<Array>> {
        dataset.steadily(variable, || {
            let mut buffers = Buffers::new(variable, regions, Form::Served)?;
            let sinks = buffers.sinks();
            if Self::takes_tiles(dataset, variable, route) {
                self.read_tiled(dataset, variable, &sinks.wants(), route, ticket)?;
            } else {
                self.gather(variable, route != Route::Once, ticket).run(&sinks.wants())?;
            }
            drop(sinks);
            Ok(buffers.into_arrays())
        })
    }

    /// Takes memory for a reply, waiting its turn. Small replies have a queue of their own, so large ones do not hold them up.
    pub fn reserve(&self, bytes: u64) -> Reservation {
        if bytes <= self.light.bytes() / 8 { self.light.reserve(bytes) } else { self.working.reserve(bytes) }
    }

    /// Lets go of the open files and the spans of a dataset that is no longer served.
    pub fn forget(&self, dataset: &Dataset) {
        dataset.variables.iter().for_each(|variable| self.spans.remove(&variable.id));
        dataset.sources.all().iter().for_each(|source| source.close());
    }

    /// The stored bytes of one chunk, after `prefix`.
    pub fn stored_bytes(&self, variable: &Variable, span: &Span, prefix: &[u8], ticket: &Ticket) -> Result<Bytes> {
        self.gather(variable, false, ticket).stored_bytes(span, prefix)
    }

    fn gather<'a>(&'a self, variable: &'a Variable, keep_chunks: bool, ticket: &'a Ticket) -> Gather<'a> {
        Gather { variable, caches: Some(&self.caches), keep_chunks, ticket }
    }

    fn takes_tiles(dataset: &Dataset, variable: &Variable, route: Route) -> bool {
        matches!(route, Route::Tiles | Route::TilesAndChunks) && tiled::has_tiles(dataset, variable)
    }

    /// Refuses reads that would together decode more than the ticket allows, before any of them starts.
    pub fn check_cost(
        &self,
        dataset: &Dataset,
        reads: &[(&Variable, &[Region])],
        route: Route,
        ticket: &Ticket,
    ) -> Result<()> {
        let most = reads.iter().map(|read| read.0.decoded_bytes).fold(0, u64::saturating_add);
        if !ticket.shows_progress() && ticket.allows(most) {
            return Ok(());
        }
        let mut cost = 0u64;
        for &(variable, regions) in reads {
            let tiled = Self::takes_tiles(dataset, variable, route);
            cost = cost.saturating_add(if tiled {
                self.price_tiled(dataset, variable, regions)?
            } else {
                price(variable, regions)
            });
        }
        ticket.commit_to(cost)
    }
}
