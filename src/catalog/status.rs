//! Loading and saving a policy's status.

use super::{family, Extension};
use crate::domain::status::Status;
use crate::pg::lock::Mode;
use crate::pg::{clock, lock, Oid};
use crate::shared;

/// Tells a policy's lock from the locks that the server takes on a table's columns.
const POLICY_LOCK: u16 = 0x7474;

fn parse(text: &str) -> Status {
    serde_json::from_str(text).unwrap_or_else(|_| Status::restored())
}

pub fn load(extension: Extension, root: Oid) -> Status {
    extension.statuses.get(root).map_or_else(Status::restored, |text| parse(&text))
}

/// Those of restored policies are not among them.
pub fn all(extension: Extension) -> impl Iterator<Item = (Oid, Status)> {
    extension.statuses.all().map(|(root, text)| (root, parse(&text)))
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
    let hold = status.hold.clone();
    let result = change(&mut status);
    status.revision = clock::wall().max(status.revision + 1);
    if status.hold != hold {
        family::invalidate(root);
    }
    extension.statuses.put(root, Some(&serde_json::to_string(&status).expect("a status is plain data")));
    shared::commit::announce_roster();
    result
}

/// For a policy that is going, with its table or alone. Either takes the table's strongest lock.
pub fn remove(extension: Extension, root: Oid) {
    extension.statuses.put(root, None);
    shared::commit::forget_table(root);
    shared::commit::announce_roster();
}
