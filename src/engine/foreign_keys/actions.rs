//! The referential actions that an expiry sets off: CASCADE, SET NULL and SET DEFAULT.
//!
//! Each is an RI query, whose own AFTER triggers are left to the statement that fired the RI trigger. Two things about
//! them need care. Their triggers must run as the owner of the table that the action changes, and not as the owner of
//! the expired row. And a child may have been written before its parent, with its check still to come: if an expired row
//! holds the parent's key, that row's action would take the new child for one of its own, and the server does not check
//! a row that is gone.

use std::ffi::{c_int, CStr};

use pgrx::pg_sys::{self, EState, NodeTag, Oid, PlanState, QueryDesc, ResultRelInfo, TupleTableSlot};

use crate::engine::expiry::{deferred, frame, owner};
use crate::pg::datum::FromSql;
use crate::pg::ffi::{entry_point, guarded};
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::tuple::{Row, Tid};
use crate::pg::{heap, list};

/// In an expiry, the executor that will fire a query's AFTER triggers, if the query does not. That is so for an RI query,
/// and for a plain SELECT, which has none.
pub unsafe fn firing_executor(estate: *mut EState) -> Option<*mut EState> {
    ((*estate).es_top_eflags & pg_sys::EXEC_FLAG_SKIP_TRIGGERS as c_int != 0).then(frame::firing)?
}

/// For an RI query in an expiry, after ExecutorStart.
pub unsafe fn started(query: *mut QueryDesc) {
    let top = &*(*query).planstate;
    if top.type_ == NodeTag::T_ModifyTableState && frame::looks_for_new_children() {
        (*top.lefttree).ExecProcNode = Some(next_row);
    }
}

/// For an RI query in an expiry, after ExecutorFinish.
pub unsafe fn finished(estate: *mut EState, firing: *mut EState) {
    let Some(role) = owner::lesser_role() else { return };
    let targets = [(*estate).es_opened_result_relations, (*estate).es_tuple_routing_result_relations];
    for target in targets.into_iter().flat_map(|targets| list::pointers::<ResultRelInfo>(targets)) {
        deferred::fire_as(deferred::result_relation(firing, (*(*target).ri_RelationDesc).rd_id), role);
    }
}

/// Stands in for the ExecProcNode of the plan under a ModifyTable, and notes each row that is about to be changed.
unsafe extern "C-unwind" fn next_row(node: *mut PlanState) -> *mut TupleTableSlot {
    entry_point(|| {
        let slot = guarded(|| (*node).ExecProcNodeReal.expect("a node has a function")(node));
        if slot.as_ref().is_none_or(|slot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_EMPTY != 0) {
            return slot;
        }
        let junk = |name: &CStr| {
            let column = pg_sys::ExecFindJunkAttributeInTlist((*(*node).plan).targetlist, name.as_ptr());
            (column > 0).then(|| {
                pg_sys::slot_getsomeattrs(slot, column.into());
                let index = column as usize - 1;
                (!*(*slot).tts_isnull.add(index)).then(|| *(*slot).tts_values.add(index))
            })?
        };
        let only_target = || {
            let target = list::pointers::<ResultRelInfo>((*(*node).state).es_opened_result_relations).next()?;
            Some((*(*target).ri_RelationDesc).rd_id)
        };
        let table = junk(c"tableoid").map(|oid| Oid::from_sql(oid)).or_else(only_target);
        if let Some((table, place)) = table.zip(junk(c"ctid")) {
            let command = Table::open(table, Mode::RowExclusive, |table| {
                table.has_heap().then(|| heap::with_row_at(table, Tid::from_sql(place), Row::own_command))??
            });
            frame::note_action(table, command.flatten());
        }
        slot
    })
}
