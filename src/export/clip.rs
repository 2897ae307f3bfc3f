//! Turns a box and a period into a window on each variable. Variables that share a dimension are clipped alike.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::item::{Item, Supply, Window};
use crate::cf::Axis;
use crate::error::Result;
use crate::grid::Region;
use crate::model::{Dataset, Variable};
use crate::read::Route;
use crate::reduce::Means;
use crate::values::{Array, DType, Meaning};

/// A dimension's name and length, and the id of its coordinate, since groups may have namesakes.
type Dimension = (String, u64, Option<u64>);

/// The range that is kept of some dimensions. One that ends past the dimension's length goes on from its start.
#[derive(Default)]
pub(super) struct Clip(HashMap<Dimension, Range<u64>>);

fn dimension(dataset: &Dataset, variable: &Variable, dim: usize) -> Dimension {
    (variable.dims[dim].clone(), variable.shape[dim], dataset.coordinate(variable, dim).map(|found| found.id))
}

impl Clip {
    pub fn has(&self, dataset: &Dataset, variable: &Variable, dim: usize) -> bool {
        self.0.contains_key(&dimension(dataset, variable, dim))
    }

    /// Keeps at least this range of one dimension.
    pub fn keep(&mut self, dataset: &Dataset, variable: &Variable, dim: usize, range: Range<u64>) {
        let kept = self.0.entry(dimension(dataset, variable, dim)).or_insert(range.clone());
        *kept = kept.start.min(range.start)..kept.end.max(range.end);
    }

    /// Keeps the boxes that a grid gives for an area: one, or one at each end of a dimension.
    pub fn keep_boxes(&mut self, dataset: &Dataset, variable: &Variable, grid_dims: &[String], boxes: &[Region]) {
        for dim in (0..variable.dims.len()).filter(|&dim| grid_dims.contains(&variable.dims[dim])) {
            let len = variable.shape[dim];
            let mut ranges: Vec<Range<u64>> = boxes.iter().map(|each| each.range(dim)).collect();
            ranges.sort_by_key(|range| range.start);
            ranges.dedup();
            let range = match &ranges[..] {
                [first, last] if first.start == 0 && last.end == len => last.start..len + first.end,
                [first, .., last] => first.start..last.end,
                _ => ranges.pop().unwrap_or_default(),
            };
            self.keep(dataset, variable, dim, range);
        }
    }

    /// The window on some dimensions of a variable.
    pub fn window(&self, dataset: &Dataset, variable: &Variable, dims: impl Iterator<Item = usize>) -> Window {
        let (mut seam, mut ranges) = (None, Vec::new());
        for dim in dims {
            let len = variable.shape[dim];
            let range = self.0.get(&dimension(dataset, variable, dim)).cloned().unwrap_or(0..len);
            seam = seam.or((range.end > len).then_some((ranges.len(), len)));
            ranges.push(range);
        }
        Window { region: ranges.into_iter().collect(), seam }
    }
}

/// Shifts the longitudes on one side of a seam by a whole turn, so that they run on. Other items stay as they are.
pub(super) fn unwrap_longitudes(item: &mut Item, means: Means) -> Result<()> {
    let variable = &item.variable.clone();
    let Some((dim, len)) = item.window.seam.filter(|_| means.dataset.is_axis(variable)) else { return Ok(()) };
    let is_longitude = |found: &&Arc<Variable>| Axis::of(found.name(), &found.attrs) == Some(Axis::Longitude);
    let Some(longitude) = means.dataset.coordinate(variable, dim).filter(is_longitude) else { return Ok(()) };
    let stored = means.reader.read(means.dataset, longitude, &longitude.whole(), Route::Once, means.ticket)?;
    let (degrees, start) = (longitude.meaning.unpack(&stored, DType::F64), item.window.region.start[dim] as usize);
    let degrees = degrees.cells::<f64>();
    // The side to move is the one that lets the first longitude stay within 180 degrees of zero.
    let turn = 360f64.copysign(degrees[start] - degrees[0]);
    let shifts = if degrees[start].abs() > 180.0 { [-turn, 0.0] } else { [0.0, turn] };
    let mut values = item.meaning.unpack(&item.read(&item.whole(), means)?, DType::F64);
    for (index, value) in item.whole().indices().zip(values.cells_mut::<f64>()) {
        *value += shifts[usize::from(start as u64 + index[dim] >= len)];
    }
    let dtype = item.meaning.float_dtype();
    let values: Array = Meaning::plain(DType::F64).unpack(&values, dtype);
    item.attrs.retain(|name, _| !name.starts_with("valid_") && name != "actual_range");
    (item.meaning, item.supply) = (Meaning::plain(dtype), Supply::Cells(Arc::new(values)));
    Ok(())
}
