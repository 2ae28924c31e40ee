//! The transaction of one step: finds rows, and deletes them.

use super::state::Leaf;
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::catalog::{family, status, Binding};
use crate::domain::pacing::Budget;
use crate::domain::schedule::{Method, PassKind};
use crate::engine::expiry::delete::Fate;
use crate::engine::find::btree::Walk;
use crate::engine::now;
use crate::expire::{Expirer, Judge, Victim};
use crate::holds::watch;
use crate::pg::heap::BlockReader;
use crate::pg::lock::{self, Mode};
use crate::pg::table::Table;
use crate::pg::tuple::Tid;
use crate::pg::{clock, process, session, syscat, xact};
use crate::reaper::partitions::{self, Dropping};
use crate::reaper::pass::Pass;
use crate::shared::table::{Basis, Progress};
use crate::shared::wakeup::Wakeup;

/// A batch that runs user code is cancelled after this long. A row that is too slow alone gets more at each try.
const TIME_LIMIT: Micros = SECOND;
const LONGEST_TIME_LIMIT: Micros = MINUTE;
/// Index entries to walk for each microsecond of a batch's time: a walk is the longer, but happens once in a pass.
const ENTRIES_PER_MICROSECOND: u64 = 320;

/// What a step's transaction has got to, which is still known if it fails.
#[derive(Default)]
pub struct Batch {
    pub name: String,
    /// The set-aside rows that it tried again.
    pub retried: Option<Vec<u64>>,
    pub victims: Vec<Victim>,
    /// When deleting began. A failure before that is not any row's fault.
    pub deleting_since: Option<Micros>,
    pub runs_user_code: bool,
}

impl Leaf {
    /// With no `kind`, retries rows that were set aside.
    pub(super) fn work(&mut self, kind: Option<PassKind>, budget: Budget, batch: &mut Batch) -> Result<Vec<Fate>> {
        let locked = || Error::new(Code::LOCKED, "the table or its policy is locked by another transaction");
        if !status::lock_for_use(self.root, false) || !lock::try_table(self.oid, Mode::RowExclusive) {
            return Err(locked());
        }
        let file = Table::open(self.oid, Mode::RowExclusive, Table::file).ok_or_else(locked)?;
        let binding = Binding::of(self.oid)?.filter(|binding| binding.root == self.root);

        let Some(binding) = binding.filter(|binding| self.is_still_active(binding)) else {
            self.not_before = clock::wall() + 50 * MILLISECOND;
            Wakeup::Roster(session::database()).fire();
            return Ok(Vec::new());
        };
        batch.name = syscat::quoted_name(self.oid);
        process::report_activity(Some(&format!("pg_ttl: deleting expired rows from {}", batch.name)));

        let basis = Basis { file, index: binding.index().map_or(0, |index| index.oid.into()), ..self.progress.basis };
        let kind = if basis == self.progress.basis { kind } else { Some(self.start_over(basis, &binding)) };
        let now = now::statement();
        if binding.policy.options.drop_partitions() && self.drop_at <= now {
            let outcome = partitions::try_drop(&binding, now);
            self.drop_at = if let Dropping::NotBefore(at) = outcome { at } else { NEVER };
            self.not_before = if let Dropping::Done = outcome { now + SECOND } else { 0 };
            return Ok(Vec::new());
        }

        let judge = Judge::new(&binding, now);
        let fates =
            Table::open(self.oid, Mode::RowExclusive, |table| self.find_and_delete(kind, table, &judge, budget, batch));
        if let Some(protection) = judge.protection_if_used() {
            watch::note_judged(&binding, protection);
            if protection.is_provisional() {
                self.progress.schedule.note_release(now + SECOND);
                Wakeup::Roster(session::database()).fire();
            }
        }
        fates.ok_or_else(locked)?
    }

    /// The roster has seen this revision active, and any change of the policy since has made another. A pglogical
    /// subscription and DETACH CONCURRENTLY make none.
    fn is_still_active(&self, binding: &Binding) -> bool {
        let status = status::load(binding.extension, self.root);
        status.revision == self.progress.basis.revision
            && status.paused.is_none()
            && !family::is_leaving(self.oid, self.root)
    }

