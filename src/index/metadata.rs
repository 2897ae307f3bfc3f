//! Reads Zarr metadata, v2 and unsharded v3, as indexes and stores hold it.

use std::collections::BTreeMap;

use base64::Engine;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::codec::Codec;
use crate::error::{Context, Error, Result};
use crate::grid::{self, Dims};
use crate::model::{ArraySpec, Header, Layout, join_path, lineage, split_path};
use crate::values::{Attrs, DType, Meaning, Packing, Scalar};

/// Reads JSON that may hold Python's bare `NaN` and `Infinity`, which become strings.
pub(crate) fn parse_json(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(bytes)
        .or_else(|_| serde_json::from_slice(&quote_non_finite(bytes)))
        .context("it is not valid JSON")
}

pub(super) fn quote_non_finite(mut rest: &[u8]) -> Vec<u8> {
    let (mut out, mut in_string) = (Vec::with_capacity(rest.len()), false);
    while let Some(&byte) = rest.first() {
        let word =
            [&b"NaN"[..], b"Infinity", b"-Infinity"].into_iter().find(|word| !in_string && rest.starts_with(word));
        let len = word.map_or(if in_string && byte == b'\\' { 2 } else { 1 }, <[u8]>::len).min(rest.len());
        let quote = word.map(|_| b'"');
        out.extend(quote.iter().chain(&rest[..len]).chain(&quote));
        in_string ^= byte == b'"';
        rest = &rest[len..];
    }
    out
}

pub(crate) fn is_metadata_key(key: &str) -> bool {
    matches!(split_path(key).1, ".zgroup" | ".zarray" | ".zattrs" | "zarr.json")
}

/// How an array's chunks are named.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyStyle {
    pub separator: char,
    /// Keys start with `c`, as is the default in v3.
    pub prefixed: bool,
}

impl KeyStyle {
    pub const V2: Self = Self { separator: '.', prefixed: false };
    pub const V3: Self = Self { separator: '/', prefixed: true };

    pub fn key(self, chunk: &[u64]) -> String {
        let parts: Vec<String> =
            self.prefixed.then(|| "c".into()).into_iter().chain(chunk.iter().map(u64::to_string)).collect();
        if parts.is_empty() { "0".into() } else { parts.join(&self.separator.to_string()) }
    }

    /// The chunk that a key names, if it is inside `counts`.
    pub fn parse(self, key: &str, counts: &[u64]) -> Option<Dims> {
        if counts.is_empty() {
            return (key == self.key(&[])).then(Dims::new);
        }
        let numbers = if self.prefixed { key.strip_prefix('c')?.strip_prefix(self.separator)? } else { key };
        grid::parse_chunk_key(numbers, self.separator, counts)
    }
}

/// Reads a hierarchy from its metadata documents by key. Arrays that cannot be read are named in the header.
pub(crate) fn read_hierarchy(documents: &serde_json::Map<String, Value>) -> Result<(Header, Vec<KeyStyle>)> {
    let (mut header, mut styles) = (Header::default(), Vec::new());
    let attrs_of = |value: Option<&Value>| value.and_then(Value::as_object).cloned().unwrap_or_default();
    let mut groups = BTreeMap::from([(String::new(), attrs_of(documents.get(".zattrs")))]);
    for (key, document) in documents {
        let (path, file) = split_path(key);
        if !path.is_empty() && path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            return Err(Error::data(format!("{key:?} is not a valid Zarr key")));
        }
        let v2_attrs = || attrs_of(documents.get(&join_path(path, ".zattrs")));
        let array = match (file, document["node_type"].as_str()) {
            (".zarray" | "zarr.json", None | Some("array")) if path.is_empty() => {
                return Err(Error::data("it is a single array; give the group that holds it"));
            }
            (".zarray", _) => read_v2(path, document, v2_attrs()),
            ("zarr.json", Some("array")) => read_v3(path, document, attrs_of(document.get("attributes"))),
            (".zgroup" | "zarr.json", _) => {
                groups.insert(
                    path.into(),
                    if file == ".zgroup" { v2_attrs() } else { attrs_of(document.get("attributes")) },
                );
                continue;
            }
            _ => continue,
        };
        match array {
            Ok((spec, style)) => {
                header.arrays.push(spec);
                styles.push(style);
            }
            Err(error) => drop(header.omitted.insert(path.into(), error.message().into())),
        }
    }
    for group in header.arrays.iter().flat_map(|array| lineage(split_path(&array.path).0)) {
        groups.entry(group.into()).or_default();
    }
    header.groups = groups;
    Ok((header, styles))
}

