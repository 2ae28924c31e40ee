//! A worker: gives each policy of one database its turn.

use std::sync::atomic::Ordering::SeqCst;

use super::chores::Chores;
use super::leaf;
use super::roster::{Family, Roster};
use super::throttle::Throttle;
use crate::base::plain::FixedText;
use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::domain::pacing::{Limit, BATCH_TIME};
use crate::pg::error::OrRaise;
use crate::pg::process::{self, process_main};
use crate::pg::{clock, objects, session, xact, Oid};
use crate::settings::REAPER_ENABLED;
use crate::shared::slot::{self, Activity, Slot};
use crate::shared::table::Handover;
use crate::shared::wakeup::{Mark, Wakeup};
use crate::shared::{self, uptime};

/// A worker with nothing due this soon gives its process back, once it has been idle for `LINGER`.
const HORIZON: Micros = MINUTE;
const LINGER: Micros = 5 * SECOND;
/// The server's caches keep every table that a process has opened. They are emptied after this many.
const TABLES_CACHED: usize = 1500;

struct Worker {
    slot: &'static Slot,
    database: Oid,
    roster: Roster,
    roster_mark: Mark,
    /// `ttl.reaper_enabled` when the roster was loaded.
    enabled: bool,
    /// Many changes in a row are taken in together.
    reload_not_before: Micros,
    any_table_mark: Mark,
    any_table_not_before: Micros,
    throttle: Throttle,
    chores: Chores,
    /// The policy whose turn it was last.
    turn: u32,
    worked_at: Micros,
    /// The next worker would have to follow the same foreign keys again, so until then this one keeps its turn.
    stays_until: Micros,
    opened: rustc_hash::FxHashSet<Oid>,
}

fn worker(slot: usize) {
    let slot = super::enter(slot, &[(c"lock_timeout", "5ms")]).or_raise();
    process::keep_freed_memory(8 << 20);
    let (database, clock_steps, now) = (session::database(), uptime::read(), clock::steady());
    let Handover { mark: any_table_mark, turn, history_rows, .. } = shared::table::get(Oid::INVALID).handover;
    let mut worker = Worker {
        slot,
        database,
        roster: Roster::default(),
        roster_mark: Mark::default(),
        enabled: false,
        reload_not_before: 0,
        any_table_mark,
        any_table_not_before: 0,
        throttle: Throttle::new(now),
        chores: Chores::new(history_rows),
        turn,
        worked_at: now,
        stays_until: 0,
        opened: Default::default(),
    };
    loop {
        process::handle_signals();
        let mark = Wakeup::Database(database).arm();
        // A virtual machine that is restored takes its steady clock along, so after any jump another starts afresh.
        let is_steady = || uptime::read() == clock_steps;
        let Some((wake_at, true)) = is_steady().then(|| (worker.round(), is_steady())) else {
            return slot.mark.store(mark.counter, SeqCst);
        };
        let now = clock::steady();
        let idle = wake_at > now + HORIZON && (worker.roster.families.is_empty() || now - worker.worked_at > LINGER);
        // A reload that is still to come may start a builder.
        let parked =
            !worker.enabled && wake_at > now + LINGER && !Wakeup::Roster(database).has_fired(worker.roster_mark);
        if idle || parked || worker.is_to_leave(now) {
            shared::table::update(Oid::INVALID, |entry| {
                entry.handover = Handover {
                    mark: worker.any_table_mark,
                    turn: worker.turn,
                    history_rows: worker.chores.history_rows,
                    ..entry.handover
                }
            });
            slot.next_due.store(wake_at, SeqCst);
            slot.is_parked.store(!worker.enabled, SeqCst);
            slot.mark.store(mark.counter, SeqCst);
            return;
        }
        // Statistics go out at most once a second, and what is left goes at the next waking.
        process::flush_statistics(wake_at - now > SECOND / 2);
        if wake_at > now {
            slot.report(Activity::Sleeping, None);
            process::report_activity(None);
            process::sleep((wake_at - now).min(LINGER));
        }
    }
}

process_main!(worker);

impl Worker {
    fn is_to_leave(&self, now: Micros) -> bool {
        self.slot.leave.load(SeqCst) && (now >= self.stays_until || self.slot.interrupted.load(SeqCst))
    }

    /// Gives each policy that has work one turn, and returns when there is more.
    fn round(&mut self) -> Micros {
        let mut wake_at = self.follow_changes().min(self.chores.run());
        let tables = self.roster.table_count();
        self.throttle.begin_round();
        let mut families = std::mem::take(&mut self.roster.families);
        let mut later = families.split_off(&self.turn.saturating_add(1));
        for family in later.values_mut().chain(families.values_mut()) {
            wake_at = wake_at.min(self.serve(family, tables));
        }
        families.append(&mut later);
        self.roster.families = families;
        wake_at
    }

