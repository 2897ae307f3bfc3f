//! Makes one dataset of many files, equal to opening each alone and concatenating in time order.

mod assemble;
mod indexer;
mod restrict;
mod survey;
mod timeline;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use indexer::{Indexer, Outcome, Previous, Readers};
pub(crate) use restrict::{inlined, restrict};
pub(crate) use survey::{Input, Rescan, survey};
pub(crate) use timeline::instants_of;

use self::assemble::{Assembler, Holder};
use self::timeline::Timeline;
use crate::cf::{Axis, SECOND};
use crate::error::{Error, Result};
use crate::index::native::{ArrayRecord, Blocks, FileRecord};
use crate::model::{Dataset, Variable, split_path};
use crate::source::{Source, Sources};
use crate::values::{Array, Attrs, DType, Meaning};

/// Which file supplies a step that several hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
pub(crate) enum Overlap {
    First,
    Last,
}

/// A file with its source; a Zarr store has none.
pub(crate) struct File<'a> {
    pub record: &'a FileRecord,
    pub source: Option<Arc<Source>>,
}

/// The attributes on which all files that have them agree.
fn agreed<'a>(all: impl IntoIterator<Item = &'a Attrs>) -> Attrs {
    let (mut kept, mut disputed) = (Attrs::new(), BTreeSet::new());
    all.into_iter().for_each(|attrs| agree(&mut kept, &mut disputed, attrs));
    kept
}

fn agree(kept: &mut Attrs, disputed: &mut BTreeSet<String>, attrs: &Attrs) {
    for (name, value) in attrs.iter().filter(|(name, _)| !disputed.contains(*name)).collect::<Vec<_>>() {
        if kept.entry(name).or_insert_with(|| value.clone()) != value {
            kept.shift_remove(name);
            disputed.insert(name.clone());
        }
    }
}

pub(crate) struct Combiner<'a> {
    pub blocks: &'a Blocks,
    pub sources: &'a Arc<Sources>,
    pub overlap: Option<Overlap>,
    /// The name for a new dimension, where the files have none to join along.
    pub new_dim: Option<&'a str>,
}

