//! zarrgate serves NetCDF archives as one Zarr dataset over HTTP, rechunks on request, and gives any pixel's time series.
//!
//! The library exists for the binary, and has no stable interface. `docs/architecture.md` explains the layers.

mod audit;
mod cache;
mod catalog;
mod cf;
mod cli;
mod codec;
mod combine;
mod digest;
mod edr;
mod error;
mod export;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod grid;
mod http;
mod index;
mod locate;
mod memory;
mod model;
mod picture;
mod pool;
mod read;
mod reduce;
mod scan;
mod series;
mod source;
mod values;
mod zarr;

pub use cli::main;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), cases: 128, failure_persistence: None, ..Config::default() }
}
