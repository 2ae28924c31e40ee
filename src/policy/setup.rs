//! Gives the tables under a policy the triggers and indexes that it needs.

use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::catalog::{family, index, status, triggers, Binding, Extension};
use crate::domain::status::{Action, Status};

use super::{holds, replicas};
use crate::copies;
use crate::domain::hold::Cause;
use crate::expire::survey;
use crate::pg::lock::Mode;
use crate::pg::syscat::{self, Class, Column};
use crate::pg::table::Table;
use crate::pg::{clock, error, identity, sql, xact, Oid};

pub(super) const REAP_FIRST: &str = "To keep hidden rows from coming back, call ttl.reap() earlier in the transaction.";

/// Checks that the policy can cover `members`, and gives them the write trigger or takes it away.
pub fn cover(root: &Binding, members: &[Oid]) -> Result<()> {
    check_members(root.root, members)?;
    if root.policy.stamps() {
        members.iter().try_for_each(|&member| check_stamp_is_no_key(member, &root.rule.columns().time.name))?;
    }
    if root.policy.needs_write_trigger() {
        triggers::ensure_write(root.extension, members)
    } else {
        triggers::drop_write(root.extension, members);
        Ok(())
    }
}

/// A row is routed before it is stamped, so writes would fail at each boundary.
fn check_stamp_is_no_key(table: Oid, stamp: &str) -> Result<()> {
    if Class::of(table).is_some_and(Class::is_partitioned)
        && Column::named(table, stamp).is_some_and(|column| is_in_partition_key(table, &column))
    {
        return Err(Error::bad_argument(format!(
            "modified_column \"{stamp}\" is in the partition key of \"{}\"",
            syscat::name(table)
        ))
        .detail("Every write changes that column after the row's partition has been chosen.")
        .hint("Use another column, or ttl.expire_at() with an expiration_offset."));
    }
    Ok(())
}

/// Alone or in an expression. The server records each such column as an internal dependency of the table.
fn is_in_partition_key(table: Oid, column: &Column) -> bool {
    let (table, column) = (table.to_u32(), column.number);
    let query = format!(
"SELECT 1 FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = {table} AND objsubid = {column} AND deptype = 'i'"
);
    !identity::as_system(|| sql::run(&query)).is_empty()
}

/// Drops our indexes that no longer fit, and builds those that are missing if that is quick. Returns the tables that
/// are left for the background.
pub fn fit_indexes(members: &[Oid]) -> Result<Vec<Rc<Binding>>> {
    for leaf in Binding::leaves(members)? {
        index::drop_surplus(leaf.extension, leaf.table, Some(&leaf));
    }
    let missing = index::missing(&Binding::leaves(members)?);
    if !survey::is_small(&missing) {
        return Ok(missing);
    }
    missing.iter().for_each(|leaf| index::build_now(leaf));
    Ok(Vec::new())
}

pub fn queue_indexes(status: &mut Status, missing: &[Rc<Binding>]) {
    if missing.is_empty() {
        status.withdraw(Action::Index);
    } else {
        status.enqueue(Action::Index, survey::estimated_rows(missing), clock::wall());
    }
}

/// Removes what the extension added to tables that are under no policy.
pub fn uncover(extension: Extension, members: &[Oid]) {
    triggers::drop_write(extension, members);
    members.iter().for_each(|&member| index::drop_surplus(extension, member, None));
}

pub(super) fn say_rows_may_return(table: Oid) {
    let message = format!("hidden rows of \"{}\" that were not deleted yet may be visible again", syscat::name(table));
    error::notice(Error::note(message).hint(REAP_FIRST));
}

/// The table has become a partition or an inheritance child of `parent`, or has ceased to be one.
pub fn follow_parent(extension: Extension, table: Oid, parent: Oid) -> Result<()> {
    if syscat::Class::of(table).is_some_and(Class::is_index) {
        return Ok(());
    }
    family::invalidate(table);
    xact::next_command();
    let members = family::members(table);
    if let Some(binding) = Binding::of(table)?.filter(|_| syscat::parents(table).contains(&parent)) {
        replicas::follow_parent(&binding);
    }
    let inherited =
        syscat::parents(table).into_iter().find_map(|parent| Binding::of(parent).transpose()).transpose()?;
    let Some(parent) = inherited else {
        let bare: Vec<Oid> = members.into_iter().filter(|&member| matches!(Binding::of(member), Ok(None))).collect();
        uncover(extension, &bare);
        let has_rows = |&table: &Oid| Table::open(table, Mode::AccessShare, Table::blocks) > Some(0);
        if Binding::of(parent)?.is_some_and(|former| former.policy.hides()) && bare.iter().any(has_rows) {
            say_rows_may_return(table);
        }
        return Ok(());
    };
    cover(&parent, &members)?;
    // A dump brings its own indexes.
    if !copies::is_restoring() {
        let missing = fit_indexes(&members)?;
        if !missing.is_empty() {
            status::update(extension, parent.root, |status| queue_indexes(status, &missing));
        }
        holds::protect_existing_rows(&members, Cause::Attach)?;
    }
    Ok(())
}

/// Checks that the policy of `root` can cover `members`, and that no other does.
pub fn check_members(root: Oid, members: &[Oid]) -> Result<()> {
    for &member in members {
        family::check_kind(member)?;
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
