//! Puts a new or changed policy into effect.

use std::rc::Rc;

use super::{columns, holds, replicas, setup};
use crate::base::error::{rows, Error, Result};
use crate::catalog::{family, health, history, pglogical, status, triggers, Binding, Extension};
use crate::domain::hold::Cause;
use crate::domain::inputs::Inputs;
use crate::domain::policy::Policy;
use crate::domain::rule::has_expired;
use crate::domain::status::{Baseline, Pause, Status};
use crate::engine::now;
use crate::expire::survey;
use crate::pg::lock::{self, Mode};
use crate::pg::{error, syscat, text, xact, Oid};
use crate::shared::{self, uptime};

pub struct Change {
    pub table: Oid,
    pub old: Option<Rc<Binding>>,
    pub policy: Policy,
    pub columns: Inputs<String>,
}

/// Locks a policy's tables, first making way for the request: an index build would keep it waiting for long.
pub fn lock_tables(root: Oid, mode: Mode) -> Result<Vec<Oid>> {
    if let Some(builder) = shared::slot::builder_of(root) {
        builder.interrupt();
    }
    family::lock_politely(root, mode)
}

impl Change {
    /// One that changes nothing yet.
    pub fn of(old: Rc<Binding>) -> Self {
        Self { table: old.table, policy: Policy::clone(&old.policy), columns: old.column_names(), old: Some(old) }
    }

    pub fn apply(mut self) -> Result<()> {
        columns::fit(self.table, &self.columns, &mut self.policy.rule)?;
        let extension = Extension::require_installed()?;
        let (baseline, new) = (
            self.old.as_ref().map(|old| old.baseline()),
            Baseline { rule: self.policy.rule.clone(), columns: self.columns.clone() },
        );
        let rule_changes = baseline.as_ref() != Some(&new);

        let mut hid = false;
        if let Some(old) = &self.old {
            hid = old.policy.hides();
            let status = status::load(extension, self.table);
            let same_set_up = !rule_changes
                && (old.policy.hide_expired, old.policy.use_index) == (self.policy.hide_expired, self.policy.use_index);
            if same_set_up
                && (*old.policy != self.policy || status.failure.is_none() && health::damage(old, &status)?.is_none())
            {
                return self.store_options(extension);
            }
        }

        // Only the strongest lock makes a transaction that is already reading the table see that its rows have changed.
        let view_changes = (hid || self.policy.hides()) && (rule_changes || hid != self.policy.hides());
        let members =
            lock_tables(self.table, if view_changes { Mode::AccessExclusive } else { Mode::ShareRowExclusive })?;
        setup::check_members(self.table, &members)?;
        columns::fit(self.table, &self.columns, &mut self.policy.rule)?;
        let untriggered = self.old.as_deref().map_or(Ok(Vec::new()), holds::untriggered_tables)?;
        triggers::store_policy(extension, self.table, &self.policy, &self.columns);
        setup::cover(&*Binding::require(self.table)?, &members)?;
        self.record(extension);
        let unindexed = setup::fit_indexes(&members)?;

        let (root, leaves) = (Binding::require(self.table)?, Binding::leaves(&members)?);
        if let (Some(old), true) = (&self.old, view_changes) {
            announce_return(old, &leaves, self.policy.hides().then_some(&new));
        }
        let subscribed = self.old.is_none() && (replicas::writes(self.table) || !pglogical::subscriptions().is_empty());
        let status = status::update(extension, self.table, |status| {
            if self.old.is_none() {
                *status = Status {
                    paused: subscribed.then_some(Pause::Subscribed),
                    accepted_clock: Some(uptime::now()),
                    ..Status::default()
                };
            }
            let uncounted = status.hold.as_ref().is_some_and(|hold| hold.until.is_none());
            status.failure = None;
            setup::queue_indexes(status, &unindexed);
            if rule_changes || uncounted {
                holds::follow_rule(&root, status, baseline, &leaves);
            }
            status.creating = status.next_operation().is_some();
            status.clone()
        });
        self.announce(&status);
        holds::protect_existing_rows(&untriggered, Cause::Trigger)
    }

    fn store_options(&self, extension: Extension) -> Result<()> {
        if self.old.as_ref().is_some_and(|old| *old.policy != self.policy) {
            if !lock::try_table(self.table, Mode::ShareRowExclusive) {
                lock_tables(self.table, Mode::ShareRowExclusive)?;
            }
            triggers::store_policy(extension, self.table, &self.policy, &self.columns);
            status::update(extension, self.table, |_| {});
            self.record(extension);
        }
        Ok(())
    }

    fn record(&self, extension: Extension) {
        let new = self.policy.describe(&self.columns);
        match self.old.as_ref().map(|old| old.policy.describe(&old.column_names())) {
            None => history::record(extension, self.table, "policy_set", &new, None),
            Some(old) if old == new => {}
            Some(old) => {
                history::record(extension, self.table, "policy_changed", &format!("{new}; it was {old}"), None)
            }
        }
    }

    fn announce(&self, status: &Status) {
        let (name, table) = (syscat::name(self.table), text::literal(&syscat::quoted_name(self.table)));
        if status.creating {
            error::notice(
                Error::note(format!("the existing rows of \"{name}\" are being prepared in the background"))
                    .detail("Deletion starts when that is done. Hiding and new writes are covered from now on.")
                    .hint(format!("To follow it, commit and CALL ttl.wait({table}).")),
            );
        }
    }
}

/// Says if rows that `old` hides become visible. `new_rule` is the one that hides rows now, if any does.
pub fn announce_return(old: &Binding, leaves: &[Rc<Binding>], new_rule: Option<&Baseline>) {
    let old_rule = old.baseline();
    if !old.policy.hides()
        || new_rule.is_some_and(|new| new.columns == old_rule.columns && old_rule.rule.outlasts(&new.rule))
    {
        return;
    }
    let name = syscat::name(old.table);
    let hint = setup::REAP_FIRST;
    if !survey::is_small(leaves) {
        return setup::say_rows_may_return(old.table);
    }
    let (now, mut returning) = (now::statement(), 0);
    for leaf in leaves {
        let Some(before) = leaf.rule_under(&old_rule) else { continue };
        let returns = |row: &_| {
            has_expired(before.expiry(row), now) && (new_rule.is_none() || !has_expired(leaf.rule.expiry(row), now))
        };
        xact::with_latest_snapshot(|| {
            survey::scan(leaf, survey::ALL_BLOCKS, |row| returning += u64::from(returns(row)))
        });
    }
    if returning > 0 {
        error::notice(
            Error::note(format!("\"{name}\" has {} that had expired and will be visible again", rows(returning)))
                .hint(hint),
        );
    }
}
