//! Tells a sleeping reaper that something has changed.
//!
//! A wake-up is a counter with a bit that says that someone is waiting. So a commit to a table that nobody waits for
//! costs the load of one cache line. Each counter is tagged with its database, and only that one's commits move it.
//! Things of one database that hash alike only cause a needless look.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::slot;
use crate::base::plain::plain;
use crate::pg::shmem::Region;
use crate::pg::Oid;

const LINES: usize = 1 << 15;
/// How many databases can wait on one line. One more wakes another, and takes its counter.
const WAYS: usize = 4;

/// From the highest bits down, a counter has its database, its count, its place in the line, and this.
const ARMED: u64 = 1;
const COUNT_STEP: u32 = 2 * WAYS as u32;

pub(super) static REGION: Region<[[AtomicU64; WAYS]; LINES]> = Region::new(c"pg_ttl wake-ups");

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub counter: u64,
}

plain!(Mark { counter });

fn database_of(counter: u64) -> Oid {
    ((counter >> 32) as u32).into()
}

/// Not armed.
fn moved_on(counter: u64, database: Oid, way: usize) -> u64 {
    let count = (counter as u32 & !(COUNT_STEP - 1)).wrapping_add(COUNT_STEP);
    u64::from(database.to_u32()) << 32 | u64::from(count) | (way as u64) << 1
}

impl Wakeup {
    fn line(self) -> &'static [AtomicU64; WAYS] {
        &REGION.get().expect("the library is preloaded")[rustc_hash::FxBuildHasher.hash_one(self) as usize % LINES]
    }

    fn database(self) -> Oid {
        match self {
            Self::Table(database, _) | Self::AnyTable(database) | Self::Roster(database) | Self::Database(database) => {
                database
            }
            Self::DatabaseList => Oid::INVALID,
        }
    }

    /// Call this before taking the snapshot that looks.
    pub fn arm(self) -> Mark {
        let (line, database) = (self.line(), self.database());
        loop {
            let counters = line.each_ref().map(|counter| counter.load(SeqCst));
            let is_ours = |counter: u64| counter & ARMED != 0 && database_of(counter) == database;
            if let Some(&counter) = counters.iter().find(|&&counter| is_ours(counter)) {
                return Mark { counter };
            }
            let in_turn = counters.iter().map(|&counter| (counter as u32 / COUNT_STEP) as usize).sum::<usize>() % WAYS;
            let way = counters.iter().position(|counter| counter & ARMED == 0).unwrap_or(in_turn);
            let (old, new) = (counters[way], moved_on(counters[way], database, way) | ARMED);
            if line[way].compare_exchange(old, new, SeqCst, SeqCst).is_ok() {
                if old & ARMED != 0 {
                    Self::Database(database_of(old)).fire();
                }
                return Mark { counter: new };
            }
        }
    }

    pub fn has_fired(self, mark: Mark) -> bool {
        mark.counter & ARMED == 0 || self.line()[(mark.counter >> 1) as usize % WAYS].load(SeqCst) != mark.counter
    }

    /// Call this once the change is visible.
    pub fn fire(self) {
        let (database, mut was_armed) = (self.database(), false);
        for (way, counter) in self.line().iter().enumerate() {
            let disarm = |old| (old & ARMED != 0 && database_of(old) == database).then(|| moved_on(old, database, way));
            was_armed |= counter.fetch_update(SeqCst, SeqCst, disarm).is_ok();
        }
        match self {
            Self::Table(..) | Self::AnyTable(_) if !was_armed => {}
            // A database without policies has had no reason to arm `Roster`.
            Self::Table(..) | Self::AnyTable(_) | Self::Roster(_) => Self::Database(database).fire(),
            Self::Database(_) => slot::worker_of(database).unwrap_or(&slot::all().launcher).latch.set(),
            Self::DatabaseList => slot::all().launcher.latch.set(),
        }
    }
}
