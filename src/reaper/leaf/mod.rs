//! One table that stores rows: runs the steps that its `Course` asks for, and tells it what came of them.

mod batch;
mod state;

pub use self::batch::now;
use self::batch::{Batch, Stage};
pub use self::state::Leaf;
use super::find;
use crate::base::error::{Code, Error};
use crate::base::time::{Micros, MILLISECOND, NEVER};
use crate::domain::course::{Course, Effort, Lane, Left, Method, Now, Obstacle, Outcome, Verdict};
use crate::domain::pacing::{self, Budget, Urgency, Usage};
use crate::engine::expiry::delete::Fate;
use crate::expire::Group;
use crate::pg::{lock, session, xact, Oid};
use crate::shared::table::{self, Basis, Progress};
use crate::shared::wakeup::{Mark, Wakeup};
use crate::shared::{readers, uptime};

/// A lock that is gone by the second try is not worth a mention.
const NOTABLE_WAIT: Micros = 200 * MILLISECOND;

impl Leaf {
    pub fn resume(oid: Oid, root: Oid, revision: Micros) -> Self {
        let (mut progress, clock_steps) = (table::get(oid).progress, uptime::steps());
        if (progress.basis.revision, progress.basis.clock_steps) != (revision, clock_steps) {
            let basis = Basis { revision, clock_steps, ..Basis::default() };
            progress = Progress { basis, mark: Mark::default(), course: Course::new(Method::default()) };
        }
        Self::with(oid, root, progress)
    }

    fn wakeup(&self) -> Wakeup {
        Wakeup::Table(session::database(), self.oid)
    }

    pub fn assume_written(&mut self) {
        self.progress.mark = Mark::default();
        table::update_existing(self.oid, |entry| entry.progress.mark = Mark::default());
    }

    /// The lane whose turn is next, and when.
    pub fn next(&mut self, now: Now, tables: usize) -> (Lane, Micros) {
        if self.wakeup().has_fired(self.progress.mark) {
            self.progress.course.note_write();
        }
        self.progress.course.next(now, tables)
    }

    pub fn urgency(&mut self, lane: Lane, now: Now) -> Urgency {
        let (seen, hidden_rows) = (&mut self.readers, readers::hidden_rows(self.oid));
        if seen.at.is_none_or(|at| now.steady - at >= 100 * MILLISECOND) {
            let duty = |at| pacing::duty_for_readers(hidden_rows.wrapping_sub(seen.hidden_rows), now.steady - at);
            (seen.duty, seen.hidden_rows, seen.at) = (seen.at.map_or(0.0, duty), hidden_rows, Some(now.steady));
        }
        let course = &self.progress.course;
        Urgency {
            late_by: now.wall.saturating_sub(course.oldest(lane)),
            duty: course.inflow.needed_duty().max(seen.duty),
            last: self.last,
        }
    }

    /// Runs one transaction.
    pub fn step(&mut self, lane: Lane, budget: Budget) -> Usage {
        let (started, wal) = (now(), session::wal_written());
        // Before the snapshot: a commit that it misses will fire the wake-up.
        let mark = self.wakeup().arm();
        if std::mem::replace(&mut self.progress.mark, mark) != mark {
            self.progress.course.note_write();
        }
        if self.progress.course.begin(lane, started, session::next_full_transaction_id()) {
            self.legs[lane.number()] = None;
        }
        let (stage, name, group) = (Stage::Locking, String::new(), Group::default());
        let mut batch = Batch {
            lane,
            stage,
            name,
            reading: 0,
            searching: 0,
            done_at: None,
            group,
            runs_user_code: false,
            complaint: None,
        };
        let result = xact::run(|| self.work(budget, &mut batch));
        if batch.runs_user_code {
            lock::release_advisory();
        }

        let (finished, wal_bytes) = (now(), session::wal_written() - wal);
        let deleting = if let Stage::Deleting { since, .. } = batch.stage {
            batch.done_at.unwrap_or(finished.steady) - since
        } else {
            0
        };
        let effort = Effort { total: finished.steady - started.steady, reading: batch.reading, deleting, wal_bytes };
        let outcome = match result {
            Ok(fates) => self.settle(&mut batch, &fates),
            Err(failure) => self.recover(&mut batch, failure, deleting),
        };
        let verdict = self.progress.course.learn(batch.lane, outcome, effort, finished);
        self.advance(&mut batch, verdict, finished);
        self.publish(&batch, effort.total - deleting, finished);
        let rows = if let Outcome::Committed { deleted, .. } = outcome { deleted as u64 } else { 0 };
        let has_more = self.legs[batch.lane.number()].as_ref().is_some_and(|leg| leg.lineup.is_some());
        let invested = if has_more { batch.searching } else { 0 };
        self.last = Usage { started: started.steady, finished: finished.steady, rows, wal_bytes, invested };
        self.last
    }

