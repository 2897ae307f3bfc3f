//! What the bytes of a cell mean: data types, packing, and buffers of cells.

mod array;
mod dtype;
mod number_text;
mod packing;

pub(crate) use array::Array;
pub(crate) use dtype::{DType, Number, Scalar, json_float, with_number};
pub(crate) use number_text::write_float;
pub(crate) use packing::{Attrs, Meaning, PACKING_ATTRS, Packing};
