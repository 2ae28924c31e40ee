//! When the server was last seen running, and the hold that follows if that is long ago.
//!
//! The moment is kept in each database that has policies, under the invalid OID in `ttl._holds`. So it reaches standbys
//! and backups with the rows that it is about.

use std::cell::Cell;

use crate::base::time::{Micros, HOUR, MINUTE, NEVER};
use crate::domain::hold::{Cause, Hold};
use crate::domain::moment::Moment;
use crate::pg::global::Global;
use crate::pg::store::{Keys, Store};
use crate::pg::{session, Oid};
use crate::settings;

const LONGEST_GAP: Micros = HOUR;
/// How often the moment is stored.
pub(super) const HEARTBEAT: Micros = 5 * MINUTE;

/// An older one does as well, as long as it shows nothing amiss.
static CACHED: Global<Cell<Option<Moment>>> = Global::new(Cell::new(None));

pub(super) fn last_seen(store: Store) -> Option<Moment> {
    let seen = store.select(Keys::Only(Oid::INVALID)).pop().and_then(|(_, json)| serde_json::from_str(&json).ok());
    CACHED.set(seen);
    seen
}

/// For the database's worker alone.
pub(super) fn set_last_seen(store: Store, seen: Option<Moment>) {
    store.remove(Oid::INVALID);
    seen.inspect(|seen| store.insert(&[&Oid::INVALID, &serde_json::to_string(seen).expect("a moment is plain data")]));
}

/// It covers every row.
pub(super) fn hold_since(seen: Moment, now: Moment) -> Option<Hold> {
    let (cause, period) = match now.gap_since(seen) {
        _ if !settings::has_holds() || session::is_standby() => return None,
        _ if now.timeline > seen.timeline && session::has_stopped_at_target(seen.timeline) => (Cause::Recovery, NEVER),
        gap if gap > LONGEST_GAP => (Cause::Clock, gap),
        _ => return None,
    };
    let mut hold = Hold::new(cause, period, now);
    hold.began = seen.wall;
    Some(hold)
}

/// The hold that is due for a policy, unless the worker has stored it. `accepted` is from the policy's status.
pub(super) fn due_hold(store: Store, accepted: Option<Moment>, now: Moment) -> Option<Hold> {
    if CACHED.get().is_some_and(|seen| seen.boot == now.boot && hold_since(seen, now).is_none()) {
        return None;
    }
    let seen = match (last_seen(store), accepted) {
        (Some(seen), Some(accepted)) if accepted.boot == now.boot && now.run_since(accepted) <= now.run_since(seen) => {
            accepted
        }
        (seen, accepted) => seen.or(accepted)?,
    };
    hold_since(seen, now)
}
