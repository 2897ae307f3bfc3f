//! Writes NetCDF to the local disk: one file, or a file for each period.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::destination::{Destination, Guard, exists, has_content};
use super::encode::Deflate;
use super::plan::{Plan, Timeline};
use super::store::{Store, partial_file, put_in_place, remove_partial_files};
use super::{Export, Outcome, Share, netcdf};
use crate::catalog::{Pattern, Served};
use crate::digest;
use crate::error::{Context, Error, Result};
use crate::pool;
use crate::reduce::Means;
use crate::source::Location;

/// Two files are made at once, so that one is read while the other is closed.
const LANES: usize = 2;

fn write_file(plan: &Plan, path: &Path, deflate: &Deflate, means: Means) -> Result<()> {
    let file = partial_file(path)?;
    netcdf::write(file.path(), plan, deflate, means)?;
    put_in_place(file, path)
}

impl Export {
    /// Fails unless a file may be written at `path`.
    fn check_free(&self, path: &Path, guard: &Guard) -> Result<()> {
        let place = Location::Local(path.into());
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => Err(Error::request(format!("{place} is a folder; choose another name"))),
            Ok(_) if !self.overwrite => Err(exists(&place)),
            Ok(_) => guard.check(&place),
            Err(_) => Ok(()),
        }
    }

    pub(super) fn to_file(&self, plan: &Plan, path: &Path, means: Means) -> Result<Outcome> {
        if self.share != Share::ALL {
            return Err(Error::request(
                "one NetCDF file cannot be written in parts; use a pattern or Zarr with --part",
            ));
        }
        let deflate = self.compression.for_netcdf()?;
        self.check_free(path, &Guard::new(means.dataset, &self.sources))?;
        plan.announce(means)?;
        remove_partial_files(&[path].into());
        write_file(plan, path, &deflate, means).map(|()| Outcome::Finished)
    }

    pub(super) fn to_files(&self, served: &Served, plan: &Plan, pattern: &str, means: Means) -> Result<Outcome> {
        let deflate = self.compression.for_netcdf()?;
        let timeline = plan.timeline(served)?;
        let files = periods(&timeline, &Pattern::parse(pattern)?)?;
        let fixed = pattern.split("{time").next().unwrap_or_default();
        let folder = Location::Local(fixed[..fixed.rfind('/').map_or(0, |at| at + 1)].into());
        let settings = digest::of(&(&pattern[fixed.rfind('/').unwrap_or(0)..], deflate.level, deflate.shuffle));
        let store = Store { root: &folder, stores: &means.dataset.sources.archive.stores };
        let destination = Destination::new(store, digest::join([plan.digest, settings]));

        let guard = Guard::new(means.dataset, &self.sources);
        // The files are looked at first: a part that starts beside this one makes its marker before any file.
        let taken = files.iter().try_for_each(|(path, _)| self.check_free(path, &guard));
        if self.overwrite || !destination.is_marked_locally() {
            taken?;
            for (path, _) in files.iter().filter(|(path, _)| self.overwrite && path.exists()) {
                std::fs::remove_file(path).context_at("an old file cannot be removed", path)?;
            }
            destination.mark()?;
        }
        let to_do: Vec<_> = self.share.of(&files).filter(|(path, _)| !has_content(path)).collect();
        remove_partial_files(&to_do.iter().map(|(path, _)| path.as_path()).collect());
        let means = Means { memory: means.memory / LANES as u64, ..means };
        to_do.iter().try_for_each(|(_, steps)| plan.during(&timeline.dim, steps, means).announce(means))?;
        pool::for_each(LANES, to_do, |(path, steps)| {
            write_file(&plan.during(&timeline.dim, steps, means), path, &deflate, means)
        })?;
        match files.iter().filter(|(path, _)| !has_content(path)).count() {
            0 => destination.unmark().map(|()| Outcome::Finished),
            missing => Ok(Outcome::Waiting { missing }),
        }
    }
}

/// Each file's path, and its steps.
fn periods(timeline: &Timeline, pattern: &Pattern) -> Result<Vec<(PathBuf, Range<u64>)>> {
    let (calendar, instants) = timeline.instants()?;
    let (mut files, mut seen) = (Vec::<(PathBuf, Range<u64>)>::new(), HashSet::new());
    for (step, &instant) in (0..).zip(instants) {
        let path = PathBuf::from(pattern.at_in(calendar, instant));
        if let Some((_, steps)) = files.last_mut().filter(|(last, _)| *last == path) {
            steps.end = step + 1;
        } else if seen.insert(path.clone()) {
            files.push((path, step..step + 1));
        } else {
            let name = path.display();
            return Err(Error::request(format!("the pattern names two periods {name}; put more of the date in it")));
        }
    }
    Ok(files)
}
