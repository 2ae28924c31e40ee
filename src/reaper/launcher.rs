//! The launcher: shares the workers among the databases.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::Error;
use crate::base::plain::FixedText;
use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::pg::error::OrRaise;
use crate::pg::process::{self, process_main, Child};
use crate::pg::{clock, error, load, lock, session, syscat, xact, Oid};
use crate::settings::{MAX_WORKERS, REAPER_ENABLED};
use crate::shared::slot::{self, Activity, Role, Slot, BUILDERS};
use crate::shared::wakeup::{Mark, Wakeup};
use crate::shared::{self, caps, uptime};

/// How long a worker keeps its slot while other databases wait: when it has work, and when it is asleep.
const TURN: Micros = 500 * MILLISECOND;
const IDLE_TURN: Micros = 100 * MILLISECOND;

/// How often running processes are checked for being in a user's way. That has to be well before the user would look for
/// a deadlock.
fn tick() -> Micros {
    (Micros::from(session::deadlock_timeout_milliseconds()) * MILLISECOND / 4).clamp(2 * MILLISECOND, 100 * MILLISECOND)
}

#[derive(Default)]
struct Database {
    due_at: Micros,
    is_parked: bool,
    mark: Mark,
    /// Keeps a process that fails from being started again at once.
    not_before: Micros,
    /// How long that is, while no worker gets as far as connecting.
    wait: Micros,
    last_turn: Micros,
    /// For each of `BUILDERS`.
    wants_builder: [bool; 2],
    builder_not_before: Micros,
}

