//! From folders, globs, patterns and lists to the files that they stand for.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::SourceOptions;
use super::pattern::{CALENDAR, Pattern, fixed_part};
use crate::cf::{Instant, Step};
use crate::combine::Input;
use crate::error::{Context, Error, Result};
use crate::index;
use crate::pool;
use crate::scan::{StoreListing, is_store};
use crate::source::{Archive, Format, Identity, Location};

const CANNOT_LIST: &str = "a web server cannot be listed; use a {time:...} pattern with --start and --end (and --var for {var}), or give the URLs";
const ENDINGS: [&str; 8] = ["nc", "nc3", "nc4", "netcdf", "cdf", "h5", "hdf5", "he5"];

struct Candidate {
    location: Location,
    path_time: Option<Instant>,
    identity: Option<Identity>,
    /// A pattern made its name up, so it may well be absent.
    guessed: bool,
}

impl Candidate {
    fn at(location: Location, identity: Option<Identity>) -> Self {
        Self { location, path_time: None, identity, guessed: false }
    }
}

#[derive(Default)]
pub(super) struct Expansion {
    pub inputs: Vec<Input>,
    /// Indexes among the sources, which stand for the files that they point to.
    pub indexes: Vec<Location>,
    /// Files of a pattern's period that do not exist.
    pub absent: Vec<Location>,
}

pub(super) fn expand(sources: &[String], options: &SourceOptions, archive: &Arc<Archive>) -> Result<Expansion> {
    let mut candidates = Vec::new();
    for source in sources {
        let names =
            if source.contains("{var}") && !options.var.is_empty() { &options.var[..] } else { &["*".into()][..] };
        for name in names {
            candidates.extend(matches(&source.replace("{var}", name), options, archive)?);
        }
    }
    let (mut expansion, mut folders) = (Expansion::default(), HashMap::new());
    let (indexes, mut candidates): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|candidate| {
        candidate.identity.is_none() && index::is_index(&candidate.location)
            || index::is_json_name(&candidate.location.name())
    });
    expansion.indexes.extend(indexes.into_iter().map(|candidate| candidate.location));
    for candidate in &mut candidates {
        // The same file must have one name however it is reached, but a link keeps its own, which may hold its time.
        if let Location::Local(path) = &mut candidate.location
            && let Some((folder, name)) = path.parent().zip(path.file_name())
        {
            let resolved: &PathBuf = folders
                .entry(folder.to_owned())
                .or_insert_with(|| folder.canonicalize().unwrap_or_else(|_| folder.into()));
            *path = resolved.join(name);
        }
    }
    let remote = candidates.iter().any(|candidate| candidate.location.is_remote());
    let looked = pool::map(pool::width(remote), candidates, |Candidate { location, path_time, identity, guessed }| {
        let is_store = identity.is_none() && is_store(&location);
        let identity = match identity {
            None if is_store => StoreListing::of(&location, archive)?.map(|listing| listing.identity()),
            None => archive.look(&location)?,
            known => known,
        };
        match identity {
            Some(identity) => Ok(Ok(Input { location, is_store, path_time, identity, archive: archive.clone() })),
            None if guessed || options.skip_bad => Ok(Err(location)),
            None => Err(location.fault("does not exist; check the path")),
        }
    })?;
    for found in looked {
        match found {
            Ok(input) => expansion.inputs.push(input),
            Err(location) => expansion.absent.push(location),
        }
    }
    Ok(expansion)
}

/// Puts inputs in the order of their names, with numbers by value, and each file once.
pub(super) fn put_in_order(inputs: &mut Vec<Input>) {
    let mut named: Vec<(String, Input)> = inputs.drain(..).map(|input| (input.location.to_string(), input)).collect();
    named.sort_by(|a, b| natord::compare(&a.0, &b.0).then_with(|| a.0.cmp(&b.0)));
    named.dedup_by(|a, b| a.0 == b.0);
    inputs.extend(named.into_iter().map(|named| named.1));
}