    /// Returns when to do so again.
    fn follow_changes(&mut self) -> Micros {
        let (now, roster, any_table) =
            (clock::steady(), Wakeup::Roster(self.database), Wakeup::AnyTable(self.database));
        let enabled = REAPER_ENABLED.get();
        let stale = |worker: &Self| roster.has_fired(worker.roster_mark) || worker.enabled != enabled;
        if stale(self) && (now >= self.reload_not_before || !enabled) {
            (self.roster_mark, self.enabled) = (roster.arm(), enabled);
            self.chores.hasten();
            let outcome = xact::run(|| self.roster.reload(enabled));
            shared::table::update(Oid::INVALID, |entry| entry.handover.is_failing = outcome.is_err());
            self.reload_not_before = now + ((clock::steady() - now) * 10).max(20 * MILLISECOND);
            if let Err(failure) = outcome {
                shared::table::complain(Oid::INVALID, "read the policies", &failure);
                (self.roster_mark, self.reload_not_before) =
                    (Mark::default(), self.reload_not_before.max(now + SECOND));
            }
            for (wanted, _) in self.slot.wants_builder.iter().zip(self.roster.needs_builder).filter(|pair| pair.1) {
                wanted.store(true, SeqCst);
                slot::all().launcher.latch.set();
            }
        }
        let mut wake_at = if stale(self) { self.reload_not_before } else { NEVER };

        if !self.roster.families.is_empty() && any_table.has_fired(self.any_table_mark) {
            if now < self.any_table_not_before {
                wake_at = wake_at.min(self.any_table_not_before);
            } else {
                (self.any_table_mark, self.any_table_not_before) = (any_table.arm(), now + 50 * MILLISECOND);
                self.roster
                    .families
                    .values_mut()
                    .flat_map(|family| &mut family.leaves)
                    .for_each(|leaf| leaf.assume_written());
            }
        }
        wake_at
    }

    /// Works on a policy's tables for about the time of one batch, and returns when it has more to do.
    fn serve(&mut self, family: &mut Family, tables: usize) -> Micros {
        let mut now = leaf::now();
        let (mut turn_ends, count, first) = (now.steady + BATCH_TIME, family.leaves.len(), family.turn);
        let (mut limit, mut not_before) = (None, 0);
        for at in (0..count).map(|step| (first + step) % count) {
            let (lane, due_at) = family.leaves[at].next(now, tables);
            if due_at > now.steady {
                continue;
            }
            let urgency = family.leaves[at].urgency(lane, now);
            let budget = match self.throttle.admit(family, urgency, now) {
                Ok((budget, standing)) => {
                    limit = standing;
                    budget
                }
                // Another partition may be in more of a hurry.
                Err((until, cause)) => {
                    not_before = if not_before == 0 { until } else { not_before.min(until) };
                    limit = cause.or(family.throttled_by);
                    continue;
                }
            };
            if now.steady >= turn_ends || self.is_to_leave(now.steady) {
                (limit, not_before) = (family.throttled_by, 0);
                break;
            }
            self.slot.report(Activity::Deleting, Some(family.root));
            let usage = family.leaves[at].step(lane, budget);
            self.throttle.charge(family, budget, usage);
            shared::table::update_existing(family.root, |entry| entry.ready_at = family.ready_at);
            self.worked_at = usage.finished;
            self.stays_until = self.stays_until.max(usage.finished + 5 * usage.invested);
            if budget.has_own_share {
                turn_ends += usage.finished - usage.started;
            } else {
                (family.turn, self.turn) = (at + 1, family.root.to_u32());
            }
            self.after_step(family.leaves[at].oid);
            (now, not_before) = (leaf::now(), 0);
        }
        let due_at = family.leaves.iter_mut().map(|leaf| leaf.next(now, tables).1).min().unwrap_or(NEVER);
        self.show_limit(family, limit.filter(|_| due_at <= now.steady));
        due_at.max(not_before)
    }

    fn show_limit(&self, family: &mut Family, limit: Option<Limit>) {
        if std::mem::replace(&mut family.throttled_by, limit) != limit {
            shared::table::update_existing(family.root, |entry| {
                entry.throttled_by = FixedText::new(limit.map_or("", Limit::name))
            });
        }
    }

    fn after_step(&mut self, table: Oid) {
        process::handle_signals();
        if self.opened.insert(table) && self.opened.len() > TABLES_CACHED {
            self.opened.clear();
            process::flush_statistics(true);
            objects::shrink_caches();
        }
    }
}
