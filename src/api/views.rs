//! The functions behind the views. Each answers for one table, and only to a role that may see it.

use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::Result;
use crate::base::time::{Micros, Span, NEVER};
use crate::catalog::{archive, family, health, status, Binding, Extension};
use crate::domain::status::{Action, Operation, State};
use crate::expire::survey;
use crate::pg::call::{sql_functions, Call};
use crate::pg::datum::ToSql;
use crate::pg::syscat::Trigger;
use crate::pg::{identity, session, sql, Oid};
use crate::settings;
use crate::shared::watch::Watch;
use crate::shared::{self, slot, table};

fn may_see(table: Oid) -> bool {
    identity::is_monitor() || identity::owns(identity::current_role(), table) || identity::may_read(table, &[])
}

fn visible_table(call: &Call) -> Result<Option<Oid>> {
    shared::require_preloaded()?;
    Ok(call.get(0).filter(|&table| may_see(table)))
}

pub fn policy_tables() -> Result<Vec<Oid>> {
    Ok(Trigger::of_function(Extension::require()?.policy_trigger).into_iter().map(|trigger| trigger.table).collect())
}

fn tables(call: &Call) -> Result<()> {
    let result = call.rows();
    policy_tables()?.into_iter().filter(|&table| may_see(table)).for_each(|table| result.push(&[&table]));
    Ok(())
}

fn policy_of(call: &Call) -> Result<()> {
    let result = call.rows();
    let Some(table) = visible_table(call)? else { return Ok(()) };
    let described = Binding::own(table).and_then(|root| {
        root.map(|root| Ok((health::state(&root, &status::load(root.extension, table))?, root))).transpose()
    });
    let ((state, reason), root) = match described {
        Ok(Some(described)) => described,
        Ok(None) => return Ok(()),
        Err(unreadable) => {
            let mut row: [&dyn ToSql; 22] = [&None::<bool>; 22];
            let (state, reason) =
                (State::NeedsRepair.name(), format!("{}; upgrade pg_ttl, or call ttl.disable()", unreadable.message));
            (row[1], row[2]) = (&state, &reason);
            result.push(&row);
            return Ok(());
        }
    };
    let (rule, options, stamps, columns) =
        (&root.policy.rule, &root.policy.options, root.policy.stamps(), root.column_names());
    let default_ttl = rule.span().map(|span| span.nominal() / 1_000_000).or(rule.seconds.map(i64::from));
    result.push(&[
        &rule.kind.name(),
        &state.name(),
        &reason,
        &default_ttl.filter(|_| stamps),
        &rule.span().filter(|_| stamps),
        &columns.get(1).cloned(),
        &stamps.then(|| columns[0].clone()),
        &(!stamps).then(|| columns[0].clone()),
        &rule.span().filter(|_| !stamps),
        &rule.path,
        &rule.time_zone,
        &rule.epoch_unit.map(|unit| unit.name()),
        &root.policy.hide_expired,
        &root.policy.use_index,
        &options.rate(),
        &(options.batch() as i64),
        &options.yields(),
        &Span::of(options.delay_limit()),
        &options.active_hours,
        &archive::resolve(options).ok().flatten(),
        &options.notify_channel,
        &options.drops_partitions(),
    ]);
    Ok(())
}

fn stats_of(call: &Call) -> Result<()> {
    let result = call.rows();
    let Some(root) = visible_table(call)? else { return Ok(()) };
    let entry = table::get(root);
    let (counters, delays) = (&entry.counters, &entry.counters.delays);
    result.push(&[
        &delays.total(),
        &family::members(root).into_iter().map(|member| table::get(member).progress.blocked_rows).sum::<u64>(),
        &delays.quantile(0.5).map(Span::of),
        &delays.quantile(0.99).map(Span::of),
        &delays.max().map(Span::of),
        &counters.wal_bytes,
        &Span::of(counters.busy_time),
        &counters.dropped_partitions,
        &entry.throttled_by.get(),
        &Some(counters.last_run).filter(|&at| at != 0),
        &entry.last_error.get(),
    ]);
    Ok(())
}

/// It looks in the table unless the reaper has seen all of it and nothing is due, so it needs no living reaper.
fn oldest_overdue(call: &Call) -> Result<Option<Span>> {
    let Some(Ok(Some(root))) = visible_table(call)?.map(Binding::own) else { return Ok(None) };
    let (now, revision) = (settings::now(), status::load(root.extension, root.table).revision);
    let mut oldest = NEVER;
    for leaf in family::leaves(&family::members(root.table))? {
        let progress = Some(table::get(leaf.table).progress)
            .filter(|progress| progress.basis.0 == revision && progress.schedule.has_begun());
        let untouched = |progress: &table::Progress| {
            !progress.in_pass && !Watch::Table(session::database(), leaf.table).has_fired(progress.mark)
        };
        let known = progress.map_or(NEVER, |progress| progress.oldest);
        if known > now
            && settings::REAPER_ENABLED.get()
            && progress.is_some_and(|progress| progress.schedule.is_current() && untouched(&progress))
        {
            continue;
        }
        oldest = oldest
            .min(survey::earliest(&leaf).map_or(known, |(seen, exact)| if exact { seen } else { seen.min(known) }));
    }
    Ok(Some(Span::of(now.saturating_sub(oldest).max(0))))
}

