//! Loading and saving a policy's status.

use super::{family, pglogical, Extension};
use crate::domain::status::{Pause, Status};
use crate::pg::error::OrRaise;
use crate::pg::lock::Mode;
use crate::pg::store::Keys;
use crate::pg::{clock, lock, Oid};
use crate::shared;

/// Tells a policy's lock from the locks that the server takes on a table's columns.
const POLICY_LOCK: u16 = 0x7474;

/// A status that cannot be read stops deletion, until `ttl.resume` writes a new one.
fn unreadable(cause: impl std::fmt::Display) -> Status {
    Status { failure: Some(format!("the policy's status cannot be read: {cause}")), ..Status::default() }
}

fn parse(text: &str) -> Status {
    serde_json::from_str(text).unwrap_or_else(unreadable)
}

/// As it is stored.
pub fn stored(extension: Extension, root: Oid) -> Status {
    match extension.statuses {
        Some(store) => store.select(Keys::Only(root)).pop().map_or_else(Status::restored, |(_, text)| parse(&text)),
        None => unreadable("ttl._status is missing"),
    }
}

/// Paused also if pglogical has a subscription that the status knows nothing of.
pub fn load(extension: Extension, root: Oid) -> Status {
    let mut status = stored(extension, root);
    if is_overtaken(&status, &pglogical::subscriptions()) {
        status.paused = Some(Pause::Subscribed);
    }
    status
}

pub fn is_overtaken(status: &Status, subscriptions: &[u32]) -> bool {
    status.paused.is_none() && subscriptions.iter().any(|id| !status.accepted_subscriptions.contains(id))
}

/// As they are stored. Those of restored policies are not among them.
pub fn all(extension: Extension) -> impl Iterator<Item = (Oid, Status)> {
    extension.statuses.into_iter().flat_map(|store| store.select(Keys::All)).map(|(root, text)| (root, parse(&text)))
}

/// Whoever changes a policy or its status holds this. The policy is locked before its table, so that two callers do not
/// each hold the table while one of them asks for more of it.
pub fn lock_for_change(root: Oid) {
    lock::part_of_table(root, POLICY_LOCK, Mode::ShareRowExclusive, true);
    lock::table(root, Mode::AccessShare);
}

/// Whoever deletes under a policy holds this, so that no batch outlasts `ttl.pause`.
pub fn lock_for_use(root: Oid, wait: bool) -> bool {
    lock::part_of_table(root, POLICY_LOCK, Mode::RowExclusive, wait)
}

/// Applies `change` under the policy's lock. The reaper hears of it at commit, and looks at the table afresh.
pub fn update<R>(extension: Extension, root: Oid, change: impl FnOnce(&mut Status) -> R) -> R {
    lock_for_change(root);
    let mut status = load(extension, root);
    let cached = (status.hold.clone(), status.accepted_clock);
    let result = change(&mut status);
    status.revision = clock::wall().max(status.revision + 1);
    if (status.hold.clone(), status.accepted_clock) != cached {
        family::invalidate(root);
    }
    let store = extension.statuses.ok_or_else(Extension::damaged).or_raise();
    store.remove(root);
    store.insert(&[&root, &serde_json::to_string(&status).expect("a status is plain data")]);
    shared::commit::announce_roster();
    result
}

/// For a policy that is going, with its table or alone. Either takes the table's strongest lock.
pub fn remove(extension: Extension, root: Oid) {
    extension.statuses.inspect(|store| store.remove(root));
    shared::commit::forget_table(root);
    shared::commit::announce_roster();
}
