//! A statistic as a user asks for it, and what it makes of each variable of a dataset.

use std::str::FromStr;
use std::sync::Arc;

use super::Op;
use crate::catalog::Served;
use crate::cf::{Axis, TimeFilter, text_attr};
use crate::error::{Error, Result};
use crate::model::{Dataset, Variable};
use crate::values::Attrs;

/// `op=p95,months=6+7+8`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Statistic {
    pub op: Op,
    pub filter: TimeFilter,
}

/// What becomes of a variable.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Kept,
    Reduced { time: usize, op: Op },
    Dropped,
}

impl FromStr for Statistic {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut op, mut filter, mut seen) = (None, TimeFilter::default(), Vec::new());
        for option in text.split(',') {
            let (name, value) = option.split_once('=').ok_or_else(|| {
                Error::request(format!("{option:?} is not NAME=VALUE; write lists with +, as in op=p95,months=6+7+8"))
            })?;
            let name = name.trim();
            if seen.contains(&name) {
                return Err(Error::request(format!("{name} is given twice; give it once")));
            }
            seen.push(name);
            if name == "op" {
                op = Some(Op::parse(value)?);
            } else if !filter.set(name, value)? {
                let known = "op, start, end, months and hours";
                return Err(Error::request(format!("a statistic has no option {name:?}; its options are {known}")));
            }
        }
        Ok(Self {
            op: op.ok_or_else(|| Error::request(format!("a statistic needs op= with {}", Op::CHOICES)))?,
            filter,
        })
    }
}

impl Statistic {
    pub fn fate(&self, dataset: &Dataset, variable: &Variable) -> Fate {
        let Some(time) = dataset.time_dim(variable) else { return Fate::Kept };
        match Axis::of(variable.name(), &variable.attrs) {
            _ if dataset.is_axis(variable) || !variable.meaning.dtype.is_numeric() => Fate::Dropped,
            Some(Axis::Time) if variable.dims.len() == 1 => Fate::Dropped,
            // WRF repeats its grid at every step, and a sum of latitudes would locate nothing.
            Some(Axis::Latitude | Axis::Longitude) => Fate::Reduced { time, op: Op::Mean },
            _ => Fate::Reduced { time, op: self.op },
        }
    }

    /// Fails unless there is something to reduce, and some step that passes the filter.
    pub fn check(&self, served: &Served) -> Result<()> {
        let is_reduced =
            |variable: &&Arc<Variable>| matches!(self.fate(&served.dataset, variable), Fate::Reduced { .. });
        let mut outcome =
            Err(Error::request("no numeric variable has a time dimension to reduce; read the dataset as it is"));
        for variable in served.dataset.variables.iter().filter(is_reduced) {
            outcome = served.times(variable)?.steps_in_or_fail(&self.filter).map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The steps of a variable that count.
    pub fn steps(&self, served: &Served, variable: &Variable) -> Result<Vec<u64>> {
        Ok(served.times(variable)?.steps_in(&self.filter)?.into_iter().flatten().collect())
    }

    /// The dimensions and attributes that a variable is left with.
    pub fn describe(&self, dataset: &Dataset, variable: &Variable) -> (Vec<String>, Attrs) {
        let mut dims = variable.dims.clone();
        let mut attrs = match self.fate(dataset, variable) {
            Fate::Reduced { time, op } => op.describe(&variable.attrs, &dims.remove(time)),
            Fate::Kept | Fate::Dropped => variable.attrs.clone(),
        };
        if let Some(names) = text_attr(&variable.attrs, "coordinates") {
            let dropped =
                |name| dataset.in_scope(variable, name).is_some_and(|it| self.fate(dataset, it) == Fate::Dropped);
            let left: Vec<&str> = names.split_whitespace().filter(|&name| !dropped(name)).collect();
            attrs.insert("coordinates".into(), left.join(" ").into());
        }
        (dims, attrs)
    }
}
