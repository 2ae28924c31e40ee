//! One table that stores rows: when it is due, and what each step has taught about it.

mod batch;

use self::batch::Batch;
use super::pass::{Pass, Ranges};
use super::throttle::{Budget, Usage};
use crate::base::error::{Code, Error};
use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::domain::pacing::RowCost;
use crate::domain::schedule::Reach;
use crate::domain::trouble::{Cause, Trouble};
use crate::engine::expiry::delete::{self, Fate};
use crate::pg::{clock, error, lock, session, xact, Oid};
use crate::shared;
use crate::shared::table::{Progress, Text};
use crate::shared::watch::{Mark, Watch};

pub struct Leaf {
    pub oid: Oid,
    root: Oid,
    progress: Progress,
    pass: Option<Pass>,
    ranges: Ranges,
    trouble: Trouble,
    cost: RowCost,
    /// After a step that could not start: when to try again, and how long that wait was.
    not_before: Micros,
    wait: Micros,
    /// Retries and passes take turns.
    retried_last: bool,
    drop_at: Micros,
}

impl Leaf {
    pub fn resume(oid: Oid, root: Oid, revision: Micros) -> Self {
        let mut progress = shared::table::update(oid, |entry| entry.progress);
        if progress.basis.0 != revision {
            progress = Progress { basis: (revision, 0, 0), oldest: NEVER, ..Progress::default() };
        }
        progress.lost_retry_at =
            [progress.lost_retry_at, progress.retry_at].into_iter().filter(|&at| at != 0).min().unwrap_or(0);
        Self::with(oid, root, progress)
    }

    fn with(oid: Oid, root: Oid, progress: Progress) -> Self {
        let mut trouble = Trouble::default();
        trouble.cursor = progress.retry_cursor;
        let (pass, ranges, cost) = Default::default();
        Self {
            oid,
            root,
            progress,
            pass,
            ranges,
            trouble,
            cost,
            not_before: 0,
            wait: 0,
            retried_last: false,
            drop_at: 0,
        }
    }

    fn watch(&self) -> Watch {
        Watch::Table(session::database(), self.oid)
    }

    pub fn assume_written(&mut self) {
        self.progress.mark = Mark::default();
        shared::table::update_existing(self.oid, |entry| entry.progress.mark = Mark::default());
    }

    pub fn oldest(&self) -> Micros {
        self.progress.oldest
    }

    fn next_pass(&mut self, tables: usize) -> (Reach, Micros) {
        if self.watch().has_fired(self.progress.mark) {
            self.progress.schedule.note_write();
        }
        let progress = &self.progress;
        let (reach, at) = progress.schedule.next(tables);
        if progress.in_pass {
            (if progress.pass_is_full { Reach::Full } else { Reach::Due }, 0)
        } else if progress.lost_retry_at != 0 && progress.lost_retry_at <= at {
            // The rows that another worker had set aside have to be found again.
            (Reach::Full, progress.lost_retry_at)
        } else {
            (reach, at)
        }
    }

    pub fn due_at(&mut self, tables: usize) -> Micros {
        let drop_at = if self.drop_at == 0 { NEVER } else { self.drop_at };
        self.next_pass(tables).1.min(self.trouble.due_at()).min(drop_at).max(self.not_before)
    }

    /// Runs one transaction.
    pub fn step(&mut self, budget: Budget, tables: usize) -> Usage {
        let (started, wal) = (clock::wall(), delete::wal_written());
        let (reach, pass_at) = self.next_pass(tables);
        let retry = self.trouble.due_at() <= started && (pass_at > started || !self.retried_last);
        self.retried_last = retry;
        if !retry && !self.progress.in_pass {
            // Before the snapshot: a commit that it misses will fire the watch.
            let mark = self.watch().arm();
            if mark.0 != std::mem::replace(&mut self.progress.mark, mark).0 {
                self.progress.schedule.note_write();
            }
        }

        let mut batch = Batch::default();
        let outcome = xact::run(|| self.work((!retry).then_some(reach), budget, &mut batch));
        if batch.runs_user_code {
            lock::release_advisory();
        }
        let finished = clock::wall();
        let mut usage = Usage { started, finished, rows: 0, wal_bytes: delete::wal_written() - wal };
        let searching = batch.deleting_since.unwrap_or(finished) - started;
        if !retry {
            self.progress.schedule.spent(reach, searching);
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
            self.trouble.block(victim.tid.0, victim.expiry, cause, now);
            // Meeting a row that is just being renewed is no news.
            if cause == Cause::Refused || batch.retried.is_some() {
                complaint = Some(reason.to_owned());
            }
        }
        batch.retried.iter().for_each(|group| self.trouble.succeeded(group));
        complaint
    }

    fn recover(&mut self, batch: &Batch, failure: &Error, now: Micros) -> String {
        let rows = batch.victims.iter().map(|victim| (victim.tid.0, victim.expiry));
        if batch.victims.is_empty() {
            self.wait =
                (self.wait * 2).clamp(50 * MILLISECOND, if failure.code == Code::LOCKED { SECOND } else { MINUTE });
            self.not_before = now + self.wait;
        } else if batch.victims.len() == 1 || batch.deleting_since.is_none() {
            rows.for_each(|(row, expiry)| self.trouble.block(row, expiry, Cause::Refused, now));
            batch.retried.iter().for_each(|group| self.trouble.release(group));
        } else {
            self.trouble.suspect(rows);
        }
        // Not the detail, which may quote a row to someone who may only monitor.
        format!("{} (SQLSTATE {})", failure.message, String::from_utf8_lossy(&failure.code.0))
    }

    fn publish(&mut self, batch: &Batch, complaint: Option<String>, searching: Micros, now: Micros) {
        let progress = &mut self.progress;
        progress.retry_at = if self.trouble.is_empty() { 0 } else { self.trouble.due_at().max(1) };
        progress.retry_cursor = self.trouble.cursor;
        // The figures fall only when no pass is under way and no row that was set aside has yet to be found again.
        if progress.in_pass || progress.lost_retry_at != 0 {
            progress.blocked_rows = progress.blocked_rows.max(self.trouble.blocked());
        } else if progress.schedule.has_begun() {
            progress.blocked_rows = self.trouble.blocked();
            progress.oldest = progress.schedule.next_expiry.min(self.trouble.oldest());
        }
        shared::table::update(self.oid, |entry| entry.progress = *progress);

        // A lock that is gone by the second try is not worth a mention.
        let complaint = complaint.filter(|_| !batch.name.is_empty() || self.wait >= 200 * MILLISECOND);
        let mut news = false;
        shared::table::update(self.root, |entry| {
            (entry.counters.last_run, entry.counters.busy_time) = (now, entry.counters.busy_time + searching);
            if let Some(complaint) = &complaint {
                news = now - entry.logged_at > MINUTE;
                (entry.last_error, entry.logged_at) = (Text::new(complaint), if news { now } else { entry.logged_at });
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
