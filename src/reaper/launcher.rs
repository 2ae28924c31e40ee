//! The launcher: shares the workers among the databases.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::Error;
use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};

use crate::pg::memory::Scratch;
use crate::pg::process::{self, process_main, Child};
use crate::pg::{clock, error, load, lock, syscat, xact, Oid};
use crate::settings::{MAX_WORKERS, REAPER_ENABLED};
use crate::shared::slot::{self, Activity, Slot};
use crate::shared::wakeup::{Mark, Wakeup};
use crate::shared::{self, caps, uptime};

/// How long a worker keeps its slot while other databases wait: when it has work, and when it is asleep.
const TURN: Micros = 500 * MILLISECOND;
const IDLE_TURN: Micros = 100 * MILLISECOND;
/// How often running processes are checked for being in a user's way.
const TICK: Micros = 100 * MILLISECOND;

#[derive(Default)]
struct Database {
    due_at: Micros,
    is_parked: bool,
    mark: Mark,
    /// Keeps a process that fails from being started again at once.
    not_before: Micros,
    last_turn: Micros,
    wants_builder: bool,
    builder_not_before: Micros,
}

#[derive(Default)]
struct Launcher {
    databases: BTreeMap<u32, Database>,
    list_mark: Mark,
    listed_at: Micros,
    children: Vec<(&'static Slot, Child)>,
    next_complaint: Micros,
    clock_steps: u32,
}

fn launcher(_: usize) {
    process::connect(None);
    let own = &slot::all().launcher;
    own.assign(Oid::INVALID, false);
    own.claim();
    shared::table::open();
    // A launcher that failed may have left processes behind.
    for slot in slot::all().slots.iter().filter(|slot| slot.database() != Oid::INVALID) {
        slot.ask_to_leave();
        slot.interrupt();
        slot.free();
    }

    let mut launcher = Launcher::default();
    while !process::shutdown_requested() {
        process::handle_signals();
        own.report(Activity::Scheduling, None);
        let wake_at = launcher.round(clock::wall());
        own.report(Activity::Sleeping, None);
        process::sleep(wake_at.saturating_sub(clock::wall()).min(10 * SECOND));
    }

    let ending: Vec<_> = launcher.children.into_iter().map(|(slot, child)| (slot, child.terminate())).collect();
    for (slot, wait) in ending {
        wait();
        slot.free();
    }
    shared::table::save();
    own.free();
    process::exit_for_restart();
}

process_main!(launcher);

impl Launcher {
    /// Returns when the next is needed.
    fn round(&mut self, now: Micros) -> Micros {
        self.collect(now);
        self.follow_clock();
        if Wakeup::DatabaseList.has_fired(self.list_mark) || now - self.listed_at > MINUTE {
            self.list_databases(now);
        }
        self.start_builders(now);
        let wake_at = self.start_workers(now);
        self.give_way(now);
        if self.children.is_empty() && !self.databases.values().any(|database| database.wants_builder) {
            wake_at
        } else {
            wake_at.min(now + TICK)
        }
    }

    /// After a step of the clock, nothing that was planned by it holds.
    fn follow_clock(&mut self) {
        let steps = uptime::read();
        if std::mem::replace(&mut self.clock_steps, steps) == steps {
            return;
        }
        for database in self.databases.values_mut() {
            *database = Database { wants_builder: database.wants_builder, ..Database::default() };
        }
        (self.listed_at, self.next_complaint) = (0, 0);
        self.running(false).for_each(Slot::ask_to_leave);
        [&caps::get().rows_ready_at, &caps::get().wal_ready_at].into_iter().for_each(|at| at.store(0, SeqCst));
        shared::table::retain(|_, _, entry| {
            (entry.ready_at, entry.logged_at) = (0, 0);
            true
        });
    }

    fn running(&self, builders: bool) -> impl Iterator<Item = &'static Slot> + '_ {
        self.children.iter().map(|child| child.0).filter(move |slot| slot.is_builder.load(SeqCst) == builders)
    }

    /// Takes in what processes have reported, and frees the slots of those that have ended.
    fn collect(&mut self, now: Micros) {
        self.children.retain(|(slot, child)| {
            let ended = child.has_ended();
            if let Some(database) = self.databases.get_mut(&slot.database().to_u32()) {
                database.wants_builder |= slot.wants_builder.swap(false, SeqCst);
                let mark = Mark { count: slot.mark.load(SeqCst) };
                if ended && slot.is_builder.load(SeqCst) {
                    // The worker asks for another if work is left.
                    database.builder_not_before = if mark.count == 0 { now + SECOND } else { now };
                    Wakeup::Roster(slot.database()).fire();
                } else if ended {
                    (database.due_at, database.mark) = (slot.next_due.load(SeqCst), mark);
                    database.is_parked = slot.is_parked.load(SeqCst);
                    database.not_before = if mark.count == 0 { now + SECOND } else { now };
                }
            }
            if ended {
                slot.free();
            }
            !ended
        });
    }

