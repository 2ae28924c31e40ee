//! Background deletion.
//!
//! One *launcher* starts with the server. For each database that has work it starts a *worker*, up to
//! `ttl.max_workers`, and makes them take turns when there are more. A worker deletes in short transactions, sleeps
//! until a row is due or a commit wakes it, and leaves when nothing is due soon. Indexing and counting for a new policy
//! can take long, so a *builder* does that beside the worker.
//!
//! What to do next for a table is decided by `domain::course`, whose state a worker keeps in shared memory for the next.
//! Every wait is by the steady clock.

pub mod at_once;
mod builder;
mod chores;
mod find;
mod launcher;
mod leaf;
mod partitions;
mod roster;
mod throttle;
mod worker;

use std::ffi::CStr;

use crate::base::error::Result;
use crate::pg::{compat, guc, process, session, xact, Oid};
use crate::shared::slot::{self, Slot};

pub fn install() {
    if !session::is_upgrading() {
        process::register_permanent("launcher");
    }
}

/// Connects a worker or a builder.
fn enter(number: usize, own_settings: &[(&CStr, &str)]) -> Result<&'static Slot> {
    let slot = &slot::all().slots[number];
    connect(Some(slot.database()), own_settings)?;
    slot.claim();
    Ok(slot)
}

/// Overrides whatever the server's or the database's settings would get wrong for a background process.
fn connect(database: Option<Oid>, own_settings: &[(&CStr, &str)]) -> Result<()> {
    process::connect(database);
    xact::bare(|| {
        let settings = [
            (c"exit_on_error", "off"),
            (c"role", "none"),
            (c"search_path", "pg_catalog, pg_temp"),
            (c"default_transaction_isolation", "read committed"),
            (c"default_transaction_read_only", "off"),
            (c"default_transaction_deferrable", "off"),
            // A deletion that a crash loses is simply done again, so there is no need to wait for a disk or a standby.
            (c"synchronous_commit", "off"),
            (c"lock_timeout", "0"),
            (c"default_tablespace", ""),
            (c"max_parallel_maintenance_workers", "0"),
            (c"max_parallel_workers_per_gather", "0"),
            (c"ttl.clock_offset", "0"),
        ];
        let limits = compat::TIME_LIMITS.iter().map(|&name| (name, "0"));
        let all = settings.into_iter().chain(limits).chain(own_settings.iter().copied());
        all.for_each(|(name, value)| guc::set_for_session(name, value));
        Ok(())
    })
}
