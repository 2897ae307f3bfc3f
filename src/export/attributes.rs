//! Gives attributes, which are held as JSON, the types that netCDF readers expect.

use rust_hdf5::{DatatypeMessage, H5Dataset, H5Group, H5Type, Result, VarLenUnicode};
use serde_json::Value;

use super::item::Item;
use crate::values::{Array, Attrs, DType};

/// CF wants these in the type of their variable.
const TYPED_AS_CELLS: [&str; 6] =
    ["missing_value", "valid_range", "valid_min", "valid_max", "flag_values", "flag_masks"];
/// A file in which these were anything but HDF5's and netCDF's own would not open.
const RESERVED: [&str; 8] = [
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_nc3_strict",
    "_NCProperties",
];

/// Evaluates `$body` with `$T` as the Rust type of a number that netCDF has.
macro_rules! with_netcdf_number {
    ($dtype:expr, $T:ident => $body:expr, $otherwise:expr) => {
        with_netcdf_number!($dtype, $T, $body, $otherwise; I8 i8 U8 u8 I16 i16 U16 u16 I32 i32 U32 u32 I64 i64 U64 u64 F32 f32 F64 f64)
    };
    ($dtype:expr, $T:ident, $body:expr, $otherwise:expr; $($case:ident $type:ty)*) => {
        match $dtype {
            $(DType::$case => { type $T = $type; $body })*
            _ => $otherwise,
        }
    };
}

/// For a number or a `char`.
pub(super) fn datatype(dtype: DType) -> DatatypeMessage {
    with_netcdf_number!(dtype, T => T::hdf5_type(), DatatypeMessage::fixed_string(1))
}

enum Owner<'a> {
    Group(&'a H5Group),
    Array(&'a H5Dataset),
}

pub(super) fn of_group(group: &H5Group, attrs: &Attrs) -> Result<()> {
    attrs.iter().try_for_each(|(name, value)| Owner::Group(group).set(name, value, None))
}

/// `dtype` is the type in the file, which `fill` has too.
pub(super) fn of_array(array: &H5Dataset, item: &Item, dtype: DType, fill: Option<&Array>) -> Result<()> {
    let owner = Owner::Array(array);
    fill.map_or(Ok(()), |fill| owner.set_numbers("_FillValue", dtype, fill))?;
    if item.meaning.dtype == DType::Bool {
        // How xarray marks bytes that stand for booleans.
        owner.set_text("dtype", "bool")?;
    }
    let factor = if item.meaning.packing.single { DType::F32 } else { DType::F64 };
    item.meaning.attrs_without_fill(&item.attrs).iter().try_for_each(|(name, value)| {
        let preferred = match name.as_str() {
            "scale_factor" | "add_offset" => Some(factor),
            name => TYPED_AS_CELLS.contains(&name).then_some(dtype),
        };
        owner.set(name, value, preferred)
    })
}

impl Owner<'_> {
    fn set(&self, name: &str, value: &Value, preferred: Option<DType>) -> Result<()> {
        if name.is_empty() || RESERVED.contains(&name) {
            return Ok(());
        }
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let usual: &[DType] = match values {
            _ if !values.iter().all(Value::is_number) => &[],
            _ if values.iter().any(Value::is_f64) => &[DType::F64],
            _ => &[DType::I32, DType::I64, DType::U64, DType::F64],
        };
        let typed = |dtype: DType| {
            let cells: Option<Vec<_>> = values.iter().map(|value| Some(dtype.scalar(value)?.to_bytes(dtype))).collect();
            let mut numbers = Array::zeroed(dtype, values.len());
            numbers.bytes_mut().copy_from_slice(&cells.filter(|cells| !cells.is_empty())?.concat());
            Some(numbers)
        };
        let texts: Option<Vec<&str>> = values.iter().map(Value::as_str).collect();
        match (preferred.iter().chain(usual).copied().find_map(typed), texts.as_deref(), self) {
            (Some(numbers), ..) => self.set_numbers(name, numbers.dtype(), &numbers),
            (_, Some([]), _) => self.set_text(name, ""),
            (_, Some([text]), _) => self.set_text(name, text),
            (_, Some(texts), Self::Group(group)) => group.set_attr_string_array(name, texts),
            (_, Some(texts), Self::Array(array)) => {
                array.new_attr::<VarLenUnicode>().shape([texts.len() as u64]).create(name)?.write_string_array(texts)
            }
            (None, None, _) => self.set_text(name, &value.to_string()),
        }
    }

    fn set_numbers(&self, name: &str, dtype: DType, numbers: &Array) -> Result<()> {
        with_netcdf_number!(dtype, T => match self {
            Self::Group(group) => group.set_attr_array_numeric(name, numbers.cells::<T>()),
            Self::Array(array) => {
                array.new_attr::<T>().shape([numbers.len() as u64]).create(name)?.write_array(numbers.cells::<T>())
            }
        }, Ok(()))
    }

    /// A string of fixed length is netCDF's `char` attribute, which old programs expect.
    fn set_text(&self, name: &str, text: &str) -> Result<()> {
        let bytes = if text.is_empty() { vec![0] } else { text.into() };
        let of_len = if text.is_ascii() { DatatypeMessage::fixed_string } else { DatatypeMessage::fixed_string_utf8 };
        match self {
            Self::Group(group) => group.set_attr_typed(name, of_len(bytes.len() as u32), bytes),
            Self::Array(array) => array.set_attr_typed(name, of_len(bytes.len() as u32), bytes),
        }
    }
}
