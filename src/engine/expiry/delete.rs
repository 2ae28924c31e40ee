//! Locks and deletes row versions, firing the triggers that a DELETE would.
//!
//! A row version never changes, so one that was found expired needs no second look: if anyone has renewed the row
//! since, deleting that version fails. What does need a look is whether its place still holds it. That is done under a
//! pin on its page, which is kept until the version is deleted.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, CommandId, LockWaitPolicy, TM_Result};

use super::page::PageDeleter;
use super::{deferred, frame};
use crate::pg::heap::Block;
use crate::pg::memory::Scratch;
use crate::pg::sql::RowSet;
use crate::pg::table::Table;
use crate::pg::tuple::{Row, Tid, Version};
use crate::pg::{compat, error, ffi, xact};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Done,
    /// Another transaction holds the row.
    Locked,
    /// The row has, or may have, a later version.
    Updated,
    Gone,
    /// A BEFORE trigger kept it.
    Spared,
}

fn fate(result: TM_Result::Type, place: Tid, failure: &pg_sys::TM_FailureData) -> Fate {
    match result {
        TM_Result::TM_Ok => Fate::Done,
        TM_Result::TM_BeingModified | TM_Result::TM_WouldBlock => Fate::Locked,
        TM_Result::TM_Deleted => Fate::Gone,
        TM_Result::TM_SelfModified if Tid::of(failure.ctid) == place => Fate::Gone,
        _ => Fate::Updated,
    }
}

/// A version that neither this transaction nor a committed one has removed, on a pinned page. `heap_delete` and
/// `heap_lock_tuple` raise an error for one that an earlier command has.
struct Present<'a> {
    table: &'a Table,
    row: Row,
    _pin: &'a Block,
}

impl<'a> Present<'a> {
    /// `block` is of `table`.
    #[inline]
    unsafe fn check(table: &'a Table, block: &'a Block, version: Version) -> Result<Self, Fate> {
        block.locked(|| {
            let row = block.find(version).ok_or(Fate::Updated)?;
            let mut tuple = row.tuple();
            if ffi::HeapTupleSatisfiesVisibility(&mut tuple, &raw mut pg_sys::SnapshotSelfData, block.buffer()) {
                return Ok(Self { table, row, _pin: block });
            }
            Err(if Tid::of((*tuple.t_data).t_ctid) == row.tid() { Fate::Gone } else { Fate::Updated })
        })
    }

    unsafe fn lock(&self, wait: bool) -> Fate {
        let (mut tuple, mut buffer, mut failure) = (self.row.tuple(), 0, pg_sys::TM_FailureData::default());
        let result = pg_sys::heap_lock_tuple(
            self.table.as_ptr(),
            &mut tuple,
            pg_sys::GetCurrentCommandId(true),
            pg_sys::LockTupleMode::LockTupleExclusive,
            if wait { LockWaitPolicy::LockWaitBlock } else { LockWaitPolicy::LockWaitSkip },
            false,
            &mut buffer,
            &mut failure,
        );
        pg_sys::ReleaseBuffer(buffer);
        fate(result, self.row.tid(), &failure)
    }

    #[inline]
    unsafe fn delete(&self, command: CommandId, wait: bool) -> Fate {
        let (table, place, mut failure) = (self.table.as_ptr(), self.row.tid(), pg_sys::TM_FailureData::default());
        let result = pg_sys::heap_delete(table, &mut place.pointer(), command, null_mut(), wait, &mut failure, false);
        match fate(result, place, &failure) {
            // With `wait` false, heap_delete also refuses a row that only this transaction has locked.
            Fate::Locked => match self.lock(false) {
                Fate::Done => self.delete(command, true),
                other => other,
            },
            other => other,
        }
    }
}

/// Takes the lock that deleting the version needs, waiting for whoever has it.
pub fn lock(table: &Table, version: Version) -> Fate {
    // SAFETY: the block is the table's.
    Block::pin(table, version.tid().block(), |block| unsafe {
        Present::check(table, block, version).map_or_else(|fate| fate, |present| present.lock(true))
    })
}

/// Lends out the version's row, unless it has been deleted or updated.
pub fn with_row<R>(table: &Table, version: Version, work: impl FnOnce(&Row) -> R) -> Option<R> {
    // SAFETY: the block is the table's.
    Block::pin(table, version.tid().block(), |block| unsafe {
        Present::check(table, block, version).ok().map(|present| work(&present.row))
    })
}

/// Whether `test` holds for each of the versions that has not been deleted or updated.
pub fn all_present(table: &Table, versions: &[Version], test: impl Fn(&Row) -> bool) -> bool {
    let mut all = true;
    by_page(table, versions, |block, run| {
        // SAFETY: the block is the table's.
        let present = run.iter().filter_map(|&version| unsafe { Present::check(table, block, version) }.ok());
        all = all && Scratch::with(|scratch| scratch.run(|| { present }.all(|present| test(&present.row))));
    });
    all
}

