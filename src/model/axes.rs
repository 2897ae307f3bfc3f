//! Finds a variable's coordinates the CF way.

use std::sync::Arc;

use super::{Dataset, Variable};
use crate::cf::{Axis, text_attr};
use crate::error::{Error, Result, listed};
use crate::values::Attrs;

/// Names that mark a time dimension where no coordinate does.
pub(crate) fn is_time_name(dim: &str) -> bool {
    ["time", "time_counter", "valid_time", "times"].contains(&dim.to_lowercase().as_str())
}

/// Which of `dims` is time, given the attributes of each one's coordinate. A dimension called time wins over one that
/// only has time units, such as a reference time.
pub(crate) fn find_time<'a>(dims: &[String], coordinate: impl Fn(&str) -> Option<&'a Attrs>) -> Option<usize> {
    let dated = |dim: &String| coordinate(dim).is_some_and(|attrs| Axis::of(dim, attrs) == Some(Axis::Time));
    dims.iter().position(|dim| is_time_name(dim)).or_else(|| dims.iter().position(dated))
}

/// Whether a variable is data that runs over time.
pub(crate) fn has_series(dataset: &Dataset, variable: &Variable) -> bool {
    let is_position =
        Axis::of(variable.name(), &variable.attrs).is_some_and(|axis| axis != Axis::Time || variable.shape.len() < 2);
    variable.meaning.dtype.is_numeric()
        && dataset.step_dim(variable).is_some()
        && !dataset.is_axis(variable)
        && !is_position
}

impl Dataset {
    /// The 1-D variable that labels one dimension of a variable.
    pub fn coordinate(&self, of: &Variable, dim: usize) -> Option<&Arc<Variable>> {
        self.in_scope(of, &of.dims[dim]).filter(|found| found.is_coordinate() && found.shape[0] == of.shape[dim])
    }

    pub fn time_dim(&self, of: &Variable) -> Option<usize> {
        find_time(&of.dims, |dim| {
            self.in_scope(of, dim).filter(|found| found.is_coordinate()).map(|found| &found.attrs)
        })
    }

    /// The dimension that a series runs along: time, or else the one that files were joined along.
    pub fn step_dim(&self, of: &Variable) -> Option<usize> {
        self.time_dim(of).or((of.parts.len() > 1).then_some(of.axis))
    }

    /// The variable that gives latitude, longitude or time for the cells of another. Its own coordinates come first,
    /// then those that its `coordinates` attribute names, then any that fits.
    pub fn axis_variable(&self, of: &Variable, axis: Axis) -> Option<&Arc<Variable>> {
        let own = (0..of.dims.len()).filter_map(|dim| self.coordinate(of, dim));
        let named = text_attr(&of.attrs, "coordinates").unwrap_or_default().split([' ', ',']);
        let candidates = own.chain(named.filter_map(|name| self.in_scope(of, name))).chain(&self.variables);
        let lies_on = |found: &Variable| {
            let has = |(dim, len): (&String, &u64)| of.dims.iter().zip(&of.shape).any(|own| own == (dim, len));
            found.dims.iter().zip(&found.shape).all(has)
                && super::lineage(of.group()).any(|group| group == found.group())
        };
        candidates.into_iter().find(|found| {
            found.meaning.dtype.is_numeric() && lies_on(found) && Axis::of(found.name(), &found.attrs) == Some(axis)
        })
    }

    /// The dimension that a user's word names. `time`, `lat` and `lon` also stand for the CF axes.
    pub fn dim_named(&self, of: &Variable, word: &str) -> Option<usize> {
        let by_axis = |axis: Axis| {
            if axis == Axis::Time {
                return self.time_dim(of);
            }
            // On a curvilinear grid the words stand for the rows and the columns.
            let time = self.time_dim(of).map(|dim| &of.dims[dim]);
            let dims: Vec<&String> =
                self.axis_variable(of, axis)?.dims.iter().filter(|dim| Some(*dim) != time).collect();
            let dim = if axis == Axis::Latitude { dims.first() } else { dims.last() }?;
            of.dims.iter().position(|own| own == *dim)
        };
        let alias = || Axis::from_alias(word).and_then(by_axis);
        let position = |same: fn(&str, &str) -> bool| of.dims.iter().position(|dim| same(dim, word));
        position(|a, b| a == b).or_else(alias).or_else(|| position(str::eq_ignore_ascii_case))
    }

    /// Fails unless some variable has a dimension of that name.
    pub fn check_dim_named(&self, word: &str) -> Result<()> {
        if self.variables.iter().any(|variable| self.dim_named(variable, word).is_some()) {
            return Ok(());
        }
        let dims: std::collections::BTreeSet<&String> =
            self.variables.iter().flat_map(|variable| &variable.dims).collect();
        Err(Error::request(format!("there is no dimension {word:?}; the dimensions are {}", listed(dims))))
    }

    /// Whether a variable is a 1-D coordinate or the bounds of one.
    pub fn is_axis(&self, variable: &Variable) -> bool {
        let bounded_by = |coordinate: &Arc<Variable>| {
            ["bounds", "climatology"].iter().any(|key| text_attr(&coordinate.attrs, key) == Some(variable.name()))
        };
        variable.is_coordinate() || variable.dims.len() == 2 && self.coordinate(variable, 0).is_some_and(bounded_by)
    }

    /// The variables that describe another: its coordinates, their bounds, and its grid mapping.
    pub fn companions(&self, of: &Variable) -> Vec<&Arc<Variable>> {
        let named_by = |variable: &Variable| -> Vec<&Arc<Variable>> {
            let attrs = ["coordinates", "bounds", "climatology", "grid_mapping"].into_iter();
            let names = attrs.filter_map(|key| text_attr(&variable.attrs, key)).flat_map(|text| text.split([' ', ':']));
            names
                .chain(variable.dims.iter().map(String::as_str))
                .filter_map(|name| self.in_scope(variable, name))
                .collect()
        };
        let mut found = named_by(of);
        found.extend([Axis::Latitude, Axis::Longitude].into_iter().filter_map(|axis| self.axis_variable(of, axis)));
        found.extend(self.get("Times"));
        let theirs: Vec<_> = found.iter().flat_map(|variable| named_by(variable)).collect();
        found.extend(theirs);
        found
    }
}
