//! `drop_partitions`: removes a partition whose whole range has expired in one step.

use std::rc::Rc;

use crate::base::error::{Error, Result};
use crate::base::time::{Micros, DAY, MINUTE, NEVER, SECOND};
use crate::catalog::{family, history, triggers, Binding};
use crate::domain::histogram::Histogram;
use crate::domain::rule::has_expired;
use crate::engine::find::partition;
use crate::expire::survey::{self, SAMPLE_BLOCKS};
use crate::expire::{self, Judge};
use crate::holds::watch;
use crate::pg::heap::BlockReader;
use crate::pg::lock::{self, Mode};
use crate::pg::syscat::{self, Class, Trigger};
use crate::pg::table::Table;
use crate::pg::{clock, compat, guc, identity, objects, session, sql, xact, Oid};
use crate::shared::commit;
use crate::shared::table::{self, Counters, Dropping};

pub struct Outcome {
    pub is_dropped: bool,
    /// Until then its rows go one by one.
    pub again_at: Micros,
    pub failure: Option<Error>,
}

fn not_before(again_at: Micros) -> Outcome {
    Outcome { is_dropped: false, again_at, failure: None }
}

/// Drops the leaf, or the highest of its ancestors whose range has expired.
pub fn try_drop(leaf: &Binding, now: Micros) -> Outcome {
    // Users queue behind each request for the lock, so the wait after a failure is for all of a policy's partitions.
    let Dropping { not_before: free_at, wait } = table::get(leaf.root).dropping;
    let attempt = xact::attempt(|| {
        let (partition, expiry) = next_to_go(leaf, now)?;
        if expiry > now {
            return Ok(not_before(expiry));
        }
        if free_at > clock::steady() {
            return Ok(not_before(clock::wall_at(free_at)));
        }
        if let Some(until) = protected_until(partition, now)? {
            return Ok(not_before(until));
        }
        if is_observed(leaf, partition) {
            return Ok(not_before(now + MINUTE));
        }
        let delays = estimate_delays(partition, now)?;
        // Dropping a partition needs its parent alone for a moment, which a busy table never offers without a short
        // wait in the queue.
        guc::with(&[(c"lock_timeout", "20ms")], || {
            syscat::parents(partition).into_iter().for_each(|parent| lock::table(parent, Mode::AccessExclusive));
            family::locked_members(partition, Mode::AccessExclusive)
        });
        let Some(leaf) = Binding::of(leaf.table)?.filter(|current| current.root == leaf.root) else {
            return Ok(not_before(now + SECOND));
        };
        if next_to_go(&leaf, now)? != (partition, expiry)
            || protected_until(partition, now)?.is_some()
            || is_observed(&leaf, partition)
        {
            return Ok(not_before(now + SECOND));
        }
        remove(&leaf, partition, delays).map(|()| Outcome { is_dropped: true, ..not_before(NEVER) })
    });
    attempt.unwrap_or_else(|failure| {
        if !failure.code.ends_the_transaction() {
            let message = format!("the partition cannot be dropped, so its rows go one by one: {}", failure.message);
            return Outcome { failure: Some(Error { message, ..failure }), ..not_before(now + DAY) };
        }
        let wait = if clock::steady() - free_at > wait { SECOND } else { (wait * 2).min(MINUTE / 2) };
        table::update(leaf.root, |entry| entry.dropping = Dropping { not_before: clock::steady() + wait, wait });
        not_before(now + wait)
    })
}

/// The highest expired partition that holds the leaf, or else the one that expires first, with when it is due.
fn next_to_go(leaf: &Binding, now: Micros) -> Result<(Oid, Micros)> {
    let mut best = (leaf.table, NEVER);
    let mut table = leaf.table;
    while table != leaf.root && !leaf.policy.stamps() && Class::of(table).is_some_and(|class| class.is_partition) {
        let expiry = Binding::of(table)?.map_or(NEVER, |binding| partition::expiry_of_range(table, &binding.rule));
        let expiry = expiry.saturating_add(leaf.policy.options.grace());
        if has_expired(expiry, now) || expiry < best.1 {
            best = (table, expiry);
        }
        let Some(parent) = syscat::parents(table).pop() else { break };
        table = parent;
    }
    Ok(best)
}

/// None if no hold protects a row of the partition.
fn protected_until(partition: Oid, now: Micros) -> Result<Option<Micros>> {
    let until = |member: &Rc<Binding>| {
        let protection = watch::protection_of(member);
        let has_ancient_rows = survey::earliest_expiry(member).is_none_or(|first| protection.covers_expiry(first.time));
        protection.covered_until().max(has_ancient_rows.then_some(now + MINUTE))
    };
    Ok(Binding::leaves(&family::members(partition))?.iter().filter_map(until).max())
}

/// Whether anything needs the partition, or needs to see its rows go one by one.
fn is_observed(leaf: &Binding, partition: Oid) -> bool {
    let members = family::members(partition);
    let triggered = members
        .iter()
        .chain([&leaf.root])
        .flat_map(|&table| Trigger::of_table(table))
        .any(|trigger| trigger.on_delete());
    let decoded = || {
        let mut query =
            "SELECT 1 FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput'"
                .to_owned();
        // A standby's own slots cannot be seen from here.
        if compat::STANDBYS_CAN_DECODE && session::writes_logical_wal() {
            query += " OR slot_type = 'physical' UNION ALL SELECT 1 FROM pg_stat_replication WHERE pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE active)";
        }
        !sql::run(&query).is_empty()
    };
    let published =
        members.iter().any(|&table| Table::open(table, Mode::AccessShare, Table::is_published) == Some(true));
    let leaving = members.iter().any(|&member| family::is_leaving(member, leaf.root));
    let needed = members.iter().any(|&member| syscat::is_depended_on(member));
    leaving || needed || triggered || published || leaf.policy.options.archive_table.is_some() || decoded()
}

/// Reading every row would undo the gain, so a large partition is sampled. That is done before anyone has to wait.
fn estimate_delays(partition: Oid, now: Micros) -> Result<Histogram> {
    let mut delays = Histogram::default();
    for member in Binding::leaves(&family::members(partition))? {
        let (judge, mut sampled) = (Judge::new(&member, now), Histogram::default());
        let record = |row: &_| sampled.record(now.saturating_sub(judge.due(row)).max(0), 1);
        let sample =
            |table: &Table| xact::with_latest_snapshot(|| BlockReader::new(table).sample(SAMPLE_BLOCKS, record));
        let weight = Table::open(member.table, Mode::AccessShare, sample);
        delays.merge(&sampled.scaled(weight.unwrap_or(0.0)));
    }
    Ok(delays)
}

fn remove(leaf: &Binding, partition: Oid, delays: Histogram) -> Result<()> {
    let (started, wal) = (clock::steady(), session::wal_written());
    let mut counters = Counters { dropped_partitions: 1, delays, ..Counters::default() };
    let (owner, name) = (expire::acting_owner(leaf)?, syscat::quoted_name(partition));
    triggers::as_our_ddl(|| identity::for_own_sql(owner, || objects::drop_relation(partition)));
    counters.last_run = clock::wall();
    counters.busy_time = clock::steady() - started;
    counters.wal_bytes = session::wal_written() - wal;
    expire::record(leaf, &counters);
    history::record(leaf.extension, leaf.root, "partition_dropped", &name, Some(counters.delays.total()));
    commit::announce_roster();
    Ok(())
}
