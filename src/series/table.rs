//! A series that has been read. It holds stored values, and unpacks them a batch at a time as they are written.

use std::ops::Range;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::statistic::Op;
use crate::locate::{Cell, Grid, Times};
use crate::pool::Reservation;
use crate::values::{Array, DType, Meaning, Scalar, Word, vectorised};

pub(crate) struct Table {
    pub times: Arc<Times>,
    /// The steps of `times` that each spot has a row for.
    pub rows: Range<usize>,
    pub spots: Vec<Spot>,
    pub columns: Vec<Column>,
    pub _memory: Reservation,
}

/// The cell that answered a point, or an area.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spot {
    /// `None` where the table has no `point` column.
    pub label: Option<String>,
    /// Latitude and longitude.
    pub position: Option<(f64, f64)>,
    pub index: Vec<(String, u64)>,
    /// How many cells an area holds.
    pub cells: Option<usize>,
}

impl Spot {
    pub(super) fn at(label: Option<String>, grid: &Grid, cell: &Cell) -> Self {
        Self {
            label,
            position: Some((cell.lat, cell.lon)),
            index: grid.dims.iter().cloned().zip(cell.index.clone()).collect(),
            cells: None,
        }
    }

    pub fn json(&self) -> Value {
        let index: Map<_, _> = self.index.iter().map(|(dim, at)| (dim.clone(), json!(at))).collect();
        let mut cell =
            json!({"lat": self.position.map(|at| at.0), "lon": self.position.map(|at| at.1), "index": index});
        self.label.iter().for_each(|label| cell["point"] = json!(label));
        self.cells.iter().for_each(|cells| cell["cells"] = json!(cells));
        cell
    }
}

pub(crate) struct Column {
    pub name: String,
    pub units: Option<String>,
    pub meaning: Meaning,
    /// One array for each spot.
    pub stored: Vec<Array>,
}

/// Physical values: floats with NaN for missing, or 64-bit integers, which a float could not hold.
pub(super) struct Batch {
    pub values: Array,
    masks: Vec<u64>,
}

impl Column {
    pub(super) fn in_units_of(self, op: Op) -> Self {
        if op == Op::Count { Self { units: Some("1".into()), ..self } } else { self }
    }

    pub fn dtype(&self) -> DType {
        let exact = matches!(self.meaning.dtype, DType::I64 | DType::U64) && !self.meaning.packing.is_scaled();
        if exact { self.meaning.true_dtype() } else { self.meaning.float_dtype() }
    }

    /// Some runs of rows, each of one spot, end to end.
    pub(super) fn physical_of_runs(&self, runs: &[(usize, Range<usize>)]) -> Batch {
        if let [(spot, rows)] = runs {
            return self.physical(&self.stored[*spot], rows.clone());
        }
        let joined =
            Array::joined(self.meaning.dtype, runs.iter().map(|(spot, rows)| (&self.stored[*spot], rows.clone())));
        self.physical(&joined, 0..joined.len())
    }

    /// Some rows of stored values, such as those of one spot.
    pub(super) fn physical(&self, stored: &Array, rows: Range<usize>) -> Batch {
        let dtype = self.dtype();
        if dtype.is_float() {
            return Batch { values: self.meaning.physical_of(stored, rows, dtype), masks: Vec::new() };
        }
        Batch {
            values: Array::from_cells(dtype, &stored.cells::<u64>()[rows]),
            masks: self.meaning.packing.masks().map(Scalar::get).collect(),
        }
    }
}

/// A batch's cells by their type, so that a loop over rows does not look it up each time.
pub(super) enum Typed<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
    Integers { bits: &'a [u64], signed: bool, masks: &'a [u64] },
}

impl Batch {
    pub fn typed(&self) -> Typed<'_> {
        match self.values.dtype() {
            DType::F32 => Typed::F32(self.values.cells()),
            DType::F64 => Typed::F64(self.values.cells()),
            dtype => Typed::Integers { bits: self.values.cells(), signed: dtype == DType::I64, masks: &self.masks },
        }
    }
}

impl Typed<'_> {
    #[inline]
    pub fn word(&self, row: usize, missing: &[u8]) -> Word {
        match *self {
            Self::F32(values) => Word::float(values[row], missing),
            Self::F64(values) => Word::float(values[row], missing),
            Self::Integers { bits, masks, .. } if masks.contains(&bits[row]) => Word::of(missing),
            Self::Integers { bits, signed: true, .. } => Word::integer(bits[row] as i64),
            Self::Integers { bits, .. } => Word::integer(bits[row]),
        }
    }

    /// One bit for each row, set where it has a value.
    pub fn validity(&self) -> arrow_buffer::BooleanBuffer {
        match *self {
            Self::F32(values) => bits_of(values, |value| !value.is_nan()),
            Self::F64(values) => bits_of(values, |value| !value.is_nan()),
            Self::Integers { bits, masks, .. } => bits_of(bits, |bits| !masks.contains(&bits)),
        }
    }
}

/// Most words are all ones, which a vectorised test finds much sooner than packing would.
pub(super) fn bits_of<T: Copy>(values: &[T], is_set: impl Fn(T) -> bool + Copy) -> arrow_buffer::BooleanBuffer {
    let packed = move |values: &[T]| values.iter().rfold(0, |word, &value| word << 1 | u64::from(is_set(value)));
    let ((whole, rest), mut words) = (values.as_chunks::<64>(), vec![u64::MAX; values.len() / 64]);
    let pairs = words.iter_mut().zip(whole);
    vectorised(move || {
        for (word, values) in pairs {
            if values.iter().map(|&value| u32::from(is_set(value))).sum::<u32>() < 64 {
                *word = packed(values);
            }
        }
    });
    words.push(packed(rest));
    arrow_buffer::BooleanBuffer::new(words.into(), 0, values.len())
}

impl Table {
    pub fn is_labelled(&self) -> bool {
        self.spots.iter().any(|spot| spot.label.is_some())
    }

    /// Each spot's rows in batches, counted from its first row.
    pub(crate) fn batches(&self, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let rows = self.rows.len();
        (0..self.spots.len())
            .flat_map(move |spot| (0..rows).step_by(len).map(move |start| (spot, start..rows.min(start + len))))
    }

    /// The steps of `times` for some rows.
    pub(crate) fn steps(&self, rows: &Range<usize>) -> Range<usize> {
        self.rows.start + rows.start..self.rows.start + rows.end
    }

    /// `cell`, or `cells` for a list of points, and `units`.
    pub(super) fn metadata(&self) -> [(&'static str, Value); 2] {
        let cells = if self.is_labelled() {
            ("cells", self.spots.iter().map(Spot::json).collect())
        } else {
            ("cell", self.spots[0].json())
        };
        [cells, ("units", self.columns.iter().map(|column| (column.name.clone(), json!(column.units))).collect())]
    }
}
