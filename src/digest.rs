//! Hashes that name cached data and dataset versions. They are the same on every run and machine.

use serde::Serialize;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

pub(crate) type Digest = u128;

/// The digest of anything that serialises.
pub(crate) fn of(value: &impl Serialize) -> Digest {
    let mut hasher = Xxh3Default::new();
    // Writing to a hasher cannot fail, and our types have string keys only.
    let _ = serde_json::to_writer(std::io::BufWriter::new(&mut hasher), value);
    hasher.digest128()
}

pub(crate) fn of_bytes(bytes: &[u8]) -> Digest {
    xxh3_128(bytes)
}

/// One digest of several, in order.
pub(crate) fn join<const N: usize>(digests: [Digest; N]) -> Digest {
    xxh3_128(bytemuck::cast_slice(&digests))
}
