//! How blocking work is spread over threads and kept within bounds.
//!
//! A caller works through its own jobs, with helper threads while there are more. Decoding takes one of a fixed number
//! of cores, handed out first come first served for one short job at a time, so a heavy request cannot starve a light one.

use std::cell::Cell;
use std::iter::Peekable;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::LocalKey;
use std::time::Duration;

use futures::executor::block_on;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use crate::error::Result;

/// Threads for one caller whose jobs mostly wait for a remote store.
pub(crate) const WAITING_THREADS: usize = 128;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static FREE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));
/// Bounds the helpers of all callers together. A caller that gets none works alone.
static HELPERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(2 * WAITING_THREADS + 4 * cores()));
/// Only its blocking threads are used. They linger, since starting one takes a tenth of a cached pixel's time.
static THREADS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.thread_name("helper").max_blocking_threads(1 << 16).thread_keep_alive(Duration::from_secs(2)).build().ok()
});

thread_local! {
    static ON_CORE: Cell<bool> = const { Cell::new(false) };
    static ALONE: Cell<bool> = const { Cell::new(false) };
}

/// Holds one of this thread's flags up until it is dropped.
struct Raised(&'static LocalKey<Cell<bool>>, bool);

impl Raised {
    fn new(flag: &'static LocalKey<Cell<bool>>) -> Self {
        Self(flag, flag.replace(true))
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

pub(crate) fn cores() -> usize {
    *CORES
}

/// How many threads suit jobs on local or on remote sources.
pub(crate) fn width(remote: bool) -> usize {
    if remote { WAITING_THREADS } else { cores() }
}

/// Runs `work` once a core is free. Nested calls keep the core, and their jobs stay on this thread.
pub(crate) fn compute<T>(work: impl FnOnce() -> T) -> T {
    let _core = (!ON_CORE.get()).then(|| block_on(FREE_CORES.acquire()));
    let _raised = Raised::new(&ON_CORE);
    alone(work)
}

/// Runs `work` with all its jobs on this thread, for callers that keep every core busy already.
pub(crate) fn alone<T>(work: impl FnOnce() -> T) -> T {
    let _raised = Raised::new(&ALONE);
    work()
}

struct Team<I: Iterator, W> {
    jobs: Mutex<Peekable<I>>,
    work: W,
    vacancies: AtomicUsize,
    helpers: Mutex<Vec<JoinHandle<()>>>,
    outcome: Mutex<Result<()>>,
}

impl<I: Iterator<Item: Send> + Send, W: Fn(I::Item) -> Result<()> + Sync> Team<I, W> {
    /// Works through the jobs, and returns only when every helper has finished, even after a panic.
    fn lead(self) -> Result<()> {
        let mut panic = catch_unwind(AssertUnwindSafe(|| self.run())).err();
        // A helper lists those that it starts before it finishes.
        for helper in std::iter::from_fn(|| self.helpers.lock().pop()) {
            panic = panic.or(block_on(helper).err().and_then(|error| error.try_into_panic().ok()));
        }
        panic.map_or_else(|| self.outcome.into_inner(), |panic| resume_unwind(panic))
    }

    fn run(&self) {
        while self.outcome.lock().is_ok() {
            let mut jobs = self.jobs.lock();
            let Some(job) = jobs.next() else { return };
            let more = self.vacancies.load(Ordering::Relaxed) > 0 && jobs.peek().is_some();
            let helper = if more { HELPERS.try_acquire().ok() } else { None };
            self.vacancies.fetch_sub(usize::from(helper.is_some()), Ordering::Relaxed);
            drop(jobs);
            if let Some((permit, threads)) = helper.zip(THREADS.as_ref()) {
                let help: Box<dyn FnOnce() + Send + '_> = Box::new(move || {
                    self.run();
                    drop(permit);
                });
                // SAFETY: only the lifetime changes, and `lead` keeps the team in place until every helper has finished.
                let help: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(help) };
                self.helpers.lock().push(threads.spawn_blocking(help));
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
    let vacancies = AtomicUsize::new(if ALONE.get() { 0 } else { width.saturating_sub(1) });
    let jobs = Mutex::new(jobs.into_iter().peekable());
    Team { jobs, work, vacancies, helpers: Mutex::default(), outcome: Mutex::new(Ok(())) }.lead()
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

/// Contexts and buffers that are costly to set up, kept for whichever thread needs one next.
pub(crate) struct Spares<T>(Mutex<Vec<T>>);

impl<T> Spares<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Lends one, made if there is none.
    pub fn with<R>(&self, make: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let spare = self.0.lock().pop();
        let mut context = spare.unwrap_or_else(make);
        let result = work(&mut context);
        self.0.lock().push(context);
        result
    }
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
