//! Where an HDF5 dataset's bytes are, for every layout and chunk index.

use hdf5_reader::chunk_index::{ChunkEntry, collect_implicit_chunk_entries, collect_v2_chunk_entries_storage};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use hdf5_reader::{Dataset, Hdf5File};

use super::blocks::BlockReader;
use super::btree::{Entry, Tree};
use super::empty_table;
use crate::error::{Context, Error, Result};
use crate::grid::{self, Dims};
use crate::model::{ArraySpec, ChunkRef};

pub(super) struct Storage<'a> {
    pub reader: &'a BlockReader,
    pub file: &'a Hdf5File,
    pub dataset: &'a Dataset,
    pub layout: &'a DataLayout,
}

impl Storage<'_> {
    fn is_allocated(&self, address: u64) -> bool {
        address != u64::MAX >> (64 - 8 * u32::from(self.file.superblock().offset_size.min(8))) && address != u64::MAX
    }

    fn reference(&self, address: u64, len: u64, skipped: u32) -> Result<ChunkRef> {
        let offset = address.saturating_add(self.file.superblock().base_address);
        if !self.reader.reaches(offset.saturating_add(len)) {
            return Err(Error::data(format!(
                "it is cut short or damaged: data of {} lies past its end",
                self.dataset.name()
            )));
        }
        Ok(ChunkRef::at(offset, len, skipped))
    }

    /// The references in C order, or `None` if nothing was written.
    pub fn refs(&self, spec: &ArraySpec) -> Result<Option<Vec<ChunkRef>>> {
        let len = spec.layout.chunk_bytes();
        match self.layout {
            _ if grid::volume(&spec.shape) == 0 => Ok(None),
            DataLayout::Compact { data } => Ok(Some(vec![ChunkRef::inline(data.clone())])),
            DataLayout::Contiguous { address, .. } | DataLayout::Chunked { address, .. }
                if !self.is_allocated(*address) =>
            {
                Ok(None)
            }
            DataLayout::Contiguous { address, .. } => {
                self.reference(*address, grid::volume(&spec.shape) * spec.layout.cell_size() as u64, 0)?;
                let pieces = 0..empty_table(spec)?.len() as u64;
                pieces.map(|piece| self.reference(address + piece * len, len, 0)).collect::<Result<_>>().map(Some)
            }
            DataLayout::Chunked { address, dims, chunk_indexing, .. } => {
                let (mut refs, strides, chunks) =
                    (empty_table(spec)?, grid::strides(&spec.chunk_counts()), &spec.layout.chunks);
                self.for_each_chunk(
                    *address,
                    &dims[..chunks.len()],
                    chunk_indexing.as_ref(),
                    spec,
                    |(start, address, size, skipped)| {
                        if start.len() < chunks.len() || start.iter().zip(chunks).any(|(start, len)| start % len != 0) {
                            return Err(Error::data("its chunk index is damaged"));
                        }
                        if self.is_allocated(address)
                            && start.iter().zip(self.dataset.shape()).all(|(start, len)| start < len)
                        {
                            let chunk: Dims = start.iter().zip(chunks).map(|(start, len)| start / len).collect();
                            // A size of 0 means an unfiltered chunk at full size.
                            refs[grid::dot(&chunk, &strides) as usize] =
                                self.reference(address, if size == 0 { len } else { size }, skipped)?;
                        }
                        Ok(())
                    },
                )?;
                Ok(Some(refs))
            }
        }
    }

    fn for_each_chunk(
        &self,
        address: u64,
        chunks: &[u32],
        indexing: Option<&ChunkIndexing>,
        spec: &ArraySpec,
        mut visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let (bytes, superblock, shape) = (self.file.storage(), self.file.superblock(), self.dataset.shape());
        let (offsets, lengths) = (superblock.offset_size, superblock.length_size);
        // Fixed arrays and implicit indexes are laid out for the largest shape that the dataset may take.
        let largest = self.dataset.max_dims().unwrap_or(shape);
        let entries: hdf5_reader::error::Result<Vec<ChunkEntry>> = match indexing {
            None => {
                let tree = Tree {
                    reader: self.reader,
                    base: superblock.base_address,
                    address_bytes: offsets.into(),
                    rank: chunks.len(),
                };
                return tree.for_each(address, visit);
            }
            Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                return visit((&vec![0; chunks.len()], address, *filtered_size, *filters));
            }
            Some(ChunkIndexing::Implicit) => {
                collect_implicit_chunk_entries(address, largest, chunks, spec.layout.cell_size(), None, bytes.len())
            }
            Some(ChunkIndexing::FixedArray { .. }) => {
                collect_fixed_array_chunk_entries_storage(bytes, address, offsets, lengths, largest, chunks, None)
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => collect_extensible_array_chunk_entries_storage(
                bytes,
                address,
                offsets,
                lengths,
                shape,
                self.dataset.max_dims(),
                chunks,
                None,
            ),
            Some(ChunkIndexing::BTreeV2) => {
                collect_v2_chunk_entries_storage(bytes, address, offsets, lengths, chunks.len() as u32, chunks, None)
            }
        };
        entries
            .context("its chunk index is damaged")?
            .iter()
            .try_for_each(|entry| visit((&entry.offsets, entry.address, entry.size, entry.filter_mask)))
    }
}
