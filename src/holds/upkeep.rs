//! The worker's share: it stores that the server is running and how old each hold is, begins the holds for a jump of the
//! clock, ends holds, and removes saved rows.

use std::collections::BTreeSet;

use super::{clock, saved, store};
use crate::base::error::Result;
use crate::base::time::{Micros, MINUTE, NEVER, SECOND};
use crate::catalog::{family, history, status, Binding, Extension};
use crate::domain::hold::{self, Cause, Hold};
use crate::domain::moment::Moment;
use crate::domain::options::Options;
use crate::pg::lock::{self, Mode};
use crate::pg::store::Store;
use crate::pg::syscat::Class;
use crate::pg::{xact, Oid};
use crate::shared::uptime;

pub struct Outcome {
    /// How soon to do it again.
    pub again_in: Micros,
    /// This was one of the rounds, every few minutes, for work that is in no hurry.
    pub was_thorough: bool,
    /// No policy is held because of the clock.
    pub trusts_clock: bool,
}

/// Each table takes two of the server's locks, until its transaction ends.
const TABLES_AT_ONCE: usize = 16;

/// Runs transactions of its own.
pub fn run(was_cut_short: bool) -> Result<Outcome> {
    let mut outcome = Outcome { again_in: NEVER, was_thorough: false, trusts_clock: true };
    let tables = xact::run(|| {
        let Some(extension) = Extension::get() else { return Ok(Vec::new()) };
        extension.holds.inspect(|&holds| keep_clock(extension, holds, &mut outcome));
        let keys = [extension.holds, extension.displaced].into_iter().flatten().flat_map(Store::keys);
        Ok(Vec::from_iter(keys.map(Oid::to_u32).collect::<BTreeSet<u32>>()))
    })?;
    let purges = outcome.was_thorough || was_cut_short;
    for roots in tables.chunks(TABLES_AT_ONCE) {
        let keep = |extension| {
            roots.iter().map(|&root| keep_table(extension, root.into(), purges, &mut outcome.trusts_clock)).min()
        };
        let again_in = xact::run(|| Ok(Extension::get().and_then(keep)))?;
        outcome.again_in = outcome.again_in.min(again_in.unwrap_or(NEVER)).min(clock::HEARTBEAT);
    }
    Ok(outcome)
}

fn keep_clock(extension: Extension, holds: Store, outcome: &mut Outcome) {
    uptime::read();
    let (now, seen) = (uptime::now(), clock::last_seen(holds));
    let is_recent = |seen: &Moment| {
        seen.boot == now.boot && now.run_since(*seen) < clock::HEARTBEAT && now.gap_since(*seen).abs() < MINUTE
    };
    let has_policies = extension.statuses.is_some_and(|store| store.keys().next().is_some());
    match seen.filter(is_recent) {
        Some(seen) if has_policies => outcome.again_in = clock::HEARTBEAT - now.run_since(seen),
        _ => {
            if seen.is_none_or(|seen| clock::hold_since(seen, now).is_some()) {
                begin_for_clock(extension, holds, now);
            }
            clock::set_last_seen(holds, has_policies.then_some(now));
            outcome.was_thorough = true;
            outcome.again_in = if has_policies { clock::HEARTBEAT } else { NEVER };
        }
    }
}

fn begin_for_clock(extension: Extension, holds: Store, now: Moment) {
    for (root, status) in status::all(extension) {
        let is_off = Binding::own(root).is_ok_and(|binding| binding.is_none_or(|binding| binding.policy.rule.is_off()));
        if let (Some(mut hold), false) = (clock::due_hold(holds, status.accepted_clock, now), is_off) {
            hold.parts = Some(store::existing_rows(family::members(root), uptime::steady_since()));
            store::begin(extension, root, &hold);
        }
    }
}

/// Returns how soon to do so again: at once, if it was cut short.
fn keep_table(extension: Extension, root: Oid, purges: bool, trusts_clock: &mut bool) -> Micros {
    let is_locked = lock::try_table(root, Mode::AccessShare);
    let binding = Binding::own(root);
    let (is_there, has_policy) = (Class::of(root).is_some(), !matches!(binding, Ok(None)));
    let binding = binding.ok().flatten();
    let max_delay = binding.as_ref().map_or(Options::default().delay_limit(), |root| root.policy.options.delay_limit());
    let now = uptime::now();
    let is_counting =
        binding.is_some_and(|root| root.hold_status().0.as_ref().is_some_and(|hold| hold.is_running(now.wall)));

    let tidy = |holds: &mut Vec<Hold>| {
        holds.retain(|hold| is_there && (has_policy || hold.cause == Cause::Correction));
        store::follow_rewrites(holds);
        *trusts_clock &= !holds.iter().any(|hold| hold.cause == Cause::Clock && hold.is_running(now, max_delay));
        hold::tidy(holds, now, max_delay, is_counting)
    };
    let Some(tidied) = is_locked.then(|| store::edit(extension, root, false, tidy)).flatten() else {
        *trusts_clock = false;
        return SECOND;
    };
    for cause in tidied.ended.iter().filter(|&&cause| cause != Cause::Correction).collect::<BTreeSet<_>>() {
        history::record(extension, root, "hold_ended", &format!("it began because {}", cause.text()), None);
    }
    let purges = purges || !is_there || !tidied.ended.is_empty();
    if purges && saved::purge(extension, root) {
        return 0;
    }
    tidied.again_in
}
