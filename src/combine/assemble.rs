//! Makes one variable of its arrays in many files.

use std::sync::Arc;

use super::timeline::Timeline;
use super::{File, Overlap, agreed, inlined};
use crate::cf::{TimeUnits, text_attr};
use crate::error::{Error, Result};
use crate::grid::Dims;
use crate::index::native::{ArrayRecord, Blocks};
use crate::model::{Layout, Part, Stored, Variable, join_path, split_path};
use crate::values::{Attrs, DType, Meaning, Packing};

const WAY_OUT: &str = "index them separately, or choose other variables with --var";

/// One file's array of a variable.
pub(super) struct Holder<'a> {
    pub file: &'a File<'a>,
    pub array: &'a ArrayRecord,
    pub positions: &'a [u64],
}

impl Holder<'_> {
    fn name(&self) -> &str {
        self.file.record.name()
    }

    fn axis(&self) -> Option<usize> {
        self.file.record.axis_of(self.array)
    }

    /// The dimensions and their lengths, with 0 for the joining one, which is put first where the array lacks it.
    fn grid(&self, dim: &str) -> (Vec<String>, Dims) {
        let (mut dims, mut shape) = (self.array.spec.dims.clone(), self.array.spec.shape.clone());
        if let Some(axis) = self.axis() {
            shape[axis] = 0;
        } else {
            dims.insert(0, dim.into());
            shape.insert(0, 0);
        }
        (dims, shape)
    }

    /// Bounds take the units of their coordinate.
    fn time_units(&self) -> Option<TimeUnits> {
        let spec = &self.array.spec;
        let bounded = |other: &&ArrayRecord| {
            let names = ["bounds", "climatology"].into_iter().filter_map(|key| text_attr(&other.spec.attrs, key));
            names.map(|name| join_path(split_path(&other.spec.path).0, name)).any(|path| path == spec.path)
        };
        let parent = self.file.record.arrays.iter().find(bounded).map(|parent| &parent.spec.attrs);
        let inherited = |key| text_attr(&spec.attrs, key).or_else(|| text_attr(parent?, key));
        TimeUnits::parse(inherited("units")?, inherited("calendar").unwrap_or_default())
            .filter(|_| spec.layout.meaning.dtype.is_numeric())
    }
}

pub(super) struct Assembler<'a> {
    pub timeline: &'a Timeline,
    pub blocks: &'a Blocks,
    pub overlap: Option<Overlap>,
}