fn numbers(value: &Value, what: &str) -> Result<Dims> {
    let list = value.as_array().and_then(|items| items.iter().map(Value::as_u64).collect());
    list.ok_or_else(|| Error::data(format!("its {what} is not a list of whole numbers")))
}

/// What both versions say about an array.
struct Described<'a> {
    shape: Dims,
    names: &'a Value,
    attrs: Attrs,
    layout: Layout,
    fill: Option<Scalar>,
}

fn read_v2(path: &str, array: &Value, mut attrs: Attrs) -> Result<(ArraySpec, KeyStyle)> {
    let filters = array["filters"].as_array().into_iter().flatten();
    let configs: Vec<&Value> = filters.chain([&array["compressor"]]).filter(|config| !config.is_null()).collect();
    let text_codec = configs
        .first()
        .and_then(|config| config["id"].as_str())
        .filter(|id| ["vlen-utf8", "vlen-bytes", "json2", "json"].contains(id));
    let codecs = configs[usize::from(text_codec.is_some())..]
        .iter()
        .map(|config| Codec::from_numcodecs(config))
        .collect::<Result<_>>()?;
    let spelled = array["dtype"].as_str().unwrap_or_default();
    let (dtype, big_endian) = DType::from_numpy(spelled)
        .or_else(|| numpy_time(spelled, &mut attrs))
        .filter(|(dtype, _)| (*dtype == DType::Text) == text_codec.is_some())
        .ok_or_else(|| Error::data(format!("its data type {} is not supported", array["dtype"])))?;
    let fill = dtype.scalar(&array["fill_value"]);
    // In v2 xarray takes `fill_value` for `_FillValue`, whatever the attribute says. numpy's times have NaT instead.
    if let Some(fill) = fill.filter(|_| !spelled.contains('[') && dtype != DType::Bool) {
        attrs.insert("_FillValue".into(), dtype.json(fill));
    }
    let layout = Layout {
        big_endian,
        codecs,
        fortran_order: array["order"] == "F",
        json_text: text_codec.is_some_and(|id| id.starts_with("json")),
        chunks: numbers(&array["chunks"], "chunk shape")?,
        ..Layout::plain(Meaning::plain(dtype), &[])
    };
    let names = attrs.shift_remove("_ARRAY_DIMENSIONS").unwrap_or_default();
    let style = KeyStyle { separator: if array["dimension_separator"] == "/" { '/' } else { '.' }, prefixed: false };
    Ok((
        finish(path, Described { shape: numbers(&array["shape"], "shape")?, names: &names, attrs, layout, fill })?,
        style,
    ))
}

/// numpy's `datetime64` and `timedelta64` are served as CF integers.
fn numpy_time(spelled: &str, attrs: &mut Attrs) -> Option<(DType, bool)> {
    let (kind, unit) = spelled.get(1..)?.strip_suffix(']')?.split_once("8[")?;
    let units = [
        ("D", "days"),
        ("h", "hours"),
        ("m", "minutes"),
        ("s", "seconds"),
        ("ms", "milliseconds"),
        ("us", "microseconds"),
        ("ns", "nanoseconds"),
    ];
    let unit = units.iter().find(|known| known.0 == unit)?.1;
    attrs.insert("_FillValue".into(), i64::MIN.into());
    attrs.insert("units".into(), if kind == "M" { format!("{unit} since 1970-01-01") } else { unit.into() }.into());
    attrs.extend((kind == "M").then(|| ("calendar".into(), "proleptic_gregorian".into())));
    Some((DType::I64, spelled.starts_with('>')))
}

