//! Data types and single values. Cells in memory are always little-endian.

use half::f16;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[cfg(target_endian = "big")]
compile_error!("zarrgate needs a little-endian machine");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DType {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    /// That many bytes, padded with NUL. A netCDF `char` is one.
    Bytes(u32),
    /// That many UTF-32 characters.
    Unicode(u32),
    /// UTF-8 of any length. In an [`Array`](super::Array) a cell holds the string's position in a table.
    Text,
}

/// A numeric cell.
pub(crate) trait Number: bytemuck::Pod + PartialEq + Send + Sync {
    fn as_f64(self) -> f64;
    fn as_f32(self) -> f32;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        #[allow(clippy::cast_lossless, reason = "one cast serves every type")]
        impl Number for $type {
            #[inline]
            fn as_f64(self) -> f64 { self as f64 }
            #[inline]
            fn as_f32(self) -> f32 { self as f32 }
        }
    )*};
}
numbers!(i8, u8, i16, u16, i32, u32, i64, u64, f32, f64);

impl Number for f16 {
    #[inline]
    fn as_f64(self) -> f64 {
        f64::from(self.as_f32())
    }

    /// Without branches or calls, so that loops over it vectorise.
    #[inline]
    fn as_f32(self) -> f32 {
        const REBIAS: f32 = f32::from_bits(0x7780_0000); // 2^112
        let bits = u32::from(self.to_bits());
        let magnitude = (f32::from_bits((bits & 0x7fff) << 13) * REBIAS).to_bits();
        let not_finite = if bits & 0x7c00 == 0x7c00 { 0x7f80_0000 } else { 0 };
        f32::from_bits(magnitude | not_finite | (bits & 0x8000) << 16)
    }
}

/// Evaluates `$body` with `$T` as the Rust type of a numeric [`DType`], or `$otherwise` for strings.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr, $otherwise:expr) => {{
        use $crate::values::DType;
        $crate::values::with_number!(@match $dtype, $T, $body, $otherwise;
            DType::I8 => i8, DType::U8 | DType::Bool => u8, DType::I16 => i16, DType::U16 => u16,
            DType::I32 => i32, DType::U32 => u32, DType::I64 => i64, DType::U64 => u64,
            DType::F16 => half::f16, DType::F32 => f32, DType::F64 => f64)
    }};
    (@match $dtype:expr, $T:ident, $body:expr, $otherwise:expr; $($case:pat => $type:ty),*) => {
        match $dtype {
            $($case => { type $T = $type; $body })*
            DType::Bytes(_) | DType::Unicode(_) | DType::Text => $otherwise,
        }
    };
}
pub(crate) use with_number;

/// Each numeric type with its numpy kind and its Zarr v3 name.
const NUMERIC: [(DType, char, &str); 12] = [
    (DType::Bool, 'b', "bool"),
    (DType::I8, 'i', "int8"),
    (DType::U8, 'u', "uint8"),
    (DType::I16, 'i', "int16"),
    (DType::U16, 'u', "uint16"),
    (DType::I32, 'i', "int32"),
    (DType::U32, 'u', "uint32"),
    (DType::I64, 'i', "int64"),
    (DType::U64, 'u', "uint64"),
    (DType::F16, 'f', "float16"),
    (DType::F32, 'f', "float32"),
    (DType::F64, 'f', "float64"),
];

impl DType {
    /// The type of a numpy kind (`i`, `u`, `f`, `b`, `S`, `U`) and width.
    pub fn of(kind: char, width: u32) -> Option<Self> {
        match kind {
            'S' if width > 0 => Some(Self::Bytes(width)),
            'U' if width > 0 => Some(Self::Unicode(width)),
            _ => NUMERIC.iter().find(|known| known.1 == kind && known.0.size() == width as usize).map(|known| known.0),
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        NUMERIC.iter().find(|known| known.2 == name).map(|known| known.0)
    }

    /// Reads a numpy type string such as `>i2`, and says whether it is big-endian.
    pub fn from_numpy(text: &str) -> Option<(Self, bool)> {
        let mut letters = text.strip_prefix(['<', '>', '|', '='])?.chars();
        let dtype = match letters.next()? {
            'O' => Self::Text,
            kind => Self::of(kind, letters.as_str().parse().ok()?)?,
        };
        Some((dtype, text.starts_with('>') && dtype.has_byte_order()))
    }

    pub fn to_numpy(self, big_endian: bool) -> String {
        let order = match (self.has_byte_order(), big_endian) {
            (false, _) => '|',
            (true, true) => '>',
            (true, false) => '<',
        };
        match self {
            Self::Text => "|O".into(),
            Self::Unicode(width) => format!("{order}U{width}"),
            _ => format!("{order}{}{}", self.kind(), self.size()),
        }
    }

    fn kind(self) -> char {
        NUMERIC.iter().find(|known| known.0 == self).map_or('S', |known| known.1)
    }

    /// The name in Zarr v3 and in numpy; `string` for every kind of text.
    pub fn name(self) -> &'static str {
        NUMERIC.iter().find(|known| known.0 == self).map_or("string", |known| known.2)
    }

