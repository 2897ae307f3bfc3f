//! Which sources make which dataset, and what it is called.

use std::path::Path;

use super::SourceOptions;
use super::pattern::fixed_part;
use crate::error::{Error, Result};
use crate::index;
use crate::source::Location;

#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub id: String,
    pub sources: Vec<String>,
    pub options: SourceOptions,
}

fn is_id_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_.".contains(letter)
}

/// Splits `NAME=SOURCE`, unless the whole is a file's name.
fn split_name(argument: &str) -> (Option<&str>, &str) {
    let named = argument
        .split_once('=')
        .filter(|(name, _)| !name.is_empty() && name.chars().all(is_id_letter) && !Path::new(argument).exists());
    named.map_or((None, argument), |(name, source)| (Some(name), source))
}

impl Spec {
    pub fn named(id: &str, sources: Vec<String>, options: &SourceOptions) -> Result<Self> {
        if id.trim_matches('.').is_empty() || !id.chars().all(is_id_letter) {
            return Err(Error::request(format!("{id:?} cannot name a dataset; use letters, digits, -, _ and .")));
        }
        Ok(Self { id: id.into(), sources, options: options.clone() })
    }

    /// All arguments as one dataset.
    pub fn one(arguments: &[String], options: &SourceOptions) -> Result<Self> {
        let sources: Vec<String> = arguments.iter().map(|argument| split_name(argument).1.into()).collect();
        Self::named(
            &arguments
                .first()
                .and_then(|first| split_name(first).0)
                .map_or_else(|| default_id(&sources), |name| Ok(name.into()))?,
            sources,
            options,
        )
    }

    /// Each index is a dataset, sources with the same name are one, and so are all other files together.
    pub fn all(arguments: &[String], options: &SourceOptions) -> Result<Vec<Self>> {
        let mut groups: Vec<(Option<&str>, bool, Vec<String>)> = Vec::new();
        for (name, source) in arguments.iter().map(|argument| split_name(argument)) {
            let alone = name.is_none() && as_index(source).is_some();
            match groups.iter_mut().find(|group| !alone && (group.0, group.1) == (name, false)) {
                Some(group) => group.2.push(source.into()),
                None => groups.push((name, alone, vec![source.into()])),
            }
        }
        let spec = |(name, _, sources): (Option<&str>, bool, Vec<String>)| {
            Self::named(&name.map_or_else(|| default_id(&sources), |name| Ok(name.into()))?, sources, options)
        };
        groups.into_iter().map(spec).collect()
    }

    /// The index, if that is what this dataset is.
    pub fn index(&self) -> Option<Location> {
        if let [source] = &self.sources[..] { as_index(source) } else { None }
    }
}

fn as_index(source: &str) -> Option<Location> {
    Location::parse(source).ok().filter(|location| fixed_part(source).is_none() && index::is_index(location))
}

/// A lone source's stem, else the name of the last folder that all sources share.
fn default_id(sources: &[String]) -> Result<String> {
    let folder_of = |source: &String| match fixed_part(source) {
        Some(folder) => Location::parse(if folder.is_empty() { "." } else { folder }),
        None => Location::parse(source),
    };
    let mut common = folder_of(sources.first().ok_or_else(|| Error::request("give at least one source"))?)?;
    for source in sources {
        let location = folder_of(source)?;
        while !location.starts_with(&common) && common.parent() != common {
            common = common.parent();
        }
    }
    let name = match &common {
        Location::Remote(remote) if common.name().is_empty() => {
            remote.origin.rsplit('/').next().unwrap_or_default().into()
        }
        Location::Local(path) if path.ends_with("..") => {
            Location::Local(path.canonicalize().unwrap_or_default()).name()
        }
        _ => common.name(),
    };
    let endings = [".gz", ".zst", ".json", ".parquet", ".parq", ".zarr", ".nc4", ".nc", ".cdf", ".hdf5", ".h5", ".txt"];
    let stem = endings.iter().fold(name.as_str(), |name, ending| name.strip_suffix(ending).unwrap_or(name));
    let id: String = stem.chars().map(|letter| if is_id_letter(letter) { letter } else { '_' }).collect();
    Ok(if id.trim_matches('.').is_empty() { "data".into() } else { id })
}
