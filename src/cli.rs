//! The command line. Data goes to stdout and everything else to stderr.

mod config;
mod export;
mod index;
mod serve;
mod tools;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::catalog::{Engine, EngineOptions, Served, SourceOptions, Spec};
use crate::error::{Error, Result};

/// Serves NetCDF archives as one Zarr dataset over HTTP, rechunks on request, and gives any pixel's time series.
///
/// A SOURCE is an index (a Parquet folder or JSON), a NetCDF file, a folder, a glob, a URL, a .txt list of these, or a
/// pattern such as 'hrrr/{time:%Y%m%d_%H}z.zarr'.
#[derive(Parser)]
#[command(name = "zarrgate", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How messages on stderr are written
    #[arg(long, global = true, default_value = "text", display_order = 100)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Serve datasets over HTTP
    Serve(serve::Args),
    /// Index NetCDF files or Zarr stores
    Index(index::Args),
    /// Show how files or an index are stored, and what reading them costs
    Inspect(tools::Inspect),
    /// Check an index against its files
    Verify(tools::Verify),
    /// Print the time series of a place
    Series(tools::Series),
    /// Cut the tiles that make every pixel's series quick
    Warm(tools::Warm),
    /// Write a dataset as Zarr or NetCDF, in any chunks
    Export(export::Args),
    /// Exit with 0 if a server on this machine is ready
    Health(tools::Health),
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The options of every command that reads sources.
#[derive(Debug, Clone, clap::Args)]
struct Common {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    engine: EngineOptions,
}

impl Common {
    /// All the sources as one dataset, with --var, --start, --end, --months and --hours applied.
    fn load(&self, sources: &[String]) -> Result<(Arc<Engine>, Served)> {
        let engine = Engine::new(&self.engine)?;
        engine.load(&Spec::one(sources, &self.source)?).map(|served| (engine, served))
    }
}

/// Runs the command that this process was given.
#[must_use]
pub fn main() -> ExitCode {
    crate::source::prepare_for_many_files();
    let outcome = config::Layers::read().and_then(|layers| {
        let cli = Cli::from_arg_matches(&layers.matches(None)?).unwrap_or_else(|error| error.exit());
        start_logging(cli.log_format);
        match cli.command {
            Command::Serve(args) => serve::run(&args, &layers),
            Command::Index(args) => index::run(&args),
            Command::Inspect(args) => args.run(),
            Command::Verify(args) => args.run(),
            Command::Series(args) => args.run(),
            Command::Warm(args) => args.run(),
            Command::Export(args) => export::run(&args),
            Command::Health(args) => args.run(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "zarrgate", &mut script);
                print([Ok(script)])
            }
        }
    });
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_env("ZARRGATE_LOG").unwrap_or_else(|_| EnvFilter::new("zarrgate=info"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_target(false).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!("{}", panic.to_string().escape_debug())));
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
fn print(pieces: impl IntoIterator<Item = Result<impl AsRef<[u8]>>>) -> Result<()> {
    use std::io::Write;
    let mut out = std::io::stdout().lock();
    for piece in pieces {
        match out.write_all(piece?.as_ref()).and_then(|()| out.flush()) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| Error::data(format!("the output cannot be written: {error}")))?,
        }
    }
    Ok(())
}