    /// Bytes in a cell.
    pub fn size(self) -> usize {
        match self {
            Self::Bytes(width) => width as usize,
            Self::Unicode(width) => 4 * width as usize,
            _ => with_number!(self, T => size_of::<T>(), size_of::<u32>()),
        }
    }

    pub fn is_numeric(self) -> bool {
        !matches!(self, Self::Bytes(_) | Self::Unicode(_) | Self::Text)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub fn has_byte_order(self) -> bool {
        self.size() > 1 && !matches!(self, Self::Bytes(_) | Self::Text)
    }

    /// The integer type of the same width with the given sign; other types stay as they are.
    pub fn with_sign(self, unsigned: bool) -> Self {
        let integer = matches!(self.kind(), 'i' | 'u');
        Self::of(if unsigned { 'u' } else { 'i' }, self.size() as u32).filter(|_| integer).unwrap_or(self)
    }

    /// What netCDF reads where nothing was written.
    pub fn default_fill(self) -> Scalar {
        let bits = 8 * self.size() as u32;
        match self.kind() {
            'i' if bits == 64 => Scalar(i64::MIN as u64 + 2),
            'u' if bits == 64 => Scalar(u64::MAX - 1),
            'i' => Scalar((1 << (bits - 1)) + 1),
            'u' => Scalar((1 << bits) - 1),
            'f' if bits > 16 => self.float(9.969_209_968_386_869e36),
            _ => Scalar(0),
        }
    }

    /// The nearest value of a float type.
    pub fn float(self, value: f64) -> Scalar {
        Scalar(match self {
            Self::F16 => f16::from_f64(value).to_bits().into(),
            Self::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        })
    }

    /// The cell that a JSON value stands for, or `None` if no cell of this type equals it.
    pub fn scalar(self, value: &Value) -> Option<Scalar> {
        let float = json_float(value).filter(|_| self.is_numeric())?;
        if self.is_float() {
            return Some(self.float(if float.is_nan() { f64::NAN } else { float }));
        }
        let exact = value.as_i64().map(i128::from).or(value.as_u64().map(i128::from));
        let integer = exact.or((float.fract() == 0.0).then_some(float as i128))?;
        let bits = 8 * self.size();
        let lowest = if self.kind() == 'i' { -(1i128 << (bits - 1)) } else { 0 };
        (lowest..lowest + (1 << bits)).contains(&integer).then(|| Scalar(integer as u64 & (u64::MAX >> (64 - bits))))
    }

    /// A cell as strict JSON, with Zarr's spellings of NaN and the infinities.
    pub fn json(self, scalar: Scalar) -> Value {
        let float = self.to_f64(scalar);
        let unused = 64 - 8 * self.size().min(8);
        match self.kind() {
            'b' => (scalar.0 != 0).into(),
            'i' => ((scalar.0 as i64) << unused >> unused).into(),
            'u' => scalar.0.into(),
            _ if float.is_nan() => "NaN".into(),
            _ if float.is_infinite() => if float > 0.0 { "Infinity" } else { "-Infinity" }.into(),
            _ => float.into(),
        }
    }

    pub fn to_f64(self, scalar: Scalar) -> f64 {
        with_number!(self, T => scalar.get::<T>().as_f64(), f64::NAN)
    }
}

/// A number in JSON, also when it is spelled as text or stands alone in a list.
pub(crate) fn json_float(value: &Value) -> Option<f64> {
    match value {
        Value::Number(number) => number.as_f64(),
        Value::String(text) => text.trim().parse().ok(),
        Value::Bool(flag) => Some(f64::from(*flag)),
        Value::Array(items) if items.len() == 1 => json_float(&items[0]),
        _ => None,
    }
}

/// The bits of one numeric cell, so that NaN equals NaN and 64-bit integers stay exact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scalar(u64);

impl Scalar {
    /// The first eight bytes of a cell.
    pub fn from_bytes(bytes: &[u8], big_endian: bool) -> Self {
        let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bytes = bytes[..bytes.len().min(8)].iter();
        Self(if big_endian { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    }

    pub fn get<T: Number>(self) -> T {
        bytemuck::pod_read_unaligned(&self.0.to_le_bytes()[..size_of::<T>()])
    }

    /// A whole cell of that type.
    pub fn to_bytes(self, dtype: DType) -> Vec<u8> {
        self.0.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(dtype.size()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_float16_widens_as_the_half_crate_says() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            assert!(value.as_f32().to_bits() == value.to_f32().to_bits() || value.is_nan() && value.as_f32().is_nan());
        }
    }

    #[test]
    fn default_fills_are_those_of_netcdf() {
        let fill = |dtype: DType| dtype.json(dtype.default_fill());
        let got = [DType::I8, DType::U8, DType::I16, DType::U32, DType::I64, DType::U64].map(fill);
        let want = json!([-127, 255, -32767, 4_294_967_295u32, -9_223_372_036_854_775_806i64, u64::MAX - 1]);
        assert_eq!(json!(got), want);
    }

    #[test]
    fn a_value_outside_an_integer_type_matches_no_cell() {
        for value in [json!(32768), json!(-32769), json!(1.5), json!("NaN"), json!(1e20)] {
            assert_eq!(DType::I16.scalar(&value), None);
        }
        assert_eq!(DType::I16.scalar(&json!(-999.0)).map(Scalar::get::<i16>), Some(-999));
    }
}
