//! Background deletion.
//!
//! One *launcher* starts with the server. For each database that has work it starts a *worker*, up to
//! `ttl.max_workers`, and makes them take turns when there are more. A worker deletes in short transactions, sleeps
//! until a row is due or a commit wakes it, and leaves when nothing is due soon. Indexing and counting for a new policy
//! can take long, so a *builder* does that beside the worker.
//!
//! What a worker keeps in shared memory is enough for the next to carry on. The rest only saves work.

pub mod at_once;
mod builder;
mod chores;
mod launcher;
mod leaf;
mod partitions;
mod pass;
mod roster;
mod throttle;
mod worker;

use crate::base::error::Result;
use crate::pg::{compat, guc, process, session, xact};
use crate::shared::slot::{self, Slot};

pub fn install() {
    if !session::is_upgrading() {
        process::register_permanent("launcher");
    }
}

/// Connects a worker or a builder, and overrides whatever the database's own settings would get wrong for it.
fn enter(number: usize, lock_timeout: &str) -> Result<&'static Slot> {
    let slot = &slot::all().slots[number];
    process::connect(Some(slot.database()));
    slot.claim();
    xact::bare(|| {
        let settings = [
            (c"role", "none"),
            (c"search_path", "pg_catalog, pg_temp"),
            (c"default_transaction_isolation", "read committed"),
            (c"default_transaction_read_only", "off"),
            // A deletion that a crash loses is simply done again, so there is no need to wait for a disk or a standby.
            (c"synchronous_commit", "off"),
            (c"lock_timeout", lock_timeout),
            (c"default_tablespace", ""),
            (c"max_parallel_maintenance_workers", "0"),
            (c"max_parallel_workers_per_gather", "0"),
            (c"ttl.clock_offset", "0"),
        ];
        settings
            .into_iter()
            .chain(compat::TIME_LIMITS.iter().map(|&name| (name, "0")))
            .for_each(|(name, value)| guc::set_for_session(name, value));
        Ok(slot)
    })
}
