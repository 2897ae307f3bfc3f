//! What one request or command may spend, whether it is still wanted, and what it has used.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytesize::ByteSize;
use indicatif::ProgressBar;
use parking_lot::Mutex;

use crate::cache::Tier;
use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Ticket {
    cancelled: Arc<AtomicBool>,
    /// The most decoded bytes, and what to suggest to a request over that.
    limit: Option<(u64, String)>,
    progress: Option<ProgressBar>,
    decoded_bytes: AtomicU64,
    slowest: Mutex<Option<Tier>>,
}

impl Ticket {
    pub fn limited(max_decode: u64, remedy: String) -> Self {
        Self { limit: Some((max_decode, remedy)), ..Self::default() }
    }

    pub fn with_progress(bar: ProgressBar) -> Self {
        Self { progress: Some(bar), ..Self::default() }
    }

    /// For reads on the side, such as coordinates: they stop with this ticket, but do not count on it.
    pub fn aside(&self) -> Self {
        Self { cancelled: self.cancelled.clone(), ..Self::default() }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            Err(Error::unavailable("the work was stopped; try again"))
        } else {
            Ok(())
        }
    }

    pub fn shows_progress(&self) -> bool {
        self.progress.as_ref().is_some_and(|bar| !bar.is_hidden())
    }

    pub fn allows(&self, decoded_bytes: u64) -> bool {
        self.limit.as_ref().is_none_or(|limit| decoded_bytes <= limit.0)
    }

    /// Announces work to come, and refuses it if it is over the limit.
    pub fn commit_to(&self, decoded_bytes: u64) -> Result<()> {
        if let Some((limit, remedy)) = self.limit.as_ref().filter(|_| !self.allows(decoded_bytes)) {
            let (cost, limit) = (ByteSize(decoded_bytes), ByteSize(*limit));
            return Err(Error::request(format!(
                "this would decode {cost}, over the --max-decode limit of {limit}; {remedy}"
            )));
        }
        self.progress.iter().for_each(|bar| bar.inc_length(decoded_bytes));
        Ok(())
    }

    pub fn record(&self, tier: Tier, decoded_bytes: u64) {
        let mut slowest = self.slowest.lock();
        *slowest = Some(tier).max(*slowest);
        self.decoded_bytes.fetch_add(decoded_bytes, Ordering::Relaxed);
        self.progress.iter().for_each(|bar| bar.inc(decoded_bytes));
    }

    /// The slowest place that any of the answer came from.
    pub fn tier(&self) -> Option<Tier> {
        *self.slowest.lock()
    }

    pub fn decoded_bytes(&self) -> u64 {
        self.decoded_bytes.load(Ordering::Relaxed)
    }
}
