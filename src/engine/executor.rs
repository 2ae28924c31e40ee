//! The executor hooks. For most queries they test a few flags and hand over.

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::pg_sys::{self, Oid, QueryDesc, ResultRelInfo};

use super::expiry::{deferred, frame};
use super::foreign_keys::actions;
use super::write::untriggered::{self, Inserted};
use super::{now, running};
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::Global;
use crate::pg::{hook, list};

type Start = unsafe extern "C-unwind" fn(*mut QueryDesc, c_int);
type Finish = unsafe extern "C-unwind" fn(*mut QueryDesc);

static NEXT_START: Global<Cell<Start>> = Global::new(Cell::new(ffi::standard_ExecutorStart));
static NEXT_FINISH: Global<Cell<Finish>> = Global::new(Cell::new(ffi::standard_ExecutorFinish));

/// What the executor hooks tell the layers above.
pub trait Inserts {
    /// A test that cannot fail, to keep other tables' cost low.
    fn is_of_interest(table: Oid) -> bool;
    fn finished(table: Oid, last: &Inserted);
}

pub fn install<I: Inserts>() {
    // SAFETY: these are the server's hooks, each with its own chain.
    unsafe {
        hook::chain(&raw mut pg_sys::ExecutorStart_hook, start, |next| NEXT_START.set(next));
        hook::chain(&raw mut pg_sys::ExecutorFinish_hook, finish::<I>, |next| NEXT_FINISH.set(next));
    }
}

unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: c_int) {
    NEXT_START.get()(query, flags);
    if running::is_of_interest(query) {
        entry_point(|| running::register(query));
    }
    if (*(*query).plannedstmt).parallelModeNeeded {
        entry_point(now::tell_workers);
    }
    if frame::any() {
        entry_point(|| started_in_expiry(query));
    }
}

unsafe fn started_in_expiry(query: *mut QueryDesc) {
    let firing = actions::firing_executor((*query).estate);
    for target in list::pointers::<ResultRelInfo>((*(*query).estate).es_opened_result_relations) {
        if let (true, Some(firing)) = (deferred::intercept(target), firing) {
            deferred::result_relation(firing, (*(*target).ri_RelationDesc).rd_id);
        }
    }
    if firing.is_some() {
        actions::started(query);
    }
}

unsafe extern "C-unwind" fn finish<I: Inserts>(query: *mut QueryDesc) {
    if let Some((table, slot)) = untriggered::inserted_table(query).filter(|&(table, _)| I::is_of_interest(table)) {
        entry_point(|| I::finished(table, &Inserted(slot)));
    }
    if !frame::any() && !running::any() {
        return NEXT_FINISH.get()(query);
    }
    entry_point(|| {
        let estate = (*query).estate;
        running::run_tasks(query);
        frame::while_firing(estate, false, || guarded(|| NEXT_FINISH.get()(query)));

        if let Some(firing) = actions::firing_executor(estate) {
            actions::finished(estate, firing);
        }
    });
}
