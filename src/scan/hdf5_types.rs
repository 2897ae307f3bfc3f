//! HDF5's data types, attributes and filters in our terms.

use hdf5_reader::messages::datatype::{StringSize, VarLenKind};
use hdf5_reader::messages::filter_pipeline::FilterDescription;
use hdf5_reader::{Attribute, ByteOrder, Datatype};
use serde_json::Value;

use super::{attribute_text, attribute_value};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::values::{Attrs, DType, Scalar};

/// Attributes that HDF5 and netCDF-C keep for themselves.
const HIDDEN: [&str; 9] = [
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_nc3_strict",
    "_NCProperties",
];

/// The type, and whether it is big-endian. An enum is served as its integers.
pub(super) fn dtype_of(datatype: &Datatype) -> Result<(DType, bool)> {
    let number = |kind: char, size: u8, order: &ByteOrder| {
        DType::of(kind, size.into()).map(|dtype| (dtype, *order == ByteOrder::BigEndian && dtype.has_byte_order()))
    };
    let found = match datatype {
        Datatype::FixedPoint { size, signed, byte_order } => number(if *signed { 'i' } else { 'u' }, *size, byte_order),
        Datatype::Bitfield { size, byte_order } => number('u', *size, byte_order),
        Datatype::FloatingPoint { size, byte_order } => number('f', *size, byte_order),
        Datatype::Enum { base, .. } => return dtype_of(base),
        Datatype::String { size: StringSize::Fixed(width), .. } => DType::of('S', *width).map(|dtype| (dtype, false)),
        Datatype::String { .. } | Datatype::VarLen { kind: VarLenKind::String, .. } => Some((DType::Text, false)),
        _ => None,
    };
    let kind = match datatype {
        Datatype::Compound { .. } => "a compound type",
        Datatype::VarLen { .. } => "a variable-length type",
        Datatype::Opaque { .. } => "an opaque type",
        Datatype::Reference { .. } => "a reference type",
        Datatype::Array { .. } => "an array type",
        _ => "numbers of an unusual width",
    };
    found.ok_or_else(|| Error::data(format!("it has {kind}, which Zarr clients lack")))
}

/// `None` for a type that JSON cannot hold.
pub(super) fn value_of(attribute: &Attribute) -> Option<Value> {
    let (dtype, big_endian) = dtype_of(&attribute.datatype).ok()?;
    let count = attribute.shape.iter().try_fold(1u64, |count, &len| count.checked_mul(len))?;
    let cells = attribute.raw_data.chunks_exact(dtype.size()).take(count as usize);
    let values: Vec<Value> = match dtype {
        DType::Text => attribute.decoded_strings.iter().flatten().map(|text| text.as_str().into()).collect(),
        DType::Bytes(_) => cells.map(|cell| attribute_text(cell).into()).collect(),
        _ => cells.map(|cell| dtype.json(Scalar::from_bytes(cell, big_endian))).collect(),
    };
    Some(if values.is_empty() && !dtype.is_numeric() { "".into() } else { attribute_value(values) })
}

pub(super) fn attrs_of(attributes: &[Attribute]) -> Attrs {
    let shown = attributes.iter().filter(|attribute| !HIDDEN.contains(&attribute.name.as_str()));
    shown.filter_map(|attribute| Some((attribute.name.clone(), value_of(attribute)?))).collect()
}

/// An enum's names, as the CF attributes for flags.
pub(super) fn enum_attrs(datatype: &Datatype, dtype: DType, big_endian: bool) -> Vec<(&'static str, Value)> {
    let Datatype::Enum { members, .. } = datatype else { return Vec::new() };
    let values = members.iter().map(|member| dtype.json(Scalar::from_bytes(&member.value, big_endian))).collect();
    let names: Vec<String> = members.iter().map(|member| member.name.replace(' ', "_")).collect();
    vec![("flag_values", values), ("flag_meanings", names.join(" ").into())]
}

pub(super) fn codec_of(filter: &FilterDescription, dtype: DType) -> Result<Codec> {
    Ok(match filter.id {
        1 => Codec::Zlib,
        2 => Codec::Shuffle(filter.client_data.first().copied().unwrap_or(dtype.size() as u32)),
        3 => Codec::Fletcher32,
        4 => Codec::Szip(filter.client_data.clone()),
        307 => Codec::Bzip2,
        32000 => Codec::Lzf,
        32001 => Codec::Blosc,
        32004 => Codec::Lz4Frames,
        32015 => Codec::Zstd,
        id => {
            let name = [(5, "n-bit"), (6, "scale-offset")].iter().find(|known| known.0 == id).map(|known| known.1);
            let name = name.or(filter.name.as_deref()).unwrap_or("unnamed");
            return Err(Error::data(format!("its filter {name:?} (HDF5 id {id}) is not supported")));
        }
    })
}
