//! The transaction of one step: finds rows, and deletes a group of them.

use super::state::{Leaf, Leg};
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Micros, MILLISECOND, SECOND};
use crate::catalog::{family, status, Binding};
use crate::domain::course::{Course, Lane, Method, Now};
use crate::domain::pacing::Budget;
use crate::engine::expiry::delete::{self, Fate};
use crate::engine::now;
use crate::expire::{self, Expirer, Group, Judge, Lineup, Mandate, References};
use crate::holds::watch;
use crate::pg::heap::BlockReader;
use crate::pg::lock::{self, Mode};
use crate::pg::table::Table;
use crate::pg::{clock, guc, process, session, syscat, xact};
use crate::reaper::{find, partitions};
use crate::shared::table::Basis;
use crate::shared::wakeup::Wakeup;

/// A batch that runs user code is cancelled after this long, unless it is one that cannot be made smaller.
const TIME_LIMIT: Micros = SECOND;
const TIME_FOR_EACH_ROW: Micros = 200;
/// Index entries to walk for each microsecond of a batch's time: a walk is the longer, but happens once in a leg.
const ENTRIES_PER_MICROSECOND: u64 = 320;
const INFLOW_SAMPLE_BLOCKS: u32 = 32;

/// How far a step's transaction has got, which is still known if it fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Locking,
    Finding,
    /// What fails here would fail for every row.
    Preparing,
    Deleting {
        since: Micros,
        limit: Micros,
    },
}

pub struct Batch {
    pub lane: Lane,
    pub stage: Stage,
    /// Empty until the table is locked.
    pub name: String,
    pub reading: Micros,
    /// Along foreign keys.
    pub searching: Micros,
    /// When all was done but the commit, whose wait is no row's cost.
    pub done_at: Option<Micros>,
    pub group: Group,
    pub runs_user_code: bool,
    /// What has gone wrong without failing the step.
    pub complaint: Option<Error>,
}

pub fn now() -> Now {
    Now { wall: clock::wall(), steady: clock::steady() }
}

impl Leaf {
    pub(super) fn work(&mut self, budget: Budget, batch: &mut Batch) -> Result<Vec<Fate>> {
        if !status::lock_for_use(self.root, false) || !lock::try_table(self.oid, Mode::RowExclusive) {
            return Err(Error::new(Code::LOCKED, "the table or its policy is locked by another transaction"));
        }
        let binding =
            Binding::of(self.oid)?.filter(|binding| binding.root == self.root && self.is_still_active(binding));
        let (Some(binding), Some(file)) = (binding, Table::open(self.oid, Mode::RowExclusive, Table::file)) else {
            self.progress.course.rest_until(clock::steady() + SECOND);
            Wakeup::Roster(session::database()).fire();
            return Ok(Vec::new());
        };
        batch.name = syscat::quoted_name(self.oid);
        process::report_activity(Some(&format!("pg_ttl: deleting expired rows from {}", batch.name)));

        let basis = Basis { file, index: binding.index().map_or(0, |index| index.oid.into()), ..self.progress.basis };
        if basis != self.progress.basis {
            self.start_over(basis, &binding);
            batch.lane = Lane::Due;
        }
        // A pass is for the rows that were due when it began, so this may be no earlier.
        let (now, course) = (clock::wall(), &mut self.progress.course);
        if binding.policy.options.drop_partitions() && course.drop_at <= now {
            let outcome = partitions::try_drop(&binding, now);
            (course.drop_at, batch.complaint) = (outcome.again_at, outcome.failure);
            course.rest_until(if outcome.is_dropped { clock::steady() + SECOND } else { 0 });
            return Ok(Vec::new());
        }

        let judge = Judge::new(&binding, now);
        let fates = Table::open(self.oid, Mode::RowExclusive, |table| {
            self.find(table, &judge, budget, batch)?;
            self.delete(table, &judge, batch)
        });
        if let Some(protection) = judge.protection_if_used() {
            watch::note_judged(&binding, protection);
            if protection.is_provisional() {
                self.progress.course.note_release(now + SECOND);
                Wakeup::Roster(session::database()).fire();
            }
        }
        fates.expect("the table is locked")
    }

    /// The roster has seen this revision active, and any change of the policy since has made another. A pglogical
    /// subscription and DETACH CONCURRENTLY make none.
    fn is_still_active(&self, binding: &Binding) -> bool {
        let status = status::load(binding.extension, self.root);
        status.revision == self.progress.basis.revision
            && status.paused.is_none()
            && !family::is_leaving(self.oid, self.root)
    }

    /// Rows have moved, or the way to find them has changed.
    fn start_over(&mut self, basis: Basis, binding: &Binding) {
        let policy = &binding.policy;
        let lifetime = policy.rule.span().filter(|_| policy.stamps()).map_or(0, |span| span.nominal());
        let bounded = lifetime > 0 && binding.rule.columns().lifetime.is_none();
        self.progress.basis = basis;
        self.progress.course = Course::new(Method { indexed: basis.index != 0, lifetime, bounded });
        self.progress.course.begin(Lane::Due, now(), session::next_full_transaction_id());
        (0..self.legs.len()).for_each(|lane| self.drop_leg(lane));
    }