/// Lends out the row as this transaction has left it, unless it has deleted it. It has locked the version.
pub fn with_latest<R>(table: &Table, version: Version, work: impl FnOnce(&Row) -> R) -> Option<R> {
    assert!(table.has_heap() && version.table() == table.oid());
    // SAFETY: the server checks the place, and the slot holds the row until it is dropped.
    unsafe {
        let (relation, snapshot, mut place) =
            (table.as_ptr(), &raw mut pg_sys::SnapshotSelfData, version.tid().pointer());
        let (scan, slot) =
            (pg_sys::table_beginscan_tid(relation, snapshot), pg_sys::table_slot_create(relation, null_mut()));
        pg_sys::table_tuple_get_latest_tid(scan, &mut place);
        let is_there = pg_sys::table_tuple_fetch_row_version(relation, &mut place, snapshot, slot);
        let result = is_there.then(|| work(&Row::in_slot(slot, relation)));
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        pg_sys::table_endscan(scan);
        result
    }
}

/// Calls `each` for the runs of `versions` that share a page, with that page pinned.
fn by_page(table: &Table, versions: &[Version], mut each: impl FnMut(&Block, &[Version])) {
    for run in versions.chunk_by(|a, b| a.tid().block() == b.tid().block()) {
        Block::pin(table, run[0].tid().block(), |block| each(block, run));
    }
}

/// Runs `work` as a command of its own, which sees what came before and is seen by what follows.
unsafe fn as_command<R>(work: impl FnOnce(CommandId) -> R) -> R {
    xact::next_command();
    let result = work(pg_sys::GetCurrentCommandId(true));
    xact::next_command();
    result
}

/// For a table that has no delete triggers. Without `wait`, locked rows are left.
pub fn without_triggers(table: &Table, versions: &[Version], wait: bool) -> Vec<Fate> {
    let mut fates = Vec::with_capacity(versions.len());
    // SAFETY: each block is the table's, and the page deleter follows a `heap_delete` on the same page.
    unsafe {
        as_command(|command| {
            let page_deleter = PageDeleter::new(table, command);
            by_page(table, versions, |block, mut run| {
                while let Some((&version, rest)) = run.split_first() {
                    error::check_for_interrupts();
                    let delete = |present: Present| page_deleter.learn_from(|| present.delete(command, wait));
                    let fate = Present::check(table, block, version).map_or_else(|fate| fate, delete);
                    let more = if fate == Fate::Done { page_deleter.delete(block, rest) } else { 0 };
                    fates.extend(std::iter::repeat_n(fate, 1 + more));
                    run = &rest[more..];
                }
            });
        });
    }
    fates
}

/// As a DELETE on `target`, which is `table` or an ancestor, would. The rows are added to `deleted`. `meanwhile` runs
/// once they are gone, before any AFTER trigger has fired.
///
/// Panics outside `as_owner`.
pub fn with_triggers(
    table: &Table,
    target: &Table,
    versions: &[Version],
    wait: bool,
    deleted: Option<&RowSet>,
    meanwhile: impl FnOnce(),
) -> Vec<Fate> {
    assert!(frame::any());
    let mut fates = Vec::with_capacity(versions.len());
    // SAFETY: this follows ExecModifyTable and ExecDelete. Both tables are locked, and each block is the table's.
    unsafe {
        as_command(|command| {
            let estate = pg_sys::CreateExecutorState();
            (*estate).es_output_cid = command;
            (*estate).es_snapshot = xact::active_snapshot();
            let statement = deferred::result_relation(estate, target.oid());
            let leaf = deferred::result_relation(estate, table.oid());
            if leaf != statement {
                (*leaf).ri_RootResultRelInfo = statement;
                // AFTER triggers fire through a ResultRelInfo that has no root.
                deferred::result_relation(estate, table.oid());
            }
            let before = (*leaf).ri_TrigDesc.as_ref().is_some_and(|all| all.trig_delete_before_row);

            pg_sys::AfterTriggerBeginQuery();
            let transition =
                pg_sys::MakeTransitionCaptureState((*statement).ri_TrigDesc, target.oid(), pg_sys::CmdType::CMD_DELETE);
            pg_sys::ExecBSDeleteTriggers(estate, statement);
            let delete = |present: Present| {
                let pointer = &mut present.row.tid().pointer();
                if before {
                    match present.lock(wait) {
                        Fate::Done if compat::before_delete_triggers(estate, leaf, pointer) => {}
                        Fate::Done => return Fate::Spared,
                        other => return other,
                    }
                }
                match present.delete(command, wait) {
                    Fate::Done => {
                        pg_sys::ExecARDeleteTriggers(estate, leaf, pointer, null_mut(), transition, false);
                        deleted.inspect(|deleted| deleted.add(&present.row));
                        Fate::Done
                    }
                    Fate::Updated if before => Fate::Spared,
                    other => other,
                }
            };
            by_page(table, versions, |block, run| {
                for &version in run {
                    error::check_for_interrupts();
                    if let Some(context) = (*estate).es_per_tuple_exprcontext.as_ref() {
                        pg_sys::MemoryContextReset(context.ecxt_per_tuple_memory);
                    }
                    fates.push(Present::check(table, block, version).map_or_else(|fate| fate, delete));
                }
            });
            meanwhile();
            pg_sys::ExecASDeleteTriggers(estate, statement, transition);
            frame::while_firing(estate, true, || pg_sys::AfterTriggerEndQuery(estate));

            pg_sys::ExecResetTupleTable((*estate).es_tupleTable, false);
            pg_sys::ExecCloseResultRelations(estate);
            pg_sys::FreeExecutorState(estate);
        });
    }
    fates
}
