//! OGC API Environmental Data Retrieval, as a translation: a query becomes a table of series, or a subset.
//!
//! <https://docs.ogc.org/is/19-086r6/19-086r6.html>

mod cells;
mod collection;
mod coverage;
mod request;

use std::sync::Arc;

pub(crate) use collection::{collection, collections, conformance, landing};
pub(crate) use request::{Format, Kind, Request};

use self::coverage::Domain;
use crate::catalog::Served;
use crate::cf::text_attr;
use crate::error::{Error, Result};
use crate::locate::{Bbox, Grid};
use crate::model::{Dataset, Variable};
use crate::read::Ticket;
use crate::series::{Pieces, Place, Query, Table};

/// Query parameters, as series and subsets take them.
type Pairs = Vec<(String, String)>;

const CRS84: &str = "http://www.opengis.net/def/crs/OGC/1.3/CRS84";

/// The coordinate that `z` picks from, among those of a variable.
fn vertical<'a>(dataset: &'a Dataset, variable: &Variable) -> Option<&'a Arc<Variable>> {
    const NAMES: [&str; 8] = ["level", "lev", "plev", "pressure_level", "depth", "height", "altitude", "z"];
    (0..variable.dims.len()).filter_map(|dim| dataset.coordinate(variable, dim)).find(|found| {
        let marked = text_attr(&found.attrs, "axis") == Some("Z") || found.attrs.contains_key("positive");
        marked || NAMES.contains(&found.name().to_lowercase().as_str())
    })
}

impl Request {
    /// The series parameters with `z` under its dimension's name, and the grid of the first variable.
    fn resolve(&self, served: &Served) -> Result<(Pairs, Arc<Grid>)> {
        let dataset = &served.dataset;
        let named = self.query.variables.iter().map(|name| dataset.named(name)).collect::<Result<Vec<_>>>()?;
        let first = named.first().copied().or_else(|| served.main_variable());
        let grid = served.grid(first.ok_or_else(|| Error::request("this dataset has no numbers on a grid"))?)?;
        let mut pairs = self.pairs.clone();
        if let Some(z) = &self.z {
            let all = dataset.variables.iter().filter(|_| named.is_empty());
            let levels = named.iter().copied().chain(all).find_map(|variable| vertical(dataset, variable));
            let flat =
                || Error::request("there is no vertical coordinate; leave z out, or pick a dimension by its name");
            pairs.push((levels.ok_or_else(flat)?.name().into(), z.clone()));
        }
        Ok((pairs, grid))
    }

    /// The parameters of the subset that holds the cells asked for.
    pub fn subset(&self, served: &Served) -> Result<Pairs> {
        let (mut pairs, grid) = self.resolve(served)?;
        let bounds = match &self.query.place {
            Place::Area(area) => Some(area.bounds()),
            Place::Points(points) => {
                let cells =
                    points.iter().map(|point| grid.nearest(point.lat, point.lon)).collect::<Result<Vec<_>>>()?;
                Bbox::around(cells.iter().map(|cell| (cell.lat, cell.lon)))
            }
            Place::Unstated => None,
        };
        if pairs.iter().any(|(name, value)| name == "method" && !value.eq_ignore_ascii_case("nearest")) {
            return Err(Error::request("NetCDF holds whole cells; leave method out, or use another format"));
        }
        pairs.retain(|(name, _)| !["lat", "lon", "bbox", "polygon", "method"].contains(&name.as_str()));
        pairs.extend(
            bounds.map(|Bbox { west, south, east, north }| ("bbox".into(), format!("{west},{south},{east},{north}"))),
        );
        Ok(pairs)
    }

    /// Reads every value, and gives the reply as CSV or CoverageJSON.
    pub fn answer(&self, served: &Served, ticket: &Ticket) -> Result<Pieces> {
        let query = Query::parse(self.resolve(served)?.0, None)?;
        let (table, domain) = if let Place::Area(area) = &query.place {
            cells::read(served, &query, area, ticket)?
        } else {
            let table = Table::read(served, &query, served.reader.working.bytes(), ticket)?;
            let domain = if table.spots.len() == 1 { Domain::Point } else { Domain::Points };
            (table, domain)
        };
        if table.rows.is_empty() {
            table.times.steps_in_or_fail(&query.filter)?;
            return Err(Error::request("the dataset has no time steps"));
        }
        if self.format == Format::Csv {
            Ok(coverage::csv(table))
        } else {
            coverage::json(&served.dataset, table, &domain)
        }
    }
}
