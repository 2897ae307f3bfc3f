//! `zarrgate serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::FromArgMatches;
use tokio::signal::unix::{SignalKind, signal};

use super::Common;
use super::config::Layers;
use crate::catalog::{self, Catalog, Engine, Served, Spec, Status};
use crate::error::{Context, Error, Result};
use crate::http::{App, Settings, listen};
use crate::read::{Ticket, warm};

pub(super) const WATCH_INTERVAL: &str = "30s";
pub(super) const BIND: &str = "127.0.0.1:8080";

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to serve. Each index is a dataset, and so are all other sources with the same NAME or with none
    #[arg(value_name = "[NAME=]SOURCE")]
    sources: Vec<String>,
    /// Serve the built-in sample as the dataset "demo"
    #[arg(long)]
    demo: bool,
    /// The address to listen on
    #[arg(long, value_name = "HOST:PORT", default_value = BIND, value_parser = address)]
    bind: SocketAddr,
    /// A TOML file of settings and datasets
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Refuse a request that would decode more than this
    #[arg(long, value_name = "SIZE", default_value = "64GiB", value_parser = catalog::size)]
    max_decode: u64,
    /// Answer 503 while this many requests are at work or waiting
    #[arg(long, value_name = "N", default_value = "1024", value_parser = clap::value_parser!(u16).range(1..))]
    max_requests: u16,
    /// Cut all tiles in the background after start-up
    #[arg(long)]
    warm: bool,
    /// Look for new files this often, and take up those that only add steps
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = WATCH_INTERVAL, value_parser = watch_interval)]
    watch: Option<Duration>,
    /// Require one of these bearer tokens. The environment keeps it out of process lists
    #[arg(long, value_name = "TOKEN", value_delimiter = ',', hide_default_value = true, help_heading = "Access")]
    token: Vec<String>,
    /// Let pages from this origin read the server; * for any
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',', value_parser = origin, help_heading = "Access")]
    cors_origin: Vec<String>,
    /// The address that clients use, behind a proxy
    #[arg(long, value_name = "URL", value_parser = web_url, help_heading = "Access")]
    public_url: Option<url::Url>,
    /// A host name that requests may carry. On loopback, others are refused
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = "Access")]
    allowed_host: Vec<String>,
    #[command(flatten)]
    common: Common,
}

pub(super) fn address(text: &str) -> Result<SocketAddr> {
    let found = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| Error::request("write a host and a port, as in 127.0.0.1:8080"))
}

/// Zero stands for off, so that a variable can say `false`.
fn watch_interval(text: &str) -> Result<Duration> {
    match text.to_lowercase().as_str() {
        "true" => catalog::duration(WATCH_INTERVAL),
        "false" | "0" | "" => Ok(Duration::ZERO),
        _ => catalog::duration(text),
    }
}

fn web_url(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text)
        .ok()
        .filter(|url| url.scheme().starts_with("http") && url.query().is_none() && url.username().is_empty());
    url.ok_or_else(|| Error::request("write a URL such as https://data.example.org"))
}

fn origin(text: &str) -> Result<String> {
    if text == "*" { Ok(text.into()) } else { web_url(text).map(|url| url.origin().ascii_serialization()) }
}

impl Args {
    fn specs(&self, layers: &Layers, demo: Option<&Spec>) -> Result<Vec<Spec>> {
        let specs =
            [Spec::all(&self.sources, &self.common.source)?, layers.specs()?, demo.into_iter().cloned().collect()]
                .concat();
        if specs.is_empty() {
            return Err(Error::request(
                "there is nothing to serve; give a SOURCE, a --config with datasets, or --demo",
            ));
        }
        match specs.iter().enumerate().find(|(at, spec)| specs[..*at].iter().any(|earlier| earlier.id == spec.id)) {
            Some((_, spec)) => {
                Err(Error::request(format!("two datasets are called {}; name them, as in NAME=SOURCE", spec.id)))
            }
            None => Ok(specs),
        }
    }

    fn settings(&self) -> Result<Settings> {
        if self.token.iter().any(|token| token.trim().is_empty()) {
            return Err(Error::request("a token is empty; give one, or leave the setting out to serve without tokens"));
        }
        let hosts = self
            .allowed_host
            .iter()
            .cloned()
            .chain(self.public_url.iter().filter_map(|url| url.host_str().map(String::from)));
        Ok(Settings {
            max_decode: self.max_decode,
            max_requests: self.max_requests.into(),
            follows_appends: self.watch.is_some_and(|every| !every.is_zero()),
            tokens: self.token.iter().map(|token| token.trim().into()).collect(),
            cors_origins: self.cors_origin.clone(),
            public_url: self.public_url.as_ref().map(|url| url.as_str().trim_end_matches('/').into()),
            hosts: (self.bind.ip().is_loopback() || !self.allowed_host.is_empty()).then(|| hosts.collect()),
        })
    }
}

