//! `zarrgate index`.

use std::path::{Path, PathBuf};

use super::Common;
use crate::catalog::{Engine, Loader, Spec, serve_flags};
use crate::combine::{Previous, Readers};
use crate::error::{Context, Error, Result};
use crate::index::{self, Loaded};
use crate::source::Location;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The files to index. An index stands for the files that it points to
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// The index to write: a Parquet folder, or JSON if the name ends in .json
    #[arg(short, long, value_name = "OUT.parq")]
    output: PathBuf,
    /// Scan only the files that are new or have changed since OUT was written
    #[arg(long)]
    update: bool,
    /// Rows in each of kerchunk's reference files [default: by the size of the data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    record_size: Option<u64>,
    #[command(flatten)]
    common: Common,
}

/// Whether a folder holds nothing but an index, so that replacing it loses nothing else.
fn holds_only_an_index(folder: &Path) -> bool {
    let belongs = |entry: walkdir::DirEntry| {
        let (name, path) = (entry.file_name().to_string_lossy(), entry.path());
        let ours = path.parent() == Some(&folder.join(index::native::FOLDER));
        entry.file_type().is_dir()
            || ours
            || name == ".zmetadata"
            || name.starts_with("refs.") && name.ends_with(".parq")
    };
    let is_index = std::fs::read(folder.join(".zmetadata"))
        .is_ok_and(|text| text.windows(13).any(|word| word == b"\"record_size\""));
    let is_empty = folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    is_empty || is_index && walkdir::WalkDir::new(folder).into_iter().all(|entry| entry.is_ok_and(belongs))
}

pub(super) fn run(args: &Args) -> Result<()> {
    if Location::has_scheme(&args.output.to_string_lossy()) {
        return Err(Error::request("an index is written to a local path; upload it afterwards"));
    }
    let out = args
        .output
        .canonicalize()
        .or_else(|_| std::path::absolute(&args.output))
        .context("the output's path is not valid")?;
    let (location, is_json) = (Location::Local(out.clone()), index::is_json_name(&out.to_string_lossy()));
    let (engine, spec) = (Engine::new(&args.common.engine)?, Spec::one(&args.sources, &args.common.source)?);
    let loader = Loader::new(&engine, &spec)?;
    let existing = || index::load(&location, &loader.own_opening());
    if out.exists() && !if is_json { out.is_file() && existing().is_ok() } else { holds_only_an_index(&out) } {
        return Err(Error::request(format!(
            "{} exists and is not just an index, so it is not replaced; choose another name",
            out.display()
        )));
    }
    let (files, opening) = (loader.files()?, loader.own_opening());
    loader.report_absent(&files);
    let indexer = loader.indexer(&files, &opening, args.common.source.filter()?);
    let outcome = if is_json {
        indexer.write_json(&out)?
    } else {
        let previous = match (args.update && out.join(".zmetadata").exists())
            .then(existing)
            .transpose()
            .map_err(|error| error.remedy("index without --update"))?
        {
            Some(Loaded::Native(index)) => Some(Previous { index, in_use: Vec::new() }),
            _ => None,
        };
        indexer.write(&out, previous.as_ref(), Readers::Kerchunk { record_size: args.record_size })?
    };

    loader.report_skipped(&outcome.skipped);
    outcome.dataset.omitted.iter().for_each(|(path, why)| tracing::warn!("{path:?} is left out: {}", Error::data(why)));
    let (variables, total) = (outcome.dataset.variables.len(), outcome.files.len());
    eprintln!(
        "Indexed {variables} variables in {total} files ({} scanned, {} unchanged, {} skipped). Serve them with:",
        outcome.scanned,
        total - outcome.scanned,
        outcome.skipped.len()
    );
    // A store's chunks lie inside it, where a file's folder is above it.
    let inside: Vec<Location> = outcome
        .files
        .iter()
        .filter_map(|file| {
            Location::parse(&file.path).and_then(|at| if file.is_store { at.join(".zgroup") } else { Ok(at) }).ok()
        })
        .collect();
    let redirects = args
        .common
        .source
        .allow
        .iter()
        .filter_map(|prefix| Location::parse(prefix).ok().filter(Location::is_remote))
        .flat_map(|prefix| ["--allow".into(), prefix.to_string()]);
    let command: Vec<String> = ["zarrgate".into(), "serve".into(), location.to_string()]
        .into_iter()
        .chain(serve_flags(&location, &inside))
        .chain(redirects)
        .collect();
    super::print([Ok(shlex::try_join(command.iter().map(String::as_str)).context("a path cannot be quoted")? + "\n")])
}
