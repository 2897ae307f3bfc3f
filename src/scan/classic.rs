//! NetCDF-3: CDF-1, CDF-2 and CDF-5. Everything is big-endian and uncompressed.

use netcdf_reader::classic::header::{ClassicHeader, parse_header};
use netcdf_reader::{NcAttrValue, NcAttribute, NcFormat, NcType, NcVariable};
use serde_json::{Value, json};

use super::blocks::BlockReader;
use super::{Scan, Wanted, attribute_text, attribute_value, check_name, empty_table, split_contiguous};
use crate::error::{Cause, Context, Error, Result};
use crate::grid::{self, Dims};
use crate::model::{ArraySpec, ChunkRef, Layout};
use crate::values::{Attrs, DType, Meaning, Packing};

const MAX_HEADER_BYTES: u64 = 64 << 20;

/// The header does not say how long it is, so ever longer prefixes are tried.
fn read_header(reader: &BlockReader, version: u8) -> Result<ClassicHeader> {
    let format = [(1, NcFormat::Classic), (2, NcFormat::Offset64)].into_iter().find(|known| known.0 == version);
    let (format, mut len) = (format.map_or(NcFormat::Cdf5, |known| known.1), 8 << 10);
    loop {
        match parse_header(&reader.read(0, reader.len().min(len) as usize)?, format) {
            Err(_) if len < reader.len().min(MAX_HEADER_BYTES) => len *= 4,
            parsed => {
                return parsed
                    .context("its header is cut short or damaged")
                    .map_err(|error| error.because(Cause::CutShort));
            }
        }
    }
}

fn dtype_of(variable: &NcVariable) -> Result<DType> {
    Ok(match variable.dtype {
        NcType::Byte => DType::I8,
        NcType::Char => DType::Bytes(1),
        NcType::Short => DType::I16,
        NcType::Int => DType::I32,
        NcType::Float => DType::F32,
        NcType::Double => DType::F64,
        NcType::UByte => DType::U8,
        NcType::UShort => DType::U16,
        NcType::UInt => DType::U32,
        NcType::Int64 => DType::I64,
        NcType::UInt64 => DType::U64,
        _ => return Err(Error::data("it has a type that NetCDF-3 does not")),
    })
}

fn attrs_of(attributes: &[NcAttribute]) -> Attrs {
    let floats = |values: Vec<f64>| values.into_iter().map(|value| DType::F64.json(DType::F64.float(value))).collect();
    let value = |value: &NcAttrValue| match value {
        NcAttrValue::Chars(text) => attribute_text(text.as_bytes()).into(),
        NcAttrValue::Floats(values) => floats(values.iter().copied().map(f64::from).collect()),
        NcAttrValue::Doubles(values) => floats(values.clone()),
        NcAttrValue::Bytes(values) => json!(values),
        NcAttrValue::Shorts(values) => json!(values),
        NcAttrValue::Ints(values) => json!(values),
        NcAttrValue::Int64s(values) => json!(values),
        NcAttrValue::UBytes(values) => json!(values),
        NcAttrValue::UShorts(values) => json!(values),
        NcAttrValue::UInts(values) => json!(values),
        NcAttrValue::UInt64s(values) => json!(values),
        NcAttrValue::Strings(_) | NcAttrValue::UserDefined { .. } => Value::Null,
    };
    let entry = |attribute: &NcAttribute| match value(&attribute.value) {
        Value::Array(values) => (attribute_text(attribute.name.as_bytes()), attribute_value(values)),
        text => (attribute_text(attribute.name.as_bytes()), text),
    };
    attributes.iter().map(entry).collect()
}

/// The bytes of one record of a record variable, or of all of another.
fn slab_bytes(variable: &NcVariable) -> Result<u64> {
    let fixed: Dims = variable.dimensions.iter().skip(variable.is_record_var.into()).map(|dim| dim.size).collect();
    Ok(grid::volume(&fixed).saturating_mul(dtype_of(variable)?.size() as u64))
}

pub(super) fn scan(reader: &BlockReader, version: u8, wanted: Wanted) -> Result<Scan> {
    let header = read_header(reader, version)?;
    let in_records: Vec<&NcVariable> = header.variables.iter().filter(|variable| variable.is_record_var).collect();
    // Each variable's record is padded to four bytes, unless it is the only one.
    let padding = if in_records.len() == 1 { 1 } else { 4 };
    let padded =
        |variable: &&NcVariable| Ok(slab_bytes(variable)?.checked_next_multiple_of(padding).unwrap_or(u64::MAX));
    let record_bytes =
        in_records.iter().map(padded).collect::<Result<Vec<_>>>()?.into_iter().fold(0, u64::saturating_add);
    // A file that is being streamed does not state its number of records.
    let streaming = version != 5 && reader.read(4, 4)?[..] == [0xff; 4];
    let counted =
        in_records.first().and_then(|first| reader.len().saturating_sub(first.data_offset).checked_div(record_bytes));
    let records = counted.filter(|_| streaming).unwrap_or(header.numrecs);

    let mut scan = Scan::default();
    scan.header.groups.insert(String::new(), attrs_of(&header.global_attributes));
    scan.unlimited.extend(header.dimensions.iter().filter(|dim| dim.is_unlimited).map(|dim| dim.name.clone()));
    for variable in &header.variables {
        let (name, count) =
            (attribute_text(variable.name.as_bytes()), if variable.is_record_var { records } else { 1 });
        let end = count
            .saturating_sub(1)
            .saturating_mul(record_bytes)
            .saturating_add(variable.data_offset)
            .saturating_add(slab_bytes(variable)?);
        if count > 0 && !reader.reaches(end) {
            return Err(Error::data(format!("it is cut short: {name} ends at byte {end} of {}", reader.len())));
        }
        if wanted.includes(&name, variable.dimensions.len()) {
            scan.add(&name, array(variable, name.clone(), records, record_bytes));
        }
    }
    Ok(scan)
}

fn array(
    variable: &NcVariable,
    name: String,
    records: u64,
    record_bytes: u64,
) -> Result<(ArraySpec, Option<Vec<ChunkRef>>)> {
    check_name(&name)?;
    let (dtype, attrs) = (dtype_of(variable)?, attrs_of(&variable.attributes));
    let shape: Dims = variable.dimensions.iter().map(|dim| if dim.is_unlimited { records } else { dim.size }).collect();
    let mut slab = shape.clone();
    slab.iter_mut().take(variable.is_record_var.into()).for_each(|len| *len = 1);
    let mut factors = variable
        .attributes
        .iter()
        .filter(|attribute| ["scale_factor", "add_offset"].contains(&attribute.name.as_str()));
    let single = factors.all(|attribute| matches!(attribute.value, NcAttrValue::Floats(_)));
    let meaning = Meaning { dtype, packing: Packing::from_attrs(&attrs, dtype, single) };
    let layout =
        Layout { big_endian: dtype.has_byte_order(), ..Layout::plain(meaning, &split_contiguous(&slab, dtype)) };
    let dims = variable.dimensions.iter().map(|dim| attribute_text(dim.name.as_bytes())).collect();
    let spec = ArraySpec::new(name, dims, shape, attrs, layout)?;

    let (mut refs, len) = (empty_table(&spec)?, spec.layout.chunk_bytes());
    let per_slab = grid::volume(&grid::chunk_counts(&slab, &spec.layout.chunks));
    for (row, found) in (0..).zip(&mut refs) {
        *found = ChunkRef::at(variable.data_offset + row / per_slab * record_bytes + row % per_slab * len, len, 0);
    }
    Ok((spec, Some(refs).filter(|refs| !refs.is_empty())))
}
