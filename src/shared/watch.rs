//! Tells a sleeping reaper that something has changed.
//!
//! A watch is a counter whose lowest bit says that someone is waiting. So a commit to a table that nobody waits for
//! costs one load. Things that hash to the same counter only cause a needless look.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::shared;
use crate::pg::Oid;

pub(super) const COUNT: usize = 1 << 16;

#[derive(Clone, Copy, Hash)]
pub enum Watch {
    /// Rows were written to this table of this database.
    Table(Oid, Oid),
    /// Rows were written to tables unknown.
    AnyTable(Oid),
    /// Policies or the tables under them have changed.
    Roster(Oid),
    /// Any of the above has fired in this database.
    Database(Oid),
    DatabaseList,
}

/// What `arm` saw. The default has always fired.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(pub u32);

impl Watch {
    fn counter(self) -> &'static AtomicU32 {
        &shared().watches[rustc_hash::FxBuildHasher.hash_one(self) as usize % COUNT]
    }

    /// Call this before taking the snapshot that looks.
    pub fn arm(self) -> Mark {
        Mark(self.counter().fetch_or(1, SeqCst) | 1)
    }

    pub fn has_fired(self, mark: Mark) -> bool {
        mark.0 & 1 == 0 || self.counter().load(SeqCst) != mark.0
    }

    /// Call this once the change is visible.
    pub fn fire(self) {
        let armed = self
            .counter()
            .fetch_update(SeqCst, SeqCst, |count| (count & 1 == 1).then(|| count.wrapping_add(1)))
            .is_ok();
        match self {
            Self::Table(database, _) | Self::AnyTable(database) if armed => Self::Database(database).fire(),
            // A database without policies has had no reason to arm this one.
            Self::Roster(database) => Self::Database(database).fire(),
            // Armed or not: whatever shares the counter may have disarmed it and woken someone else.
            Self::Database(database) => super::slot::worker_of(database).unwrap_or(&shared().launcher).bell.ring(),
            Self::DatabaseList => shared().launcher.bell.ring(),
            Self::Table(..) | Self::AnyTable(_) => {}
        }
    }
}
