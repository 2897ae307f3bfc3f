//! Lets concurrent misses share one load: the first to claim a key loads it, and the others then find it cached.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::digest::Digest;
use crate::error::Result;

#[derive(Default)]
pub(crate) struct Flights {
    claimed: Mutex<HashSet<Digest>>,
    released: Condvar,
}

pub(crate) struct Claim<'a> {
    flights: &'a Flights,
    keys: Vec<Digest>,
}

impl Flights {
    /// Takes all the keys at once, so that two claims cannot wait for each other. Waiting ends when `check` fails.
    pub fn claim(&self, keys: Vec<Digest>, check: impl Fn() -> Result<()>) -> Result<Claim<'_>> {
        let mut claimed = self.claimed.lock();
        while keys.iter().any(|key| claimed.contains(key)) {
            check()?;
            self.released.wait_for(&mut claimed, Duration::from_millis(100));
        }
        claimed.extend(&keys);
        Ok(Claim { flights: self, keys })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut claimed = self.flights.claimed.lock();
        for key in &self.keys {
            claimed.remove(key);
        }
        self.flights.released.notify_all();
    }
}
