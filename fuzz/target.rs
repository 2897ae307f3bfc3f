//! The one fuzzing binary. `FUZZ_TARGET` says which parsers get the bytes.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET must be set"));
static SCRATCH: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().expect("a scratch folder"));

/// zarrgate turns the panics of other crates' parsers into errors, so only its own, and those that escape, count.
fn abort_on_own_panics() {
    std::panic::set_hook(Box::new(|panic| {
        if panic
            .location()
            .is_none_or(|place| !place.file().contains("/registry/") && !place.file().contains("/library/"))
        {
            eprintln!("{panic}");
            std::process::abort();
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: abort_on_own_panics(), |bytes: &[u8]| {
    let _ = zarrgate::fuzzing::run(&TARGET, bytes, SCRATCH.path());
});
