//! What `ttl.check` says of the background processes' work for one policy.

use std::sync::atomic::Ordering::SeqCst;

use crate::base::time::{Micros, MINUTE, SECOND};
use crate::catalog::{family, status, Binding};
use crate::domain::state::Reason;
use crate::pg::{clock, load, session, Oid};
use crate::shared::slot::{self, Role, Slot};
use crate::shared::table;

/// Shorter trouble passes by itself too often to be worth a row.
const NOTABLE: Micros = SECOND;
/// The launcher and a sleeping worker show that they live every ten seconds, and no batch's triggers get over a minute.
const SILENT_AT_REST: Micros = 20 * SECOND;
const SILENT_AT_WORK: Micros = 3 * MINUTE;

pub struct Problem {
    pub name: &'static str,
    pub detail: String,
    pub fix: String,
}

pub fn of(root: &Binding) -> Vec<Problem> {
    if session::is_standby() {
        return Vec::new();
    }
    let status = status::load(root.extension, root.table);
    let is_deleting = Reason::of(&status, &root.policy.rule).is_none();
    let waiting =
        status.next_operation().filter(|next| clock::wall() - next.started_at > NOTABLE && status.failure.is_none());
    [
        waiting.and_then(|next| waiting_set_up(Role::Builder(next.action))),
        is_deleting.then(|| failing_reaper(root.table, status.revision)).flatten(),
        is_deleting.then(silent_process).flatten(),
        table::is_short_of_memory().then(|| Problem {
            name: "no_shared_memory",
            detail: "dynamic shared memory is used up, so figures are missing from ttl.stats; rows are still deleted"
                .into(),
            fix: "Make room for it, which is usually in /dev/shm.".into(),
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The database's builder may be at work for this policy, or for one that is ahead of it.
fn waiting_set_up(role: Role) -> Option<Problem> {
    let builders = || slot::all().slots.iter().filter(|slot| slot.database() != Oid::INVALID && slot.role() == role);
    let own = builders().find(|slot| slot.database() == session::database());
    let waited_for = |slot: &Slot| load::blockers_of(slot.pid.load(SeqCst)).first().copied();
    let (whom, fix) = match own.map_or_else(|| builders().find_map(waited_for), waited_for)? {
        0 => ("a prepared transaction".to_owned(), "Commit or roll back what is in pg_prepared_xacts.".to_owned()),
        pid => (
            format!("the transaction of process {pid}"),
            format!("End that transaction, or SELECT pg_terminate_backend({pid});"),
        ),
    };
    Some(Problem {
        name: "setup_waiting",
        detail: format!("set-up waits for {whom}, and nothing is deleted until it is done"),
        fix,
    })
}

fn failing_reaper(root: Oid, revision: Micros) -> Option<Problem> {
    let is_stumbling = |member| {
        let progress = table::get(member).progress;
        progress.basis.revision == revision && progress.course.stumbling_for() >= NOTABLE
    };
    let database = table::get(Oid::INVALID);
    let entry = if database.handover.is_failing {
        database
    } else {
        family::attached_members(root).into_iter().any(is_stumbling).then(|| table::get(root))?
    };
    Some(Problem {
        name: "reaper_failing",
        detail: format!(
            "the reaper does not get to the rows: {}",
            entry.last_error.get().unwrap_or("see the server's log")
        ),
        fix: "Remove the cause. It tries again by itself.".into(),
    })
}

fn silent_process() -> Option<Problem> {
    let processes = [Some(&slot::all().launcher), slot::worker_of(session::database())].into_iter().flatten();
    let silence = |slot: &Slot| clock::steady() - slot.heartbeat.load(SeqCst);
    let is_silent = |slot: &&Slot| silence(slot) > if slot.is_sleeping() { SILENT_AT_REST } else { SILENT_AT_WORK };
    let slot = processes.filter(|slot| slot.pid.load(SeqCst) != 0).find(is_silent)?;
    let pid = slot.pid.load(SeqCst);
    Some(Problem {
        name: "reaper_stalled",
        detail: format!("process {pid} of pg_ttl has shown no sign of life for {} s", silence(slot) / SECOND),
        fix: format!("See what it waits for in pg_stat_activity, or SELECT pg_terminate_backend({pid});"),
    })
}
