//! Tells a sleeping reaper that something has changed.
//!
//! A wake-up is a counter whose lowest bit says that someone is waiting. So a commit to a table that nobody waits for
//! costs one load. Things that hash to the same counter only cause a needless look.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::slot;
use crate::base::plain::plain;
use crate::pg::shmem::Region;
use crate::pg::Oid;

const COUNT: usize = 1 << 16;

pub(super) static REGION: Region<[AtomicU32; COUNT]> = Region::new(c"pg_ttl wake-ups");

#[derive(Clone, Copy, Hash)]
pub enum Wakeup {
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
pub struct Mark {
    pub count: u32,
}

plain!(Mark { count });

impl Wakeup {
    fn counter(self) -> &'static AtomicU32 {
        &REGION.get().expect("the library is preloaded")[rustc_hash::FxBuildHasher.hash_one(self) as usize % COUNT]
    }

    /// Call this before taking the snapshot that looks.
    pub fn arm(self) -> Mark {
        Mark { count: self.counter().fetch_or(1, SeqCst) | 1 }
    }

    pub fn has_fired(self, mark: Mark) -> bool {
        mark.count & 1 == 0 || self.counter().load(SeqCst) != mark.count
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
            Self::Database(database) => slot::worker_of(database).unwrap_or(&slot::all().launcher).latch.set(),
            Self::DatabaseList => slot::all().launcher.latch.set(),
            Self::Table(..) | Self::AnyTable(_) => {}
        }
    }
}
