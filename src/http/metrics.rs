//! Prometheus metrics. Labels are route templates and statuses, so clients cannot multiply them.

use std::borrow::Cow;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::App;
use crate::cache::Tier;
use crate::catalog::Status;

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    route: Cow<'static, str>,
    status: u16,
}

pub(super) struct Metrics {
    requests: Family<Answered, Counter>,
    seconds: Histogram,
    answers: Family<[(&'static str, &'static str); 1], Counter>,
    decoded_bytes: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 10));
        Self { requests: Family::default(), seconds, answers: Family::default(), decoded_bytes: Counter::default() }
    }

    pub fn count_request(&self, route: Cow<'static, str>, status: u16, micros: u64) {
        self.requests.get_or_create(&Answered { route, status }).inc();
        self.seconds.observe(micros as f64 / 1e6);
    }

    pub fn count_work(&self, tier: Option<Tier>, decoded_bytes: u64) {
        tier.map(|tier| self.answers.get_or_create(&[("cache", tier.name())]).inc());
        self.decoded_bytes.inc_by(decoded_bytes);
    }
}

pub(super) fn render(app: &App) -> String {
    let (metrics, engine, mut registry) = (&app.metrics, &app.catalog.engine, Registry::with_prefix("zarrgate"));
    registry.register("requests", "Requests answered", metrics.requests.clone());
    registry.register("request_seconds", "Time until a reply's headers", metrics.seconds.clone());
    registry.register("answers", "Reads by the slowest place that they needed", metrics.answers.clone());
    registry.register("decoded_bytes", "Bytes decoded from sources for requests", metrics.decoded_bytes.clone());
    let gauges = [
        (
            "requests_in_flight",
            "Requests whose work is under way or waiting",
            (app.settings.max_requests - app.slots.available_permits()) as u64,
        ),
        ("memory_budget_bytes", "The value of --memory", engine.memory_bytes),
        ("chunk_cache_bytes", "Decoded and stored chunks in memory", engine.reader.caches.chunks.bytes()),
        ("tile_cache_bytes", "Tiles in memory", engine.reader.caches.tiles.memory_bytes()),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let ready = Family::<[(&str, String); 1], Gauge>::default();
    for (id, status) in app.catalog.statuses() {
        ready.get_or_create(&[("dataset", id)]).set(matches!(status, Status::Ready(_)).into());
    }
    registry.register("dataset_ready", "Whether a dataset is being served", ready);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
