//! A builder: indexes and counts the existing rows of large tables for their new policies.
//!
//! Its queue is the unfinished operations in the policies' statuses, so the work survives a restart. It holds no
//! policy's lock while it works, and at the end keeps its result only if the operation is still wanted.

use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::{Code, Error, Result};
use crate::base::time::MILLISECOND;
use crate::catalog::{family, index, status, Binding, Extension};
use crate::domain::status::{Action, Operation, RuleHold};
use crate::engine::now;
use crate::expire::survey;
use crate::holds;
use crate::pg::error::{self, OrRaise};
use crate::pg::process::{self, process_main};
use crate::pg::table::Table;
use crate::pg::{clock, lock, sql, syscat, xact, Oid};
use crate::shared;
use crate::shared::slot::{Activity, Role, Slot};

/// Blocks counted in one transaction.
const STRIDE: u32 = 4096;
/// How often a job starts again for the sake of VACUUM or ANALYZE. More, and frequent ones could keep it from ending.
const POLITE_TRIES: u32 = 3;

struct Job {
    extension: Extension,
    root: Oid,
    operation: Operation,
    hold: Option<RuleHold>,
}

fn builder(slot: usize) {
    // Of those in a deadlock, the first to look for one is the one to fail.
    let slot = super::enter(slot, &[(c"deadlock_timeout", "1ms")]).or_raise();
    let mut tries = 0;
    while !slot.leave.load(SeqCst) {
        process::handle_signals();
        slot.interrupted.store(false, SeqCst);
        slot.insists.store(tries >= POLITE_TRIES, SeqCst);
        let done = xact::run(|| Ok(Job::next(slot.role()))).and_then(|job| job.map(|job| job.run(slot)).transpose());
        match done {
            Ok(None) => break,
            Ok(Some(())) => tries = 0,
            Err(failure) => {
                if !gave_way(slot, &failure) {
                    shared::table::complain(Oid::INVALID, "set up a policy", &failure);
                }
                tries += 1;
                slot.report(Activity::Sleeping, None);
                process::sleep(500 * MILLISECOND);
            }
        }
    }
    slot.mark.store(1, SeqCst);
}

fn gave_way(slot: &Slot, failure: &Error) -> bool {
    failure.code == Code::DEADLOCK || slot.interrupted.load(SeqCst)
}

process_main!(builder);

impl Job {
    /// The one that has waited longest.
    fn next(role: Role) -> Option<Self> {
        let extension = Extension::get()?;
        let jobs = status::all(extension).filter(|(_, status)| status.failure.is_none());
        let jobs = jobs.filter_map(|(root, status)| {
            Some(Self { extension, root, operation: status.next_operation()?.clone(), hold: status.hold })
        });
        jobs.filter(|job| Role::Builder(job.operation.action) == role).min_by_key(|job| job.operation.id)
    }

    /// Fails if it has to be tried again.
    fn run(&self, slot: &Slot) -> Result<()> {
        let outcome = match self.operation.action {
            Action::Index => self.build(slot).map(|rows| (rows, 0)),
            Action::Count => self.count(slot),
        };
        match outcome {
            Err(failure) if gave_way(slot, &failure) => Err(failure),
            outcome => self.finish(outcome),
        }
    }

    fn tables(&self) -> Result<Vec<Oid>> {
        xact::run(|| Ok(Binding::leaves(&family::members(self.root))?.iter().map(|leaf| leaf.table).collect()))
    }

    /// Runs `work` on a table that is still under the policy.
    fn with_leaf<T>(&self, table: Oid, work: impl FnOnce(Option<&Binding>) -> T) -> Result<T> {
        xact::bare(|| {
            // A rewrite that ends during the wait leaves no row that an earlier snapshot would see.
            lock::table(table, lock::Mode::AccessShare);
            xact::with_new_snapshot(|| Ok(work(Binding::of(table)?.as_deref().filter(|leaf| leaf.root == self.root))))
        })
    }

    fn set_progress(&self, rows: u64) {
        shared::table::update(self.root, |entry| entry.rows_counted = rows);
    }

    /// Returns the rows indexed.
    fn build(&self, slot: &Slot) -> Result<u64> {
        slot.report(Activity::Indexing, Some(self.root));
        let mut rows = 0;
        for table in self.tables()? {
            self.set_progress(rows);
            self.drop_surplus(table)?;
            if let Some(definition) =
                self.with_leaf(table, |leaf| leaf.filter(|leaf| index::is_missing(leaf)).map(index::definition))?
            {
                let built = index::as_ours(self.extension, || {
                    sql::run_top_level(&format!("CREATE INDEX CONCURRENTLY {definition}"))
                });
                // A build that failed leaves an invalid index, and one that the policy has outgrown a useless one.
                if !slot.interrupted.load(SeqCst) {
                    self.drop_surplus(table)?;
                }
                built?;
                rows += xact::run(|| Ok(syscat::Class::of(table).map_or(0, |class| class.estimated_rows as u64)))?;
            }
        }
        Ok(rows)
    }

    fn drop_surplus(&self, table: Oid) -> Result<()> {
        let surplus = |_: Option<&Binding>| {
            Ok(index::surplus(self.extension, table, Binding::of(table)?.as_deref())
                .into_iter()
                .map(syscat::quoted_name)
                .collect())
        };
        let names: Vec<String> = self.with_leaf(table, surplus)??;
        names.iter().try_for_each(|name| sql::run_top_level(&format!("DROP INDEX CONCURRENTLY IF EXISTS {name}")))
    }

    /// Returns the rows read, and how many of them are at stake.
    fn count(&self, slot: &Slot) -> Result<(u64, u64)> {
        let Some(hold) = &self.hold else { return Ok((0, 0)) };
        let (mut rows, mut at_stake) = (0, 0);
        for table in self.tables()? {
            let (before, mut file, mut start) = ((rows, at_stake), None, 0u32);
            loop {
                slot.report(Activity::Counting, Some(self.root));
                self.set_progress(rows);
                let count = |leaf: &Binding| {
                    // A rewrite moves rows to blocks that have been counted.
                    let current = Table::open(table, lock::Mode::AccessShare, Table::file);
                    if std::mem::replace(&mut file, current) != current {
                        ((rows, at_stake), start) = (before, 0);
                    }
                    let is_at_stake = survey::at_stake(leaf, hold, now::statement());
                    survey::scan(leaf, start..start.saturating_add(STRIDE), |row| {
                        (rows, at_stake) = (rows + 1, at_stake + u64::from(is_at_stake(row)))
                    })
                };
                if !self.with_leaf(table, |leaf| leaf.is_some_and(count))? {
                    break;
                }
                start += STRIDE;
            }
        }
        Ok((rows, at_stake))
    }

    fn finish(&self, outcome: Result<(u64, u64)>) -> Result<()> {
        self.set_progress(0);
        xact::run(|| {
            status::lock_for_change(self.root);
            if status::load(self.extension, self.root).next_operation() != Some(&self.operation) {
                return Ok(());
            }
            if let Err(failure) = &outcome {
                let table = syscat::quoted_name(self.root);
                error::log(Error::note(format!("pg_ttl could not set up the policy of {table}: {}", failure.message)));
            }
            status::update(self.extension, self.root, |status| {
                if let (Action::Count, Ok((_, at_stake))) = (self.operation.action, &outcome) {
                    status.counted(*at_stake, clock::wall());
                    holds::store::adopt(self.extension, self.root, status);
                }
                status.finish(
                    self.operation.id,
                    outcome.map(|counts| counts.0).map_err(|failure| failure.message),
                    clock::wall(),
                );
            });
            Ok(())
        })
    }
}