    fn find_and_delete(
        &mut self,
        kind: Option<PassKind>,
        table: &Table,
        judge: &Judge,
        budget: Budget,
        batch: &mut Batch,
    ) -> Result<Vec<Fate>> {
        let binding = judge.binding;
        let plain = !table.has_row_delete_triggers()
            && binding.policy.options.archive_table.is_none()
            && budget.wal_bytes.is_infinite();
        let most = self.cost.batch(budget.time, budget.wal_bytes, if plain { 64 } else { 1 }).min(budget.rows);
        batch.victims = match kind {
            Some(kind) => self.search(kind, table, judge, most, budget)?,
            None => find_again(table, judge, batch.retried.insert(self.retries.next_group(most, now::statement()))),
        };
        if batch.victims.is_empty() {
            return Ok(Vec::new());
        }

        binding.check_stamps()?;
        let expirer = Expirer::prepare(table, binding)?;
        batch.runs_user_code = expirer.runs_user_code();
        if batch.runs_user_code {
            let patience = if batch.victims.len() == 1 { self.retries.patience() * 2 } else { 0 };
            xact::defer_nothing();
            xact::limit_time(patience.clamp(TIME_LIMIT, LONGEST_TIME_LIMIT));
        }
        batch.deleting_since = Some(clock::wall());
        Ok(expirer.expire(&batch.victims))
    }

    /// Rows have moved, or the way to find them has changed.
    fn start_over(&mut self, basis: Basis, binding: &Binding) -> PassKind {
        let (policy, mark) = (&binding.policy, self.progress.mark);
        let lifetime = policy.rule.span().filter(|_| policy.stamps()).map_or(0, |span| span.nominal());
        *self = Self::with(self.oid, self.root, Progress { basis, mark, oldest: NEVER, ..Progress::default() });
        self.progress.schedule.method = Method {
            indexed: basis.index != 0,
            lifetime,
            bounded: lifetime > 0 && binding.rule.columns().lifetime.is_none(),
        };
        PassKind::Full
    }

    fn begin_pass(&mut self, kind: PassKind, table: &Table, judge: &Judge, budget: Budget) -> Result<Pass> {
        let (now, binding, progress) = (now::statement(), judge.binding, &mut self.progress);
        let mut pass = if let Some(index) = binding.index() {
            let after = (kind == PassKind::Due && progress.has_position).then_some(progress.position);
            let (cutoff, most) = if progress.in_pass {
                (progress.pass_cutoff, u64::MAX)
            } else {
                (judge.cutoff(), budget.time as u64 * ENTRIES_PER_MICROSECOND)
            };
            let mut pass =
                Walk::with(table, index, &binding.rule, after, |walk| Pass::by_index(kind, walk, cutoff, most))
                    .ok_or_else(|| {
                        Error::new(Code::LOCKED, "the table's expiry index is locked by another transaction")
                    })?;
            pass.next_expiry = judge.after_grace(pass.next_expiry);
            pass
        } else {
            Pass::by_sweep(kind, &mut self.ranges, table.blocks(), now)
        };
        if progress.in_pass {
            pass.skip_to(progress.pass_block, progress.schedule.next_expiry, &mut self.ranges);
        } else {
            progress.schedule.begin(kind, now);
            if kind == PassKind::Full {
                progress.lost_retry_at = 0;
            }
            progress.in_pass = true;
            progress.pass_is_full = kind == PassKind::Full;
            progress.pass_cutoff = pass.cutoff;
        }
        Ok(pass)
    }

    fn search(
        &mut self,
        kind: PassKind,
        table: &Table,
        judge: &Judge,
        most: usize,
        budget: Budget,
    ) -> Result<Vec<Victim>> {
        let mut pass = self.pass.take().map_or_else(|| self.begin_pass(kind, table, judge, budget), Ok)?;
        let (retries, any_retries) = (&self.retries, !self.retries.is_empty());
        let set_aside = |row: Tid| any_retries && retries.contains(row.0);
        let victims = pass.advance(
            &mut BlockReader::new(table),
            |row| judge.may_delete(row),
            &mut self.ranges,
            most,
            clock::wall() + budget.time,
            set_aside,
        );

        let progress = &mut self.progress;
        progress.oldest = victims.iter().map(Victim::due).fold(progress.oldest, Micros::min);
        (progress.pass_block, progress.schedule.next_expiry) = (pass.next_block(), pass.next_expiry);
        progress.schedule.note_release(pass.next_release);
        if pass.is_finished() {
            progress.in_pass = false;
            if pass.position.is_some() || pass.kind == PassKind::Full {
                (progress.has_position, progress.position) = (pass.position.is_some(), pass.position.unwrap_or(0));
            }
        } else {
            self.pass = Some(pass);
        }
        Ok(victims)
    }
}

/// Those of `rows`, which are in order, that are still there and still expired.
fn find_again(table: &Table, judge: &Judge, rows: &[u64]) -> Vec<Victim> {
    let (mut reader, mut victims) = (BlockReader::new(table), Vec::new());
    for group in rows.chunk_by(|&a, &b| Tid(a).block() == Tid(b).block()) {
        reader.visit(Tid(group[0]).block(), |row| {
            if group.binary_search(&row.tid().0).is_ok() {
                victims.extend(judge.may_delete(row));
            }
        });
    }
    victims
}
