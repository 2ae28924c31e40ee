//! Notices when a foreign key's action reaches a row that this transaction wrote and has yet to check.
//!
//! A child may be written before its parent. If an expired row holds the parent's key, that row's actions would take
//! the new child for one of its own, and the server does not check a row that is gone.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use pgrx::pg_sys::{self, CommandId, NodeTag, Oid, PlanState, QueryDesc, ResultRelInfo, TupleTableSlot};

use crate::pg::datum::FromSql;
use crate::pg::ffi::{entry_point, guarded};
use crate::pg::global::Global;
use crate::pg::heap::{self, Tid};
use crate::pg::list;
use crate::pg::lock::Mode;
use crate::pg::syscat::Class;
use crate::pg::table::Table;

/// While watching, the last command from before.
static SINCE: Global<Cell<Option<CommandId>>> = Global::new(Cell::new(None));
/// The tables in which an action has reached a row of those commands.
static REACHED: Global<RefCell<Vec<Oid>>> = Global::new(RefCell::new(Vec::new()));
/// A transaction, and in order, the commands of its watched work that has taken actions. What they wrote is checked.
static CHECKED: Global<RefCell<(u64, Vec<Range<CommandId>>)>> = Global::new(RefCell::new((0, Vec::new())));
static ACTED: Global<Cell<bool>> = Global::new(Cell::new(false));

/// Runs `work`, and names a table in which it has changed a row that may have been awaiting its check.
pub fn watch<R>(work: impl FnOnce() -> R) -> (R, Option<Oid>) {
    // SAFETY: callers are inside a transaction that writes.
    unsafe {
        let (transaction, since) = (pg_sys::GetTopFullTransactionId().value, pg_sys::GetCurrentCommandId(true));
        if CHECKED.borrow().0 != transaction {
            CHECKED.replace((transaction, Vec::new()));
        }
        let outer = REACHED.take();
        let result = SINCE.during(Some(since), work);
        if SINCE.get().is_none() && ACTED.take() {
            CHECKED.borrow_mut().1.push(since + 1..pg_sys::GetCurrentCommandId(false));
        }
        // The triggers that `work` queued have fired by now.
        (result, REACHED.replace(outer).into_iter().find(|&table| pg_sys::AfterTriggerPendingOnRel(table)))
    }
}

fn may_be_unchecked(command: CommandId) -> bool {
    let checked = &CHECKED.borrow().1;
    let next = checked.get(checked.partition_point(|commands| commands.end <= command));
    Some(command) <= SINCE.get() && !next.is_some_and(|commands| commands.contains(&command))
}

/// For a foreign key's query that has been started.
pub unsafe fn follow(query: *mut QueryDesc) {
    let top = &*(*query).planstate;
    if SINCE.get().is_some() && top.type_ == NodeTag::T_ModifyTableState {
        ACTED.set(true);
        (*top.lefttree).ExecProcNode = Some(next_row);
    }
}

unsafe extern "C-unwind" fn next_row(node: *mut PlanState) -> *mut TupleTableSlot {
    entry_point(|| {
        let slot = guarded(|| (*node).ExecProcNodeReal.expect("a node has a function")(node));
        if slot.as_ref().is_none_or(|slot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_EMPTY != 0) {
            return slot;
        }
        let junk = |name: &std::ffi::CStr| {
            let column = pg_sys::ExecFindJunkAttributeInTlist((*(*node).plan).targetlist, name.as_ptr());
            (column > 0).then(|| {
                pg_sys::slot_getsomeattrs(slot, column.into());
                *(*slot).tts_values.add(column as usize - 1)
            })
        };
        let only_target = || {
            let target = list::pointers::<ResultRelInfo>((*(*node).state).es_opened_result_relations).next()?;
            Some((*(*target).ri_RelationDesc).rd_id)
        };
        let table = junk(c"tableoid").map(|oid| Oid::from_sql(oid)).or_else(only_target);
        if let Some((table, row)) = table.zip(junk(c"ctid")) {
            note(table, Tid::from_sql(row));
        }
        slot
    })
}

unsafe fn note(table: Oid, row: Tid) {
    if REACHED.borrow().contains(&table) || !Class::of(table).is_some_and(Class::holds_rows) {
        return;
    }
    let is_ours = Table::open(table, Mode::RowExclusive).is_some_and(|table| {
        heap::with_version(&table, row, |row| {
            pg_sys::TransactionIdIsCurrentTransactionId(row.writer().into())
                && may_be_unchecked(pg_sys::HeapTupleHeaderGetCmin(row.tuple.t_data))
        })
    });
    if is_ours {
        REACHED.borrow_mut().push(table);
    }
}