    /// Sets the batch's group, which may be empty.
    fn find(&mut self, table: &Table, judge: &Judge, budget: Budget, batch: &mut Batch) -> Result<()> {
        let (binding, lane, next_writer) = (judge.binding, batch.lane, session::next_full_transaction_id());
        if budget.is_contended {
            self.measure_inflow(table, judge, lane, next_writer);
        }
        let (course, mandate) = (&self.progress.course, Mandate::new(binding, judge.now(), false));
        let is_plain = !table.has_row_delete_triggers()
            && binding.policy.options.archive_table.is_none()
            && budget.wal_bytes.is_infinite();
        let fit = course.row_cost.batch(budget.time, budget.wal_bytes, if is_plain { 64 } else { 1 }).min(budget.rows);
        let (wanted, most) = course.sizes(lane, fit);
        let references =
            if table.has_row_delete_triggers() { References::to(binding, false)? } else { References::default() };

        let started = clock::steady();
        batch.stage = Stage::Finding;
        let leg = match &mut self.legs[lane.number()] {
            Some(leg) => leg,
            none => {
                // The rest that follows a walk over dead entries would keep due rows waiting.
                let thrift = if budget.is_contended && lane != Lane::Due { 10 } else { 1 };
                let (grace, entries) =
                    (binding.policy.options.grace(), budget.time as u64 * ENTRIES_PER_MICROSECOND / thrift);
                let scan = find::choose((course, lane), (table, binding), &mut self.ranges, grace, entries)
                    .ok_or_else(|| Error::new(Code::LOCKED, "the expiry index is locked by another transaction"))?;
                none.insert(Box::new(Leg {
                    scan,
                    lineup: None,
                    rewritten: Default::default(),
                    pinned: Default::default(),
                }))
            }
        };
        if let Some(lineup) = &mut leg.lineup {
            batch.group = lineup.next_group(most);
            if !batch.group.is_still_expired(&mandate)? {
                batch.group = Group::default();
                self.drop_leg(lane.number());
            }
            return Ok(());
        }
        let deadline = clock::steady() + budget.time;
        let is_all = course.blocked_rows() == 0;
        let found = find::read(
            (&mut leg.scan, &mut self.ranges),
            &mut BlockReader::new(table),
            wanted,
            || clock::steady() >= deadline,
            |row| judge.may_delete(row),
            |row| is_all || course.is_for(lane, find::spot(row, next_writer)),
        );
        batch.reading = clock::steady() - started;
        batch.group =
            leg.lineup.insert(Lineup::of(binding, found, &references, &mandate, &leg.pinned)).next_group(most);
        batch.searching = clock::steady() - started - batch.reading;
        Ok(())
    }

    fn measure_inflow(&mut self, table: &Table, judge: &Judge, lane: Lane, next_writer: u64) {
        let (now, mut rows) = (now(), 0u32);
        let Some((window, is_new)) = self.progress.course.inflow_window(lane, now) else { return };
        let count =
            |row: &_| rows += u32::from(judge.may_delete(row).is_ok_and(|row| is_new(find::spot(&row, next_writer))));
        let weight = BlockReader::new(table).sample_from(INFLOW_SAMPLE_BLOCKS, now.steady as u32, count);
        self.progress.course.inflow.observe_sample(weight * f64::from(rows), window, now.steady);
    }

    fn delete(&mut self, table: &Table, judge: &Judge, batch: &mut Batch) -> Result<Vec<Fate>> {
        let (binding, victims) = (judge.binding, &batch.group.victims);
        let (Some(leg), false) = (&mut self.legs[batch.lane.number()], victims.is_empty()) else {
            return Ok(Vec::new());
        };
        batch.stage = Stage::Preparing;
        binding.check_stamps()?;
        batch.runs_user_code = Expirer::prepare(table, binding)?.runs_user_code();
        let limit = match &leg.lineup {
            Some(lineup) if batch.runs_user_code && lineup.queue.is_group_indivisible() => {
                self.progress.course.patience(batch.lane) + victims.len() as Micros * TIME_FOR_EACH_ROW
            }
            _ => TIME_LIMIT,
        };
        batch.stage = Stage::Deleting { since: clock::steady(), limit };
        if batch.runs_user_code {
            xact::defer_nothing();
            xact::limit_time(limit);
        }
        let mut fates = expire::unasked(|| expire::together(victims, false))?;

        let after = Judge::new(binding, now::wall());
        for (victim, fate) in victims.iter().zip(&mut fates).filter(|row| *row.1 == Fate::Spared) {
            if victim.version().table() == self.oid {
                match delete::with_latest(table, victim.version(), |row| after.may_delete(row).ok()).flatten() {
                    Some(row) => drop(
                        leg.rewritten.insert(victim.tid().0, find::spot(&row, session::next_full_transaction_id())),
                    ),
                    None => *fate = Fate::Updated,
                }
            }
        }
        batch.done_at = Some(clock::steady());
        // Those who NOTIFY commit one at a time, and this one has as good a right to wait as any.
        guc::set_for_transaction(c"lock_timeout", &(10 * SECOND / MILLISECOND).to_string());
        Ok(fates)
    }
}
