//! From a query to boxes of variables.

use std::ops::Range;
use std::sync::Arc;

use super::query::{PARAMETERS, Pick, Place, Query};
use super::table::Spot;
use crate::catalog::Served;
use crate::cf::{Period, TimeUnits, text_attr};
use crate::error::{Error, Result, listed};
use crate::grid::{Dims, Region};
use crate::locate::{self, Grid, Line, Positions};
use crate::model::{Variable, has_series};
use crate::read::Ticket;
use crate::values::DType;

/// What to read of one variable.
pub(super) struct Selection<'a> {
    pub variable: &'a Variable,
    pub time: usize,
    pub spots: Vec<Spot>,
    /// One for each point, or each corner around each point, or the boxes of an area.
    pub regions: Vec<Region>,
    /// When interpolating: for each point, the share of each of its corners.
    pub shares: Vec<Vec<f64>>,
    /// For an area: each box's cell weights, in the variable's order of dimensions.
    pub weights: Vec<Vec<f64>>,
}

/// The variables of a query, each with its time dimension.
pub(crate) fn variables<'a>(served: &'a Served, query: &Query) -> Result<Vec<(&'a Variable, usize)>> {
    let dataset = &served.dataset;
    let mut chosen: Vec<&Arc<Variable>> = Vec::new();
    for name in &query.variables {
        let variable = dataset.named(name)?;
        chosen.extend((!chosen.iter().any(|known| known.id == variable.id)).then_some(variable));
    }
    if chosen.is_empty() {
        chosen = on_the_grid(served, query);
    }
    let timed = |variable: &'a Arc<Variable>| {
        let time = dataset.step_dim(variable).filter(|_| variable.meaning.dtype.is_numeric());
        time.map(|time| (&**variable, time)).ok_or_else(|| {
            let valid =
                listed(dataset.variables.iter().filter(|other| has_series(dataset, other)).map(|other| &other.path));
            Error::request(format!(
                "{} is not a number that runs over time; the variables with a series are {valid}",
                variable.path
            ))
        })
    };
    let chosen: Vec<(&Variable, usize)> = chosen.into_iter().map(timed).collect::<Result<_>>()?;
    let first =
        chosen.first().ok_or_else(|| Error::request("no variable runs over time on a grid; name one with var"))?;
    let axis = |&(variable, time): &(&'a Variable, usize)| {
        (&variable.dims[time], variable.shape[time], dataset.coordinate(variable, time).map(|found| found.id))
    };
    if let Some(other) = chosen.iter().find(|other| axis(other) != axis(first)) {
        return Err(Error::request(format!(
            "{} and {} have different times; ask for them separately",
            first.0.path, other.0.path
        )));
    }
    if let Some(pick) = query
        .picks
        .iter()
        .find(|pick| chosen.iter().all(|(variable, _)| dataset.dim_named(variable, &pick.dim).is_none()))
    {
        let dims: std::collections::BTreeSet<_> = chosen
            .iter()
            .flat_map(|(variable, time)| variable.dims.iter().filter(|dim| **dim != variable.dims[*time]))
            .collect();
        let valid = PARAMETERS
            .iter()
            .map(|known| known.0.to_owned())
            .chain(["longitude".into()])
            .chain(dims.iter().flat_map(|dim| [(*dim).clone(), format!("isel.{dim}")]));
        return Err(Error::request(format!(
            "there is no parameter {:?}; the parameters are {}",
            pick.dim,
            listed(valid)
        )));
    }
    Ok(chosen)
}

/// Those that share the largest variable's grid and times. Where some need a further dimension picked, only the others.
fn on_the_grid<'a>(served: &'a Served, query: &Query) -> Vec<&'a Arc<Variable>> {
    let dataset = &served.dataset;
    let frame = |variable: &'a Variable| {
        (
            Positions::of(dataset, variable).map(|found| found.key()),
            dataset.step_dim(variable).map(|time| &variable.dims[time]),
        )
    };
    let mut all: Vec<&Arc<Variable>> =
        dataset.variables.iter().filter(|variable| has_series(dataset, variable)).collect();
    let commonness = |variable: &'a Variable| {
        let own = frame(variable);
        (own.0.is_some(), variable.shape.len().min(3), all.iter().take(64).filter(|other| frame(other) == own).count())
    };
    let main = all.iter().take(64).rev().max_by_key(|variable| commonness(variable)).map(|variable| frame(variable));
    all.retain(|variable| Some(frame(variable)) == main);
    let unpicked = |variable: &Variable| {
        let picked = |dim: usize| query.picks.iter().any(|pick| dataset.dim_named(variable, &pick.dim) == Some(dim));
        (0..variable.shape.len())
            .filter(|&dim| variable.shape[dim] > 1 && !picked(dim) && Some(dim) != dataset.step_dim(variable))
            .count()
    };
    let on_grid = |variable: &Variable| {
        main.is_some_and(|main| main.0.is_some())
            || query.picks.iter().all(|pick| dataset.dim_named(variable, &pick.dim).is_some())
    };
    if all.iter().any(|variable| on_grid(variable)) {
        all.retain(|variable| on_grid(variable));
    }
    let fewest = all.iter().map(|variable| unpicked(variable)).min();
    all.retain(|variable| Some(unpicked(variable)) == fewest);
    all
}

