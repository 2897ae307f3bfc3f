//! Vector instructions beyond those that every processor has.

/// Runs `work` with the widest vectors that this processor has. Only code that is inlined into it gains, and
/// only if it owns what it uses: a value behind a reference is loaded again after every store.
#[expect(clippy::inline_always, reason = "the caller's loop must be inlined through it")]
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor was just seen to have AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}
