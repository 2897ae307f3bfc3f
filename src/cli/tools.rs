//! The short commands: `inspect`, `verify`, `series`, `warm` and `health`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use super::{Common, print, serve};
use crate::catalog::{self, Engine, Loader, SourceOptions, Spec};
use crate::error::{Context, Error, Result};
use crate::locate::Bbox;
use crate::read::{Ticket, warm};
use crate::series::{Format, Query, Table};

#[derive(clap::Args)]
pub(super) struct Inspect {
    /// Files or an index
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    common: Common,
}

impl Inspect {
    pub fn run(&self) -> Result<()> {
        let (engine, spec) = (Engine::new(&self.common.engine)?, Spec::one(&self.sources, &self.common.source)?);
        let report = catalog::inspect(&Loader::new(&engine, &spec)?)?;
        let text = if self.json {
            serde_json::to_string_pretty(&report).context("the report cannot be written")?
        } else {
            report.to_string()
        };
        print([Ok(text.trim_end()), Ok("\n")])
    }
}

#[derive(clap::Args)]
pub(super) struct Verify {
    /// A Parquet or JSON index
    index: String,
    /// Also decode every chunk
    #[arg(long)]
    decode: bool,
    #[command(flatten)]
    common: Common,
}

impl Verify {
    pub fn run(&self) -> Result<()> {
        let (engine, spec) =
            (Engine::new(&self.common.engine)?, Spec::one(std::slice::from_ref(&self.index), &self.common.source)?);
        let ticket = self.decode.then(|| Ticket::with_progress(Engine::progress("decoding")));
        let (references, problems) = catalog::verify(&Loader::new(&engine, &spec)?, ticket.as_ref())?;
        print(problems.iter().map(|problem| Ok(format!("{problem}\n"))))?;
        match problems.first() {
            None => print([Ok(format!("ok: {references} references match their files\n"))]),
            Some(first) => {
                Err(Error::data(format!("the index has {} problems, the first being: {first}", problems.len())))
            }
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Series {
    /// Files or an index
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// Latitude in degrees; repeat it for many points
    #[arg(long, alias = "latitude", allow_hyphen_values = true)]
    lat: Vec<String>,
    /// Longitude in degrees
    #[arg(long, alias = "longitude", allow_hyphen_values = true)]
    lon: Vec<String>,
    /// A CSV or GeoJSON file of points, or a GeoJSON area
    #[arg(long, value_name = "FILE")]
    points: Option<PathBuf>,
    /// An area to reduce over
    #[arg(long, value_name = "W,S,E,N", allow_hyphen_values = true)]
    bbox: Option<String>,
    /// What to make of an area: mean, min, max, sum or count
    #[arg(long)]
    op: Option<String>,
    /// A period such as 1h, 1d, 1mo or 1y
    #[arg(long, value_name = "PERIOD")]
    resample: Option<String>,
    /// Any other parameter of the series route, such as level=850
    #[arg(long, short, value_name = "NAME=VALUE")]
    query: Vec<String>,
    /// The output's format [default: csv]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    common: Common,
}

impl Series {
    pub fn run(&self) -> Result<()> {
        let options = &self.common.source;
        // With `{var}` in a source, the names are those of files.
        let names = if self.sources.iter().any(|source| source.contains("{var}")) { &[] } else { &options.var[..] };
        let flags = [
            ("var", names),
            ("lat", &self.lat),
            ("lon", &self.lon),
            ("bbox", self.bbox.as_slice()),
            ("op", self.op.as_slice()),
            ("resample", self.resample.as_slice()),
            ("start", options.start.as_slice()),
            ("end", options.end.as_slice()),
            ("months", &options.months),
            ("hours", &options.hours),
        ];
        let pairs = flags.iter().flat_map(|(name, values)| values.iter().map(|value| (*name, value.as_str())));
        let points = self
            .points
            .as_ref()
            .map(|path| std::fs::read(path).context_at("the points cannot be read", path))
            .transpose()?;
        let query = Query::parse(
            pairs.chain(self.query.iter().map(|pair| pair.split_once('=').unwrap_or((pair, "")))),
            points.as_deref(),
        )?;

        // The query does the choosing, so that this shares its index and tiles with a server. Only a pattern needs it sooner.
        let is_pattern = self.sources.iter().any(|source| source.contains("{time") || source.contains("{var}"));
        let unfiltered = SourceOptions {
            var: Vec::new(),
            start: None,
            end: None,
            months: Vec::new(),
            hours: Vec::new(),
            ..options.clone()
        };
        let (engine, served) =
            Common { source: if is_pattern { options.clone() } else { unfiltered }, ..self.common.clone() }
                .load(&self.sources)?;
        let progress = Engine::progress("reading");
        let table = Table::read(&served, &query, engine.memory_bytes, &Ticket::with_progress(progress.clone()))?;
        progress.finish_and_clear();
        print(table.encode(self.format.or(query.format).unwrap_or_default())?)?;
        engine.reader.caches.writer.finish();
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Warm {
    /// Files or an index
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// Only the pixels in this box
    #[arg(long, value_name = "W,S,E,N", allow_hyphen_values = true)]
    bbox: Option<Bbox>,
    /// Delete the warmed tiles instead
    #[arg(long, conflicts_with = "bbox")]
    drop: bool,
    #[command(flatten)]
    common: Common,
}

impl Warm {
    pub fn run(&self) -> Result<()> {
        // Tiles are cut from the whole dataset, so that a server that has no --start or --end finds them.
        let (options, is_pattern) = (&self.common.source, self.sources.iter().any(|source| source.contains("{time")));
        let whole = SourceOptions { start: None, end: None, months: Vec::new(), hours: Vec::new(), ..options.clone() };
        let (engine, served) =
            Common { source: if is_pattern { options.clone() } else { whole }, ..self.common.clone() }
                .load(&self.sources)?;
        let (reader, dataset) = (&served.reader, &served.dataset);
        if self.drop {
            eprintln!("Dropped {} of warmed tiles.", bytesize::ByteSize(reader.drop_warmed(dataset)?));
            return Ok(());
        }
        let mut boxes = Vec::new();
        for variable in warm::variables(dataset) {
            let runs = served.times(variable)?.steps_in_or_fail(&options.filter()?)?;
            let steps = runs.first().map_or(0, |first| first.start)..runs.last().map_or(0, |last| last.end);
            let regions = match (&self.bbox, served.grid(variable)) {
                (None, _) => vec![variable.whole()],
                (Some(bbox), Ok(grid)) => grid.boxes_or_nearest(bbox, variable)?,
                (Some(_), Err(_)) => Vec::new(),
            };
            boxes.extend(regions.into_iter().map(|region| (variable, variable.within(&region, &steps))));
        }
        if boxes.is_empty() {
            return Err(Error::request("there is nothing to warm: no variable runs over time on a grid"));
        }
        let progress = Engine::progress("warming");
        let report =
            reader.warm(dataset, &boxes, engine.memory_bytes / 4 * 3, &Ticket::with_progress(progress.clone()))?;
        progress.finish_and_clear();
        eprintln!("Warm: {report}.");
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Health {
    /// The address that the server listens on
    #[arg(long, value_name = "HOST:PORT", default_value = serve::BIND, value_parser = serve::address)]
    bind: SocketAddr,
    /// The server's configuration, for its address
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Health {
    pub fn run(&self) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let (address, mut reply) = (serve::reachable(self.bind), String::new());
        let asked = TcpStream::connect_timeout(&address, PATIENCE).and_then(|mut stream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
            stream.take(4096).read_to_string(&mut reply)
        });
        asked.context(format!("no server answers at {address}"))?;
        match reply.split(' ').nth(1) {
            Some("200") => print([Ok("ready\n")]),
            _ => Err(Error::unavailable(format!(
                "the server at {address} is not ready: {}",
                reply.lines().last().unwrap_or_default()
            ))),
        }
    }
}
