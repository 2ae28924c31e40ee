//! One table that stores rows, and one batch of work on it.

use super::partitions::{self, Dropping};
use super::pass::{Pass, Ranges};
use super::throttle::{Budget, Usage};
use crate::catalog::{status, Binding};
use crate::domain::error::{Code, Error, Result};
use crate::domain::pacing::RowCost;
use crate::domain::schedule::{Method, Reach};
use crate::domain::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::domain::trouble::{Cause, Trouble};
use crate::expire::{Expirer, Victim};
use crate::pg::btree::Walk;
use crate::pg::delete::{self, Fate};
use crate::pg::heap::{BlockReader, Tid};
use crate::pg::lock::{self, Mode};
use crate::pg::table::Table;
use crate::pg::{clock, error, process, session, syscat, xact, Oid};
use crate::stats::table::{Progress, Text};
use crate::stats::watch::{Mark, Watch};
use crate::{settings, stats};

/// A batch that runs user code is cancelled after this long. A row that is too slow alone gets more at each try.
const TIME_LIMIT: Micros = SECOND;
const LONGEST_TIME_LIMIT: Micros = MINUTE;
/// Index entries to walk for each microsecond of a batch's time: a walk is the longer, but happens once in a pass.
const ENTRIES_PER_MICROSECOND: u64 = 320;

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

/// What a step's transaction has got to, which is still known if it fails.
#[derive(Default)]
struct Batch {
    name: String,
    /// The set-aside rows that it tried again.
    retried: Option<Vec<u64>>,
    victims: Vec<Victim>,
    /// When deleting began. A failure before that is not any row's fault.
    deleting_since: Option<Micros>,
    runs_user_code: bool,
}

