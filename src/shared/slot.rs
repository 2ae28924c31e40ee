//! What the launcher and one of its processes tell each other. The launcher fills a slot before it starts the process,
//! and frees it once the process has ended.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU8, Ordering::SeqCst};

use crate::base::plain::plain;
use crate::base::time::Micros;
use crate::pg::process::{self, Latch};
use crate::pg::shmem::Region;
use crate::pg::{clock, session, Oid};
use crate::settings::MOST_WORKERS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Starting,
    Sleeping,
    Deleting,
    Indexing,
    Counting,
    Scheduling,
}

const ACTIVITY_NAMES: [&str; 6] = ["starting", "sleeping", "deleting", "indexing", "counting", "scheduling"];

pub struct Slot {
    /// 0 while the slot is free.
    database: AtomicU32,
    pub is_builder: AtomicBool,
    pub pid: AtomicI32,
    pub latch: Latch,
    pub started_at: AtomicI64,
    /// When the activity began, or was last confirmed.
    pub heartbeat: AtomicI64,
    activity: AtomicU8,
    /// The policy's table.
    table: AtomicU32,
    /// The process should end at its next chance.
    pub leave: AtomicBool,
    /// The cancel that the process gets is ours, and no failure.
    pub interrupted: AtomicBool,
    pub wants_builder: AtomicBool,
    /// A worker leaves these behind: when it is needed again, and its mark on the database's wake-up.
    pub next_due: AtomicI64,
    pub mark: AtomicU32,
    /// It found `ttl.reaper_enabled` off, so it is also needed when that is on again.
    pub is_parked: AtomicBool,
}

pub struct Slots {
    /// Room for a builder beside each worker.
    pub slots: [Slot; 2 * MOST_WORKERS],
    pub launcher: Slot,
    /// The server has refused to start a process.
    pub starved: AtomicBool,
}

plain!(Slot {
    database,
    is_builder,
    pid,
    latch,
    started_at,
    heartbeat,
    activity,
    table,
    leave,
    interrupted,
    wants_builder,
    next_due,
    mark,
    is_parked
});
plain!(Slots { slots, launcher, starved });

pub(super) static REGION: Region<Slots> = Region::new(c"pg_ttl processes");

pub fn all() -> &'static Slots {
    REGION.get().expect("the library is preloaded")
}

impl Slot {
    pub fn assign(&self, database: Oid, is_builder: bool) {
        self.is_builder.store(is_builder, SeqCst);
        [&self.leave, &self.interrupted, &self.wants_builder, &self.is_parked]
            .iter()
            .for_each(|flag| flag.store(false, SeqCst));
        self.next_due.store(0, SeqCst);
        self.mark.store(0, SeqCst);
        self.started_at.store(clock::wall(), SeqCst);
        self.report(Activity::Starting, None);
        self.database.store(database.into(), SeqCst);
    }

    pub fn free(&self) {
        self.pid.store(0, SeqCst);
        self.database.store(0, SeqCst);
    }

    /// Called by the process, once it is connected.
    pub fn claim(&self) {
        self.latch.claim();
        self.pid.store(session::pid(), SeqCst);
    }

    pub fn database(&self) -> Oid {
        self.database.load(SeqCst).into()
    }

    pub fn table(&self) -> Option<Oid> {
        Some(self.table.load(SeqCst).into()).filter(|&table| table != Oid::INVALID)
    }

    pub fn report(&self, activity: Activity, table: Option<Oid>) {
        self.activity.store(activity as u8, SeqCst);
        self.table.store(table.unwrap_or(Oid::INVALID).into(), SeqCst);
        self.heartbeat.store(clock::wall(), SeqCst);
    }

    pub fn activity_name(&self) -> &'static str {
        ACTIVITY_NAMES[usize::from(self.activity.load(SeqCst))]
    }

    pub fn is_sleeping(&self) -> bool {
        self.activity.load(SeqCst) == Activity::Sleeping as u8
    }

    pub fn age(&self, now: Micros) -> Micros {
        now - self.started_at.load(SeqCst)
    }

    pub fn ask_to_leave(&self) {
        self.leave.store(true, SeqCst);
        self.latch.set();
    }

    /// Makes the process give up its locks and try again later.
    pub fn interrupt(&self) {
        self.interrupted.store(true, SeqCst);
        process::cancel(self.pid.load(SeqCst));
    }
}

pub fn in_database(database: Oid) -> impl Iterator<Item = &'static Slot> {
    all().slots.iter().filter(move |slot| slot.database() == database)
}

pub fn worker_of(database: Oid) -> Option<&'static Slot> {
    in_database(database).find(|slot| !slot.is_builder.load(SeqCst))
}

/// The builder that is at work on this policy.
pub fn builder_of(root: Oid) -> Option<&'static Slot> {
    in_database(session::database()).find(|slot| slot.is_builder.load(SeqCst) && slot.table() == Some(root))
}
