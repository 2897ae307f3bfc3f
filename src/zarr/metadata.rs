//! An array's metadata in Zarr v2 and v3, spelled so that xarray masks and unpacks it as it would the file.

use base64::Engine;
use serde_json::{Value, json};

use super::Encoding;
use crate::grid::{self, Dims};
use crate::index::metadata::KeyStyle;
use crate::model::Variable;
use crate::values::{Attrs, DType, Meaning};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    V2,
    V3,
}

impl Version {
    pub fn keys(self) -> KeyStyle {
        if self == Self::V2 { KeyStyle::V2 } else { KeyStyle::V3 }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ArrayNode {
    pub path: String,
    pub dims: Vec<String>,
    pub shape: Dims,
    pub chunks: Dims,
    /// In v3, the shape of a shard: a whole number of chunks, with a CRC-32C index at its end.
    pub shard: Option<Dims>,
    pub meaning: Meaning,
    /// Without the packing attributes.
    pub attrs: Attrs,
    pub encoding: Encoding,
}

impl ArrayNode {
    pub fn of(variable: &Variable, chunks: Dims, encoding: Encoding) -> Self {
        let Variable { path, dims, shape, meaning, attrs, .. } = variable;
        Self {
            path: path.clone(),
            dims: dims.clone(),
            shape: shape.clone(),
            chunks,
            shard: None,
            meaning: meaning.clone(),
            attrs: attrs.clone(),
            encoding,
        }
    }

    /// How many keys there are along each dimension.
    pub fn counts(&self) -> Dims {
        grid::chunk_counts(&self.shape, self.shard.as_ref().unwrap_or(&self.chunks))
    }

    pub fn chunk_bytes(&self) -> u64 {
        grid::volume(&self.chunks).saturating_mul(self.meaning.dtype.size() as u64)
    }

    /// `.zarray` and `.zattrs`. xarray takes a v2 `fill_value` for `_FillValue`, so it is null where there is none.
    pub(super) fn v2(&self) -> [Value; 2] {
        let dtype = self.meaning.dtype;
        let array = json!({
            "zarr_format": 2,
            "shape": self.shape,
            "chunks": self.chunks,
            "dtype": dtype.to_numpy(self.encoding.big_endian),
            "fill_value": self.meaning.packing.fill.map(|fill| dtype.json(fill)),
            "order": "C",
            "compressor": self.encoding.v2_compressor(),
            "filters": (dtype == DType::Text).then(|| json!([{"id": "vlen-utf8"}])),
            "dimension_separator": ".",
        });
        let mut attrs = self.meaning.attrs_without_fill(&self.attrs);
        attrs.insert("_ARRAY_DIMENSIONS".into(), json!(self.dims));
        [array, attrs.into()]
    }

    /// `zarr.json`. A v3 `fill_value` never masks; only the attribute does.
    pub(super) fn v3(&self) -> Value {
        let dtype = self.meaning.dtype;
        let mut attrs = self.meaning.attrs_without_fill(&self.attrs);
        attrs.shift_remove("_ARRAY_DIMENSIONS");
        if let Some(fill) = self.meaning.packing.fill {
            // xarray wants a float as the base64 of a double.
            let encoded = || base64::prelude::BASE64_STANDARD.encode(dtype.to_f64(fill).to_le_bytes()).into();
            attrs.insert("_FillValue".into(), if dtype.is_float() { encoded() } else { dtype.json(fill) });
        }
        let sized = |name: &str| json!({"name": name, "configuration": {"length_bytes": dtype.size()}});
        let data_type = match dtype {
            DType::Bytes(_) => sized("null_terminated_bytes"),
            DType::Unicode(_) => sized("fixed_length_utf32"),
            _ => dtype.name().into(),
        };
        let mut codecs = self.encoding.v3_codecs(dtype);
        if self.shard.is_some() {
            let index = json!([{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]);
            let settings =
                json!({"chunk_shape": self.chunks, "codecs": codecs, "index_codecs": index, "index_location": "end"});
            codecs = vec![json!({"name": "sharding_indexed", "configuration": settings})];
        }
        json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.shard.as_ref().unwrap_or(&self.chunks)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": if dtype.is_numeric() { dtype.json(self.meaning.missing_cell().unwrap_or_default()) } else { "".into() },
            "codecs": codecs,
            "attributes": attrs,
            "dimension_names": self.dims,
        })
    }
}