fn read_v3(path: &str, array: &Value, mut attrs: Attrs) -> Result<(ArraySpec, KeyStyle)> {
    let data_type = &array["data_type"];
    let (name, settings) =
        (data_type["name"].as_str().or(data_type.as_str()).unwrap_or_default(), &data_type["configuration"]);
    let width = settings["length_bytes"].as_u64().and_then(|width| u32::try_from(width).ok()).unwrap_or(0);
    let dtype = match name {
        "string" => Some(DType::Text),
        "null_terminated_bytes" => DType::of('S', width),
        "fixed_length_utf32" => DType::of('U', width / 4),
        "numpy.datetime64" if settings["scale_factor"] == 1 => {
            numpy_time(&format!("<M8[{}]", settings["unit"].as_str().unwrap_or_default()), &mut attrs)
                .map(|read| read.0)
        }
        _ => DType::from_name(name),
    };
    let dtype = dtype.ok_or_else(|| Error::data(format!("its data type {name:?} is not supported")))?;
    let chunks = numbers(&array["chunk_grid"]["configuration"]["chunk_shape"], "regular chunk shape")?;
    let mut layout = Layout { chunks, ..Layout::plain(Meaning::plain(dtype), &[]) };
    for codec in array["codecs"].as_array().into_iter().flatten() {
        let (name, settings) = (codec["name"].as_str().or(codec.as_str()).unwrap_or_default(), &codec["configuration"]);
        let rank = layout.chunks.len();
        match name.trim_start_matches("numcodecs.") {
            "bytes" => layout.big_endian = settings["endian"] == "big" && dtype.has_byte_order(),
            "vlen-utf8" => {}
            "crc32c" if name == "crc32c" => layout.codecs.push(Codec::Crc32c),
            "transpose" if settings["order"] == json!((0..rank).collect::<Vec<_>>()) => {}
            "transpose" if settings["order"] == json!((0..rank).rev().collect::<Vec<_>>()) => {
                layout.fortran_order = true
            }
            "sharding_indexed" => return Err(Error::data("it is sharded, and only unsharded Zarr arrays can be read")),
            id => {
                let mut config = settings.as_object().cloned().unwrap_or_default();
                config.insert("id".into(), id.into());
                layout.codecs.push(Codec::from_numcodecs(&config.into())?);
            }
        }
    }
    let encoding = &array["chunk_key_encoding"];
    let mut style = if encoding["name"] == "v2" { KeyStyle::V2 } else { KeyStyle::V3 };
    style.separator =
        encoding["configuration"]["separator"].as_str().and_then(|text| text.parse().ok()).unwrap_or(style.separator);
    attrs.shift_remove("_ARRAY_DIMENSIONS");
    let hexadecimal = || u64::from_str_radix(array["fill_value"].as_str()?.strip_prefix("0x")?, 16).ok();
    let fill = hexadecimal()
        .map(|bits| Scalar::from_bytes(&bits.to_le_bytes(), false))
        .or_else(|| dtype.scalar(&array["fill_value"]));
    Ok((
        finish(
            path,
            Described {
                shape: numbers(&array["shape"], "shape")?,
                names: &array["dimension_names"],
                attrs,
                layout,
                fill,
            },
        )?,
        style,
    ))
}

fn finish(path: &str, described: Described) -> Result<ArraySpec> {
    let Described { shape, names, mut attrs, mut layout, fill } = described;
    let dtype = layout.meaning.dtype;
    // xarray writes a float's `_FillValue` as the base64 of a double.
    let encoded = attrs
        .get("_FillValue")
        .and_then(Value::as_str)
        .and_then(|text| base64::prelude::BASE64_STANDARD.decode(text).ok());
    if let Some(double) = encoded.and_then(|bytes| bytes.try_into().ok()).map(f64::from_le_bytes) {
        attrs.insert("_FillValue".into(), DType::F64.json(DType::F64.float(double)));
    }
    // kerchunk spells the dimension of a group with its path.
    let name = |dim: usize| {
        names[dim].as_str().map_or_else(|| format!("dim_{}_{dim}", shape[dim]), |name| split_path(name).1.into())
    };
    let dims: Vec<String> = (0..shape.len()).map(name).collect();
    layout.meaning.packing = Packing::from_attrs(&attrs, dtype, false);
    // A coordinate has no missing values, and a 0 here is only Zarr's default.
    if dims == [split_path(path).1] && layout.meaning.packing.fill == Some(Scalar::default()) {
        layout.meaning.packing.fill = None;
    }
    layout.blank = fill.or(layout.meaning.missing_cell()).unwrap_or(dtype.default_fill());
    layout.chunks.iter_mut().zip(&shape).filter(|(_, len)| **len == 0).for_each(|(chunk, _)| *chunk = 1.max(*chunk));
    ArraySpec::new(path.into(), dims, shape, attrs, layout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_nan_is_quoted_only_outside_strings() {
        let got = parse_json(br#"{"a": NaN, "b": [-Infinity], "c": "\" NaN"}"#).unwrap();
        assert_eq!(got, json!({"a": "NaN", "b": ["-Infinity"], "c": "\" NaN"}));
    }
}
