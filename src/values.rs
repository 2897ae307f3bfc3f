//! What the bytes of a cell mean: data types, packing, and buffers of cells.

mod array;
mod dtype;
mod packing;
mod vectorised;
mod word;

pub(crate) use array::Array;
pub(crate) use dtype::{DType, Number, Scalar, json_float, with_number};
pub(crate) use packing::{Attrs, Meaning, PACKING_ATTRS, Packing};
pub(crate) use vectorised::vectorised;
pub(crate) use word::Word;
