//! `zarrgate export`.

use super::Common;
use crate::catalog::{Engine, Spec};
use crate::error::{Error, Result};
use crate::export::{Compression, Export, Outcome, Selection, Shards, Share};
use crate::locate::Bbox;
use crate::read::Ticket;
use crate::reduce::Statistic;
use crate::source::Location;
use crate::zarr::{ChunkShape, Version};

#[derive(clap::Args)]
#[command(override_usage = "zarrgate export [OPTIONS] <SOURCE>... <OUT>")]
pub(super) struct Args {
    /// Files or an index, and then OUT: a folder or s3:// prefix for Zarr, a .nc file, or a pattern such as
    /// 'out/{time:%Y%m%d}.nc'
    // One list, because clap allows no option between a list and a value after it.
    #[arg(value_name = "SOURCE", required = true)]
    places: Vec<String>,
    /// Such as time=-1,lat=4,lon=4 (-1 is the whole dimension), or timeseries [default: as stored]
    #[arg(long, value_name = "SHAPE")]
    chunks: Option<ChunkShape>,
    /// Only the cells whose centres are in this box
    #[arg(long, value_name = "W,S,E,N", allow_hyphen_values = true)]
    bbox: Option<Bbox>,
    /// Write a statistic over time, such as op=p95,months=9
    #[arg(long, value_name = "OPTIONS")]
    reduce: Option<Statistic>,
    /// The version of a Zarr store
    #[arg(long, alias = "zarr-version", value_name = "2|3", default_value = "3", value_parser = clap::value_parser!(u8).range(2..=3))]
    zarr_format: u8,
    /// auto, none, or a multiple of the chunks such as lat=32,lon=32
    #[arg(long, value_name = "SHAPE", default_value = "auto")]
    shards: Shards,
    #[command(flatten)]
    compression: Compression,
    /// Write only the I-th of N shares; count from 0 or from 1
    #[arg(long, value_name = "I/N", conflicts_with = "overwrite")]
    part: Option<Share>,
    /// Replace a store or file that is at OUT
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Some((out, sources @ [_, ..])) = args.places.split_last() else {
        return Err(Error::request("give the sources and then the output, as in `zarrgate export data/ out.zarr`"));
    };
    let out = Location::parse(out)?;
    let (engine, served) = args.common.load(sources)?;
    let named = Spec::one(sources, &args.common.source)?.sources.into_iter().chain(args.common.source.grid.clone());
    let export = Export {
        selection: Selection {
            bbox: args.bbox,
            statistic: args.reduce.clone(),
            chunks: args.chunks.clone().unwrap_or_default(),
            ..Selection::default()
        },
        version: if args.zarr_format == 2 { Version::V2 } else { Version::V3 },
        shards: args.shards.clone(),
        compression: args.compression,
        share: args.part.unwrap_or(Share::ALL),
        overwrite: args.overwrite,
        memory_bytes: engine.memory_bytes,
        sources: named.filter_map(|source| Location::parse(&source).ok()).collect(),
    };
    let progress = Engine::progress("exporting");
    let outcome = export.run(&served, &out, &Ticket::with_progress(progress.clone()));
    progress.finish_and_clear();
    match outcome? {
        Outcome::Finished => eprintln!("Wrote {out}."),
        Outcome::Waiting { missing } => {
            eprintln!("This part is written. {out} awaits {missing} files from other parts.");
        }
        Outcome::Idle => eprintln!("This part has nothing to write: there are more parts than pieces."),
    }
    Ok(())
}
