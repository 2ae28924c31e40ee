//! Gives the tables under a policy the triggers and indexes that it needs.

use std::rc::Rc;

use crate::base::error::{Error, Result};
use crate::catalog::{family, index, status, triggers, Binding, Extension};
use crate::domain::status::{Action, Status};
use crate::engine::find::partition;
use crate::expire::survey;
use crate::pg::syscat::{self, Class, Column};
use crate::pg::{clock, session, xact, Oid};

/// Checks that the policy can cover `members`, and gives them the write trigger or takes it away.
pub fn cover(root: &Binding, members: &[Oid]) -> Result<()> {
    family::check_members(root.root, members)?;
    if root.policy.stamps() {
        members.iter().try_for_each(|&member| check_stamp_is_no_key(member, &root.reader.columns[0].name))?;
    }
    if root.policy.watches_writes() {
        triggers::ensure_write(root.extension, members)
    } else {
        triggers::drop_write(root.extension, members);
        Ok(())
    }
}

/// A row is routed before it is stamped, so writes would fail at each boundary.
fn check_stamp_is_no_key(table: Oid, stamp: &str) -> Result<()> {
    if Class::of(table).is_some_and(Class::is_partitioned)
        && Column::named(table, stamp).is_some_and(|column| partition::key_uses(table, &column))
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

/// Drops our indexes that no longer fit, and builds those that are missing if that is quick. Returns the tables that
/// are left for the background.
pub fn fit_indexes(members: &[Oid]) -> Result<Vec<Rc<Binding>>> {
    for leaf in family::leaves(members)? {
        index::drop_surplus(leaf.extension, leaf.table, Some(&leaf));
    }
    let missing = index::missing(&family::leaves(members)?);
    if !family::is_small(&missing) {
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

/// The table has become a partition or an inheritance child, or has ceased to be one.
pub fn follow_parent(extension: Extension, table: Oid) -> Result<()> {
    if syscat::Class::of(table).is_some_and(Class::is_index) {
        return Ok(());
    }
    family::invalidate(table);
    xact::next_command();
    let members = family::members(table);
    let inherited =
        syscat::parents(table).into_iter().find_map(|parent| Binding::of(parent).transpose()).transpose()?;
    let Some(parent) = inherited else {
        let bare: Vec<Oid> = members.into_iter().filter(|&member| matches!(Binding::of(member), Ok(None))).collect();
        uncover(extension, &bare);
        return Ok(());
    };
    cover(&parent, &members)?;
    // A dump brings its own indexes.
    if !session::has_restore_settings() {
        let missing = fit_indexes(&members)?;
        if !missing.is_empty() {
            status::update(extension, parent.root, |status| queue_indexes(status, &missing));
        }
    }
    Ok(())
}
