//! One table that stores rows: when it is due, and what each step has taught about it.

mod batch;
mod state;

use self::batch::Batch;
pub use self::state::Leaf;
use crate::base::error::{Code, Error};
use crate::base::plain::FixedText;
use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::domain::pacing::{Budget, Usage};
use crate::domain::retry::Cause;
use crate::domain::schedule::PassKind;
use crate::engine::expiry::delete::Fate;
use crate::pg::{clock, error, lock, session, xact, Oid};
use crate::shared;
use crate::shared::table::{Basis, Progress};
use crate::shared::wakeup::{Mark, Wakeup};

impl Leaf {
    pub fn resume(oid: Oid, root: Oid, revision: Micros) -> Self {
        let mut progress = shared::table::update(oid, |entry| entry.progress);
        let clock_steps = shared::uptime::steps();
        if (progress.basis.revision, progress.basis.clock_steps) != (revision, clock_steps) {
            progress = Progress {
                basis: Basis { revision, clock_steps, ..Basis::default() },
                oldest: NEVER,
                ..Progress::default()
            };
        }
        progress.lost_retry_at =
            [progress.lost_retry_at, progress.retry_at].into_iter().filter(|&at| at != 0).min().unwrap_or(0);
        Self::with(oid, root, progress)
    }

    fn wakeup(&self) -> Wakeup {
        Wakeup::Table(session::database(), self.oid)
    }

    pub fn assume_written(&mut self) {
        self.progress.mark = Mark::default();
        shared::table::update_existing(self.oid, |entry| entry.progress.mark = Mark::default());
    }

    pub fn oldest(&self) -> Micros {
        self.progress.oldest
    }

    fn next_pass(&mut self, tables: usize) -> (PassKind, Micros) {
        if self.wakeup().has_fired(self.progress.mark) {
            self.progress.schedule.note_write();
        }
        let progress = &self.progress;
        let (kind, at) = progress.schedule.next(tables);
        if progress.in_pass {
            (if progress.pass_is_full { PassKind::Full } else { PassKind::Due }, 0)
        } else if progress.lost_retry_at != 0 && progress.lost_retry_at <= at {
            // The rows that another worker had set aside have to be found again.
            (PassKind::Full, progress.lost_retry_at)
        } else {
            (kind, at)
        }
    }

    pub fn due_at(&mut self, tables: usize) -> Micros {
        let drop_at = if self.drop_at == 0 { NEVER } else { self.drop_at };
        self.next_pass(tables).1.min(self.retries.due_at()).min(drop_at).max(self.not_before)
    }

    /// Runs one transaction.
    pub fn step(&mut self, budget: Budget, tables: usize) -> Usage {
        let (started, wal) = (clock::wall(), session::wal_written());
        let (kind, pass_at) = self.next_pass(tables);
        let retry = self.retries.due_at() <= started && (pass_at > started || !self.retried_last);
        self.retried_last = retry;
        if !retry && !self.progress.in_pass {
            // Before the snapshot: a commit that it misses will fire the wake-up.
            let mark = self.wakeup().arm();
            if mark.count != std::mem::replace(&mut self.progress.mark, mark).count {
                self.progress.schedule.note_write();
            }
        }

        let mut batch = Batch::default();
        let outcome = xact::run(|| self.work((!retry).then_some(kind), budget, &mut batch));
        if batch.runs_user_code {
            lock::release_advisory();
        }
        let finished = clock::wall();
        let mut usage = Usage { started, finished, rows: 0, wal_bytes: session::wal_written() - wal };
        let searching = batch.deleting_since.unwrap_or(finished) - started;
        if !retry {
            self.progress.schedule.spent(kind, searching);
        }

        let complaint = match outcome {
            Ok(fates) => {
                usage.rows = fates.iter().filter(|&&fate| fate == Fate::Done).count() as u64;
                self.cost.observe(batch.victims.len(), finished - started - searching, usage.wal_bytes);
                self.wait = 0;
                self.settle(&batch, &fates, finished)
            }
            Err(failure) => Some(self.recover(&batch, &failure, finished)),
        };
        self.publish(&batch, complaint, searching, finished);
        usage
    }

    /// Sets aside the rows that a committed batch had to leave, and says why.
    fn settle(&mut self, batch: &Batch, fates: &[Fate], now: Micros) -> Option<String> {
        let mut complaint = None;
        for (victim, fate) in batch.victims.iter().zip(fates) {
            let (cause, reason) = match fate {
                Fate::Locked => (Cause::Locked, "a row is locked by another transaction"),
                Fate::Spared => (Cause::Refused, "a BEFORE DELETE trigger returned NULL or changed the row"),
                _ => continue,
            };
            self.retries.block(victim.tid().0, victim.due(), cause, now);
            // Meeting a row that is just being renewed is no news.
            if cause == Cause::Refused || batch.retried.is_some() {
                complaint = Some(reason.to_owned());
            }
        }
        batch.retried.iter().for_each(|group| self.retries.succeeded(group));
        complaint
    }

    fn recover(&mut self, batch: &Batch, failure: &Error, now: Micros) -> String {
        let rows = batch.victims.iter().map(|victim| (victim.tid().0, victim.due()));
        if batch.victims.is_empty() {
            self.wait =
                (self.wait * 2).clamp(50 * MILLISECOND, if failure.code == Code::LOCKED { SECOND } else { MINUTE });
            self.not_before = now + self.wait;
        } else if batch.victims.len() == 1 || batch.deleting_since.is_none() {
            rows.for_each(|(row, expiry)| self.retries.block(row, expiry, Cause::Refused, now));
            batch.retried.iter().for_each(|group| self.retries.release(group));
        } else {
            self.retries.suspect(rows);
        }
        // Not the detail, which may quote a row to someone who may only monitor.
        format!("{} (SQLSTATE {})", failure.message, String::from_utf8_lossy(&failure.code.0))
    }

    fn publish(&mut self, batch: &Batch, complaint: Option<String>, searching: Micros, now: Micros) {
        let progress = &mut self.progress;
        progress.retry_at = if self.retries.is_empty() { 0 } else { self.retries.due_at().max(1) };
        progress.retry_cursor = self.retries.cursor;
        // The figures fall only when no pass is under way and no row that was set aside has yet to be found again.
        if progress.in_pass || progress.lost_retry_at != 0 {
            progress.blocked_rows = progress.blocked_rows.max(self.retries.blocked());
        } else if progress.schedule.has_begun() {
            progress.blocked_rows = self.retries.blocked();
            progress.oldest =
                progress.schedule.next_expiry.min(progress.schedule.next_release()).min(self.retries.oldest());
        }
        shared::table::update(self.oid, |entry| entry.progress = *progress);

        // A lock that is gone by the second try is not worth a mention.
        let complaint = complaint.filter(|_| !batch.name.is_empty() || self.wait >= 200 * MILLISECOND);
        let mut news = false;
        shared::table::update(self.root, |entry| {
            (entry.counters.last_run, entry.counters.busy_time) = (now, entry.counters.busy_time + searching);
            if let Some(complaint) = &complaint {
                news = now - entry.logged_at > MINUTE;
                (entry.last_error, entry.logged_at) =
                    (FixedText::new(complaint), if news { now } else { entry.logged_at });
            }
        });
        if let Some(complaint) = complaint.filter(|_| news) {
            let name = if batch.name.is_empty() {
                format!("the table with OID {}", self.oid.to_u32())
            } else {
                batch.name.clone()
            };
            error::log(
                Error::note(format!("pg_ttl could not delete expired rows from {name}: {complaint}"))
                    .hint("See ttl.stats."),
            );
        }
    }
}
