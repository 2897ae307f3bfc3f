//! Time series at points and over areas, as tables.

mod area;
mod columnar;
mod geojson;
mod points;
mod query;
mod resample;
mod select;
mod spelling;
mod statistic;
mod table;
mod text;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use query::{Format, MAX_POINTS, PARAMETERS, Pick, Place, Query, choice};
pub(crate) use select::{further_dims, labels, picked, variables};
pub(crate) use spelling::{csv_rows, json_values};
pub(crate) use table::{Column, Spot, Table};
pub(crate) use text::{array as json_array, field as csv_field, joined};

use self::select::Selection;
use crate::catalog::Served;
use crate::error::{Error, Result};
use crate::grid::Region;
use crate::read::{Route, Ticket};
use crate::values::{Array, DType, Meaning};

/// A reply, in pieces that are made as they are sent.
pub(crate) type Pieces = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

impl Table {
    /// Reads every value that a query asks for. `max_bytes` limits what is held in memory.
    pub fn read(served: &Served, query: &Query, max_bytes: u64, ticket: &Ticket) -> Result<Self> {
        let (dataset, reader) = (&served.dataset, &served.reader);
        let chosen = select::variables(served, query)?;
        let times = served.times(chosen[0].0)?;
        let runs = times.steps_in(&query.filter)?;
        let steps = runs.first().map_or(0, |first| first.start)..runs.last().map_or(0, |last| last.end);
        let selections = chosen
            .iter()
            .map(|&(variable, time)| Selection::new(served, query, variable, time, &steps, ticket))
            .collect::<Result<Vec<_>>>()?;

        let bytes = selections.iter().map(Selection::memory_bytes).fold(0, u64::saturating_add);
        if bytes > max_bytes {
            let (bytes, limit) = (bytesize::ByteSize(bytes), bytesize::ByteSize(max_bytes));
            return Err(Error::request(format!(
                "the reply would hold {bytes}, over the limit of {limit}; ask for fewer points, variables or steps"
            )));
        }
        let reads: Vec<_> = selections.iter().map(|selection| (selection.variable, &selection.regions[..])).collect();
        reader.check_cost(dataset, &reads, selections[0].route(), ticket)?;
        let memory = reader.reserve(bytes);
        let mut columns =
            selections.iter().map(|selection| selection.column(served, query, ticket)).collect::<Result<Vec<_>>>()?;

        let (mut times, mut rows) = (times, steps.start as usize..steps.end as usize);
        if runs.len() > 1 {
            let within: Vec<_> = runs.iter().map(|run| run.start - steps.start..run.end - steps.start).collect();
            columns
                .iter_mut()
                .flat_map(|column| &mut column.stored)
                .for_each(|values| *values = values.select(&within));
            times = Arc::new(times.select(&runs));
            rows = 0..times.len();
        }
        let spots = selections.into_iter().next().map(|first| first.spots).unwrap_or_default();
        let table = Self { times, rows, spots, columns, _memory: memory };
        match query.resample {
            Some(step) => crate::pool::compute(|| resample::resample(table, step, query)),
            None => Ok(table),
        }
    }

    pub fn encode(self, format: Format) -> Result<Pieces> {
        let table = Arc::new(self);
        Ok(match format {
            Format::Csv => text::csv(table),
            Format::Json => text::json(table),
            Format::Arrow => columnar::arrow(table)?,
            Format::Parquet => columnar::parquet(table)?,
        })
    }
}

impl Selection<'_> {
    /// A large area would only flood the tile cache.
    fn route(&self) -> Route {
        let pixels: u64 = self.regions.iter().map(|region| region.with(self.time, 0..1).cells()).sum();
        if self.weights.is_empty() || pixels <= 256 { Route::Tiles } else { Route::Once }
    }

    fn memory_bytes(&self) -> u64 {
        let steps = self.regions.first().map_or(0, |region| region.shape[self.time]);
        if self.weights.is_empty() {
            let interpolated = if self.shares.is_empty() { 0 } else { 8 * self.spots.len() as u64 };
            steps.saturating_mul(self.regions.len() as u64 * self.variable.meaning.dtype.size() as u64 + interpolated)
        } else {
            area::memory_bytes(self, steps)
        }
    }

    fn column(&self, served: &Served, query: &Query, ticket: &Ticket) -> Result<Column> {
        let variable = self.variable;
        let units = crate::cf::text_attr(&variable.attrs, "units").map(String::from);
        let column = |meaning, stored| Column { name: variable.path.clone(), units: units.clone(), meaning, stored };
        if !self.weights.is_empty() {
            let reduced = column(Meaning::plain(DType::F64), vec![area::reduce(served, self, query.op, ticket)?]);
            return Ok(reduced.in_units_of(query.op));
        }
        let read =
            |regions: &[Region]| served.reader.read_many(&served.dataset, variable, regions, Route::Tiles, ticket);
        let stored = read(&self.regions)?;
        if self.shares.is_empty() {
            return Ok(column(variable.meaning.clone(), stored));
        }
        let mut corners = stored.iter();
        let blend = |shares: &Vec<f64>| {
            let mut sum = Array::zeroed(DType::F64, stored[0].len());
            for (share, corner) in shares.iter().zip(&mut corners) {
                let values = variable.meaning.physical(corner, DType::F64);
                sum.cells_mut::<f64>()
                    .iter_mut()
                    .zip(values.cells::<f64>())
                    .for_each(|(sum, value)| *sum += share * value);
            }
            sum
        };
        Ok(column(Meaning::plain(DType::F64), self.shares.iter().map(blend).collect()))
    }
}
