//! The buffers that a read fills, and the step from a part's own type and packing to the variable's.

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::grid::{self, Cells, Dims, Region, Target, Walk};
use crate::model::{Layout, Variable};
use crate::values::{Array, DType, Scalar};

/// No single read is larger. Callers work in blocks far below this.
const MAX_READ_BYTES: u64 = 16 << 30;

/// In which terms cells are delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// Those of the variable as a whole.
    Served,
    /// Each part's own. All parts under a box must have the same type.
    Stored,
}

impl Form {
    pub(super) fn dtype(self, variable: &Variable, region: &Region) -> DType {
        let first = || variable.parts_in(&variable.steps_of(region)).iter().find_map(|part| part.stored.as_ref());
        (self == Self::Stored)
            .then(first)
            .flatten()
            .map_or(variable.meaning.dtype, |stored| stored.layout.meaning.dtype)
    }
}

pub(super) struct Buffers<'a> {
    variable: &'a Variable,
    form: Form,
    arrays: Vec<(Region, Array, Mutex<Vec<String>>)>,
}

/// One buffer, open for several threads to fill.
pub(super) struct Sink<'a> {
    variable: &'a Variable,
    form: Form,
    frame: &'a Region,
    target: Target<'a>,
    texts: &'a Mutex<Vec<String>>,
}

pub(super) struct Sinks<'a>(Vec<Sink<'a>>);

/// A box to be read into a sink. The boxes of one sink never overlap, which is what makes sharing it sound.
#[derive(Clone)]
pub(super) struct Want<'a> {
    pub area: Region,
    pub sink: &'a Sink<'a>,
}

impl<'a> Buffers<'a> {
    /// Cells that no part supplies start out as missing.
    pub fn new(variable: &'a Variable, regions: &[Region], form: Form) -> Result<Self> {
        if let Some(fault) = variable.fault.get() {
            return Err(fault.clone());
        }
        let bytes = regions.iter().map(|region| region.cells().saturating_mul(variable.meaning.dtype.size() as u64));
        if bytes.fold(0, u64::saturating_add) > MAX_READ_BYTES {
            return Err(Error::request(format!("that much of {} cannot be read at once; ask for less", variable.path)));
        }
        let blank = |region: &Region| {
            let (dtype, len) = (form.dtype(variable, region), region.cells() as usize);
            let covered = form == Form::Stored || variable.uniform && region.intersect(&variable.whole()) == *region;
            let fill = variable.meaning.missing_cell().filter(|_| !covered);
            (
                region.clone(),
                fill.map_or_else(|| Array::zeroed(dtype, len), |fill| Array::filled(dtype, len, fill)),
                Mutex::default(),
            )
        };
        Ok(Self { variable, form, arrays: regions.iter().map(blank).collect() })
    }

    pub fn sinks(&mut self) -> Sinks<'_> {
        let (variable, form) = (self.variable, self.form);
        let sinks = self.arrays.iter_mut().map(|(frame, array, texts)| Sink {
            variable,
            form,
            frame,
            target: Target::new(array.bytes_mut()),
            texts,
        });
        Sinks(sinks.collect())
    }

    pub fn into_arrays(self) -> Vec<Array> {
        let finished = |(_, mut array, texts): (Region, Array, Mutex<Vec<String>>)| {
            array.texts = texts.into_inner();
            array
        };
        self.arrays.into_iter().map(finished).collect()
    }
}

impl Sinks<'_> {
    /// All of each buffer that lies inside the variable.
    pub fn wants(&self) -> Vec<Want<'_>> {
        self.0.iter().map(|sink| Want { area: sink.frame.intersect(&sink.variable.whole()), sink }).collect()
    }
}

impl Sink<'_> {
    /// Copies `piece` from cells that are stored as `layout` says.
    pub fn deliver(&self, piece: &Region, cells: Cells, from: &Walk, layout: &Layout) {
        let served = &self.variable.meaning;
        if self.form == Form::Stored || self.variable.uniform || layout.meaning == *served {
            return self.copy(piece, cells, from);
        }
        let compact = piece.walk_to(piece);
        let mut stored = Array::zeroed(layout.meaning.dtype, piece.cells() as usize);
        cells.copy_to(from, stored.bytes_mut(), &compact, &piece.shape);
        let converted = if served.dtype.is_numeric() {
            layout.meaning.unpack(&stored, served.dtype)
        } else {
            stored.padded_to(served.dtype)
        };
        self.copy(piece, Cells::plain(converted.bytes(), served.dtype.size()), &compact);
    }

    /// Fills `piece` with one stored value.
    pub fn deliver_constant(&self, piece: &Region, value: Scalar, layout: &Layout) {
        let everywhere = Walk { first: 0, strides: piece.shape.iter().map(|_| 0).collect::<Dims>() };
        self.deliver(
            piece,
            Cells::plain(&value.to_bytes(layout.meaning.dtype), layout.cell_size()),
            &everywhere,
            layout,
        );
    }

    /// Copies `piece` from the strings of a chunk.
    pub fn deliver_text(&self, piece: &Region, strings: &[String], from: &Walk) {
        let mut texts = self.texts.lock();
        let mut keep = |index: Dims| {
            texts.push(strings[(from.first + grid::dot(&index, &from.strides)) as usize].clone());
            texts.len() as u32
        };
        let positions: Vec<u32> = Region::whole(&piece.shape).indices().map(&mut keep).collect();
        self.copy(piece, Cells::plain(bytemuck::cast_slice(&positions), size_of::<u32>()), &piece.walk_to(piece));
    }

    fn copy(&self, piece: &Region, cells: Cells, from: &Walk) {
        // SAFETY: each cell of a sink is in one want, and each cell of a want is in one chunk or tile, which one thread copies.
        unsafe { grid::copy(cells, from, &self.target, &self.frame.walk_to(piece), &piece.shape) }
    }
}
