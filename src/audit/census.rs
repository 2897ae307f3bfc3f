//! One pass over a variable's references, to learn which files supply which steps.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::digest::{self, Digest};
use crate::error::Result;
use crate::grid;
use crate::model::{ChunkRef, Slab, Span, Variable};
use crate::source::Source;

pub(super) struct Census {
    pub slabs: Arc<[Slab]>,
    steps_by_source: OnceLock<HashMap<Digest, Range<u64>>>,
}

impl Census {
    pub fn new(slabs: Arc<[Slab]>) -> Self {
        Self { slabs, steps_by_source: OnceLock::new() }
    }

    /// `variable` has one part, in C order.
    pub fn take(variable: &Variable) -> Result<Self> {
        let Some((stored, table)) = variable.stored().find_map(|(stored, _)| Some((stored, stored.table.as_ref()?)))
        else {
            return Ok(Self::new(Arc::default()));
        };
        let (counts, layout) = (grid::chunk_counts(&variable.shape, &stored.layout.chunks), digest::of(&stored.layout));
        let along = |dims: &[u64]| dims.get(variable.axis).copied().unwrap_or(1);
        let (stride, count, len) = (along(&stored.row_strides), along(&counts), along(&stored.layout.chunks));
        let mut layers: BTreeMap<u64, (Digest, Vec<Arc<Source>>)> = BTreeMap::new();
        let (mut row, rows) = (0, grid::volume(&counts));
        while row < rows {
            let page = table.page(row)?;
            for (row, found) in
                (page.rows.start..rows).zip(page.refs.iter()).filter(|(_, found)| !matches!(found, ChunkRef::Missing))
            {
                let (digest, sources) = layers.entry(row / stride % count).or_insert((layout, Vec::new()));
                let mut file = 0;
                if let ChunkRef::InFile(Span { source: Some(source), .. }) = found {
                    file = source.location.digest();
                    if !sources.iter().rev().take(64).any(|known| Arc::ptr_eq(known, source)) {
                        sources.push(source.clone());
                    }
                }
                // The chunk's place leaves out its position in time, which does not change what it holds.
                *digest = digest::join([
                    *digest,
                    (row / stride / count * stride + row % stride).into(),
                    found.digest(),
                    file,
                ]);
            }
            row = page.rows.end;
        }
        let mut slabs: Vec<Slab> = Vec::new();
        for (layer, (digest, sources)) in layers {
            let steps = layer * len..((layer + 1) * len).min(along(&variable.shape));
            let same = |last: &&mut Slab| {
                last.steps.end == steps.start
                    && last.sources.iter().map(Arc::as_ptr).eq(sources.iter().map(Arc::as_ptr))
            };
            match slabs.last_mut().filter(same) {
                Some(last) => {
                    (last.steps.end, last.digest) = (steps.end, (digest::join([last.digest, digest]) as u64).into())
                }
                None => slabs.push(Slab { steps, digest: (digest as u64).into(), sources }),
            }
        }
        Ok(Self::new(slabs.into()))
    }

    /// From the first to the last step that a source supplies.
    pub fn steps_of(&self, source: &Source) -> Option<Range<u64>> {
        let all = self.steps_by_source.get_or_init(|| {
            let mut all = HashMap::<Digest, Range<u64>>::new();
            for slab in &*self.slabs {
                slab.sources.iter().for_each(|source| {
                    all.entry(source.location.digest()).or_insert(slab.steps.clone()).end = slab.steps.end
                });
            }
            all
        });
        all.get(&source.location.digest()).cloned()
    }

    /// Another file of the same variable.
    pub fn other_than(&self, source: &Source) -> Option<&Arc<Source>> {
        self.slabs.iter().flat_map(|slab| &slab.sources).find(|other| other.location != source.location)
    }
}
