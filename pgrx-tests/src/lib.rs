//! Throwaway PostgreSQL clusters with pg_ttl loaded, and connections that speak in text.
//!
//! `PG_TTL_BINDIR` names the `bin` directory of a server that has the extension installed; `make test` sets it.

mod cluster;
mod conn;
mod cores;
mod skip;

use std::time::{Duration, Instant};

pub use cluster::{checked, server_major, Cluster};
pub use conn::{Conn, Pending};
pub use cores::{heavy, timed};
pub use skip::skipped;

/// How long a test waits for something that should happen by itself.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(condition), "timed out waiting until {what}");
}

fn poll(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}
