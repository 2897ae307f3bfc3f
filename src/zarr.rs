//! Datasets as Zarr stores: metadata in both versions, chunk shapes, and the bytes of chunks.

mod encoding;
mod hierarchy;
mod metadata;
mod shape;
mod view;

pub(crate) use encoding::{Compression, Encoding};
pub(crate) use hierarchy::{Hierarchy, Node};
pub(crate) use metadata::{ArrayNode, Version};
pub(crate) use shape::{ChunkShape, default_chunks, timeseries_chunks};
pub(crate) use view::View;
