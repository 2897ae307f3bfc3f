//! Keeps the allocator's spare memory from pushing the process far past `--memory`.
//!
//! mimalloc holds freed pages for seconds, which saves page faults. Under load, across many threads and sizes, they come
//! to as much again as what is in use. So it may hold them only while the process is within its budget.

use std::time::Duration;

use mimalloc::sys::{mi_option_arena_purge_immediate_size, mi_option_arena_purge_min_size, mi_option_purge_delay};

/// For the program itself, which is not part of the budget.
const ALLOWANCE_BYTES: u64 = 24 << 20;
/// Page faults let a core take in no more than about this much in a millisecond.
const GROWTH_BYTES: u64 = 2 << 20;

pub(crate) fn keep_resident_near(budget_bytes: u64) {
    // Huge pages are quicker to touch, but each thread's half-used ones add up to more than a small budget can spare.
    let huge_pages = budget_bytes >= 1 << 30;
    let _ = rustix::thread::disable_transparent_huge_pages(!huge_pages);
    mimalloc::option_set(mi_option_arena_purge_min_size, 64);
    // The blocks of a transpose are large, and are wanted again at once.
    mimalloc::option_set(mi_option_arena_purge_immediate_size, (budget_bytes / 16 / 1024) as _);
    let _ = std::thread::Builder::new().name("memory".into()).spawn(move || {
        let usual_delay = mimalloc::option_get(mi_option_purge_delay);
        loop {
            let room = (budget_bytes + ALLOWANCE_BYTES).saturating_sub(resident_bytes().unwrap_or(0));
            mimalloc::option_set(mi_option_purge_delay, if room == 0 { 0 } else { usual_delay });
            let _ = rustix::thread::disable_transparent_huge_pages(!huge_pages || room < budget_bytes / 8);
            if room == 0 {
                mimalloc::collect(true);
            }
            let until_full = room / (GROWTH_BYTES * crate::pool::cores() as u64);
            std::thread::sleep(Duration::from_millis(until_full.clamp(10, 1000)));
        }
    });
}

fn resident_bytes() -> Option<u64> {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
