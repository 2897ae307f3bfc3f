//! A statistic of a whole dataset as a Zarr store, whose chunks are computed when they are asked for.

use std::sync::Arc;

use bytes::Bytes;

use super::{Fate, Means, Reduction, Statistic, patch};
use crate::cache::{ChunkKey, DecodedChunk, Tier};
use crate::catalog::Served;
use crate::digest;
use crate::error::Result;
use crate::grid::{self, Dims, Region};
use crate::model::Variable;
use crate::read::Ticket;
use crate::zarr::{ArrayNode, Encoding, Hierarchy, View};

/// A chunk covers about this much source data, so that it takes a fraction of a second.
const WORK_BYTES: u64 = 512 << 20;
const MOST_PIXELS: u64 = 1 << 18;

pub(crate) struct StatisticView {
    pub hierarchy: Hierarchy,
    statistic: Statistic,
    plain: Arc<View>,
    /// Each array's position among the dataset's variables.
    origins: Vec<usize>,
}

/// The chunks of a variable's statistic, unless others are asked for.
pub(crate) fn statistic_chunks(variable: &Variable, time: usize, max_bytes: u64) -> Dims {
    let history_bytes = variable.shape[time].max(1).saturating_mul(variable.meaning.dtype.size() as u64);
    grid::shrink_leading(&patch(variable, time, MOST_PIXELS.min(WORK_BYTES / history_bytes)), max_bytes / 8)
}

impl StatisticView {
    pub fn new(served: &Served, statistic: Statistic) -> Result<Self> {
        let (dataset, plain) = (&served.dataset, served.view(None)?);
        statistic.check(served)?;
        let (mut arrays, mut origins) = (Vec::new(), Vec::new());
        for (origin, variable) in dataset.variables.iter().enumerate() {
            let (dims, attrs) = statistic.describe(dataset, variable);
            let mut array = ArrayNode { dims, attrs, ..plain.hierarchy.arrays[origin].clone() };
            match statistic.fate(dataset, variable) {
                Fate::Dropped => continue,
                Fate::Kept => {}
                Fate::Reduced { time, op } => {
                    array.shape.remove(time);
                    array.chunks = statistic_chunks(variable, time, served.max_chunk_bytes);
                    (array.meaning, array.encoding) = (op.meaning(), Encoding::FAST);
                }
            }
            arrays.push(array);
            origins.push(origin);
        }
        Ok(Self { hierarchy: Hierarchy::new(dataset.groups.clone(), arrays), statistic, plain, origins })
    }

    pub fn chunk(&self, served: &Served, array: usize, chunk: &[u64], ticket: &Ticket) -> Result<Bytes> {
        let (Served { dataset, reader, .. }, origin) = (served, self.origins[array]);
        let (variable, node) = (&dataset.variables[origin], &self.hierarchy.arrays[array]);
        let Fate::Reduced { time, op } = self.statistic.fate(dataset, variable) else {
            return self.plain.chunk(reader, dataset, origin, chunk, ticket);
        };
        let compute = || {
            let reduction = Reduction::new(variable, time, &self.statistic.steps(served, variable)?, op);
            let whole = Region::chunk(chunk, &node.chunks);
            let area = whole.intersect(&Region::whole(&node.shape));
            let means = Means { reader, dataset, memory: reader.working.bytes() / 2, ticket };
            let cost = reduction.price(&area, means);
            ticket.commit_to(cost)?;
            let _memory =
                reader.reserve(means.memory.min(cost.saturating_mul(8).saturating_add(4 * node.chunk_bytes())));
            node.encoding.encode(reduction.compute(&area, means)?.cut(&area, &whole))
        };
        dataset.steadily(variable, || {
            let version = dataset.version();
            let key = ChunkKey::Reduced(variable.id, version, digest::of(&(format!("{:?}", self.statistic), chunk)));
            let kept = reader.caches.chunks.get_or_load(key, || Ok(DecodedChunk::new(compute()?, false)))?;
            if dataset.version() != version {
                reader.caches.chunks.remove(&key);
            }
            ticket.record(Tier::ChunkInMemory, 0);
            Ok(kept.bytes)
        })
    }
}
