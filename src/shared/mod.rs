//! What processes share: figures and progress for each table, the workers' slots, the cluster's caps, the uptime and
//! wake-ups.
//!
//! The fixed regions are all atomics. Each table's entry is guarded by its lock in the hash table. All of it is lost in
//! a crash, and its loss lets no row be deleted sooner.
//!
//! Hooks and workers exist only when the library is preloaded. SQL functions call [`require_preloaded`] first.

pub mod caps;
pub mod commit;
pub mod readers;
pub mod slot;
pub mod table;
pub mod uptime;
pub mod wakeup;

use crate::base::error::{Code, Error, Result};
use crate::pg::xact;

pub fn install() {
    caps::REGION.request();
    readers::REGION.request();
    slot::REGION.request();
    uptime::REGION.request();
    wakeup::REGION.request();
    table::ENTRIES.request();
    xact::after_each_write(commit::written);
}

pub fn require_preloaded() -> Result<()> {
    slot::REGION.get().map(drop).ok_or_else(|| {
        Error::new(Code::WRONG_STATE, "pg_ttl must be loaded when the server starts")
            .hint("Add pg_ttl to shared_preload_libraries in postgresql.conf, and restart the server.")
    })
}
