//! What the index remembers of each file: enough to combine the files again without opening them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Blocks, Placement};
use crate::cf::Instant;
use crate::digest::{self, Digest};
use crate::error::{Cause, Context, Result};
use crate::model::{ArraySpec, RefCursor, Stored, Tables};
use crate::source::{Identity, Source};
use crate::values::{Array, Attrs};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FileRecord {
    pub path: String,
    pub identity: Identity,
    /// Covers layouts, packing, references and times. A copy of the file has the same.
    pub signature: u64,
    /// A Zarr store, whose chunks are files of their own.
    pub is_store: bool,
    /// The dimension along which it joins others, if it has one.
    pub dim: Option<String>,
    /// The time in its path.
    pub path_time: Option<Instant>,
    /// The attributes of its groups as JSON. They differ from file to file, and are large when parsed.
    pub groups: Box<serde_json::value::RawValue>,
    pub omitted: BTreeMap<String, String>,
    pub arrays: Vec<ArrayRecord>,
    /// Whether the digests of values were taken, which a lone file can do without.
    pub compared: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ArrayRecord {
    pub spec: Arc<ArraySpec>,
    pub placement: Option<Placement>,
    /// Of its layout and references.
    pub digest: u64,
    pub stored_bytes: u64,
    /// Of its physical values, where files must be compared by them.
    pub value_digest: Option<u64>,
    /// The cells of a time coordinate or its bounds, little-endian, in base64.
    cells: Option<String>,
}

impl FileRecord {
    pub fn axis_of(&self, array: &ArrayRecord) -> Option<usize> {
        array.spec.dims.iter().position(|dim| Some(dim) == self.dim.as_ref())
    }

    pub fn group_attrs(&self) -> Result<BTreeMap<String, Attrs>> {
        serde_json::from_str(self.groups.get())
            .context("the index is damaged")
            .map_err(|error| error.because(Cause::DamagedIndex))
    }

    pub fn name(&self) -> &str {
        crate::model::split_path(&self.path).1
    }

    /// The references of each array in C order, read back from its block.
    pub fn tables(&self, blocks: &Blocks) -> Result<Tables> {
        let table = |array: &ArrayRecord| {
            let (stored, mut cursor) = (array.stored(None, blocks)?, RefCursor::default());
            let chunks = crate::grid::Region::whole(&array.spec.chunk_counts()).indices();
            stored.table.is_some().then(|| chunks.map(|chunk| cursor.get(&stored, &chunk)).collect()).transpose()
        };
        self.arrays.iter().map(table).collect()
    }
}

impl ArrayRecord {
    pub fn new(
        spec: Arc<ArraySpec>,
        digest: u64,
        stored_bytes: u64,
        value_digest: Option<u64>,
        cells: Option<&Array>,
    ) -> Self {
        let cells = cells.map(|cells| base64::prelude::BASE64_STANDARD.encode(cells.bytes()));
        Self { spec, placement: None, digest, stored_bytes, value_digest, cells }
    }

    pub fn cells(&self) -> Option<Array> {
        let bytes = base64::prelude::BASE64_STANDARD.decode(self.cells.as_ref()?).ok()?;
        let dtype = self.spec.layout.meaning.dtype;
        let mut array = Array::zeroed(dtype, bytes.len() / dtype.size());
        (array.bytes().len() == bytes.len()).then(|| array.bytes_mut().copy_from_slice(&bytes))?;
        Some(array)
    }

    pub fn stored(&self, source: Option<&Arc<Source>>, blocks: &Blocks) -> Result<Stored> {
        let mut stored = Stored::whole(self.spec.layout.clone(), &self.spec.shape, None);
        if let Some(Placement { block, first_row, row_strides }) = self.placement.clone() {
            stored = Stored { table: Some(blocks.get(&block)?), first_row, row_strides, ..stored };
        }
        Ok(Stored { source: source.cloned(), digest: self.digest.into(), ..stored })
    }

    /// The remembered cells as one chunk, so that they can be read without the file.
    pub fn stored_inline(&self) -> Option<Stored> {
        Some(Stored::inline(self.spec.layout.meaning.clone(), &self.spec.shape, &self.cells()?))
    }
}

/// Shares equal descriptions between files, which in an archive nearly all are.
#[derive(Default)]
pub(crate) struct Interner(Mutex<HashMap<Digest, Arc<ArraySpec>>>);

impl Interner {
    pub fn share(&self, file: &mut FileRecord) {
        for array in &mut file.arrays {
            let key = digest::of(&array.spec);
            array.spec = self.0.lock().entry(key).or_insert_with(|| array.spec.clone()).clone();
        }
    }
}
