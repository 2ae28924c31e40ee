//! A table with its partitions and inheritance children, at all levels.

use rustc_hash::FxHashSet;

use crate::base::error::{Code, Error, Result};
use crate::base::time::MILLISECOND;
use crate::pg::lock::{self, Mode};
use crate::pg::syscat::{self, Class};

use crate::pg::{clock, error, guc, objects, process, session, xact, Oid};

/// Parents come before their children, and `each` sees a table before its children are listed.
fn walk(top: Oid, mut each: impl FnMut(Oid)) -> Vec<Oid> {
    let (mut members, mut seen, mut next) = (vec![top], FxHashSet::default(), 0);
    while let Some(&member) = members.get(next) {
        each(member);
        members.extend(syscat::children(member).into_iter().filter(|&child| seen.insert(child)));
        next += 1;
    }
    members.retain(|&member| Class::of(member).is_some());
    members
}

pub fn members(top: Oid) -> Vec<Oid> {
    walk(top, |_| {})
}

/// The same without the partitions that are being detached. Their rows are no longer the reaper's.
pub fn attached_members(top: Oid) -> Vec<Oid> {
    let mut members = members(top);
    let leaving = members.iter().filter(|&&member| member != top && syscat::is_detaching(member));
    let leaving: FxHashSet<Oid> = leaving.flat_map(|&partition| self::members(partition)).collect();
    members.retain(|member| !leaving.contains(member));
    members
}

pub fn locked_members(top: Oid, mode: Mode) -> Vec<Oid> {
    walk(top, |member| lock::table(member, mode))
}

/// Locks the whole family without keeping others waiting behind the request: while a long transaction is in the way,
/// each try gives up after a moment. The caller's `lock_timeout` bounds the whole.
pub fn lock_politely(top: Oid, mode: Mode) -> Result<Vec<Oid>> {
    let (started, limit) = (clock::wall(), i64::from(session::lock_timeout_milliseconds()) * MILLISECOND);
    for tries in 1.. {
        // Only a wait past deadlock_timeout finds a deadlock, or makes autovacuum give way.
        let long = tries == 8 || tries % 100 == 0;
        let wait = if long && limit == 0 { session::deadlock_timeout_milliseconds().saturating_add(200) } else { 100 };
        match xact::attempt(|| Ok(guc::with(&[(c"lock_timeout", &wait.to_string())], || locked_members(top, mode)))) {
            Err(refusal) if refusal.code == Code::LOCKED && (limit == 0 || clock::wall() - started < limit) => {}
            result => return result,
        }
        process::sleep(200 * MILLISECOND);
        error::check_for_interrupts();
    }
    unreachable!("the loop has no end")
}

/// Whether the table, or an ancestor of it below `root`, is being detached.
pub fn is_leaving(table: Oid, root: Oid) -> bool {
    table != root && syscat::lineage(table).take_while(|&table| table != root).any(syscat::is_detaching)
}

/// A child's binding is made from its parent's, and a parent's plans depend on its children's. The server knows neither.
pub fn invalidate(top: Oid) {
    let mut above = syscat::parents(top);
    while let Some(table) = above.pop() {
        objects::invalidate(table);
        above.extend(syscat::parents(table));
    }
    members(top).into_iter().for_each(objects::invalidate);
}

pub fn check_kind(table: Oid) -> Result<()> {
    match Class::of(table) {
        None => Err(Error::new(Code::NO_SUCH_TABLE, format!("table with OID {} does not exist", table.to_u32()))),
        Some(class)
            if (class.holds_rows() || class.is_partitioned()) && !class.temporary && table.to_u32() >= 16_384 =>
        {
            Ok(())
        }
        Some(_) => {
            Err(Error::new(Code::WRONG_OBJECT, format!("\"{}\" cannot be under a TTL policy", syscat::name(table)))
                .detail(
                "Only a user's ordinary or partitioned table can, permanent or unlogged, with the heap access method.",
            ))
        }
    }
}
