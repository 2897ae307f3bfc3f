//! The series of every cell in an area. Its boxes are read whole and then cut up, which costs far less than finding
//! and reading each cell as a point.

use std::sync::Arc;

use super::coverage::Domain;
use crate::catalog::Served;
use crate::error::{Error, Result};
use crate::grid::Region;
use crate::locate::{Area, Cell, Positions};
use crate::model::Variable;
use crate::pool;
use crate::read::{Route, Ticket};
use crate::series::{self, Column, MAX_POINTS, Query, Spot, Table};

/// What a cell's position and the header of its array take, for each variable.
const CELL_BYTES: u64 = 256;

fn too_large(what: impl std::fmt::Display) -> Error {
    Error::request(format!("{what}; ask for a smaller area or a shorter period, or use f=nc"))
}

pub(super) fn read(served: &Served, query: &Query, area: &Area, ticket: &Ticket) -> Result<(Table, Domain)> {
    let Served { dataset, reader, .. } = served;
    let chosen = series::variables(served, query)?;
    let (first, positions) = (chosen[0].0, |variable| Positions::of(dataset, variable).map(|found| found.key()));
    if let Some((other, _)) = chosen.iter().find(|other| positions(other.0) != positions(first)) {
        let (first, other) = (&first.path, &other.path);
        return Err(Error::request(format!("{first} and {other} have different grids; ask for them separately")));
    }
    let (grid, times) = (served.grid(first)?, served.times(first)?);
    let runs = times.steps_in_or_fail(&query.filter)?;
    let steps = runs.first().map_or(0, |first| first.start)..runs.last().map_or(0, |last| last.end);
    let within: Vec<_> = runs.iter().map(|run| run.start - steps.start..run.end - steps.start).collect();

    let boxes = grid.weights(area, false, ticket)?;
    let inside = boxes.iter().flat_map(|(own, weights)| own.indices().zip(weights)).filter(|cell| *cell.1 > 0.0);
    let mut cells: Vec<Cell> = inside.map(|cell| grid.cell(&cell.0)).take(MAX_POINTS + 1).collect();
    if cells.len() > MAX_POINTS {
        return Err(too_large(format_args!("the area has more than the limit of {MAX_POINTS} cells")));
    }
    let domain = Domain::arrange(&mut cells, area.bounds(), grid.lines().is_some());

    let regions_of = |&(variable, time): &(&Variable, usize)| {
        let rest = series::further_dims(served, query, variable, Some(&grid))?.with(time, steps.clone());
        Ok(boxes.iter().map(|(own, _)| grid.embed(own, variable, &rest)).collect())
    };
    let regions: Vec<Vec<Region>> = chosen.iter().map(regions_of).collect::<Result<_>>()?;
    let reads: Vec<_> = chosen.iter().zip(&regions).map(|(chosen, regions)| (chosen.0, &regions[..])).collect();
    // Each value is held twice: in its box, and in its cell's series.
    let held = reads.iter().flat_map(|&(variable, regions)| {
        regions.iter().map(|region| region.cells().saturating_mul(2 * variable.meaning.dtype.size() as u64))
    });
    let bytes = held.fold(CELL_BYTES * (cells.len() * reads.len()) as u64, u64::saturating_add);
    if bytes > reader.working.bytes() {
        let [bytes, limit] = [bytes, reader.working.bytes()].map(bytesize::ByteSize);
        return Err(too_large(format_args!("the reply would hold {bytes}, over the limit of {limit}")));
    }
    reader.check_cost(dataset, &reads, Route::Once, ticket)?;
    let memory = reader.reserve(bytes);

    let column = |&(variable, regions): &(&Variable, &[Region])| {
        let arrays = reader.read_many(dataset, variable, regions, Route::Once, ticket)?;
        let series_of = |cell: &Cell| {
            let wanted = grid.embed(&Region::cell(&cell.index), variable, &regions[0]);
            let holder = regions.iter().position(|region| !region.intersect(&wanted).is_empty()).unwrap_or_default();
            arrays[holder].cut(&regions[holder], &wanted).select(&within)
        };
        let stored = pool::compute(|| cells.iter().map(series_of).collect());
        Ok(Column { name: variable.path.clone(), units: None, meaning: variable.meaning.clone(), stored })
    };
    let columns = reads.iter().map(column).collect::<Result<_>>()?;
    let spots = cells.iter().map(|cell| Spot { position: Some((cell.lat, cell.lon)), ..Spot::default() }).collect();
    let times = Arc::new(times.select(&runs));
    Ok((Table { rows: 0..times.len(), times, spots, columns, _memory: memory }, domain))
}
