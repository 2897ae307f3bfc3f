//! Accepts connections, with the time limits that a public address needs, and drains them at the end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::Either;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::App;

/// Also how long a connection may sit idle. It is above the 60 s after which proxies drop theirs.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// Under the 30 s that Kubernetes waits before it kills.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

/// Serves until `stop` ends, then lets the requests under way finish.
pub(crate) async fn listen(listener: TcpListener, app: Arc<App>, stop: impl Future<Output = ()>) {
    let shared = Arc::new((app.clone(), TowerToHyperService::new(super::router(&app, super::routes()))));
    let service = service_fn(move |mut request| match super::gate::shortcut(&shared.0, &mut request) {
        Some(response) => Either::Left(std::future::ready(Ok(response))),
        None => Either::Right(shared.1.call(request)),
    });
    let connections = GracefulShutdown::new();
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut stop = std::pin::pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        match accepted {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                #[cfg(target_os = "linux")]
                let stream = super::socket::socket(stream);
                tokio::spawn(connections.watch(builder.serve_connection(TokioIo::new(stream), service.clone())));
            }
            Err(error) => {
                tracing::warn!("a connection cannot be accepted: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    app.draining.store(true, Ordering::Relaxed);
    drop(listener);
    if tokio::time::timeout(DRAIN_TIMEOUT, connections.shutdown()).await.is_err() {
        tracing::warn!("some requests did not finish in time, and are cut off");
    }
}