fn differing<'a, T: PartialEq>(
    holders: &'a [Holder],
    of: impl Fn(&'a Holder) -> Option<T>,
) -> Option<[(&'a str, T); 2]> {
    let mut values = holders.iter().filter_map(|holder| Some((holder.name(), of(holder)?)));
    let first = values.next()?;
    values.find(|other| other.1 != first.1).map(|other| [first, other])
}

impl Assembler<'_> {
    /// The inner error is the reason to leave this variable out; the outer one fails the dataset.
    pub fn assemble(&self, holders: &[Holder]) -> Result<Result<Variable, String>> {
        let (first, timeline) = (&holders[0], self.timeline);
        let spec = &first.array.spec;
        let mut specs: Vec<_> = holders.iter().map(|holder| &holder.array.spec).collect();
        specs.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut attrs = agreed(specs.iter().map(|spec| &spec.attrs));
        // These say what the numbers mean, so they stay even where files spell them differently.
        for key in ["units", "calendar"] {
            attrs.extend(specs.iter().find_map(|spec| spec.attrs.get(key)).map(|value| (key.into(), value.clone())));
        }
        let dated = first.time_units().is_some() && holders.iter().all(|holder| holder.time_units().is_some());
        let units = differing(holders, |holder| text_attr(&holder.array.spec.attrs, "units"));
        let is_position =
            crate::cf::Axis::of(spec.name(), &spec.attrs).is_some_and(|axis| axis != crate::cf::Axis::Time);
        if let Some([(a, ours), (b, theirs)]) = units.filter(|_| !dated && !is_position) {
            return Err(Error::data(format!(
                "{} has the units {ours:?} in {a} and {theirs:?} in {b}; {WAY_OUT}",
                spec.path
            )));
        }

        let along = timeline.dim.is_some() && holders.iter().any(|holder| holder.axis().is_some());
        let labels_steps = timeline.stacked
            && (timeline.dim.as_deref() == Some(spec.name())
                || first.array.value_digest.is_none() && spec.shape.len() > 1);
        let unlike = holders[1..].iter().find(|other| {
            other.array.value_digest.is_none()
                || other.array.value_digest != first.array.value_digest
                || other.array.spec.shape != spec.shape
        });
        let dim = match (&timeline.dim, unlike) {
            (Some(dim), _) if along || labels_steps => dim,
            (_, None) => {
                let axis = first.axis().unwrap_or(0);
                let stored = first.array.stored(first.file.source.as_ref(), self.blocks)?;
                return Ok(Ok(Variable::single(
                    spec.path.clone(),
                    spec.dims.clone(),
                    spec.shape.clone(),
                    attrs,
                    axis,
                    stored,
                )));
            }
            (_, Some(other)) if spec.is_coordinate() && !(dated && spec.shape[0] == 1) => {
                let what =
                    format!("{} and {} are on different grids: {} differs", first.name(), other.name(), spec.path);
                let hint = match &timeline.dim {
                    Some(dim) if timeline.stacked => {
                        format!("they have no dimension {dim:?}, so check its spelling, or")
                    }
                    _ => "index them separately, or".into(),
                };
                return Err(Error::data(format!("{what}; {hint} join along {} with --concat-dim", spec.name())));
            }
            (Some(dim), _) if holders.iter().all(|holder| !holder.positions.is_empty()) => dim,
            (_, Some(other)) => {
                let what = format!("{} and {} both hold {} and have no time", first.name(), other.name(), spec.path);
                return Err(Error::data(format!(
                    "{what}; put {{time:...}} in the path, or name a dimension with --concat-dim"
                )));
            }
        };
        if let Some([(a, ours), (b, theirs)]) = differing(holders, |holder| Some(holder.grid(dim))) {
            let shown = |(dims, shape): &(Vec<String>, Dims)| {
                crate::error::listed(
                    dims.iter().zip(shape).filter(|own| own.0 != dim).map(|(dim, len)| format!("{dim}={len}")),
                )
            };
            let what = format!(
                "{} lies on ({}) in the first and on ({}) in the second",
                spec.path,
                shown(&ours),
                shown(&theirs)
            );
            return Err(Error::data(format!("{a} and {b} are on different grids: {what}; {WAY_OUT}")));
        }
        if let Some(odd) = holders.iter().find(|holder| {
            holder.axis().is_some_and(|axis| holder.array.spec.shape[axis] != holder.positions.len() as u64)
        }) {
            return Ok(Err(format!("in {} it runs along a {dim} of its own", odd.name())));
        }
        self.join(holders, dim, attrs, dated)
    }

    /// Which holder and which of its steps supplies each position. The error names two holders that overlap.
    fn owners(&self, holders: &[Holder], is_axis: bool) -> Result<Vec<Option<(u32, u32)>>, [usize; 2]> {
        let (mut owners, mut latest) = (vec![None; self.timeline.len as usize], None::<(usize, u64)>);
        for (at, holder) in holders.iter().enumerate() {
            let Some((&start, &end)) = holder.positions.first().zip(holder.positions.last()) else { continue };
            if let Some((earlier, _)) = latest.filter(|latest| latest.1 >= start && !is_axis && self.overlap.is_none())
            {
                let digest = holder.array.value_digest;
                if digest.is_none()
                    || digest != holders[earlier].array.value_digest
                    || holder.positions != holders[earlier].positions
                {
                    return Err([earlier, at]);
                }
            }
            latest = latest.filter(|latest| latest.1 >= end).or(Some((at, end)));
            for (step, &position) in (0..).zip(holder.positions) {
                let owner = &mut owners[position as usize];
                *owner = owner.filter(|_| self.overlap != Some(Overlap::Last)).or(Some((at as u32, step)));
            }
        }
        Ok(owners)
    }

    fn join(&self, holders: &[Holder], dim: &str, mut attrs: Attrs, dated: bool) -> Result<Result<Variable, String>> {
        let spec = &holders[0].array.spec;
        let is_axis = holders[0].array.cells().is_some() && (holders[0].axis().is_some() || spec.name() == dim);
        let owners = match self.owners(holders, is_axis) {
            Ok(owners) => owners,
            Err(pair) => {
                let [a, b] = pair.map(|at| &holders[at]);
                let what = format!("{} and {} overlap in {dim}, and both hold {}", a.name(), b.name(), spec.path);
                // Files of different variables may each bring their own flags or scalars.
                let rank = |holder: &Holder| holder.file.record.arrays.iter().map(|array| array.spec.shape.len()).max();
                let minor = rank(a) > Some(spec.shape.len())
                    && (spec.shape.len() < 2 || a.axis().is_none() && !self.timeline.stacked);
                return if minor {
                    Ok(Err(what))
                } else {
                    Err(Error::data(format!("{what}; leave one out, or choose with --overlap first or --overlap last")))
                };
            }
        };
        let units: Vec<TimeUnits> = holders.iter().filter(|_| dated).filter_map(Holder::time_units).collect();
        let common = units
            .iter()
            .any(|own| (own.epoch, own.step_nanos) != (units[0].epoch, units[0].step_nanos))
            .then(|| TimeUnits::common(units[0], &units));
        if let Some(common) = common.filter(|_| attrs.contains_key("units")) {
            attrs.insert("units".into(), common.attribute().into());
        }

        let (mut parts, mut layouts) = (Vec::<Part>::new(), Vec::<Arc<Layout>>::new());
        for run in owners.chunk_by(|a, b| a.map(|(at, step)| (at, step + 1)) == *b) {
            let start = parts.last().map_or(0, |last| last.steps.end);
            let stored = run[0].map(|(at, skip)| {
                let rebase = common.map(|common| units[at as usize].conversion(common));
                self.stored(&holders[at as usize], skip.into(), rebase, &mut layouts)
            });
            parts.push(Part { steps: start..start + run.len() as u64, stored: stored.transpose()? });
        }
        let mut meanings: Vec<&Meaning> =
            parts.iter().filter_map(|part| Some(&part.stored.as_ref()?.layout.meaning)).collect();
        meanings.dedup();
        let has_gaps = parts.iter().any(|part| part.stored.is_none());
        let Some(meaning) = common_meaning(meanings.first().unwrap_or(&&spec.layout.meaning), &meanings, has_gaps)
        else {
            return Ok(Err("it holds different kinds of text, or text and numbers, in different files".into()));
        };
        if meanings.iter().any(|own| **own != meaning && own.packing.is_scaled()) {
            // These are in terms of one file's stored numbers.
            attrs.retain(|name, _| !["valid_range", "valid_min", "valid_max"].contains(&name.as_str()));
        }
        let (dims, mut shape) = holders[0].grid(dim);
        let axis = holders[0].axis().unwrap_or(0);
        shape[axis] = self.timeline.len;
        let variable = Variable::new(spec.path.clone(), dims, shape, attrs, meaning, axis, parts);
        Ok(Ok(if is_axis { inlined(&variable)? } else { variable }))
    }

    /// A holder's array from step `skip` on. `rebase` is the scale and offset that convert its time units.
    fn stored(
        &self,
        holder: &Holder,
        skip: u64,
        rebase: Option<(f64, f64)>,
        layouts: &mut Vec<Arc<Layout>>,
    ) -> Result<Stored> {
        let mut stored = holder
            .array
            .stored_inline()
            .map_or_else(|| holder.array.stored(holder.file.source.as_ref(), self.blocks), Ok)?;
        let mut layout = Layout::clone(&stored.layout);
        if holder.axis().is_some() {
            stored.skip = skip;
        } else {
            stored.repeated = true;
            stored.row_strides.insert(0, 0);
            layout.chunks.insert(0, 1);
        }
        if let Some((scale, offset)) = rebase {
            let own = layout.meaning.packing.clone();
            let (scale, offset) = (own.scale.unwrap_or(1.0) * scale, own.offset.unwrap_or(0.0) * scale + offset);
            layout.meaning.packing = Packing { scale: Some(scale), offset: Some(offset), single: false, ..own };
        }
        // Neighbours nearly always share their layout, and the index stores each distinct one once.
        if layouts.last().is_none_or(|last| **last != layout) {
            layouts.push(Arc::new(layout));
        }
        stored.layout = layouts[layouts.len() - 1].clone();
        Ok(stored)
    }
}

/// The stored type and packing if all parts share them and can express a gap; else floats with NaN.
fn common_meaning(first: &Meaning, all: &[&Meaning], has_gaps: bool) -> Option<Meaning> {
    if all.iter().all(|own| *own == first) && (!has_gaps || first.missing_cell().is_some()) {
        return Some(first.clone());
    }
    if all.iter().all(|own| own.dtype.is_numeric()) {
        return Some(Meaning::unpacked(if all.iter().all(|own| own.float_dtype() == DType::F32) {
            DType::F32
        } else {
            DType::F64
        }));
    }
    let widths = all.iter().map(|own| if let DType::Bytes(width) = own.dtype { Some(width) } else { None });
    Some(Meaning::plain(DType::Bytes(widths.collect::<Option<Vec<_>>>()?.into_iter().max()?)))
}
