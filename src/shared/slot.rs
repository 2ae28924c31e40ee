//! What the launcher and one of its processes tell each other. The launcher fills a slot before it starts the process,
//! and frees it once the process has ended.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicU8, Ordering::SeqCst};

use crate::base::plain::plain;
use crate::base::time::Micros;
use crate::domain::status::Action;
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

/// A builder does one kind of work, since an index build can wait for hours and a count never has to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Worker,
    Builder(Action),
}

pub const BUILDERS: [Action; 2] = [Action::Index, Action::Count];
const ROLES: [Role; 3] = [Role::Worker, Role::Builder(Action::Index), Role::Builder(Action::Count)];

const ACTIVITY_NAMES: [&str; 6] = ["starting", "sleeping", "deleting", "indexing", "counting", "scheduling"];

pub struct Slot {
    /// 0 while the slot is free.
    database: AtomicU32,
    role: AtomicU8,
    pub pid: AtomicI32,
    pub latch: Latch,
    pub started_at: AtomicI64,
    /// When the activity began, or was last confirmed. All times here are by the steady clock.
    pub heartbeat: AtomicI64,
    activity: AtomicU8,
    /// The policy's table.
    table: AtomicU32,
    /// The process should end at its next chance.
    pub leave: AtomicBool,
    /// The cancel that the process gets is ours, and no failure.
    pub interrupted: AtomicBool,
    /// A builder has given way so often that it now lets maintenance wait, unless that would be a deadlock.
    pub insists: AtomicBool,
    /// For each of `BUILDERS`.
    pub wants_builder: [AtomicBool; 2],
    /// A worker leaves these behind: when it is needed again, and its mark on the database's wake-up.
    pub next_due: AtomicI64,
    pub mark: AtomicU64,
    /// It found `ttl.reaper_enabled` off, so it is also needed when that is on again.
    pub is_parked: AtomicBool,
}

pub struct Slots {
    /// Room for the builders beside each worker.
    pub slots: [Slot; ROLES.len() * MOST_WORKERS],
    pub launcher: Slot,
    /// The server has refused to start a process.
    pub starved: AtomicBool,
}

plain!(Slot {
    database,
    role,
    pid,
    latch,
    started_at,
    heartbeat,
    activity,
    table,
    leave,
    interrupted,
    insists,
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
    pub fn assign(&self, database: Oid, role: Role) {
        self.role.store(ROLES.iter().position(|&known| known == role).expect("all are listed") as u8, SeqCst);
        [&self.leave, &self.interrupted, &self.insists, &self.is_parked]
            .into_iter()
            .chain(&self.wants_builder)
            .for_each(|flag| flag.store(false, SeqCst));
        self.next_due.store(0, SeqCst);
        self.mark.store(0, SeqCst);
        self.started_at.store(clock::steady(), SeqCst);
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

    pub fn role(&self) -> Role {
        ROLES[usize::from(self.role.load(SeqCst))]
    }

    pub fn table(&self) -> Option<Oid> {
        Some(self.table.load(SeqCst).into()).filter(|&table| table != Oid::INVALID)
    }

    pub fn report(&self, activity: Activity, table: Option<Oid>) {
        self.activity.store(activity as u8, SeqCst);
        self.table.store(table.unwrap_or(Oid::INVALID).into(), SeqCst);
        self.heartbeat.store(clock::steady(), SeqCst);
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
    in_database(database).find(|slot| slot.role() == Role::Worker)
}

/// The builder that is at work on this policy.
pub fn builder_of(root: Oid) -> Option<&'static Slot> {
    in_database(session::database()).find(|slot| slot.role() != Role::Worker && slot.table() == Some(root))
}

pub fn is_ours(pid: i32) -> bool {
    all().slots.iter().any(|slot| slot.pid.load(SeqCst) == pid)
}