    fn list_databases(&mut self, now: Micros) {
        (self.list_mark, self.listed_at) = (Wakeup::DatabaseList.arm(), now);
        let Ok(all) = xact::run(|| Ok(syscat::databases())) else { return };
        let mut known = std::mem::take(&mut self.databases);
        let connectable = all.iter().filter(|database| database.1).map(|database| database.0.to_u32());
        self.databases = connectable.map(|oid| (oid, known.remove(&oid).unwrap_or_default())).collect();
        shared::table::retain(|owner, _, _| all.iter().any(|database| database.0 == owner));
    }

    /// Returns false if the database or the server cannot take a process now.
    fn start(&mut self, database: Oid, is_builder: bool) -> bool {
        // A statement that needs the database to itself holds this lock, and a process would only wait for it.
        let open =
            xact::run(|| Ok(lock::database_is_open(database) && syscat::databases().contains(&(database, true))));
        let free = slot::all().slots.iter().position(|slot| slot.database() == Oid::INVALID);
        let Some(number) = free.filter(|_| open == Ok(true)) else { return false };
        let slot = &slot::all().slots[number];
        slot.assign(database, is_builder);
        let Some(child) = Child::start(if is_builder { "builder" } else { "worker" }, number) else {
            slot.free();
            self.report_starved();
            return false;
        };
        slot::all().starved.store(false, SeqCst);
        self.children.push((slot, child));
        true
    }

    fn report_starved(&mut self) {
        slot::all().starved.store(self.children.is_empty(), SeqCst);
        if clock::wall() >= self.next_complaint {
            self.next_complaint = clock::wall() + 60 * MINUTE;
            error::warn(Error::note("pg_ttl has no free background worker slot").hint("Raise max_worker_processes."));
        }
    }

    fn start_builders(&mut self, now: Micros) {
        let wanting =
            self.databases.iter().filter(|(_, database)| database.wants_builder && database.builder_not_before <= now);
        for oid in wanting.map(|(&oid, _)| oid).collect::<Vec<_>>() {
            let busy = self.running(true).any(|slot| slot.database() == oid.into());
            let started =
                busy || self.running(true).count() < MAX_WORKERS.get() as usize && self.start(oid.into(), true);
            self.databases.entry(oid).and_modify(|database| database.wants_builder = !started);
            if !started && self.running(true).next().is_none() {
                self.end_a_turn(now);
            }
        }
    }

    /// Longest waiting first. Returns when the next database is due.
    fn start_workers(&mut self, now: Micros) -> Micros {
        let served: Vec<Oid> = self.running(false).map(Slot::database).collect();
        let (mut waiting, mut wake_at) = (Vec::new(), NEVER);
        for (&oid, database) in self.databases.iter().filter(|(&oid, _)| !served.contains(&oid.into())) {
            let called = Wakeup::Database(oid.into()).has_fired(database.mark);
            let due_at = if called || database.is_parked && REAPER_ENABLED.get() { 0 } else { database.due_at };
            match due_at.max(database.not_before) {
                at if at <= now => waiting.push((database.last_turn, oid)),
                at => wake_at = wake_at.min(at),
            }
        }
        waiting.sort_unstable();

        let most = MAX_WORKERS.get() as usize;
        let mut unserved = served.len().saturating_sub(most);
        for (_, oid) in waiting {
            if self.running(false).count() < most && self.start(oid.into(), false) {
                self.databases.entry(oid).and_modify(|database| database.last_turn = now);
            } else {
                unserved += 1;
                wake_at = wake_at.min(now + TICK);
            }
        }
        for _ in self.running(false).filter(|slot| slot.leave.load(SeqCst)).count()..unserved.min(served.len()) {
            self.end_a_turn(now);
        }
        wake_at
    }

    fn end_a_turn(&self, now: Micros) {
        let staying = self.running(false).filter(|slot| !slot.leave.load(SeqCst));
        let done = staying.filter(|slot| slot.age(now) >= if slot.is_sleeping() { IDLE_TURN } else { TURN });
        if let Some(slot) = done.max_by_key(|slot| (slot.is_sleeping(), slot.age(now))) {
            slot.ask_to_leave();
        }
    }

    /// Cancels a long batch or an index build that a user is waiting for, as the server does with autovacuum.
    fn give_way(&self, now: Micros) {
        let slow = |slot: &&Slot| slot.table().is_some() && now - slot.heartbeat.load(SeqCst) > TICK;
        let slow: Vec<&Slot> = self.children.iter().map(|child| child.0).filter(slow).collect();
        if !slow.is_empty() {
            let blockers = Scratch::with(|scratch| scratch.run(load::blockers));
            slow.into_iter().filter(|slot| blockers.contains(&slot.pid.load(SeqCst))).for_each(Slot::interrupt);
        }
    }
}
