//! `ttl._events`: what has happened to each policy, and how many rows have been deleted under it.
//!
//! Writers only add rows, each in the transaction that it is about, so they never wait for each other. A database's one
//! worker is alone in removing any.

use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashMap;

use super::Extension;
use crate::base::error::Error;
use crate::base::time::{Micros, ALWAYS, DAY, HOUR};
use crate::pg::datum::Null;
use crate::pg::store::{Keys, Step, Store, KEY, VALUE};
use crate::pg::tuple::Row;
use crate::pg::{clock, identity, session, syscat, xact, Oid};
use crate::shared::{caps, commit};

const AT: i16 = 3;
const ROWS: i16 = 4;
const ROLE: i16 = 5;
const DETAIL: i16 = 6;

/// The event of a count. An hour's has the time at which that hour began, and a transaction's any other.
const DELETED: &str = "deleted";

const KEPT_FOR: Micros = 90 * DAY;
const MOST_COUNTS: usize = 100_000;
const MOST_EVENTS: usize = 20_000;
/// How many transactions' counts are added up in one go.
pub const COMPACTED_AT_ONCE: i64 = 20_000;

pub struct Entry {
    pub table: Oid,
    pub event: String,
    pub at: Micros,
    pub deleted_rows: Option<i64>,
    pub role: Option<String>,
    pub detail: Option<String>,
}

/// Records an event, and logs it if the transaction commits.
pub fn record(extension: Extension, root: Oid, event: &str, detail: &str, deleted_rows: Option<u64>) {
    let role = (!session::is_background_worker()).then(identity::outer_role_name);
    let by = role.as_ref().map_or_else(String::new, |role| format!(" by role \"{role}\""));
    commit::log(Error::note(format!("pg_ttl: {event} on {}{by}: {detail}", syscat::quoted_name(root))));
    if let Some(store) = extension.history {
        store.insert(&[&root, &event, &clock::wall(), &deleted_rows, &role, &detail]);
        caps::get().history_rows.fetch_add(1, SeqCst);
    }
}

fn add_count(store: Store, root: Oid, at: Micros, rows: i64) {
    store.insert(&[&root, &DELETED, &at, &rows, &Null, &Null]);
}

/// Has the rows that this transaction deletes recorded as it commits.
pub fn count_at_commit() {
    struct Counting;

    impl xact::Listener for Counting {
        fn committing() {
            for (root, rows) in commit::deleted_rows() {
                let Some(store) = Extension::get().and_then(|extension| extension.history) else { return };
                xact::with_new_snapshot(|| add_count(store, root, clock::wall() | 1, rows as i64));
                caps::get().history_rows.fetch_add(1, SeqCst);
            }
        }
    }
    xact::listen::<Counting>();
}

struct Count {
    table: Oid,
    hour: Micros,
    is_of_hour: bool,
    rows: i64,
}

fn time_of(row: &Row) -> Micros {
    row.get(AT).unwrap_or(0)
}

fn count_in(row: &Row) -> Option<Count> {
    let (at, table) = (time_of(row), row.get(KEY)?);
    let hour = at - at.rem_euclid(HOUR);
    row.datum(DETAIL).is_none().then(|| Count { table, hour, is_of_hour: at == hour, rows: row.get(ROWS).unwrap_or(0) })
}

/// In order of time, with one count for each table and hour.
pub fn entries(extension: Extension, mut is_wanted: impl FnMut(Oid) -> bool) -> Vec<Entry> {
    let (mut entries, mut hours, mut wanted) = (Vec::new(), FxHashMap::<_, i64>::default(), FxHashMap::default());
    let mut visit = |row: &Row| {
        let table = row.get(KEY).unwrap_or(Oid::INVALID);
        match count_in(row) {
            _ if !*wanted.entry(table).or_insert_with(|| is_wanted(table)) => {}
            Some(count) => *hours.entry((table, count.hour)).or_default() += count.rows,
            None => entries.push(Entry {
                table,
                event: row.get(VALUE).unwrap_or_default(),
                at: time_of(row),
                deleted_rows: row.get(ROWS),
                role: row.get(ROLE),
                detail: row.get(DETAIL),
            }),
        }
        Step::Next
    };
    extension.history.inspect(|store| store.scan(Keys::All, &mut visit));
    entries.extend(hours.into_iter().map(|((table, at), rows)| Entry {
        table,
        event: DELETED.to_owned(),
        at,
        deleted_rows: Some(rows),
        role: None,
        detail: None,
    }));
    entries.sort_by_key(|entry| (entry.at, entry.table.to_u32()));
    entries
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compacted {
    Partly,
    Wholly,
    Empty,
}

/// Adds transactions' counts up by the hour, and removes what is past the bounds. The age is one only if `trusts_clock`.
pub fn compact(store: Store, trusts_clock: bool) -> Compacted {
    let mut taken = 0;
    add_up(store, |count| {
        taken += i64::from(!count.is_of_hour);
        match count.is_of_hour {
            _ if taken > COMPACTED_AT_ONCE => Step::Stop,
            true => Step::Next,
            false => Step::Remove,
        }
    });
    if taken > COMPACTED_AT_ONCE {
        return Compacted::Partly;
    }

    let (mut hours, mut events) = (FxHashMap::<_, u32>::default(), Vec::new());
    store.scan(Keys::All, |row| {
        match count_in(row) {
            Some(count) => *hours.entry((count.table, count.hour)).or_default() += u32::from(count.is_of_hour),
            None => events.push(time_of(row)),
        }
        Step::Next
    });
    if hours.is_empty() && events.is_empty() {
        return Compacted::Empty;
    }
    if hours.values().any(|&rows| rows > 1) {
        let is_split = |count: &Count| hours.get(&(count.table, count.hour)).is_some_and(|&rows| rows > 1);
        add_up(store, |count| if is_split(count) { Step::Remove } else { Step::Next });
    }

    let too_old = if trusts_clock { clock::wall() - KEPT_FOR } else { ALWAYS };
    let last_to_go = |mut times: Vec<Micros>, most: usize| {
        times.sort_unstable();
        let surplus = times.len().saturating_sub(most).max(times.partition_point(|&at| at < too_old));
        times[..surplus].last().copied()
    };
    let (count_limit, event_limit) =
        (last_to_go(hours.keys().map(|&(_, hour)| hour).collect(), MOST_COUNTS), last_to_go(events, MOST_EVENTS));
    if count_limit.or(event_limit).is_some() {
        store.scan(Keys::All, |row| {
            let limit = if count_in(row).is_some() { count_limit } else { event_limit };
            if Some(time_of(row)) <= limit {
                Step::Remove
            } else {
                Step::Next
            }
        });
    }
    Compacted::Wholly
}

/// Replaces the counts that `choose` removes by one for each table and hour.
fn add_up(store: Store, mut choose: impl FnMut(&Count) -> Step) {
    let mut sums = FxHashMap::<_, i64>::default();
    store.scan(Keys::All, |row| {
        let Some(count) = count_in(row) else { return Step::Next };
        let step = choose(&count);
        if matches!(step, Step::Remove) {
            *sums.entry((count.table, count.hour)).or_default() += count.rows;
        }
        step
    });
    sums.into_iter().for_each(|((table, hour), rows)| add_count(store, table, hour, rows));
}
