//! What processes share: figures and progress for each table, the workers' slots, and signals.
//!
//! The fixed region is all atomics. Each table's entry is guarded by its lock in the hash table. All of it is lost in a
//! crash, and nothing in it decides whether a row may be deleted.

pub mod commit;
pub mod slot;
pub mod table;
pub mod watch;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use crate::base::error::{Code, Error, Result};
use crate::pg::shmem::{plain, Region};
use crate::pg::xact;
use crate::settings::MOST_WORKERS;

pub struct Shared {
    watches: [AtomicU32; watch::COUNT],
    /// Room for a builder beside each worker.
    pub slots: [slot::Slot; 2 * MOST_WORKERS],
    pub launcher: slot::Slot,
    /// When the cluster's caps allow the next batch.
    pub rows_ready_at: AtomicI64,
    pub wal_ready_at: AtomicI64,
    /// The WAL that workers have written, to tell it from the users'.
    pub reaper_wal: AtomicI64,
    /// The server has refused to start a process.
    pub starved: AtomicBool,
}

plain!(Shared);

static REGION: Region<Shared> = Region::new();

pub fn install() {
    REGION.request();
    xact::listen::<commit::AtCommit>();
}

pub fn require_preloaded() -> Result<()> {
    REGION.get().map(drop).ok_or_else(|| {
        Error::new(Code::WRONG_STATE, "pg_ttl must be loaded when the server starts")
            .hint("Add pg_ttl to shared_preload_libraries in postgresql.conf, and restart the server.")
    })
}

/// Hooks and workers exist only when the library is preloaded. SQL functions check first.
pub fn shared() -> &'static Shared {
    REGION.get().expect("the library is preloaded")
}