impl Combiner<'_> {
    /// `files` are in the order of their names. `grid` supplies latitude and longitude.
    pub fn combine(&self, files: &[File], grid: Option<&File>) -> Result<Dataset> {
        let timeline = Timeline::of(files, self.overlap, self.new_dim)?;
        let (mut groups, mut omitted) = (BTreeMap::<String, (Attrs, BTreeSet<String>)>::new(), BTreeMap::new());
        let (mut holders, mut positions) = (Vec::<Vec<Holder>>::new(), HashMap::new());
        let mut last_groups = "";
        for &number in &timeline.order {
            let file = &files[number];
            if std::mem::replace(&mut last_groups, file.record.groups.get()) != last_groups {
                for (path, attrs) in file.record.group_attrs()? {
                    let (kept, disputed) = groups.entry(path).or_default();
                    agree(kept, disputed, &attrs);
                }
            }
            let name = file.record.name();
            for (path, why) in &file.record.omitted {
                omitted
                    .entry(path.clone())
                    .or_insert_with(|| if files.len() > 1 { format!("in {name} {why}") } else { why.clone() });
            }
            for array in &file.record.arrays {
                let at = *positions.entry(&array.spec.path).or_insert(holders.len());
                holders.resize_with(holders.len().max(at + 1), Vec::new);
                holders[at].push(Holder { file, array, positions: &timeline.positions[number] });
            }
        }

        let assembler = Assembler { timeline: &timeline, blocks: self.blocks, overlap: self.overlap };
        let mut variables: Vec<Variable> = timeline.coordinate_from_paths().into_iter().collect();
        let replaced = variables.first().map(|coordinate| coordinate.path.clone());
        for holders in &holders {
            let spec = &holders[0].array.spec;
            // A variable that one file cannot give must not read as a gap there.
            if omitted.contains_key(&spec.path) || spec.shape.is_empty() && Some(spec.name()) == replaced.as_deref() {
                continue;
            }
            match assembler.assemble(holders)? {
                Ok(variable) => variables.push(variable),
                Err(why) => drop(omitted.insert(spec.path.clone(), why)),
            }
        }
        let mut groups: BTreeMap<String, Attrs> = groups.into_iter().map(|(path, attrs)| (path, attrs.0)).collect();
        if files.iter().all(|file| file.record.is_store) {
            flatten(&mut variables, &mut groups);
        }
        if let Some(grid) = grid {
            self.add_grid(&mut variables, grid)?;
        }
        let digest =
            crate::digest::of(&files.iter().map(|file| (&file.record.path, &file.record.identity)).collect::<Vec<_>>());
        Ok(Dataset {
            groups,
            variables: variables.into_iter().map(Arc::new).collect(),
            omitted,
            sources: self.sources.clone(),
            digest,
        })
    }

    /// Adds the grid's latitude and longitude under the dimension names of the data.
    fn add_grid(&self, variables: &mut Vec<Variable>, grid: &File) -> Result<()> {
        let find = |axis: Axis| {
            let fits = |array: &&ArrayRecord| {
                array.spec.shape.len() == 2 && Axis::of(array.spec.name(), &array.spec.attrs) == Some(axis)
            };
            let none = || {
                Error::request(format!("the --grid source {} has no 2-D latitude and longitude", grid.record.name()))
            };
            grid.record.arrays.iter().find(fits).ok_or_else(none)
        };
        let arrays = [find(Axis::Latitude)?, find(Axis::Longitude)?];
        let (shape, names) = (&arrays[0].spec.shape, arrays.map(|array| array.spec.name()));
        variables.retain(|variable| !names.contains(&variable.path.as_str()));
        let mut dims = None;
        for variable in variables.iter_mut().filter(|variable| variable.shape.ends_with(shape)) {
            dims = Some(variable.dims[variable.dims.len() - 2..].to_vec());
            variable.attrs.insert("coordinates".into(), names.join(" ").into());
        }
        let misfit = || {
            Error::request(format!(
                "no variable lies on the {} grid of --grid; give the grid of these sources",
                crate::grid::shown(shape)
            ))
        };
        let dims = dims.filter(|_| arrays[1].spec.shape == *shape).ok_or_else(misfit)?;
        for array in arrays {
            let stored = array.stored(grid.source.as_ref(), self.blocks)?;
            variables.push(Variable::single(
                array.spec.name().into(),
                dims.clone(),
                shape.clone(),
                array.spec.attrs.clone(),
                0,
                stored,
            ));
        }
        Ok(())
    }
}

/// HRRR's stores bury each array in groups, apart from its coordinates. If all data is in one group, it moves to the root.
fn flatten(variables: &mut [Variable], groups: &mut BTreeMap<String, Attrs>) {
    let holding_data: BTreeSet<&str> =
        variables.iter().filter(|variable| variable.shape.len() > 2).map(Variable::group).collect();
    let names: BTreeSet<&str> = variables.iter().map(Variable::name).collect();
    let apart = |group: &str| {
        variables
            .iter()
            .any(|variable| variable.is_coordinate() && variable.name() != "time" && variable.group() != group)
    };
    if holding_data.len() == 1
        && names.len() == variables.len()
        && holding_data.iter().all(|group| !group.is_empty() && apart(group))
    {
        variables.iter_mut().for_each(|variable| variable.path = split_path(&variable.path).1.into());
        *groups = BTreeMap::from([(String::new(), agreed(groups.values()))]);
    }
}

impl Timeline {
    /// The time coordinate of files whose time is only in their paths.
    fn coordinate_from_paths(&self) -> Option<Variable> {
        let seconds: Vec<i64> = self.path_times.as_ref()?.iter().map(|instant| instant / SECOND).collect();
        let attrs = [
            ("standard_name", "time"),
            ("units", "seconds since 1970-01-01 00:00:00"),
            ("calendar", "proleptic_gregorian"),
        ];
        let attrs = attrs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let (dim, shape) = (self.dim.clone()?, [seconds.len() as u64]);
        let stored =
            crate::model::Stored::inline(Meaning::plain(DType::I64), &shape, &Array::from_cells(DType::I64, &seconds));
        Some(Variable::single(dim.clone(), vec![dim], shape[..].into(), attrs, 0, stored))
    }
}