pub(super) fn run(args: &Args, layers: &Layers) -> Result<()> {
    let (engine, settings) = (Engine::new(&args.common.engine)?, args.settings()?);
    let sample = args.demo.then(|| catalog::demo_folder(&engine)).transpose()?;
    let demo = sample
        .as_ref()
        .map(|(folder, _)| Spec::named("demo", vec![folder.to_string_lossy().into()], &args.common.source))
        .transpose()?;
    let specs = args.specs(layers, demo.as_ref())?;
    let catalog = Arc::new(Catalog::new(engine.clone(), &specs));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // These threads only move bytes. With one for each core they spend more on waking each other than they gain.
    let runtime = builder
        .worker_threads(crate::pool::cores().div_ceil(2))
        .max_blocking_threads(settings.max_requests + 8)
        .enable_all()
        .build()
        .context("the server's threads cannot start")?;
    let writers = tokio::runtime::Builder::new_multi_thread().build().context("the server's threads cannot start")?;
    let outcome = runtime.block_on(async {
        let listener =
            bind(args.bind).context(format!("cannot listen on {}; choose another address with --bind", args.bind))?;
        let [mut terminate, mut interrupt, mut hang_up] = [
            signal(SignalKind::terminate()).context("signals cannot be handled")?,
            signal(SignalKind::interrupt()).context("signals cannot be handled")?,
            signal(SignalKind::hangup()).context("signals cannot be handled")?,
        ];
        let address = listener.local_addr().context("the address is unknown")?;
        tracing::info!("listening on http://{address}");
        let root = settings.public_url.clone().unwrap_or_else(|| format!("http://{}", reachable(address)));
        let keeper = Keeper {
            catalog: catalog.clone(),
            root,
            has_tokens: !settings.tokens.is_empty(),
            warm: args.warm,
            watch: args.watch.filter(|every| !every.is_zero()),
        };
        let (failed, failure) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || keeper.run(&specs).map_err(|error| failed.send(error)));

        let reloaded = catalog.clone();
        tokio::spawn(async move {
            while hang_up.recv().await.is_some() {
                let (catalog, demo) = (reloaded.clone(), demo.clone());
                let _ = tokio::task::spawn_blocking(move || reload(&catalog, demo.as_ref())).await;
            }
        });
        let mut outcome = Ok(());
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => tracing::info!("draining"),
                _ = interrupt.recv() => {}
                Ok(error) = failure => outcome = Err(error),
            }
        };
        listen(listener, App::new(catalog, settings, writers.handle().clone()), stop).await;
        outcome
    });
    runtime.shutdown_background();
    writers.shutdown_background();
    engine.reader.caches.writer.finish();
    outcome
}

fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// The address at which this machine reaches a listener.
pub(super) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            std::net::Ipv4Addr::LOCALHOST.into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

/// Reads the configuration and the sources again. The server's own settings need a restart.
fn reload(catalog: &Catalog, demo: Option<&Spec>) {
    let specs = Layers::read().and_then(|layers| {
        let matches = layers.matches(None)?;
        let args = Args::from_arg_matches(matches.subcommand().map_or(&matches, |found| found.1))
            .map_err(|error| Error::request(error.to_string()))?;
        args.specs(&layers, demo)
    });
    match specs {
        Ok(specs) => catalog.load(&specs),
        Err(error) => tracing::error!("the reload failed, so the old datasets stay: {error}"),
    }
}

/// Loads the datasets, and then looks after them.
struct Keeper {
    catalog: Arc<Catalog>,
    root: String,
    has_tokens: bool,
    warm: bool,
    watch: Option<Duration>,
}

impl Keeper {
    fn run(&self, specs: &[Spec]) -> Result<()> {
        self.catalog.load(specs);
        if let [(_, Status::Broken(error)), ..] = &self.catalog.statuses()[..]
            && self.catalog.ready().is_empty()
            && self.watch.is_none()
        {
            return Err(if specs.len() == 1 { error.clone() } else { Error::data("no dataset could be loaded") });
        }
        std::thread::scope(|scope| {
            scope.spawn(|| self.catalog.keep_rechecking());
            self.catalog.ready().iter().for_each(|served| self.announce(served));
            let mut warmed = std::collections::HashSet::new();
            loop {
                for served in
                    self.catalog.ready().iter().filter(|served| self.warm && warmed.insert(served.version_number()))
                {
                    Self::warm(served);
                }
                std::thread::sleep(self.watch.unwrap_or(Duration::from_secs(5)));
                self.watch.inspect(|_| self.catalog.take_appends());
            }
        })
    }

    fn announce(&self, served: &Served) {
        let url = format!("{}/datasets/{}", self.root, served.id);
        let with_token = (
            " -H \"Authorization: Bearer $TOKEN\"",
            ", storage_options={'headers': {'Authorization': 'Bearer TOKEN'}}",
        );
        let (header, options) = if self.has_tokens { with_token } else { ("", "") };
        let target = served.example_query().map_or_else(|| url.clone(), |query| format!("{url}/series?{query}"));
        let (id, root) = (&served.id, &self.root);
        tracing::info!(
            "{id} is ready; explore it at {root}/ or try:\n  curl{header} '{target}'\n  import xarray as xr; ds = xr.open_zarr('{url}/zarr'{options})"
        );
    }

    fn warm(served: &Served) {
        let (reader, dataset) = (&served.reader, &served.dataset);
        let boxes: Vec<_> = warm::variables(dataset).map(|variable| (variable, variable.whole())).collect();
        // Requests keep the other half.
        let memory = reader.working.bytes() / 2;
        let _reserved = reader.working.reserve(memory);
        match reader.warm(dataset, &boxes, memory, &Ticket::default()) {
            Ok(report) => tracing::info!("{} is warm: {report}", served.id),
            Err(error) => tracing::error!("{}: warming failed: {error}", served.id),
        }
    }
}
