//! A subscriber must not delete by its own clock: a renewal may still be on its way from the publisher.
//!
//! This is about the server's own subscriptions. pglogical's are in `catalog::pglogical`.

use rustc_hash::FxHashSet;

use crate::base::error::{Code, Error, Result};
use crate::catalog::{family, history, status, Binding, Extension};
use crate::domain::status::Pause;
use crate::pg::syscat::{self, Class, Index};
use crate::pg::utility::Utility;
use crate::pg::{error, identity, sql, text, xact, Oid};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Feed {
    subscription: u32,
    table: Oid,
}

fn feeds() -> FxHashSet<Feed> {
    let query = "SELECT (srsubid::bigint << 32 | srrelid::bigint) FROM pg_subscription_rel";
    let pairs = identity::as_system(|| xact::with_latest_snapshot(|| sql::run(query)));
    let pairs = pairs.iter().map(|pair| pair.parse::<i64>().expect("a bigint"));
    pairs.map(|pair| Feed { subscription: (pair >> 32) as u32, table: (pair as u32).into() }).collect()
}

/// Whether a subscription writes the table, one under it, or one above it.
pub fn writes(table: Oid) -> bool {
    let tables: FxHashSet<Oid> = feeds().into_iter().map(|feed| feed.table).collect();
    !tables.is_empty()
        && family::members(table).into_iter().chain(syscat::lineage(table)).any(|own| tables.contains(&own))
}

fn pause(extension: Extension, root: Oid) {
    status::update(extension, root, |status| status.paused = Some(Pause::Subscribed));
    history::record(extension, root, "paused", "a subscription writes the table", None);
}

/// For a table that has just got a parent: a subscription of either may now write under the other's policy.
pub fn follow_parent(binding: &Binding) {
    let tables: FxHashSet<Oid> = feeds().into_iter().map(|feed| feed.table).collect();
    let joined: Vec<Oid> = if binding.root == binding.table {
        syscat::lineage(binding.table).skip(1).collect()
    } else {
        family::members(binding.table)
    };
    if joined.iter().any(|table| tables.contains(table)) {
        pause(binding.extension, binding.root);
    }
}

/// Pauses the policies that the statement puts under a subscription.
pub fn run(extension: Extension, utility: Utility) -> Result<()> {
    let before = feeds();
    utility.run();
    let mut paused = FxHashSet::default();
    for member in feeds().difference(&before).flat_map(|feed| family::members(feed.table)) {
        // Whoever is setting a policy there cannot see this subscription yet.
        syscat::lineage(member).for_each(status::lock_for_change);
        let Some(binding) = Binding::of(member)?.filter(|binding| paused.insert(binding.root)) else { continue };
        pause(extension, binding.root);
        if binding.policy.stamps() && lacks_key(binding.root) {
            let (table, column) = (syscat::name(binding.root), &binding.rule.columns().time.name);
            error::warn(
                Error::note(format!(
                    "table \"{table}\" has no key, so the subscription finds its rows by all their values"
                ))
                .detail(format!("Unless \"{column}\" is the publisher's, updates and deletes will be skipped."))
                .hint("Give the table a primary key, or set the policy on the publisher and copy the rows from there."),
            );
        }
    }
    Ok(())
}

fn lacks_key(root: Oid) -> bool {
    let stores_rows = |member: &Oid| Class::of(*member).is_some_and(Class::holds_rows);
    family::members(root).into_iter().filter(stores_rows).any(|leaf| !Index::has_identity(leaf))
}

/// Each server fills a new stamp with its own time. Where rows are matched by all their values, none would match again.
pub fn check_stamp_can_be_added(table: Oid, column: &str) -> Result<()> {
    if !lacks_key(table) || !writes(table) {
        return Ok(());
    }
    let (name, quoted, identifier) = (syscat::name(table), syscat::quoted_name(table), text::identifier(column));
    Err(Error::new(Code::NOT_SUPPORTED, format!("cannot add column \"{column}\" to table \"{name}\""))
        .detail("A subscription writes the table and, for lack of a key, finds its rows by all their values. It would skip every update and delete of the existing ones.")
        .hint(format!(
            "Give the table a primary key. Or set the policy on the publisher first, and with the time that it names: ALTER TABLE {quoted} ADD {identifier} timestamptz DEFAULT '...'."
        )))
}
