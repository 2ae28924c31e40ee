//! Deletes row versions, firing the triggers that a DELETE would.
//!
//! A row version never changes, and the caller's snapshot keeps its place from being reused. So a version that was
//! found expired needs no second look: if anyone has renewed the row since, deleting that version fails.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, CommandId, LockWaitPolicy, TM_Result};

use crate::engine::expiry::deferred;
use crate::engine::expiry::executor;
use crate::engine::expiry::page::PageDeleter;
use crate::pg::heap::{self, Tid};
use crate::pg::sql::RowSet;
use crate::pg::table::Table;
use crate::pg::{compat, error, ffi};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Done,
    /// Another transaction holds the row.
    Locked,
    Updated,
    Gone,
    /// A BEFORE trigger kept it.
    Spared,
}

fn fate(result: TM_Result::Type, row: Tid, failure: &pg_sys::TM_FailureData) -> Fate {
    match result {
        TM_Result::TM_Ok => Fate::Done,
        TM_Result::TM_BeingModified | TM_Result::TM_WouldBlock => Fate::Locked,
        TM_Result::TM_Deleted => Fate::Gone,
        TM_Result::TM_SelfModified if Tid::of(failure.ctid) == row => Fate::Gone,
        _ => Fate::Updated,
    }
}

/// What has become of a row, if an earlier command of this transaction or a committed one has removed it. Such a row
/// may not be passed to the other functions here. It was found in `table` under a snapshot that is still held.
pub fn earlier_fate(table: &Table, row: Tid) -> Option<Fate> {
    // SAFETY: the snapshot keeps the version in place, and a fetch that fails releases its buffer.
    unsafe {
        let (mut tuple, mut buffer) = (pg_sys::HeapTupleData { t_self: row.pointer(), ..Default::default() }, 0);
        if pg_sys::heap_fetch(table.relation, &raw mut pg_sys::SnapshotSelfData, &mut tuple, &mut buffer, false) {
            pg_sys::ReleaseBuffer(buffer);
            return None;
        }
        let successor = heap::with_version(table, row, |version| Tid::of((*version.tuple.t_data).t_ctid));
        Some(if successor == row { Fate::Gone } else { Fate::Updated })
    }
}

/// Takes the lock that deleting the row needs. `row` was found in `table` under a snapshot that is still held.
pub fn lock_row(table: &Table, row: Tid, wait: bool) -> Fate {
    let mut tuple = pg_sys::HeapTupleData { t_self: row.pointer(), ..Default::default() };
    let (mut buffer, mut failure) = (0, pg_sys::TM_FailureData::default());
    let policy = if wait { LockWaitPolicy::LockWaitBlock } else { LockWaitPolicy::LockWaitSkip };
    // SAFETY: the row exists, and the buffer comes back pinned.
    unsafe {
        let command = pg_sys::GetCurrentCommandId(true);
        let result = pg_sys::heap_lock_tuple(
            table.relation,
            &mut tuple,
            command,
            pg_sys::LockTupleMode::LockTupleExclusive,
            policy,
            false,
            &mut buffer,
            &mut failure,
        );
        pg_sys::ReleaseBuffer(buffer);
        fate(result, row, &failure)
    }
}

#[inline]
unsafe fn delete_row(table: &Table, row: Tid, command: CommandId, wait: bool) -> Fate {
    let mut failure = pg_sys::TM_FailureData::default();
    let result =
        pg_sys::heap_delete(table.relation, &mut row.pointer(), command, null_mut(), wait, &mut failure, false);
    match fate(result, row, &failure) {
        // Without leave to wait, heap_delete also stops at a lock of our own.
        Fate::Locked => match lock_row(table, row, false) {
            Fate::Done => delete_row(table, row, command, true),
            other => other,
        },
        other => other,
    }
}

/// Runs `work` as a command of its own, which sees what came before and is seen by what follows.
unsafe fn as_command<R>(work: impl FnOnce(CommandId) -> R) -> R {
    pg_sys::CommandCounterIncrement();
    let result = work(pg_sys::GetCurrentCommandId(true));
    pg_sys::CommandCounterIncrement();
    result
}

