//! `ttl.disable`, `ttl.pause`, `ttl.resume`, `ttl.reap` and `ttl.reset_stats`.

use std::cell::Cell;

use super::{check_not_inherited, check_owner, owned_table, policy_to_change, table_to_change};
use crate::base::error::{rows, Code, Error, Result};
use crate::base::plain::FixedText;
use crate::base::time::SECOND;
use crate::catalog::{archive, family, health, history, pglogical, status, triggers, Binding, Extension};
use crate::domain::hold::Cause;
use crate::domain::status::Pause;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::global::Finally;
use crate::pg::lock::Mode;
use crate::pg::{clock, error, identity, syscat, Oid};
use crate::policy::change::{announce_return, lock_tables};
use crate::policy::{holds, setup};
use crate::reaper;
use crate::shared;
use crate::shared::table::{self, Counters, ReapProgress};

fn disable(call: &Call) -> Result<()> {
    let (table, extension) = (table_to_change(call)?, Extension::require_installed()?);
    if triggers::policies_on(extension, table).is_empty() {
        Binding::of(table)?.map_or(Ok(()), |inherited| check_not_inherited(&inherited, Code::WRONG_STATE))?;
        error::notice(Error::note(format!("table \"{}\" has no TTL policy, skipping", syscat::name(table))));
        return Ok(());
    }
    let members = lock_tables(table, Mode::AccessExclusive)?;
    // A policy that cannot be read can still be removed.
    if let Ok(Some(old)) = Binding::of(table) {
        announce_return(&old, &Binding::leaves(&members)?, None);
    }
    triggers::drop_policy(extension, table);
    setup::uncover(extension, &members);
    Ok(())
}

fn pause(call: &Call) -> Result<()> {
    let root = policy_to_change(call)?;
    status::update(root.extension, root.table, |status| status.paused = Some(Pause::Requested));
    history::record(root.extension, root.table, "paused", "by ttl.pause()", None);
    Ok(())
}

fn resume(call: &Call) -> Result<()> {
    let root = policy_to_change(call)?;
    archive::check(&root)?;
    let before = status::load(root.extension, root.table);
    let (mut unindexed, mut untriggered) = (None, Vec::new());
    if before.failure.is_some() || health::damage(&root, &before)?.is_some() {
        let members = lock_tables(root.table, Mode::ShareRowExclusive)?;
        untriggered = holds::untriggered_tables(&root)?;
        setup::cover(&root, &members)?;
        unindexed = Some(setup::fit_indexes(&members)?);
    }
    status::update(root.extension, root.table, |status| {
        status.paused = None;
        status.accepted_subscriptions = pglogical::subscriptions();
        status.failure = None;
        holds::end_all(&root, status)?;
        if let Some(unindexed) = unindexed {
            setup::queue_indexes(status, &unindexed);
            status.creating = !unindexed.is_empty();
        }
        Ok(())
    })?;
    history::record(root.extension, root.table, "resumed", "by ttl.resume(), which ends any hold", None);
    holds::protect_existing_rows(&untriggered, Cause::Trigger)
}

fn reap(call: &Call) -> Result<u64> {
    let table = owned_table(call)?;
    let most = u64::try_from(call.get::<i64>("max_rows").unwrap_or(i64::MAX))
        .map_err(|_| Error::bad_argument("max_rows must not be negative"))?;
    let root = Binding::require(table)?.root;
    check_owner(root)?;
    status::lock_for_use(root, true);
    family::locked_members(table, Mode::RowExclusive);
    let leaves = Binding::leaves(&family::attached_members(table))?;
    check_owner(Binding::require(table)?.root)?;

    let started_at = clock::wall();
    let progress = Cell::new(ReapProgress { started_at, failed: true, ..ReapProgress::default() });
    let publish = || table::update(root, |entry| entry.reap = progress.get());
    publish();
    let _finish = Finally(|| {
        table::update_existing(root, |entry| entry.reap = ReapProgress { finished_at: clock::wall(), ..progress.get() })
    });
    let mut reported_at = started_at;
    let outcome = reaper::at_once::reap(&leaves, most, |done| {
        progress.set(ReapProgress { done, ..progress.get() });
        publish();
        if clock::wall() - reported_at >= SECOND {
            reported_at = clock::wall();
            error::notice(Error::note(format!(
                "ttl.reap has deleted {} from \"{}\" so far",
                rows(done),
                syscat::name(table)
            )));
        }
    })?;
    progress.set(ReapProgress { failed: false, ..progress.get() });
    if let Some(cause) = outcome.cause {
        error::warn(
            Error::note(format!(
                "ttl.reap could not delete {} from \"{}\"",
                rows(outcome.refused),
                syscat::name(table)
            ))
            .detail(format!("The first cause: {cause}.")),
        );
    }
    Ok(outcome.deleted)
}

/// Of one table, or of all that the caller owns.
fn reset_stats(call: &Call) -> Result<()> {
    shared::require_preloaded()?;
    let roots: Vec<Oid> = match call.get("table_name") {
        Some(table) => vec![check_owner(table)
            .and_then(|()| Binding::require(table))
            .and_then(|own| check_not_inherited(&own, Code::WRONG_STATE).map(|()| table))?],
        None => super::policies::policy_tables()?
            .into_iter()
            .filter(|&root| identity::owns(identity::current_role(), root))
            .collect(),
    };
    for root in roots {
        table::update(root, |entry| (entry.counters, entry.last_error) = (Counters::default(), FixedText::new("")));
    }
    Ok(())
}

sql_functions!(disable, pause, resume, reap, reset_stats);
