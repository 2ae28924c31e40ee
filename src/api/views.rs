//! The functions behind the views of statistics, operations and workers. Each answers for one table, and only to a role that may see it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use super::policies::{may_see, visible_table};
use crate::base::error::Result;
use crate::base::time::{Span, NEVER};
use crate::catalog::{family, status, Binding, Extension};
use crate::domain::course::RANGE;
use crate::domain::status::{Action, Operation};
use crate::engine::now;
use crate::expire::survey;
use crate::expire::Judge;
use crate::pg::fmgr::{sql_functions, Call, Rows};
use crate::pg::heap::BlockReader;
use crate::pg::table::Table;
use crate::pg::{clock, identity, session, sql, Oid};
use crate::settings;
use crate::shared::slot::Role;
use crate::shared::{self, slot, table};

fn stats_of(call: &Call) -> Result<()> {
    let result = call.rows();
    let Some(root) = visible_table(call)? else { return Ok(()) };
    let entry = table::get(root);
    let (counters, delays) = (&entry.counters, &entry.counters.delays);
    result.push(&[
        ("deleted_rows", &delays.total()),
        (
            "blocked_rows",
            &family::members(root)
                .into_iter()
                .map(|member| table::get(member).progress.course.blocked_rows())
                .sum::<u64>(),
        ),
        ("delay_p50", &delays.quantile(0.5).map(Span::of)),
        ("delay_p99", &delays.quantile(0.99).map(Span::of)),
        ("delay_max", &delays.max().map(Span::of)),
        ("wal_bytes", &counters.wal_bytes),
        ("busy_time", &Span::of(counters.busy_time)),
        ("dropped_partitions", &counters.dropped_partitions),
        ("throttled_by", &entry.throttled_by.get()),
        ("last_run", &Some(counters.last_run).filter(|&at| at != 0)),
        ("last_error", &entry.last_error.get()),
    ]);
    Ok(())
}

/// Every time is read from a row. Where a table can only be sampled, the reaper's notes suggest more blocks to read.
fn oldest_overdue(call: &Call) -> Result<Option<Span>> {
    let Some(Ok(Some(root))) = visible_table(call)?.map(Binding::own) else { return Ok(None) };
    let (now, mut oldest, mut is_whole) = (now::statement(), NEVER, true);
    for leaf in Binding::leaves(&family::attached_members(root.table))? {
        let judge = Judge::new(&leaf, now);
        let Some(earliest) = survey::earliest(&leaf, judge.after_grace(0), |row| judge.due(row)) else {
            is_whole = false;
            continue;
        };
        oldest = oldest.min(earliest.time);
        if !earliest.is_exact {
            let leads: BTreeSet<u32> = table::get(leaf.table).progress.course.leads().collect();
            Table::glance(leaf.table, |table| {
                let mut reader = BlockReader::new(table);
                let blocks = leads.into_iter().flat_map(|block| block..block.saturating_add(RANGE));
                blocks.for_each(|block| reader.visit(block, |row| oldest = oldest.min(judge.due(row))));
            });
        }
    }
    // A table that is locked may have any row.
    Ok((is_whole || oldest <= now).then(|| Span::of(now.saturating_sub(oldest).max(0))))
}

fn delays_of(call: &Call) -> Result<()> {
    let result = call.rows();
    if let Some(root) = visible_table(call)? {
        table::get(root)
            .counters
            .delays
            .cumulative()
            .for_each(|(bound, rows)| result.push(&[("le", &bound.map(Span::of)), ("rows", &rows)]));
    }
    Ok(())
}

/// A row of `ttl.operations`.
fn push_operation(result: &Rows, action: &str, state: &str, operation: &Operation, done: u64, total: Option<u64>) {
    result.push(&[
        ("id", &operation.id),
        ("action", &action),
        ("state", &state),
        ("started_at", &operation.started_at),
        ("finished_at", &operation.finished_at),
        ("rows_done", &done),
        ("rows_total", &total),
        ("error", &operation.error),
    ]);
}

fn operations_of(call: &Call) -> Result<()> {
    let result = call.rows();
    let Some(root) = visible_table(call)? else { return Ok(()) };
    let (status, entry) = (status::load(Extension::require_installed()?, root), table::get(root));
    let builder = slot::builder_of(root).map(|slot| slot.pid.load(SeqCst));
    for operation in &status.operations {
        let is_index = operation.action == Action::Index;
        let (state, done) = match builder {
            _ if operation.error.is_some() => ("failed", 0),
            _ if operation.finished_at.is_some() => ("done", operation.rows),
            Some(pid) if status.next_operation() == Some(operation) => {
                let left = operation.rows.saturating_sub(entry.rows_counted);
                ("running", entry.rows_counted + if is_index { rows_indexed(pid, left) } else { 0 })
            }
            _ => ("pending", 0),
        };
        let action = if is_index { "index" } else { "count" };
        push_operation(&result, action, state, operation, done, Some(done.max(operation.rows)));
    }
    let table::ReapProgress { started_at, finished_at, failed, done } = entry.reap;
    if started_at != 0 {
        let finished_at = (finished_at != 0).then_some(finished_at);
        let state = finished_at.map_or("running", |_| if failed { "failed" } else { "done" });
        let error = (state == "failed").then(|| "the call failed or was cancelled".to_owned());
        let reap = Operation { id: started_at, action: Action::Count, started_at, finished_at, rows: done, error };
        push_operation(&result, "reap", state, &reap, done, finished_at.map(|_| done));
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
    let (result, shared) = (call.rows(), slot::all());
    for process in [&shared.launcher].into_iter().chain(&shared.slots) {
        let (pid, database, table) =
            (process.pid.load(SeqCst), Some(process.database()).filter(|&oid| oid != Oid::INVALID), process.table());
        if pid != 0 && (identity::is_monitor() || database == Some(session::database()) && table.is_some_and(may_see)) {
            let role =
                database.map_or("launcher", |_| if process.role() == Role::Worker { "worker" } else { "builder" });
            result.push(&[
                ("pid", &pid),
                ("role", &role),
                ("database_oid", &database),
                ("activity", &process.activity_name()),
                ("table_oid", &table),
                ("started_at", &clock::wall_at(process.started_at.load(SeqCst))),
                ("heartbeat", &clock::wall_at(process.heartbeat.load(SeqCst))),
            ]);
        }
    }
    Ok(())
}

/// What keeps the reaper from running, in the words of `ttl.check`.
fn reaper_problem(_: &Call) -> Result<Option<&'static str>> {
    shared::require_preloaded()?;
    let no_process = slot::all().launcher.pid.load(SeqCst) == 0 || slot::all().starved.load(SeqCst);
    Ok(match (session::is_standby(), settings::REAPER_ENABLED.get(), no_process) {
        (false, false, _) => Some("reaper_off"),
        (false, true, true) => Some("no_worker_slot"),
        _ => None,
    })
}

sql_functions!(stats_of, oldest_overdue, delays_of, operations_of, workers, reaper_problem);
