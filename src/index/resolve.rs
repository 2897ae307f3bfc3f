//! From the path in a reference to a location.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::source::Location;

/// `OLD=NEW`: references that start with `OLD` are looked for under `NEW`.
#[derive(Debug, Clone)]
pub(crate) struct Remap {
    old: String,
    pub new: Location,
}

fn without_file_scheme(path: &str) -> &str {
    path.strip_prefix("file://").unwrap_or(path)
}

impl FromStr for Remap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (old, new) = text.split_once('=').ok_or_else(|| Error::request("a remap is written OLD=NEW"))?;
        Ok(Self { old: without_file_scheme(old).into(), new: Location::parse(new)? })
    }
}

impl Remap {
    /// What follows the old prefix, which must end with a whole segment.
    fn rest<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.old)?;
        let whole = self.old.is_empty() || self.old.ends_with('/') || rest.is_empty() || rest.starts_with('/');
        whole.then(|| rest.trim_start_matches('/'))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Resolver {
    pub base: Location,
    pub remaps: Vec<Remap>,
}

impl Resolver {
    pub fn resolve(&self, path: &str) -> Result<Location> {
        let path = without_file_scheme(path);
        let remapped = self.remaps.iter().filter_map(|remap| Some((remap, remap.rest(path)?)));
        if let Some((remap, rest)) = remapped.max_by_key(|found| found.0.old.len()) {
            return remap.new.join(rest);
        }
        // An index in a bucket may name its files as `bucket/key`, as s3fs lists them.
        let bucket_path = || {
            let Location::Remote(base) = &self.base else { return None };
            let (scheme, bucket) = base.origin.split_once("://").filter(|_| !base.is_web())?;
            path.strip_prefix(bucket).filter(|key| key.starts_with('/')).map(|_| format!("{scheme}://{path}"))
        };
        let located = match bucket_path() {
            Some(url) => Location::parse(&url),
            None if Location::has_scheme(path) || path.starts_with('/') => Location::parse(path),
            None => self.base.join(path),
        };
        located.map_err(|error| Error::data(format!("a reference cannot be followed: {}", error.message())))
    }

    pub fn digest(&self) -> crate::digest::Digest {
        crate::digest::of_bytes(format!("{self:?}").as_bytes())
    }
}