impl<'a> Selection<'a> {
    pub fn new(
        served: &Served,
        query: &Query,
        variable: &'a Variable,
        time: usize,
        steps: &Range<u64>,
        ticket: &Ticket,
    ) -> Result<Self> {
        let grid =
            if query.place == Place::Unstated { served.grid(variable).ok() } else { Some(served.grid(variable)?) };
        let rest = further_dims(served, query, variable, grid.as_deref())?.with(time, steps.clone());
        let mut selection =
            Self { variable, time, spots: Vec::new(), regions: Vec::new(), shares: Vec::new(), weights: Vec::new() };
        match (&query.place, grid) {
            (Place::Points(points), Some(grid)) => {
                for (number, point) in points.iter().enumerate() {
                    ticket.check()?;
                    let label = query.listed_points.then(|| point.label.clone().unwrap_or_else(|| number.to_string()));
                    let about = |error: Error| {
                        if let Some(label) = &label { error.during(format!("point {label:?}")) } else { error }
                    };
                    let mut cell = grid.nearest(point.lat, point.lon).map_err(about)?;
                    let corners = if query.linear {
                        grid.around(point.lat, point.lon).map_err(about)?
                    } else {
                        vec![(cell.index.clone(), 1.0)]
                    };
                    selection
                        .regions
                        .extend(corners.iter().map(|corner| grid.embed(&Region::cell(&corner.0), variable, &rest)));
                    if query.linear {
                        selection.shares.push(corners.iter().map(|corner| corner.1).collect());
                        (cell.lat, cell.lon) = (point.lat, point.lon);
                    }
                    selection.spots.push(Spot::at(label, &grid, &cell));
                }
            }
            (Place::Area(area), Some(grid)) => {
                selection.cover(&grid, grid.weights(area, !query.unweighted, ticket)?, &rest)
            }
            (_, grid) => {
                let index = |grid: &Grid| {
                    grid.dims
                        .iter()
                        .filter_map(|dim| variable.dims.iter().position(|own| own == dim))
                        .map(|dim| rest.start[dim])
                        .collect::<Dims>()
                };
                let others = || {
                    variable
                        .dims
                        .iter()
                        .cloned()
                        .zip(rest.start.clone())
                        .filter(|dim| dim.0 != variable.dims[time])
                        .collect()
                };
                let located = grid
                    .filter(|_| !rest.with(time, 0..1).is_empty())
                    .map(|grid| Spot::at(None, &grid, &grid.cell(&index(&grid))));
                selection.spots.push(located.unwrap_or_else(|| Spot { index: others(), ..Spot::default() }));
                selection.regions.push(rest);
            }
        }
        if selection.regions.iter().any(|region| region.with(time, 0..1).is_empty()) {
            return Err(Error::request(format!("{} has an empty dimension, so it holds no values", variable.path)));
        }
        Ok(selection)
    }

    fn cover(&mut self, grid: &Grid, boxes: Vec<(Region, Vec<f64>)>, rest: &Region) {
        let cells = boxes.iter().flat_map(|each| &each.1).filter(|&&weight| weight > 0.0).count();
        self.spots.push(Spot { cells: Some(cells), ..Spot::default() });
        for (own, weights) in boxes {
            let region = grid.embed(&own, self.variable, rest);
            let own_strides = crate::grid::strides(&own.shape);
            let stride = |dim: &String| grid.dims.iter().position(|own| own == dim).map_or(0, |at| own_strides[at]);
            let strides: Dims = self.variable.dims.iter().map(stride).collect();
            let flat = Region::whole(&region.with(self.time, 0..1).shape);
            self.weights
                .push(flat.indices().map(|index| weights[crate::grid::dot(&index, &strides) as usize]).collect());
            self.regions.push(region);
        }
    }
}

/// A variable narrowed to what the query picks along its dimensions. Time stays whole, and so does the grid if the query has a place.
pub(crate) fn further_dims(served: &Served, query: &Query, variable: &Variable, grid: Option<&Grid>) -> Result<Region> {
    let (dataset, time) = (&served.dataset, served.dataset.step_dim(variable));
    let in_grid = |dim: usize| grid.is_some_and(|grid| grid.dims.contains(&variable.dims[dim]));
    let mut rest = variable.whole();
    for dim in 0..variable.dims.len() {
        let (name, mut picks) = (
            &variable.dims[dim],
            query.picks.iter().filter(|pick| dataset.dim_named(variable, &pick.dim) == Some(dim)),
        );
        let placed = in_grid(dim) && query.place != Place::Unstated;
        match (picks.next(), picks.next()) {
            (Some(_), _) if Some(dim) == time => {
                return Err(Error::request(format!("{name} is the time dimension; choose from it with start and end")));
            }
            (Some(_), second) if placed || second.is_some() => {
                return Err(Error::request(format!("{name} is chosen twice; choose it in one way")));
            }
            (Some(pick), _) => {
                rest = picked(served, variable, dim, pick, in_grid(dim)).map(|at| rest.with(dim, at..at + 1))?
            }
            _ if Some(dim) == time || placed || variable.shape[dim] == 1 => {}
            _ if in_grid(dim) => {
                return Err(Error::request(
                    "give a place: lat and lon, a bbox, a polygon, or isel.DIM for each dimension of the grid",
                ));
            }
            _ => {
                let values = labels(served, variable, dim)?
                    .map(|labels| format!("{name}=VALUE ({}) or ", listed(labels)))
                    .unwrap_or_default();
                return Err(Error::request(format!(
                    "{} also has the dimension {name}; pick one with {values}isel.{name}=INDEX",
                    variable.path
                )));
            }
        }
    }
    Ok(rest)
}

