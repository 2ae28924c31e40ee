//! What all workers together have used of the cluster's caps.

use std::sync::atomic::AtomicI64;

use crate::base::plain::plain;
use crate::pg::shmem::Region;

pub struct Caps {
    /// When `ttl.max_rows_per_second` allows the next batch.
    pub rows_ready_at: AtomicI64,
    /// When `ttl.max_wal_rate` does.
    pub wal_ready_at: AtomicI64,
    /// The WAL that workers have written, to tell it from the users'.
    pub reaper_wal: AtomicI64,
    /// The rows that have been added to any database's history, to tell when it is worth compacting.
    pub history_rows: AtomicI64,
}

plain!(Caps { rows_ready_at, wal_ready_at, reaper_wal, history_rows });

pub(super) static REGION: Region<Caps> = Region::new(c"pg_ttl caps");

pub fn get() -> &'static Caps {
    REGION.get().expect("the library is preloaded")
}