impl Leaf {
    pub fn resume(oid: Oid, root: Oid, revision: Micros) -> Self {
        let mut progress = stats::table::update(oid, |entry| entry.progress);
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
        stats::table::update_existing(self.oid, |entry| entry.progress.mark = Mark::default());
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

    /// With no `reach`, retries rows that were set aside.
    fn work(&mut self, reach: Option<Reach>, budget: Budget, batch: &mut Batch) -> Result<Vec<Fate>> {
        let locked = || Error::new(Code::LOCKED, "the table or its policy is locked by another transaction");
        let table = lock::policy_for_use(self.root, false)
            .then(|| Table::open_at_once(self.oid, Mode::RowExclusive))
            .flatten()
            .ok_or_else(locked)?;
        let binding = Binding::of(self.oid)?.filter(|binding| binding.root == self.root);
        // The roster has seen this revision active, and any change since has made another.
        let Some(binding) =
            binding.filter(|binding| status::load(binding.extension, self.root).revision == self.progress.basis.0)
        else {
            self.not_before = clock::wall() + 50 * MILLISECOND;
            Watch::Roster(session::database()).fire();
            return Ok(Vec::new());
        };
        batch.name = syscat::quoted_name(self.oid);
        process::report_activity(Some(&format!("pg_ttl: deleting expired rows from {}", batch.name)));

        let basis = (self.progress.basis.0, table.file(), binding.index().map_or(0, |index| index.oid.into()));
        let reach = if basis == self.progress.basis { reach } else { Some(self.start_over(basis, &binding)) };
        let now = settings::now();
        if binding.policy.options.drops_partitions() && self.drop_at <= now {
            drop(table);
            let outcome = partitions::try_drop(&binding, now);
            self.drop_at = if let Dropping::NotBefore(at) = outcome { at } else { NEVER };
            self.not_before = if let Dropping::Done = outcome { now + SECOND } else { 0 };
            return Ok(Vec::new());
        }

        let reader = BlockReader::new(&table);
        let plain = !table.has_row_delete_triggers()
            && binding.policy.options.archive_table.is_none()
            && budget.wal_bytes.is_infinite();
        let most = self.cost.batch(budget.time, budget.wal_bytes, if plain { 64 } else { 1 }).min(budget.rows);
        batch.victims = match reach {
            Some(reach) => self.search(reach, &table, &reader, &binding, most, budget)?,
            None => find_again(&reader, &binding, batch.retried.insert(self.trouble.next_group(most, now)), now),
        };
        if batch.victims.is_empty() {
            return Ok(Vec::new());
        }

        let expirer = Expirer::prepare(&table, &binding)?;
        batch.runs_user_code = expirer.runs_user_code();
        if batch.runs_user_code {
            let patience = if batch.victims.len() == 1 { self.trouble.patience() * 2 } else { 0 };
            xact::defer_nothing();
            xact::limit_time(patience.clamp(TIME_LIMIT, LONGEST_TIME_LIMIT));
        }
        batch.deleting_since = Some(clock::wall());
        Ok(expirer.expire(&batch.victims, false))
    }

    /// Rows have moved, or the way to find them has changed.
    fn start_over(&mut self, basis: (Micros, u32, u32), binding: &Binding) -> Reach {
        let (policy, mark) = (&binding.policy, self.progress.mark);
        let lifetime = policy.rule.span().filter(|_| policy.stamps()).map_or(0, |span| span.nominal());
        *self = Self::with(self.oid, self.root, Progress { basis, mark, oldest: NEVER, ..Progress::default() });
        self.progress.schedule.method =
            Method { indexed: basis.2 != 0, lifetime, bounded: lifetime > 0 && binding.reader.columns.len() == 1 };
        Reach::Full
    }

    fn begin_pass(&mut self, reach: Reach, table: &Table, binding: &Binding, budget: Budget) -> Result<Pass> {
        let (now, progress) = (settings::now(), &mut self.progress);
        let mut pass = if let Some(index) = binding.index() {
            let after = (reach == Reach::Due && progress.has_position).then_some(progress.position);
            let walk = Walk::begin(table, index, &binding.reader, after);
            let walk = walk
                .ok_or_else(|| Error::new(Code::LOCKED, "the table's expiry index is locked by another transaction"))?;
            let (cutoff, most) = if progress.in_pass {
                (progress.pass_cutoff, u64::MAX)
            } else {
                (now, budget.time as u64 * ENTRIES_PER_MICROSECOND)
            };
            Pass::by_index(reach, walk, cutoff, most)
        } else {
            Pass::by_sweep(reach, &mut self.ranges, table.blocks(), now)
        };
        if progress.in_pass {
            pass.skip_to(progress.pass_block, progress.schedule.next_expiry, &mut self.ranges);
        } else {
            progress.schedule.begin(reach, now);
            if reach == Reach::Full {
                progress.lost_retry_at = 0;
            }
            (progress.in_pass, progress.pass_is_full, progress.pass_cutoff) = (true, reach == Reach::Full, pass.cutoff);
        }
        Ok(pass)
    }

    fn search(
        &mut self,
        reach: Reach,
        table: &Table,
        reader: &BlockReader,
        binding: &Binding,
        most: usize,
        budget: Budget,
    ) -> Result<Vec<Victim>> {
        let mut pass = self.pass.take().map_or_else(|| self.begin_pass(reach, table, binding, budget), Ok)?;
        let (trouble, any_trouble) = (&self.trouble, !self.trouble.is_empty());
        let set_aside = |row: Tid| any_trouble && trouble.contains(row.0);
        let victims = pass.advance(
            reader,
            binding,
            &mut self.ranges,
            settings::now(),
            most,
            clock::wall() + budget.time,
            set_aside,
        );

        let progress = &mut self.progress;
        progress.oldest = victims.iter().map(|victim| victim.expiry).fold(progress.oldest, Micros::min);
        (progress.pass_block, progress.schedule.next_expiry) = (pass.next_block(), pass.next_expiry);
        if pass.is_finished() {
            progress.in_pass = false;
            if pass.position.is_some() || pass.reach == Reach::Full {
                (progress.has_position, progress.position) = (pass.position.is_some(), pass.position.unwrap_or(0));
            }
        } else {
            self.pass = Some(pass);
        }
        Ok(victims)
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
        stats::table::update(self.oid, |entry| entry.progress = *progress);

        // A lock that is gone by the second try is not worth a mention.
        let complaint = complaint.filter(|_| !batch.name.is_empty() || self.wait >= 200 * MILLISECOND);
        let mut news = false;
        stats::table::update(self.root, |entry| {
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

/// Those of `rows`, which are in order, that are still there and still expired.
fn find_again(reader: &BlockReader, binding: &Binding, rows: &[u64], now: Micros) -> Vec<Victim> {
    let mut victims = Vec::new();
    for group in rows.chunk_by(|&a, &b| Tid(a).block() == Tid(b).block()) {
        reader.visit(Tid(group[0]).block(), |row| {
            if group.binary_search(&row.tid().0).is_ok() {
                victims.extend(Victim::if_expired(binding, row, now));
            }
        });
    }
    victims
}
