//! Rust's test runner cannot skip a test that has started, so `make test` counts skips from a file.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;

/// Records that the calling test lacks `need`, such as `"wal2json"` or `"PostgreSQL 18"`. The test then returns.
///
/// If `PG_TTL_MAY_LACK` is set, the test fails unless `need` is in that comma-separated list.
#[track_caller]
pub fn skipped(need: &str) {
    if let Ok(allowed) = env::var("PG_TTL_MAY_LACK") {
        let listed = allowed.split(',').any(|entry| entry.trim() == need);
        assert!(listed, "{need} is missing, and PG_TTL_MAY_LACK allows only \"{allowed}\"");
    }
    let thread = std::thread::current();
    let line = format!("skipped {}: needs {need}\n", thread.name().expect("a test skips on its own thread"));
    print!("{line}");
    if let Some(path) = env::var_os("PG_TTL_SKIPS") {
        OpenOptions::new().append(true).open(path).and_then(|mut file| file.write_all(line.as_bytes())).unwrap();
    }
}