fn matches(source: &str, options: &SourceOptions, archive: &Arc<Archive>) -> Result<Vec<Candidate>> {
    if source.starts_with("http")
        && Location::has_scheme(source)
        && source.split('?').next().is_some_and(|url| url.contains('*'))
    {
        return Err(Error::request(CANNOT_LIST));
    }
    if fixed_part(source).is_none() {
        return contents(Location::parse(source)?, options, archive);
    }
    let (pattern, filter) = (Pattern::parse(source)?, options.filter()?);
    let step = options.step.as_deref().map(str::parse::<Step>).transpose()?.or(pattern.step());
    if let Some(step) = step.filter(|_| {
        pattern.step().is_some()
            && filter.start.is_some()
            && filter.end.is_some()
            && fixed_part(&pattern.at(0)).is_none()
    }) {
        let guess = |instant| {
            Ok(Candidate {
                path_time: Some(instant),
                guessed: true,
                ..Candidate::at(Location::parse(&pattern.at(instant))?, None)
            })
        };
        return pattern.instants(step, &filter)?.into_iter().map(guess).collect();
    }
    let mut found = Vec::new();
    let time_of = pattern.reader()?;
    for (spelled, candidate) in glob(&pattern.glob(), archive)? {
        let path_time = pattern.step().and_then(|_| time_of(&spelled));
        if let Some(finest) = pattern.step() {
            let Some(instant) = path_time else { continue };
            // With no --start, a --step counts from the start of each day, month or year.
            let origin = filter.start.map_or(Ok(instant), |start| start.range(CALENDAR).map(|range| range.start))?;
            let on_step =
                step.is_none_or(|step| step.start(CALENDAR, origin, step.number(CALENDAR, origin, instant)) == instant);
            if !on_step || !Pattern::wants(instant, finest, &filter)? {
                continue;
            }
        }
        let inside = if candidate.identity.is_some() {
            vec![candidate]
        } else {
            contents(candidate.location, options, archive)?
        };
        found.extend(inside.into_iter().map(|candidate| Candidate { path_time, ..candidate }));
    }
    if found.is_empty() {
        let shown = Location::parse(source).map(|location| location.to_string()).unwrap_or_default();
        return Err(Error::request("no file matches the pattern; check it, and --start and --end if given").note(shown));
    }
    Ok(found)
}

/// Each match as the pattern spells it, and what it is.
fn glob(pattern: &str, archive: &Archive) -> Result<Vec<(String, Candidate)>> {
    let invalid = |error: glob::PatternError| Error::request(format!("the glob is not valid: {error}"));
    let rules = glob::MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let folder = fixed_part(pattern).filter(|folder| !folder.is_empty()).unwrap_or(".");
    match Location::parse(folder)? {
        Location::Local(_) => {
            let paths = glob::glob_with(pattern.strip_prefix("file://").unwrap_or(pattern), rules).map_err(invalid)?;
            let matched = |path: glob::GlobResult| {
                let path = path.context("a folder cannot be listed")?;
                let absolute = std::path::absolute(&path).context_at("a path is not valid", &path)?;
                let spelled = format!(
                    "{}{}",
                    if pattern.starts_with("./") && !path.starts_with(".") { "./" } else { "" },
                    path.display()
                );
                Ok((spelled, Candidate::at(Location::Local(absolute), None)))
            };
            paths.map(matched).collect()
        }
        Location::Remote(remote) if remote.is_web() => Err(Error::request(CANNOT_LIST)),
        prefix @ Location::Remote(_) => {
            let (matcher, mut stores) =
                (glob::Pattern::new(pattern.trim_end_matches('/')).map_err(invalid)?, BTreeSet::new());
            let mut found = Vec::new();
            for (location, identity) in archive.list(&prefix)? {
                let spelled = format!("{folder}{}", &location.to_string()[prefix.to_string().len() + 1..]);
                // A store has no object of its own: it is a match among the folders of its files.
                match crate::model::lineage(&spelled).find(|path| matcher.matches_with(path, rules)) {
                    Some(path) if path == spelled => found.push((path.into(), Candidate::at(location, Some(identity)))),
                    Some(path) if stores.insert(path.to_owned()) => {
                        found.push((path.into(), Candidate::at(Location::parse(path)?, None)))
                    }
                    _ => {}
                }
            }
            Ok(found)
        }
    }
}

