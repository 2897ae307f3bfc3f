//! CF packing and masking: from stored numbers to physical values, the way xarray does it.

use std::iter::zip;
use std::ops::{Add, Mul, Range};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Array, DType, Number, Scalar, json_float, vectorised, with_number};

/// Attributes as strict JSON, in the order of the file.
pub(crate) type Attrs = serde_json::Map<String, Value>;

/// The attributes that a [`Packing`] stands for.
pub(crate) const PACKING_ATTRS: [&str; 5] = ["scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Packing {
    pub scale: Option<f64>,
    pub offset: Option<f64>,
    /// Scale and offset are float32 attributes, so unpacking is done in float32.
    pub single: bool,
    pub fill: Option<Scalar>,
    pub missing: Vec<Scalar>,
    /// `_Unsigned` contradicts the stored type.
    pub sign_flipped: bool,
}

impl Packing {
    pub fn from_attrs(attrs: &Attrs, dtype: DType, single: bool) -> Self {
        if !dtype.is_numeric() {
            return Self::default();
        }
        let factor = |name| attrs.get(name).and_then(json_float).filter(|value| value.is_finite());
        let declared = attrs.get("_Unsigned").and_then(|value| match value {
            Value::String(text) => text.to_lowercase().parse().ok(),
            other => other.as_bool(),
        });
        let read_as = declared.map_or(dtype, |unsigned| dtype.with_sign(unsigned));
        let cells = |name| {
            let values = attrs.get(name).map_or(&[][..], |value| match value {
                Value::Array(items) => items,
                one => std::slice::from_ref(one),
            });
            values.iter().filter_map(move |value| dtype.scalar(value).or_else(|| read_as.scalar(value)))
        };
        let (scale, offset) = (factor("scale_factor"), factor("add_offset"));
        Self {
            scale,
            offset,
            single: single && (scale.is_some() || offset.is_some()),
            fill: cells("_FillValue").next(),
            missing: cells("missing_value").filter(|&value| !dtype.to_f64(value).is_nan()).collect(),
            sign_flipped: read_as != dtype,
        }
    }

    pub fn is_scaled(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    /// The stored values that mean "missing".
    pub fn masks(&self) -> impl Iterator<Item = Scalar> {
        self.fill.into_iter().chain(self.missing.iter().copied())
    }
}

/// A data type with its packing: all that is needed to read a cell as a physical value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meaning {
    pub dtype: DType,
    pub packing: Packing,
}

impl Meaning {
    pub fn plain(dtype: DType) -> Self {
        Self { dtype, packing: Packing::default() }
    }

    /// Floats whose missing values are NaN.
    pub fn unpacked(dtype: DType) -> Self {
        Self { dtype, packing: Packing { fill: Some(dtype.float(f64::NAN)), ..Packing::default() } }
    }

    /// The type that the stored bits really have, once `_Unsigned` is applied.
    pub fn true_dtype(&self) -> DType {
        let unsigned = self.dtype.with_sign(true) == self.dtype;
        self.dtype.with_sign(unsigned != self.packing.sign_flipped)
    }

    /// The float type that holds the physical values.
    pub fn float_dtype(&self) -> DType {
        let narrow = self.dtype.size() <= 2 || self.dtype == DType::F32;
        if narrow && (self.packing.single || !self.packing.is_scaled()) { DType::F32 } else { DType::F64 }
    }

    /// A cell that reads as missing, if this type has one.
    pub fn missing_cell(&self) -> Option<Scalar> {
        let without_mask = match self.dtype {
            dtype if dtype.is_float() => Some(dtype.float(f64::NAN)),
            dtype => (!dtype.is_numeric()).then(Scalar::default),
        };
        self.packing.masks().next().or(without_mask)
    }

    /// Attributes with the packing put back, except `_FillValue`, which each format spells in its own way.
    pub fn attrs_without_fill(&self, attrs: &Attrs) -> Attrs {
        let Packing { scale, offset, missing, sign_flipped, .. } = &self.packing;
        // A value that JSON can only give as text would make xarray compare numbers with a string.
        let mut missing: Vec<Value> =
            missing.iter().map(|&value| self.dtype.json(value)).filter(Value::is_number).collect();
        let packing = [
            ("scale_factor", scale.map(Value::from)),
            ("add_offset", offset.map(Value::from)),
            ("missing_value", if missing.len() > 1 { Some(missing.into()) } else { missing.pop() }),
            ("_Unsigned", sign_flipped.then(|| (self.dtype.with_sign(true) != self.dtype).to_string().into())),
        ];
        attrs
            .clone()
            .into_iter()
            .chain(packing.into_iter().filter_map(|(name, value)| Some((name.into(), value?))))
            .collect()
    }

