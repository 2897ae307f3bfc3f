//! Works out the flags that make an index's files readable, so that the operator gets a command to paste.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Spec;
use crate::error::Cause;
use crate::grid::Dims;
use crate::model::{ChunkRef, Dataset, RefCursor, Variable};
use crate::source::{Location, Source};

/// The fewest folders, at most a few, that hold all the files.
fn folders<'a>(files: impl IntoIterator<Item = &'a Location>) -> BTreeSet<Location> {
    let resolved = |file: &Location| {
        file.as_local().and_then(|path| path.canonicalize().ok()).map_or_else(|| file.clone(), Location::Local)
    };
    let mut folders: BTreeSet<Location> = files.into_iter().map(|file| resolved(file).parent()).collect();
    loop {
        let is_outermost = |folder: &&Location| !folder.ancestors().skip(1).any(|above| folders.contains(&above));
        let outermost: BTreeSet<Location> = folders.iter().filter(is_outermost).cloned().collect();
        let depth = |folder: &Location| folder.to_string().matches('/').count();
        let deepest = outermost.iter().map(depth).max();
        let raised: BTreeSet<Location> = outermost
            .iter()
            .map(|folder| if Some(depth(folder)) == deepest { folder.parent() } else { folder.clone() })
            .collect();
        if outermost.len() <= 3 || raised == outermost {
            return outermost;
        }
        folders = raised;
    }
}

/// The `--allow` flags that serving an index of these files needs.
pub(crate) fn serve_flags<'a>(index: &Location, files: impl IntoIterator<Item = &'a Location>) -> Vec<String> {
    let home = index.parent().as_local().and_then(|folder| folder.canonicalize().ok()).map(Location::Local);
    let outside =
        folders(files).into_iter().filter(|folder| !home.as_ref().is_some_and(|home| folder.starts_with(home)));
    outside.flat_map(|folder| ["--allow".into(), folder.to_string()]).collect()
}

/// The files of a variable's first and last chunk.
fn ends(variable: &Variable) -> Vec<Arc<Source>> {
    let end = |last: bool| {
        let part = if last {
            variable.parts.iter().rfind(|part| part.stored.is_some())
        } else {
            variable.parts.iter().find(|part| part.stored.is_some())
        }?;
        let stored = part.stored.as_ref().filter(|_| !variable.whole().is_empty())?;
        let along = part.chunks_over(variable.axis, &part.steps);
        let mut chunk: Dims = crate::grid::chunk_counts(&variable.shape, &stored.layout.chunks)
            .iter()
            .map(|count| if last { count - 1 } else { 0 })
            .collect();
        chunk
            .get_mut(variable.axis)
            .into_iter()
            .for_each(|at| *at = if last { along.end.saturating_sub(1) } else { along.start });
        let ChunkRef::InFile(span) =
            RefCursor::default().get(stored, &chunk).inspect_err(|error| tracing::warn!("{error}")).ok()?
        else {
            return None;
        };
        span.source
    };
    [false, true].into_iter().filter_map(end).collect()
}

/// Tries each variable's first and last reference, and prints the corrected command if one is refused or absent.
pub(super) fn probe(spec: &Spec, index: &Location, dataset: &Dataset) {
    let mut sources: Vec<_> = dataset.variables.iter().flat_map(|variable| ends(variable)).collect();
    sources.sort_by(|a, b| a.location.cmp(&b.location));
    sources.dedup_by(|a, b| Arc::ptr_eq(a, b));
    let tried = crate::pool::map(crate::pool::width(dataset.sources.any_remote()), &sources, |source| {
        Ok(source.confirm().err().map(|error| (source, error)))
    });
    let failed: Vec<_> = tried.into_iter().flatten().flatten().collect();
    let Some((_, first_error)) = failed.first() else { return };
    let (refused, absent): (Vec<_>, Vec<_>) = failed.iter().partition(|(_, error)| error.is(Cause::NotAllowed));
    let mut flags: Vec<String> = folders(refused.iter().map(|(source, _)| &source.location))
        .iter()
        .flat_map(|folder| ["--allow".into(), folder.to_string()])
        .collect();
    if let Some((source, _)) = absent.iter().find(|(source, _)| source.size().is_none()) {
        flags.extend(relocation(spec, index, &source.location));
    }
    let command = [own_command(), flags.clone()].concat();
    match shlex::try_join(command.iter().map(String::as_str)) {
        Ok(command) if !flags.is_empty() => tracing::warn!("{}: {first_error}. Try: {command}", spec.id),
        _ => tracing::warn!("{}: {first_error}", spec.id),
    }
}

/// Looks for an absent file beside the index and in the working directory, under ever shorter tails of its path.
fn relocation(spec: &Spec, index: &Location, absent: &Location) -> Vec<String> {
    let (path, homes) = (absent.to_string(), [Ok(index.parent()), Location::parse(".")]);
    let tails = path.match_indices('/').map(|(at, _)| (&path[..at], &path[at + 1..]));
    let found = tails
        .flat_map(|tail| homes.iter().flatten().map(move |home| (tail, home)))
        .find(|((_, tail), home)| home.as_local().is_some_and(|home| home.join(tail).is_file()));
    let base = spec
        .options
        .base
        .as_deref()
        .and_then(|base| Location::parse(base).ok())
        .unwrap_or_else(|| index.parent())
        .to_string();
    match found {
        Some(((old, _), home)) if old == base => vec!["--base".into(), home.to_string()],
        Some(((old, _), home)) => vec!["--remap".into(), format!("{old}={home}")],
        None => vec!["--remap".into(), format!("{}=NEW_FOLDER", absent.parent())],
    }
}

/// This process's command line, without tokens or the credentials in URLs.
fn own_command() -> Vec<String> {
    let arguments: Vec<String> = std::env::args_os().map(|argument| argument.to_string_lossy().into()).collect();
    let shown = |(at, argument): (usize, &String)| match argument.find("http://").or(argument.find("https://")) {
        _ if at > 0 && arguments[at - 1] == "--token" => "TOKEN".into(),
        _ if argument.starts_with("--token=") => "--token=TOKEN".into(),
        Some(at) => format!(
            "{}{}",
            &argument[..at],
            Location::parse(&argument[at..]).map(|url| url.to_string()).unwrap_or_default()
        ),
        None => argument.clone(),
    };
    arguments.iter().enumerate().map(shown).collect()
}
