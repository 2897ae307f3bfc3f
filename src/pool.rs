//! How blocking work is spread over threads and kept within bounds.
//!
//! A caller works through its own jobs, with helper threads while there are more. Decoding takes one of a fixed number
//! of cores, handed out first come first served for one short job at a time, so a heavy request cannot starve a light one.

use std::cell::Cell;
use std::iter::Peekable;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::Scope;

use futures::executor::block_on;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::Result;

/// Threads for one caller whose jobs mostly wait for a remote store.
pub(crate) const WAITING_THREADS: usize = 128;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static FREE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));
/// Bounds the helpers of all callers together. A caller that gets none works alone.
static HELPERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(2 * WAITING_THREADS + 4 * cores()));

thread_local!(static ON_CORE: Cell<bool> = const { Cell::new(false) });

pub(crate) fn cores() -> usize {
    *CORES
}

/// How many threads suit jobs on local or on remote sources.
pub(crate) fn width(remote: bool) -> usize {
    if remote { WAITING_THREADS } else { cores() }
}

/// Runs `work` once a core is free. Nested calls keep the core, and their jobs stay on this thread.
pub(crate) fn compute<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            ON_CORE.set(false);
        }
    }
    if ON_CORE.replace(true) {
        return work();
    }
    let _held = (Leave, block_on(FREE_CORES.acquire()));
    work()
}

struct Team<I: Iterator, W> {
    jobs: Mutex<Peekable<I>>,
    work: W,
    vacancies: AtomicUsize,
    outcome: Mutex<Result<()>>,
}

impl<I: Iterator<Item: Send> + Send, W: Fn(I::Item) -> Result<()> + Sync> Team<I, W> {
    fn run<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        while self.outcome.lock().is_ok() {
            let mut jobs = self.jobs.lock();
            let Some(job) = jobs.next() else { return };
            let more = self.vacancies.load(Ordering::Relaxed) > 0 && jobs.peek().is_some();
            let helper = if more { HELPERS.try_acquire().ok() } else { None };
            self.vacancies.fetch_sub(usize::from(helper.is_some()), Ordering::Relaxed);
            drop(jobs);
            if let Some(permit) = helper {
                // If no thread can be had, those already running do the work.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    self.run(scope);
                    drop(permit);
                });
            }
            if let Err(error) = (self.work)(job) {
                let mut outcome = self.outcome.lock();
                *outcome = outcome.clone().and(Err(error));
            }
        }
    }
}

/// Does every job on up to `width` threads, and stops at the first error.
pub(crate) fn for_each<J: Send>(
    width: usize,
    jobs: impl IntoIterator<Item = J, IntoIter: Send>,
    work: impl Fn(J) -> Result<()> + Sync,
) -> Result<()> {
    let vacancies = AtomicUsize::new(if ON_CORE.get() { 0 } else { width.saturating_sub(1) });
    let team = Team { jobs: Mutex::new(jobs.into_iter().peekable()), work, vacancies, outcome: Mutex::new(Ok(())) };
    std::thread::scope(|scope| team.run(scope));
    team.outcome.into_inner()
}

/// As [`for_each`], with the results in the order of the jobs.
pub(crate) fn map<J: Send, T: Send>(
    width: usize,
    jobs: impl IntoIterator<Item = J, IntoIter: Send>,
    work: impl Fn(J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let done = Mutex::new(Vec::new());
    for_each(width, jobs.into_iter().enumerate(), |(at, job)| work(job).map(|result| done.lock().push((at, result))))?;
    let mut done = done.into_inner();
    done.sort_unstable_by_key(|result| result.0);
    Ok(done.into_iter().map(|result| result.1).collect())
}

/// Bytes of memory that work takes in turn. More than the whole is granted as the whole, so it runs alone.
#[derive(Clone)]
pub(crate) struct Budget {
    free_kib: Arc<Semaphore>,
    total_kib: u32,
}

/// Memory taken from a [`Budget`] until this is dropped.
pub(crate) type Reservation = Option<OwnedSemaphorePermit>;

/// Bytes that count against a budget for as long as any slice of them lives.
pub(crate) struct Held<B> {
    bytes: B,
    _memory: Reservation,
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for Held<B> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl<B: AsRef<[u8]> + Send + 'static> Held<B> {
    /// Keeps `kept_bytes` of a reservation, and gives back the rest.
    pub fn bytes(bytes: B, mut memory: Reservation, kept_bytes: u64) -> bytes::Bytes {
        let kept = memory.as_mut().and_then(|all| all.split(all.num_permits().min(kept_bytes.div_ceil(1024) as usize)));
        bytes::Bytes::from_owner(Self { bytes, _memory: kept })
    }
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        let total_kib = u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX);
        Self { free_kib: Arc::new(Semaphore::new(total_kib as usize)), total_kib }
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.total_kib) * 1024
    }

    /// Waits until that much is free.
    pub fn reserve(&self, bytes: u64) -> Reservation {
        let kib = bytes.div_ceil(1024).min(self.total_kib.into()) as u32;
        block_on(self.free_kib.clone().acquire_many_owned(kib)).ok()
    }

    /// `None` unless that much is free now.
    pub fn try_reserve(&self, bytes: u64) -> Reservation {
        self.free_kib.clone().try_acquire_many_owned(bytes.div_ceil(1024).try_into().ok()?).ok()
    }
}