/// A file, a store or an index is itself. A folder is searched, and a `.txt` file lists sources, one to a line.
fn contents(location: Location, options: &SourceOptions, archive: &Arc<Archive>) -> Result<Vec<Candidate>> {
    let has_ending = |location: &Location| {
        Path::new(&location.name())
            .extension()
            .is_some_and(|ending| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
    };
    let found: Vec<Candidate> = match &location {
        Location::Local(path) if path.extension().is_some_and(|ending| ending == "txt") && path.is_file() => {
            return listed(path, options, archive);
        }
        Location::Local(path) if !path.is_dir() || is_store(&location) || index::is_index(&location) => {
            return Ok(vec![Candidate::at(location, None)]);
        }
        Location::Local(folder) => {
            let (mut found, mut indexes) = (Vec::new(), Vec::new());
            let mut entries = walkdir::WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
            while let Some(entry) = entries.next() {
                let entry = match entry {
                    Err(error) if error.loop_ancestor().is_some() => continue,
                    // A broken link named like a data file is a missing file.
                    Err(error) if error.path().is_some_and(Path::is_symlink) => {
                        found.extend(
                            error
                                .path()
                                .map(|path| Location::Local(path.into()))
                                .filter(has_ending)
                                .map(|link| Candidate::at(link, None)),
                        );
                        continue;
                    }
                    entry => entry.context_at("a folder cannot be listed", folder)?,
                };
                let (inside, hidden) =
                    (Location::Local(entry.path().into()), entry.file_name().as_encoded_bytes().starts_with(b"."));
                if entry.file_type().is_dir() && (hidden || index::is_index(&inside) || is_store(&inside)) {
                    entries.skip_current_dir();
                    found.extend((!hidden && is_store(&inside)).then(|| Candidate::at(inside, None)));
                } else if entry.file_type().is_file()
                    && !hidden
                    && (has_ending(&inside) || looks_like_data(entry.path()))
                {
                    found.push(Candidate::at(inside.clone(), archive.look(&inside)?));
                } else if !hidden && index::is_json_name(&inside.name()) {
                    indexes.push(Candidate::at(inside, None));
                }
            }
            if found.is_empty() { indexes } else { found }
        }
        Location::Remote(remote)
            if remote.is_web() || has_ending(&location) || is_store(&location) || index::is_index(&location) =>
        {
            return Ok(vec![Candidate::at(location, None)]);
        }
        Location::Remote(_) => match archive
            .look(&location)
            .ok()
            .flatten()
            .filter(|identity| identity.size > 0 && !location.name().is_empty())
        {
            Some(identity) => return Ok(vec![Candidate::at(location, Some(identity))]),
            None => archive
                .list(&location)?
                .into_iter()
                .filter(|file| has_ending(&file.0))
                .map(|(file, identity)| Candidate::at(file, Some(identity)))
                .collect(),
        },
    };
    if found.is_empty() { Err(location.fault("holds no NetCDF file; check the path")) } else { Ok(found) }
}

/// WRF's files have no ending. A download in progress or a backup has a NetCDF ending inside its name, and is left out.
fn looks_like_data(path: &Path) -> bool {
    let leftover = path
        .file_name()
        .is_some_and(|name| ENDINGS.iter().any(|ending| name.to_string_lossy().contains(&format!(".{ending}."))));
    let detect = |file: std::fs::File| {
        Format::detect(8, |offset, buffer| file.read_exact_at(buffer, offset).context("")).ok().flatten()
    };
    !leftover && std::fs::File::open(path).ok().and_then(detect).is_some()
}

fn listed(path: &Path, options: &SourceOptions, archive: &Arc<Archive>) -> Result<Vec<Candidate>> {
    let text = std::fs::read_to_string(path).context_at("the list of sources cannot be read", path)?;
    let lines = text
        .trim_start_matches('\u{feff}')
        .split(['\n', '\r'])
        .map(|line| line.trim().trim_matches('"'))
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let entries = lines.map(|line| {
        let source = if Location::has_scheme(line) {
            line.into()
        } else {
            path.with_file_name("").join(line).to_string_lossy().into_owned()
        };
        if Path::new(&source).extension().is_some_and(|ending| ending == "txt") {
            Err(Error::request("a list of sources cannot name another list"))
        } else {
            matches(&source, options, archive)
        }
    });
    Ok(entries.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}
