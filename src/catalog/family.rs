//! A table with its partitions and inheritance children, at all levels.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Binding;
use crate::base::error::{Code, Error, Result};
use crate::base::time::MILLISECOND;
use crate::pg::lock::{self, Mode};
use crate::pg::syscat::{self, Class};
use crate::pg::table::Table;
use crate::pg::{clock, error, guc, objects, process, session, xact, Oid};

/// Up to this size, in blocks, a table is indexed and counted at once rather than in the background.
const SMALL: u64 = 2048;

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

pub fn locked_members(top: Oid, mode: Mode) -> Vec<Oid> {
    walk(top, |member| lock::table(member, mode))
}

/// The members that store rows, each with its policy.
pub fn leaves(members: &[Oid]) -> Result<Vec<Rc<Binding>>> {
    let stored = members.iter().filter(|&&member| Class::of(member).is_some_and(Class::holds_rows));
    stored.filter_map(|&member| Binding::of(member).transpose()).collect()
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

/// A child's binding is made from its parent's, which the server does not know.
pub fn invalidate(top: Oid) {
    members(top).into_iter().for_each(objects::invalidate);
}

pub fn is_small(leaves: &[Rc<Binding>]) -> bool {
    let files =
        leaves.iter().flat_map(|leaf| [Some(leaf.table), Class::of(leaf.table).map(|class| class.toast)]).flatten();
    let blocks = files.filter(|&file| file != Oid::INVALID).filter_map(|file| Table::open(file, Mode::AccessShare));
    blocks.map(|file| u64::from(file.blocks())).sum::<u64>() <= SMALL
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

/// Checks that the policy of `root` can cover `members`, and that no other does.
pub fn check_members(root: Oid, members: &[Oid]) -> Result<()> {
    for &member in members {
        check_kind(member)?;
        for table in syscat::parents(member).into_iter().chain([member]) {
            if let Some(other) = Binding::of(table)?.filter(|binding| binding.root != root) {
                let [member, root, other] = [member, root, other.root].map(syscat::name);
                return Err(Error::new(Code::DUPLICATE, format!("table \"{member}\" would be under two TTL policies"))
                    .detail(format!("Those of \"{root}\" and \"{other}\" would both cover it."))
                    .hint("Remove one of them with ttl.disable() first."));
            }
        }
    }
    Ok(())
}
