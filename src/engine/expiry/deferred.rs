//! AFTER triggers that an expiry sets off, and that the server would fire as the wrong role.
//!
//! It would fire deferred ones at commit, as whoever commits, and it cannot fire some of a transaction's deferred
//! triggers without the rest. So during an expiry each statement's private copy of such a trigger is made immediate and
//! given a function that only notes the event. The notes are played back when the expiry ends, as the owner or as
//! the lesser role that caused them.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, EState, FunctionCallInfo, Oid, ResultRelInfo, TriggerData};

use super::frame::{self, DeferredEvent};
use super::owner;
use crate::base::error::{Code, Error};
use crate::pg::lock::Mode;
use crate::pg::memory::Scratch;
use crate::pg::table::Table;
use crate::pg::tuple::Tid;
use crate::pg::{error, ffi, identity};

/// The `fn_stats` of a function that stands in for a trigger's. The server never gives one this value.
const OURS: u8 = u8::MAX;

/// Fires the innermost frame's deferred events, and those that they cause.
pub(super) fn fire_all() {
    let Some(first) = frame::next_deferred() else { return };
    Scratch::with(|scratch| {
        for event in std::iter::once(first).chain(std::iter::from_fn(frame::next_deferred)) {
            error::check_for_interrupts();
            // SAFETY: the event was noted in this transaction.
            scratch.run(|| unsafe {
                if pg_sys::TransactionIdIsCurrentTransactionId(event.transaction) {
                    Table::open(event.table, Mode::AccessShare, |table| fire(table, &event));
                }
            });
        }
    });
}

/// The ResultRelInfo through which `estate` fires the triggers of a locked table.
pub unsafe fn result_relation(estate: *mut EState, table: Oid) -> *mut ResultRelInfo {
    let target = ffi::guarded(|| ffi::ExecGetTriggerResultRel(estate, table, null_mut()));
    intercept(target);
    target
}

/// Returns whether the table has deferrable triggers that were not intercepted yet.
pub unsafe fn intercept(target: *mut ResultRelInfo) -> bool {
    let Some(all) = (*target).ri_TrigDesc.as_ref() else { return false };
    // An event on a partitioned table, from a row that moves, could not be played back. It fires with its statement.
    let stores_rows = !(*(*target).ri_RelationDesc).rd_tableam.is_null();
    let mut any = false;
    for index in 0..all.numtriggers as usize {
        let trigger = &mut *all.triggers.add(index);
        any |= std::mem::take(&mut trigger.tgdeferrable);
        if std::mem::take(&mut trigger.tginitdeferred) && stores_rows {
            stand_in(&mut *(*target).ri_TrigFunctions.add(index), trigger, Some(note as _));
        }
    }
    any
}

fn stand_in(function: &mut pg_sys::FmgrInfo, trigger: &pg_sys::Trigger, ours: pg_sys::PGFunction) {
    (function.fn_addr, function.fn_oid, function.fn_stats) = (ours, trigger.tgfoid, OURS);
}

/// For a table that a foreign key's action has changed as `role`. Its BEFORE triggers have run as that role, but before
/// PostgreSQL 18 its AFTER triggers would not.
pub unsafe fn fire_as(target: *mut ResultRelInfo, role: Oid) {
    let Some(all) = (*target).ri_TrigDesc.as_ref() else { return };
    for index in 0..all.numtriggers as usize {
        let (trigger, function) = (&*all.triggers.add(index), &mut *(*target).ri_TrigFunctions.add(index));
        if !trigger.tgisinternal && function.fn_oid == Oid::INVALID {
            stand_in(function, trigger, Some(call_now as _));
        }
        if function.fn_stats == OURS && function.fn_extra.is_null() {
            function.fn_extra = std::ptr::without_provenance_mut(role.to_u32() as usize);
        }
    }
}

unsafe fn role_of(call: FunctionCallInfo) -> Option<Oid> {
    Some(Oid::from((*(*call).flinfo).fn_extra.addr() as u32))
        .filter(|&role| role != Oid::INVALID)
        .or_else(owner::lesser_role)
}

unsafe extern "C-unwind" fn call_now(call: FunctionCallInfo) -> Datum {
    ffi::entry_point(|| call_trigger(role_of(call), &mut *(*call).context.cast()));
    Datum::from(0)
}

unsafe fn call_trigger(role: Option<Oid>, data: &mut TriggerData) {
    let mut function = pg_sys::FmgrInfo::default();
    pg_sys::fmgr_info((*data.tg_trigger).tgfoid, &mut function);
    let body = function.fn_addr.expect("fmgr_info sets it");
    let context = std::ptr::from_mut(data).cast();
    let mut call = pg_sys::FunctionCallInfoBaseData { flinfo: &mut function, context, ..Default::default() };
    identity::as_role(role.unwrap_or_else(identity::current_role), &[], || ffi::guarded(|| body(&mut call)));
}

unsafe extern "C-unwind" fn note(call: FunctionCallInfo) -> Datum {
    ffi::entry_point(|| {
        let data = &*(*call).context.cast::<TriggerData>();
        let place = |tuple: pg_sys::HeapTuple| tuple.as_ref().map(|tuple| Tid::of(tuple.t_self));
        let event = DeferredEvent {
            table: (*data.tg_relation).rd_id,
            trigger: (*data.tg_trigger).tgoid,
            kind: data.tg_event,
            old: place(data.tg_trigtuple),
            new: place(data.tg_newtuple),
            transaction: pg_sys::GetCurrentTransactionId(),
            role: role_of(call),
        };
        frame::defer(event);
        Datum::from(0)
    })
}

unsafe fn fire(table: &Table, event: &DeferredEvent) {
    let Some(all) = pg_sys::CopyTriggerDesc((*table.as_ptr()).trigdesc).as_ref() else { return };
    let triggers = std::slice::from_raw_parts_mut(all.triggers, all.numtriggers as usize);
    let Some(trigger) = triggers.iter_mut().find(|trigger| trigger.tgoid == event.trigger) else { return };

    let slots = [event.old, event.new].map(|row| {
        let Some(row) = row else { return null_mut() };
        let slot = pg_sys::table_slot_create(table.as_ptr(), null_mut());
        if !pg_sys::table_tuple_fetch_row_version(
            table.as_ptr(),
            &mut row.pointer(),
            &raw mut pg_sys::SnapshotAnyData,
            slot,
        ) {
            error::raise(Error::new(Code::WRONG_STATE, "the row of a deferred trigger is gone"));
        }
        slot
    });
    let tuples =
        slots.map(
            |slot| if slot.is_null() { null_mut() } else { pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut()) },
        );
    call_trigger(
        event.role,
        &mut TriggerData {
            type_: pg_sys::NodeTag::T_TriggerData,
            tg_event: event.kind,
            tg_relation: table.as_ptr(),
            tg_trigger: trigger,
            tg_trigslot: slots[0],
            tg_trigtuple: tuples[0],
            tg_newslot: slots[1],
            tg_newtuple: tuples[1],
            ..Default::default()
        },
    );
    slots.into_iter().filter(|slot| !slot.is_null()).for_each(|slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
}
