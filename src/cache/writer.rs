//! Fills the caches behind the requests' backs, on one thread of the lowest priority.

use std::sync::mpsc::{Sender, channel};

use crate::pool::{self, Budget};

type Chore = Box<dyn FnOnce() + Send>;

pub(crate) struct Writer {
    queue: Sender<Chore>,
    waiting: Budget,
}

impl Writer {
    pub fn new(max_waiting_bytes: u64) -> Self {
        let (queue, chores) = channel::<Chore>();
        let _ = std::thread::Builder::new().name("cache writer".into()).spawn(move || {
            // On Linux a thread has a priority of its own.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
            chores.into_iter().for_each(|chore| chore());
        });
        Self { queue, waiting: Budget::new(max_waiting_bytes) }
    }

    /// Queues a chore that holds `bytes`. With the queue full the caller does it, so that a busy server still caches.
    pub fn submit(&self, bytes: usize, chore: impl FnOnce() + Send + 'static) {
        let Some(reserved) = self.waiting.try_reserve(bytes as u64) else { return pool::compute(chore) };
        let queued = self.queue.send(Box::new(move || {
            chore();
            drop(reserved);
        }));
        queued.unwrap_or_else(|refused| refused.0());
    }

    /// Waits for the chores queued so far.
    pub fn finish(&self) {
        drop(self.waiting.reserve(u64::MAX));
    }
}