impl Database {
    fn note_end(&mut self, slot: &Slot, now: Micros) {
        let mark = Mark { counter: slot.mark.load(SeqCst) };
        let rest = if mark == Mark::default() { SECOND } else { 0 };
        if slot.role() != Role::Worker {
            self.builder_not_before = now + rest;
            // The worker asks for another if work is left.
            return Wakeup::Roster(slot.database()).fire();
        }
        (self.due_at, self.mark, self.is_parked) = (slot.next_due.load(SeqCst), mark, slot.is_parked.load(SeqCst));
        self.wait = if slot.pid.load(SeqCst) == 0 { (self.wait * 4).clamp(SECOND, 5 * MINUTE) } else { 0 };
        self.not_before = now + rest.max(self.wait);
        if self.wait > SECOND {
            shared::table::update_in(slot.database(), Oid::INVALID, |entry| {
                entry.handover.is_failing = true;
                entry.last_error = FixedText::new("it cannot connect, and the server's log says why");
            });
        }
    }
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
    super::connect(None, &[]).or_raise();
    let own = &slot::all().launcher;
    own.assign(Oid::INVALID, Role::Worker);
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
        let wake_at = launcher.round(clock::steady());
        own.report(Activity::Sleeping, None);
        process::sleep(wake_at.saturating_sub(clock::steady()).min(10 * SECOND));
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
        if self.children.is_empty() && !self.databases.values().any(|database| database.wants_builder.contains(&true)) {
            wake_at
        } else {
            wake_at.min(now + tick())
        }
    }

    /// After a jump of the clock, rows are due at other times than were planned for.
    fn follow_clock(&mut self) {
        let steps = uptime::read();
        if std::mem::replace(&mut self.clock_steps, steps) == steps {
            return;
        }
        for database in self.databases.values_mut() {
            *database = Database { wants_builder: database.wants_builder, ..Database::default() };
        }
        (self.listed_at, self.next_complaint) = (0, 0);
        self.running(Role::Worker).for_each(Slot::ask_to_leave);
        [&caps::get().rows_ready_at, &caps::get().wal_ready_at].into_iter().for_each(|at| at.store(0, SeqCst));
        shared::table::retain(|_, _, entry| {
            (entry.ready_at, entry.logged_at) = (0, 0);
            true
        });
    }

    fn running(&self, role: Role) -> impl Iterator<Item = &'static Slot> + '_ {
        self.children.iter().map(|child| child.0).filter(move |slot| slot.role() == role)
    }

    /// Takes in what processes have reported, and frees the slots of those that have ended.
    fn collect(&mut self, now: Micros) {
        self.children.retain(|(slot, child)| {
            let ended = child.has_ended();
            if let Some(database) = self.databases.get_mut(&slot.database().to_u32()) {
                for (wanted, asked) in database.wants_builder.iter_mut().zip(&slot.wants_builder) {
                    *wanted |= asked.swap(false, SeqCst);
                }
                if ended {
                    database.note_end(slot, now);
                }
            }
            if ended {
                slot.free();
            }
            !ended
        });
    }

    fn list_databases(&mut self, now: Micros) {
        // Whatever has kept workers out of a database may have been changed.
        if Wakeup::DatabaseList.has_fired(self.list_mark) {
            self.databases
                .values_mut()
                .for_each(|database| database.not_before = database.not_before.min(now + SECOND));
        }
        (self.list_mark, self.listed_at) = (Wakeup::DatabaseList.arm(), now);
        let listed = xact::run(|| Ok(syscat::databases()));
        let Ok(all) =
            listed.inspect_err(|failure| shared::table::complain(Oid::INVALID, "list the databases", failure))
        else {
            return;
        };
        let mut known = std::mem::take(&mut self.databases);
        let connectable = all.iter().filter(|database| database.1).map(|database| database.0.to_u32());
        self.databases = connectable.map(|oid| (oid, known.remove(&oid).unwrap_or_default())).collect();
        shared::table::retain(|owner, _, _| all.iter().any(|database| database.0 == owner));
    }

    /// Returns false if the database or the server cannot take a process now.
    fn start(&mut self, database: Oid, role: Role) -> bool {
        // A statement that needs the database to itself holds this lock, and a process would only wait for it.
        let open =
            xact::run(|| Ok(lock::database_is_open(database) && syscat::databases().contains(&(database, true))))
                .inspect_err(|failure| shared::table::complain(Oid::INVALID, "look a database up", failure));
        let free = slot::all().slots.iter().position(|slot| slot.database() == Oid::INVALID);
        let Some(number) = free.filter(|_| open == Ok(true)) else { return false };
        let slot = &slot::all().slots[number];
        slot.assign(database, role);
        let Some(child) = Child::start(if role == Role::Worker { "worker" } else { "builder" }, number) else {
            slot.free();
            self.report_starved();
            return false;
        };
        slot::all().starved.store(false, SeqCst);
        self.children.push((slot, child));
        true
    }

    fn report_starved(&mut self) {
        slot::all().starved.store(self.running(Role::Worker).next().is_none(), SeqCst);
        if clock::steady() >= self.next_complaint {
            self.next_complaint = clock::steady() + 60 * MINUTE;
            error::warn(Error::note("pg_ttl has no free background worker slot").hint("Raise max_worker_processes."));
        }
    }

    fn start_builders(&mut self, now: Micros) {
        for (kind, role) in BUILDERS.map(Role::Builder).into_iter().enumerate() {
            let is_wanting = |database: &Database| database.wants_builder[kind] && database.builder_not_before <= now;
            let wanting: Vec<u32> =
                self.databases.iter().filter(|entry| is_wanting(entry.1)).map(|entry| *entry.0).collect();
            for oid in wanting {
                let busy = self.running(role).any(|slot| slot.database() == oid.into());
                let started =
                    busy || self.running(role).count() < MAX_WORKERS.get() as usize && self.start(oid.into(), role);
                self.databases.entry(oid).and_modify(|database| database.wants_builder[kind] = !started);
                if !started && self.running(role).next().is_none() {
                    self.end_a_turn(now);
                }
            }
        }
    }

    /// Longest waiting first. Returns when the next database is due.
    fn start_workers(&mut self, now: Micros) -> Micros {
        let served: Vec<Oid> = self.running(Role::Worker).map(Slot::database).collect();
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
            if self.running(Role::Worker).count() < most && self.start(oid.into(), Role::Worker) {
                self.databases.entry(oid).and_modify(|database| database.last_turn = now);
            } else {
                unserved += 1;
                wake_at = wake_at.min(now + tick());
            }
        }
        for _ in self.running(Role::Worker).filter(|slot| slot.leave.load(SeqCst)).count()..unserved.min(served.len()) {
            self.end_a_turn(now);
        }
        wake_at
    }

    fn end_a_turn(&self, now: Micros) {
        let staying = self.running(Role::Worker).filter(|slot| !slot.leave.load(SeqCst));
        let done = staying.filter(|slot| slot.age(now) >= if slot.is_sleeping() { IDLE_TURN } else { TURN });
        if let Some(slot) = done.max_by_key(|slot| (slot.is_sleeping(), slot.age(now))) {
            slot.ask_to_leave();
        }
    }

    /// Cancels a long batch or an index build that a user is waiting for, as the server does with autovacuum.
    fn give_way(&self, now: Micros) {
        let slow = |slot: &&Slot| slot.table().is_some() && now - slot.heartbeat.load(SeqCst) > tick();
        let slow: Vec<&Slot> = self.children.iter().map(|child| child.0).filter(slow).collect();
        if slow.is_empty() {
            return;
        }
        let blockers = load::blockers(slot::is_ours);
        for slot in slow {
            let pid = slot.pid.load(SeqCst);
            let must_yield = |is_maintenance: bool| {
                !is_maintenance || !slot.insists.load(SeqCst) || !load::blockers_of(pid).is_empty()
            };
            if blockers.iter().any(|&(blocker, is_maintenance)| blocker == pid && must_yield(is_maintenance)) {
                slot.interrupt();
            }
        }
    }
}