fn delays_of(call: &Call) -> Result<()> {
    let result = call.rows();
    if let Some(root) = visible_table(call)? {
        table::get(root)
            .counters
            .delays
            .cumulative()
            .for_each(|(bound, rows)| result.push(&[&bound.map(Span::of), &rows]));
    }
    Ok(())
}

fn operations_of(call: &Call) -> Result<()> {
    let result = call.rows();
    let Some(root) = visible_table(call)? else { return Ok(()) };
    let (status, entry) = (status::load(Extension::require()?, root), table::get(root));
    let builder = slot::builder_of(root).map(|slot| slot.pid.load(SeqCst));
    for operation @ Operation { id, action, started_at, finished_at, rows, error } in &status.operations {
        let (state, done) = match builder.filter(|_| status.next_operation() == Some(operation)) {
            _ if error.is_some() => ("failed", 0),
            _ if finished_at.is_some() => ("done", *rows),
            Some(pid) => (
                "running",
                entry.rows_counted
                    + if *action == Action::Index {
                        rows_indexed(pid, rows.saturating_sub(entry.rows_counted))
                    } else {
                        0
                    },
            ),
            None => ("pending", 0),
        };
        let action = if *action == Action::Index { "index" } else { "count" };
        result.push(&[id, &action, &state, started_at, finished_at, &done, &done.max(*rows), error]);
    }
    let reap = entry.reap;
    if reap.started_at != 0 {
        let finished_at = Some(reap.finished_at).filter(|&at: &Micros| at != 0);
        let state = finished_at.map_or("running", |_| if reap.failed { "failed" } else { "done" });
        let error = (state == "failed").then_some("the call failed or was cancelled");
        result.push(&[
            &reap.started_at,
            &"reap",
            &state,
            &reap.started_at,
            &finished_at,
            &reap.done,
            &finished_at.map(|_| reap.done),
            &error,
        ]);
    }
    Ok(())
}

/// How far the build in process `pid` has come, in rows. Reading the table counts for half and writing the index for half.
fn rows_indexed(pid: i32, most: u64) -> u64 {
    let query = format!(
        "SELECT (greatest(c.reltuples, p.tuples_total, 0) * CASE
             WHEN phase LIKE 'building%scanning%' THEN 0.5 * blocks_done / greatest(blocks_total, 1)
             WHEN phase LIKE 'building%:%' THEN 0.5 + 0.5 * tuples_done / greatest(tuples_total, 1)
             WHEN phase ~ 'validation|old snapshots' THEN 1 ELSE 0 END)::bigint
         FROM pg_stat_progress_create_index p JOIN pg_class c ON c.oid = p.relid WHERE pid = {pid}"
    );
    identity::as_system(|| sql::run(&query)).first().and_then(|rows| rows.parse().ok()).unwrap_or(0).min(most)
}

fn workers(call: &Call) -> Result<()> {
    shared::require_preloaded()?;
    let (result, shared) = (call.rows(), shared::shared());
    for process in [&shared.launcher].into_iter().chain(&shared.slots) {
        let (pid, database, table) =
            (process.pid.load(SeqCst), Some(process.database()).filter(|&oid| oid != Oid::INVALID), process.table());
        if pid != 0 && (identity::is_monitor() || database == Some(session::database()) && table.is_some_and(may_see)) {
            let role =
                database.map_or("launcher", |_| if process.is_builder.load(SeqCst) { "builder" } else { "worker" });
            result.push(&[
                &pid,
                &role,
                &database,
                &process.activity_name(),
                &table,
                &process.started_at.load(SeqCst),
                &process.heartbeat.load(SeqCst),
            ]);
        }
    }
    Ok(())
}

/// What keeps the reaper from running, in the words of `ttl.check`.
fn reaper_problem(_: &Call) -> Result<Option<&'static str>> {
    shared::require_preloaded()?;
    let no_process = shared::shared().launcher.pid.load(SeqCst) == 0 || shared::shared().starved.load(SeqCst);
    Ok(match (session::is_standby(), settings::REAPER_ENABLED.get(), no_process) {
        (false, false, _) => Some("reaper_off"),
        (false, true, true) => Some("no_worker_slot"),
        _ => None,
    })
}

sql_functions!(tables, policy_of, stats_of, oldest_overdue, delays_of, operations_of, workers, reaper_problem);
