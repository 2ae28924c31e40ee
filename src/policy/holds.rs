//! The holds that follow from a command: a new rule, an attached table, a new expression, a trigger that is back.

use std::rc::Rc;

use crate::base::error::Result;
use crate::catalog::{family, history, Binding, Extension};
use crate::domain::hold::{Cause, Hold, ANCIENT, ANY_EXPIRY};
use crate::domain::status::{Action, Baseline, RuleHold, Status};
use crate::engine::now;
use crate::expire::survey;
use crate::holds::{saved, store, watch, InForce};
use crate::pg::{error, session, syscat, xact, Oid};
use crate::settings;
use crate::shared::uptime;

/// Holds the policy if rows expire soon that would not have under the last rule that deletion ran under. `old` is the rule
/// that it had, and `root` has the new one.
pub(super) fn follow_rule(root: &Binding, status: &mut Status, old: Option<Baseline>, leaves: &[Rc<Binding>]) {
    let (now, period, new) = (uptime::now(), settings::HOLD_PERIOD.get(), root.baseline());
    let max_delay = root.policy.options.delay_limit();
    let outlasts = |old: &Baseline| old.columns == new.columns && new.rule.outlasts(&old.rule);

    let mut baseline = status.hold_at(now.wall).map(|hold| hold.baseline.clone());
    store::edit(root.extension, root.table, true, |holds| {
        // Ancient rows are held anew, if the new rule has any.
        holds.retain(|hold| hold.cause != Cause::Ancient || !hold.is_running(now, max_delay));
        for hold in holds.iter_mut().filter(|hold| hold.cause != Cause::Ancient) {
            if hold.cause == Cause::Policy && hold.is_running(now, max_delay) {
                baseline.get_or_insert(hold.baseline.clone());
                hold.stop(now, max_delay);
            }
            hold.expiries = ANY_EXPIRY;
            hold.rule = hold.rule.take().or(old.clone()).filter(|rule| !outlasts(rule));
        }
        holds.extend(saved::correction(root.extension, root.table));
        if period == 0 && has_ancient_rows(leaves) {
            accept_ancient_rows(holds);
        }
    });

    let baseline = baseline.unwrap_or(old);
    let is_longer = new.rule.is_off() || baseline.as_ref().is_some_and(outlasts);
    status.withdraw(Action::Count);
    status.hold =
        (period > 0 && !is_longer).then_some(RuleHold { period, baseline, began: now.wall, until: None, rows: 0 });
    let Some(hold) = &status.hold else { return };
    if !survey::is_small(leaves) {
        return status.enqueue(Action::Count, survey::estimated_rows(leaves), now.wall);
    }
    let mut at_stake = 0;
    for leaf in leaves {
        let is_at_stake = survey::at_stake(leaf, hold, now::statement());
        xact::with_latest_snapshot(|| {
            survey::scan(leaf, survey::ALL_BLOCKS, |row| at_stake += u64::from(is_at_stake(row)))
        });
    }
    status.counted(at_stake, now.wall);
    store::adopt(root.extension, root.table, status);
    if at_stake > 0 {
        error::notice(store::announcement(root.table, Cause::Policy, Some(at_stake), period));
    }
}

/// Holds the rows that are in these tables, under each policy for which one of them expires within the period.
pub fn protect_existing_rows(tables: &[Oid], cause: Cause) -> Result<()> {
    let (extension, period) = (Extension::require_installed()?, settings::HOLD_PERIOD.get());
    if period == 0 || extension.holds.is_none() {
        return Ok(());
    }
    let horizon = now::statement().saturating_add(period);
    let is_at_stake = |leaf: &Rc<Binding>| {
        let first = xact::with_latest_snapshot(|| survey::earliest(leaf, 0, |row| leaf.rule.expiry(row)));
        !leaf.policy.rule.is_off() && first.is_none_or(|first| first.time <= horizon || !first.is_exact)
    };
    let mut leaves = Binding::leaves(tables)?;
    leaves.sort_by_key(|leaf| leaf.root.to_u32());
    for leaves in leaves.chunk_by(|a, b| a.root == b.root).filter(|leaves| leaves.iter().any(is_at_stake)) {
        let mut hold = Hold::new(cause, period, uptime::now());
        hold.parts = Some(store::existing_rows(leaves.iter().map(|leaf| leaf.table), session::next_transaction_id()));
        store::begin_and_say(extension, leaves[0].root, &hold);
    }
    Ok(())
}

/// The tables whose write trigger is not in working order.
pub fn untriggered_tables(root: &Binding) -> Result<Vec<Oid>> {
    let leaves = Binding::leaves(&family::members(root.root))?;
    let is_lacking = |leaf: &&Rc<Binding>| leaf.policy.needs_write_trigger() && !leaf.has_write_trigger;
    Ok(leaves.iter().filter(is_lacking).map(|leaf| leaf.table).collect())
}

/// So that the rows written after a rewrite are not covered. Where that would mean waiting, the worker does it.
pub fn follow_rewrites(leaf: &Binding) {
    if InForce::of(leaf).running().next().is_some() {
        store::edit(leaf.extension, leaf.root, false, |holds| store::follow_rewrites(holds));
    }
}

fn has_ancient_rows(leaves: &[Rc<Binding>]) -> bool {
    leaves.iter().filter_map(|leaf| survey::earliest_expiry(leaf)).any(|first| ANCIENT.contains(&first.time))
}

fn accept_ancient_rows(holds: &mut Vec<Hold>) {
    if holds.iter().all(|hold| hold.cause != Cause::Ancient) {
        let mut accepted = Hold::ancient(uptime::now());
        accepted.close(uptime::now(), 0);
        holds.push(accepted);
    }
}

/// For `ttl.resume`.
pub fn end_all(root: &Binding, status: &mut Status) -> Result<()> {
    let (now, max_delay) = (uptime::now(), root.policy.options.delay_limit());
    let has_written_any = watch::accept(root.table);
    let has_ancient_rows = has_written_any
        || InForce::of(root).awaits_ancient_rows() && has_ancient_rows(&Binding::leaves(&family::members(root.table))?);
    store::edit(root.extension, root.table, true, |holds| {
        holds.iter_mut().filter(|hold| hold.cause != Cause::Correction).for_each(|hold| hold.close(now, max_delay));
        if has_ancient_rows {
            accept_ancient_rows(holds);
        }
    });
    (status.hold, status.accepted_clock) = (None, Some(now));
    status.withdraw(Action::Count);
    Ok(())
}

/// For a policy that is going, with its table or alone.
pub fn follow_removal(extension: Extension, root: Oid) {
    watch::accept(root);
    store::edit(extension, root, true, |holds| {
        holds.retain(|hold| hold.cause == Cause::Correction);
        holds.extend(saved::correction(extension, root));
    });
    history::record(extension, root, "policy_disabled", &format!("{} has no policy", syscat::quoted_name(root)), None);
}
