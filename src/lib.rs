//! zarrgate serves NetCDF archives as one Zarr dataset.
mod audit;
mod cache;
mod catalog;
mod series;
mod zarr;
mod cf;
mod codec;
mod combine;
mod digest;
mod edr;
mod error;
mod export;
mod grid;
mod index;
mod locate;
mod memory;
mod model;
mod picture;
mod pool;
mod read;
mod reduce;
mod scan;
mod source;
mod values;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), cases: 128, failure_persistence: None, ..Config::default() }
}
