//! Where a file is. Credentials in a URL are split off here and never shown or stored.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::path::Path as Key;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use url::Url;

use crate::digest::{self, Digest};
use crate::error::{Context, Error, Result};

const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#').add(b'\\');

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Location {
    /// Always absolute.
    Local(PathBuf),
    Remote(Remote),
}

#[derive(Clone)]
pub(crate) struct Remote {
    /// `s3://bucket` or `https://host:port`. As a prefix, `s3://` alone stands for every bucket.
    pub origin: Arc<str>,
    pub key: Key,
    /// The URL as given, if it holds a password or a query.
    pub(super) secret: Option<Arc<Url>>,
}

impl Location {
    /// Reads a path, which may be relative to the working directory, or a URL.
    pub fn parse(text: &str) -> Result<Self> {
        match scheme_of(text) {
            None => std::path::absolute(text).map(Self::Local).context(format!("{text:?} is not a path")),
            Some((scheme, rest)) if matches!(scheme.as_str(), "file" | "local") => Self::parse(rest),
            Some((scheme, rest)) => Remote::parse(&scheme, rest).map(Self::Remote),
        }
    }

    pub fn has_scheme(text: &str) -> bool {
        scheme_of(text).is_some()
    }

    /// A file inside this folder.
    pub fn join(&self, relative: &str) -> Result<Self> {
        match self {
            Self::Local(folder) => Ok(Self::Local(folder.join(relative).components().collect())),
            Self::Remote(remote) if remote.origin.ends_with("://") => {
                Self::parse(&format!("{}{relative}", remote.origin))
            }
            Self::Remote(remote) => {
                Ok(Self::Remote(Remote { key: parse_key(&format!("{}/{relative}", remote.key))?, ..remote.clone() }))
            }
        }
    }

    #[must_use]
    pub fn parent(&self) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.parent().unwrap_or(path).into()),
            Self::Remote(remote) => {
                Self::Remote(Remote { key: remote.key.parent().unwrap_or_default(), ..remote.clone() })
            }
        }
    }

    /// This and the folders above it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |at| Some(at.parent()).filter(|parent| parent != at))
    }

    /// The last segment, which is all that clients are told.
    pub fn name(&self) -> String {
        match self {
            Self::Local(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
            Self::Remote(remote) => remote.key.filename().unwrap_or_default().into(),
        }
    }

    pub fn as_local(&self) -> Option<&Path> {
        match self {
            Self::Local(path) => Some(path),
            Self::Remote(_) => None,
        }
    }

    pub fn is_remote(&self) -> bool {
        self.as_local().is_none()
    }

    /// Whether this is `prefix` or lies under it, by whole segments.
    pub fn starts_with(&self, prefix: &Self) -> bool {
        match (self, prefix) {
            (Self::Local(path), Self::Local(prefix)) => path.starts_with(prefix),
            (Self::Remote(remote), Self::Remote(prefix)) => remote.starts_with(prefix),
            _ => false,
        }
    }

    pub fn digest(&self) -> Digest {
        match self {
            Self::Local(path) => digest::of_bytes(path.as_os_str().as_encoded_bytes()),
            Self::Remote(remote) => digest::of_bytes(remote.to_string().as_bytes()),
        }
    }

    /// An error about this file. Clients get its name; its full location is for the operator.
    pub fn fault(&self, what: impl Display) -> Error {
        Error::data(format!("{} {what}", self.name())).note(self)
    }
}

fn scheme_of(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once("://")?;
    scheme.chars().all(|letter| letter.is_ascii_alphanumeric()).then(|| (scheme.to_lowercase(), rest))
}

/// Refuses `..`, which a store might resolve to a place outside an allowed prefix.
fn parse_key(text: &str) -> Result<Key> {
    let segments: Vec<&str> = text.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    Key::parse(segments.join("/")).map_err(|_| Error::request("a remote path must not hold `..` or control characters"))
}

impl Remote {
    fn parse(scheme: &str, rest: &str) -> Result<Self> {
        let scheme = match scheme {
            "http" | "https" => {
                let url = Url::parse(&format!("{scheme}://{rest}"));
                return Self::from_url(
                    url.map_err(|error| Error::request(format!("an {scheme} URL is not valid: {error}")))?,
                );
            }
            "s3" | "s3a" => "s3",
            "gs" | "gcs" => "gs",
            "az" | "abfs" => "az",
            _ => {
                return Err(Error::request(format!(
                    "{scheme}:// is not supported; use a path, http(s)://, s3://, gs:// or az://"
                )));
            }
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if !bucket.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter)) {
            return Err(Error::request(format!(
                "a bucket's name after {scheme}:// is not valid; give keys in the environment"
            )));
        }
        Ok(Self { origin: format!("{scheme}://{bucket}").into(), key: parse_key(key)?, secret: None })
    }

    pub(super) fn from_url(url: Url) -> Result<Self> {
        let key = parse_key(&percent_decode_str(url.path()).decode_utf8_lossy())?;
        let origin = url.origin().ascii_serialization().into();
        let has_secret = url.query().is_some() || !url.username().is_empty() || url.password().is_some();
        Ok(Self { origin, key, secret: has_secret.then(|| Arc::new(url)) })
    }

    pub fn is_web(&self) -> bool {
        self.origin.starts_with("http")
    }

    pub(super) fn starts_with(&self, prefix: &Self) -> bool {
        let every_bucket = prefix.origin.ends_with("://") && self.origin.starts_with(&*prefix.origin);
        every_bucket || self.origin == prefix.origin && self.key.prefix_matches(&prefix.key)
    }

    fn parts(&self) -> (&str, &Key) {
        (&self.origin, &self.key)
    }
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Remote {}

impl Ord for Remote {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for Remote {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Remote {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.parts().hash(hasher);
    }
}

impl Display for Remote {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.key.as_ref() {
            "" => out.write_str(&self.origin),
            key if self.is_web() => write!(out, "{}/{}", self.origin, utf8_percent_encode(key, ESCAPED_IN_PATH)),
            key => write!(out, "{}/{key}", self.origin),
        }
    }
}

impl Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(out),
            Self::Remote(remote) => remote.fmt(out),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("https://data.example/a/b.nc", "HTTPS://Data.Example:443/a/", true)]
    #[case("https://data.example/ab/c.nc", "https://data.example/a", false)]
    #[case("https://data.example/a/../b.nc", "https://data.example/a", false)]
    #[case("https://data.example:8443/a/b.nc", "https://data.example/a", false)]
    #[case("http://data.example/a/b.nc", "https://data.example/a", false)]
    #[case("https://data.example@other.example/a", "https://data.example", false)]
    #[case("https://data.example.other.example/a", "https://data.example", false)]
    #[case("s3://bucket-2/a", "s3://bucket", false)]
    #[case("s3://bucket/a", "s3://", true)]
    fn prefixes_match_by_origin_and_whole_segments(#[case] url: &str, #[case] prefix: &str, #[case] want: bool) {
        assert_eq!(Location::parse(url).unwrap().starts_with(&Location::parse(prefix).unwrap()), want);
    }

    #[test]
    fn credentials_are_not_shown_and_encoded_dots_do_not_climb() {
        let shown = Location::parse("https://me:pw@data.example/a%20b.nc?token=t").unwrap().to_string();
        assert_eq!(shown, "https://data.example/a%20b.nc");
        assert!(Location::parse("https://data.example/a/..%2Fb").is_err());
        assert!(Location::parse("s3://bucket/a/../b").is_err());
    }
}