/// The values of a dimension's coordinate, as a user would type them.
pub(crate) fn labels(served: &Served, variable: &Variable, dim: usize) -> Result<Option<Vec<String>>> {
    let named = served
        .dataset
        .in_scope(variable, &variable.dims[dim])
        .filter(|found| found.dims.first() == Some(&variable.dims[dim]) && found.shape[0] == variable.shape[dim]);
    let is_letters = |found: &Variable| found.dims.len() == 2 && found.meaning.dtype == DType::Bytes(1);
    let Some(coordinate) =
        named.filter(|found| (found.dims.len() == 1 || is_letters(found)) && found.whole().cells() <= 1 << 24)
    else {
        return Ok(None);
    };
    if !coordinate.meaning.dtype.is_numeric() {
        let strings = served.coordinate(coordinate, &coordinate.whole())?.strings();
        return Ok(Some(
            strings
                .chunks(coordinate.shape.get(1).map_or(1, |&len| len.max(1) as usize))
                .map(|letters| letters.concat().trim().into())
                .collect(),
        ));
    }
    Ok(Some(
        locate::numbers(coordinate, &coordinate.whole(), &|of, region| served.coordinate(of, region))?
            .iter()
            .map(f64::to_string)
            .collect(),
    ))
}

/// A horizontal coordinate finds its nearest cell. Any other must match, so that `level=800` is never 850.
pub(crate) fn picked(served: &Served, variable: &Variable, dim: usize, pick: &Pick, in_grid: bool) -> Result<u64> {
    let (name, len, value) = (&variable.dims[dim], variable.shape[dim], &pick.value);
    if pick.by_index {
        let index = value
            .parse::<i64>()
            .ok()
            .and_then(|index| u64::try_from(if index < 0 { index + len as i64 } else { index }).ok());
        return index
            .filter(|&index| index < len)
            .ok_or_else(|| Error::request(format!("isel.{name} must be a whole number below {len}, not {value:?}")));
    }
    let mut found = None;
    if let Some(coordinate) = served.dataset.coordinate(variable, dim).filter(|found| found.meaning.dtype.is_numeric())
    {
        let numbers = locate::numbers(coordinate, &coordinate.whole(), &|of, region| served.coordinate(of, region))?;
        let standard_name = text_attr(&coordinate.attrs, "standard_name").unwrap_or(name);
        let plane = ["x", "y", "rlat", "rlon"].contains(&name.as_str())
            || standard_name.starts_with("projection_")
            || standard_name.starts_with("grid_l");
        let near = |wanted: f64| {
            numbers.iter().position(|&number| {
                number == wanted
                    || coordinate.meaning.dtype.is_float() && (number - wanted).abs() <= 1e-6 * wanted.abs()
            })
        };
        let dated = || {
            let units = TimeUnits::from_attrs(&coordinate.attrs)?;
            let wanted = Period::typed(value).ok()?.range(units.calendar).ok()?.start;
            units
                .decode(&served.coordinate(coordinate, &coordinate.whole()).ok()?, &coordinate.meaning)
                .iter()
                .position(|&instant| instant == Some(wanted))
        };
        found = match value.parse::<f64>() {
            Ok(wanted) if plane || in_grid && coordinate.meaning.dtype.is_float() => {
                Line::new(numbers.clone(), standard_name == "grid_longitude").nearest(wanted)
            }
            Ok(wanted) => {
                numbers.iter().position(|&number| number == wanted).or_else(|| near(wanted)).map(|at| at as u64)
            }
            Err(_) => dated().map(|at| at as u64),
        };
    }
    if let Some(found) = found {
        return Ok(found);
    }
    let labels = labels(served, variable, dim)?
        .ok_or_else(|| Error::request(format!("{name} has no coordinate; pick by index, with isel.{name}=INDEX")))?;
    let position = labels
        .iter()
        .position(|label| label == value)
        .or_else(|| labels.iter().position(|label| label.eq_ignore_ascii_case(value)));
    position.map(|at| at as u64).ok_or_else(|| {
        let valid = if labels.len() > 50 {
            format!("from {} to {}", labels[0], labels[labels.len() - 1])
        } else {
            listed(&labels)
        };
        Error::request(format!("{name} has no value {value:?}; its values are {valid}"))
    })
}