    /// Physical values as `float` (float32 or float64), with NaN where they are missing.
    pub fn unpack(&self, stored: &Array, float: DType) -> Array {
        self.convert(stored, 0..stored.len(), float, None)
    }

    /// As [`Self::unpack`], but netCDF's default float fill is missing too. Series and statistics use this.
    pub fn physical(&self, stored: &Array, float: DType) -> Array {
        self.physical_of(stored, 0..stored.len(), float)
    }

    /// The same for some of the cells.
    pub fn physical_of(&self, stored: &Array, cells: Range<usize>, float: DType) -> Array {
        self.convert(
            stored,
            cells,
            float,
            matches!(self.dtype, DType::F32 | DType::F64).then(|| self.dtype.default_fill()),
        )
    }

    fn convert(&self, stored: &Array, cells: Range<usize>, float: DType, also_missing: Option<Scalar>) -> Array {
        let mut out = Array::zeroed(float, cells.len());
        with_number!(self.true_dtype(), T => self.unpack_cells::<T>(&stored.cells()[cells], also_missing, &mut out), ());
        out
    }

    fn unpack_cells<T: Number>(&self, stored: &[T], also_missing: Option<Scalar>, out: &mut Array) {
        let mut masks: Vec<T> = self
            .packing
            .masks()
            .chain(also_missing)
            .map(Scalar::get)
            .filter(|mask: &T| !mask.as_f64().is_nan())
            .collect();
        masks.dedup();
        // Adding -0.0 changes no value, not even the sign of a zero.
        let (scale, offset) = (self.packing.scale.unwrap_or(1.0), self.packing.offset.unwrap_or(-0.0));
        let single = move |cell: T| affine(cell.as_f32(), scale as f32, offset as f32);
        let double = move |cell: T| affine(cell.as_f64(), scale, offset);
        match (self.float_dtype(), out.dtype()) {
            (DType::F32, DType::F32) => map_unmasked(stored, &masks, out.cells_mut(), f32::NAN, single),
            (DType::F32, _) => map_unmasked(stored, &masks, out.cells_mut(), f64::NAN, move |cell| single(cell).into()),
            (_, DType::F32) => map_unmasked(stored, &masks, out.cells_mut(), f32::NAN, move |cell| double(cell) as f32),
            _ => map_unmasked(stored, &masks, out.cells_mut(), f64::NAN, double),
        }
    }
}

#[inline]
fn affine<F: Mul<Output = F> + Add<Output = F>>(value: F, scale: F, offset: F) -> F {
    value * scale + offset
}

/// The loop for up to two masks has no inner loop, so it vectorises.
fn map_unmasked<T: Number, F: Copy>(stored: &[T], masks: &[T], out: &mut [F], missing: F, convert: impl Fn(T) -> F) {
    let pairs = zip(stored, out);
    match *masks {
        [] => vectorised(move || pairs.for_each(move |(&cell, out)| *out = convert(cell))),
        [a @ b] | [a, b] => vectorised(move || {
            pairs.for_each(move |(&cell, out)| *out = if (cell == a) | (cell == b) { missing } else { convert(cell) })
        }),
        _ => pairs.for_each(|(cell, out)| *out = if masks.contains(cell) { missing } else { convert(*cell) }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unsigned_bytes_are_masked_by_either_spelling_of_the_fill() {
        for fill in [-1, 255] {
            let attrs = json!({"_Unsigned": "true", "_FillValue": fill, "missing_value": [3, 4], "scale_factor": 0.5});
            let packing = Packing::from_attrs(attrs.as_object().unwrap(), DType::I8, false);
            let stored = Array::from_cells(DType::I8, &[-1i8, -2, 3, 4, 5]);
            let got = Meaning { dtype: DType::I8, packing }.unpack(&stored, DType::F64);
            assert_eq!(format!("{:?}", got.cells::<f64>()), "[NaN, 127.0, NaN, NaN, 2.5]");
        }
    }
}