    fn settle(&mut self, batch: &mut Batch, fates: &[Fate]) -> Outcome {
        if let Some(lineup) = self.legs[batch.lane.number()].as_mut().and_then(|leg| leg.lineup.as_mut()) {
            lineup.settle(&batch.group, fates);
        }
        // Meeting a row that is just being renewed is no news.
        if fates.contains(&Fate::Locked) && matches!(batch.lane, Lane::Retry(_)) {
            batch.complaint = Some(Error::new(Code::LOCKED, "a row is locked by another transaction"));
        }
        let deleted = batch.group.victims.iter().zip(fates).filter(|row| *row.1 == Fate::Done);
        let (deleted, oldest) = deleted.fold((0, NEVER), |(count, oldest), row| (count + 1, row.0.due().min(oldest)));
        Outcome::Committed { tried: fates.len(), deleted, oldest }
    }

    fn recover(&mut self, batch: &mut Batch, failure: Error, took: Micros) -> Outcome {
        let (is_locked, lane) = (matches!(failure.code, Code::LOCKED | Code::DEADLOCK), batch.lane.number());
        let queue = self.legs[lane].as_mut().and_then(|leg| leg.lineup.as_mut()).map(|lineup| &mut lineup.queue);
        let outcome = match (batch.stage, queue) {
            (Stage::Deleting { limit, .. }, Some(queue)) => {
                let gave_way = failure.code == Code::CANCELLED && took < limit;
                let obstacle = if is_locked || gave_way { Obstacle::Locked } else { Obstacle::Refused };
                let tried = batch.group.victims.len();
                Outcome::Failed { tried, is_indivisible: queue.is_group_indivisible(), obstacle }
            }
            (Stage::Preparing, Some(queue)) if !failure.code.ends_the_transaction() => {
                queue.apply(Verdict::All(Obstacle::Refused));
                Outcome::Committed { tried: 0, deleted: 0, oldest: NEVER }
            }
            (stage, _) => {
                if stage == Stage::Finding {
                    self.drop_leg(lane);
                }
                Outcome::Stumbled { is_locked: failure.code.ends_the_transaction() }
            }
        };
        batch.complaint = Some(failure);
        outcome
    }

    /// Moves the lane on over the rows that have been dealt with.
    fn advance(&mut self, batch: &mut Batch, verdict: Verdict, now: Now) {
        let Some(leg) = self.legs[batch.lane.number()].as_deref_mut() else { return };
        let Some(lineup) = &mut leg.lineup else { return };
        lineup.queue.apply(verdict);
        if let (None, Some(cause)) = (&batch.complaint, lineup.cause.take()) {
            batch.complaint = Some(cause);
        }
        let (kept, next_writer) = (lineup.queue.take_kept(), session::next_full_transaction_id());
        let left = kept.into_iter().map(|(row, obstacle)| {
            let found = find::spot(&lineup.victim(row), next_writer);
            Left { obstacle, found, stored: leg.rewritten.remove(&found.place).unwrap_or(found) }
        });
        let open = lineup.queue.first_open().map(|row| lineup.victim(row).tid().0);
        self.progress.course.advance(batch.lane, leg.scan.stretch(open), left, now);
        if open.is_none() {
            lineup.note_pinned(&mut leg.pinned);
            leg.lineup = None;
            if leg.scan.is_read() {
                self.legs[batch.lane.number()] = None;
            }
        }
    }

    fn publish(&self, batch: &Batch, looking: Micros, now: Now) {
        // The policy may be gone, and its entry with it.
        if batch.name.is_empty() && batch.complaint.is_none() {
            return;
        }
        table::update(self.oid, |entry| entry.progress = self.progress);
        table::update(self.root, |entry| {
            (entry.counters.last_run, entry.counters.busy_time) = (now.wall, entry.counters.busy_time + looking);
        });
        let wait = self.progress.course.stumbling_for();
        let is_notable = |failure: &&Error| failure.code != Code::LOCKED || wait == 0 || wait >= NOTABLE_WAIT;
        if let Some(failure) = batch.complaint.as_ref().filter(is_notable) {
            let by_oid = format!("the table with OID {}", self.oid.to_u32());
            let name = if batch.name.is_empty() { &by_oid } else { &batch.name };
            table::complain(self.root, &format!("delete expired rows from {name}"), failure);
        }
    }
}