/// For a table that has no delete triggers. `rows` are as for `lock_row`.
pub fn without_triggers(table: &Table, rows: &[Tid], wait: bool) -> Vec<Fate> {
    // SAFETY: the rows exist.
    unsafe {
        as_command(|command| {
            let (mut fates, by_page) = (Vec::with_capacity(rows.len()), PageDeleter::new(table, command));
            while let Some((&row, rest)) = rows[fates.len()..].split_first() {
                error::check_for_interrupts();
                let fate = delete_row(table, row, command, wait);
                fates.push(fate);
                if let Some(by_page) = by_page
                    .as_ref()
                    .filter(|_| fate == Fate::Done && rest.first().is_some_and(|next| next.block() == row.block()))
                {
                    fates.extend(std::iter::repeat_n(Fate::Done, by_page.delete(rest)));
                }
            }
            fates
        })
    }
}

/// As a DELETE on `target`, which is `table` or an ancestor, would. Deleted rows are added to `kept`.
pub fn with_triggers(table: &Table, target: &Table, rows: &[Tid], wait: bool, kept: Option<&RowSet>) -> Vec<Fate> {
    // SAFETY: this follows ExecModifyTable and ExecDelete. Both tables are locked, and the rows exist.
    unsafe {
        as_command(|command| {
            let estate = pg_sys::CreateExecutorState();
            (*estate).es_output_cid = command;
            (*estate).es_snapshot = pg_sys::GetActiveSnapshot();
            let statement = deferred::result_relation(estate, target.oid());
            let leaf = deferred::result_relation(estate, table.oid());
            if leaf != statement {
                (*leaf).ri_RootResultRelInfo = statement;
                // AFTER triggers fire through an entry that has no root.
                deferred::result_relation(estate, table.oid());
            }
            let before = (*leaf).ri_TrigDesc.as_ref().is_some_and(|all| all.trig_delete_before_row);

            pg_sys::AfterTriggerBeginQuery();
            let transition =
                pg_sys::MakeTransitionCaptureState((*statement).ri_TrigDesc, target.oid(), pg_sys::CmdType::CMD_DELETE);
            pg_sys::ExecBSDeleteTriggers(estate, statement);
            let delete = |&row: &Tid| {
                error::check_for_interrupts();
                if let Some(context) = (*estate).es_per_tuple_exprcontext.as_ref() {
                    pg_sys::MemoryContextReset(context.ecxt_per_tuple_memory);
                }
                if before {
                    match lock_row(table, row, wait) {
                        Fate::Done if compat::before_delete_triggers(estate, leaf, &mut row.pointer()) => {}
                        Fate::Done => return Fate::Spared,
                        other => return other,
                    }
                }
                let fate = delete_row(table, row, command, wait);
                if fate == Fate::Done {
                    pg_sys::ExecARDeleteTriggers(estate, leaf, &mut row.pointer(), null_mut(), transition, false);
                    if let Some(kept) = kept {
                        kept.add(table, row);
                    }
                }
                if before && fate == Fate::Updated {
                    return Fate::Spared;
                }
                fate
            };
            let fates = rows.iter().map(delete).collect();
            pg_sys::ExecASDeleteTriggers(estate, statement, transition);
            executor::firing_triggers_of(estate, || pg_sys::AfterTriggerEndQuery(estate));

            pg_sys::ExecResetTupleTable((*estate).es_tupleTable, false);
            pg_sys::ExecCloseResultRelations(estate);
            pg_sys::FreeExecutorState(estate);
            fates
        })
    }
}

/// Writes a message that logical decoding delivers in its place among the transaction's changes.
pub fn mark_in_wal(message: &str) {
    // SAFETY: takes terminated strings.
    unsafe { compat::log_transactional_message(c"pg_ttl", &crate::pg::text::encode(message)) }
}

pub fn notify(channel: &str, payload: &str) {
    let (channel, payload) = (crate::pg::text::encode(channel), crate::pg::text::encode(payload));
    // SAFETY: takes terminated strings.
    unsafe { ffi::guarded(|| ffi::Async_Notify(channel.as_ptr(), payload.as_ptr())) }
}

/// The bytes of WAL that this process has written.
pub fn wal_written() -> u64 {
    // SAFETY: reads a variable.
    unsafe { pg_sys::pgWalUsage.wal_bytes }
}
