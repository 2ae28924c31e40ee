//! Executor hooks. Outside an expiry they test one variable and hand over.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, EState, MemoryContext, QueryDesc, ResultRelInfo};

use crate::engine::expiry::cascade;
use crate::engine::expiry::deferred;
use crate::pg::call::Call;
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::{Finally, Global};
use crate::pg::{list, memory};

type Start = unsafe extern "C-unwind" fn(*mut QueryDesc, c_int);
type Finish = unsafe extern "C-unwind" fn(*mut QueryDesc);
type Task = (MemoryContext, Box<dyn FnOnce()>);

static NEXT_START: Global<Cell<Start>> = Global::new(Cell::new(ffi::standard_ExecutorStart));
static NEXT_FINISH: Global<Cell<Finish>> = Global::new(Cell::new(ffi::standard_ExecutorFinish));
/// The statement whose AFTER triggers are running. It also fires those of the foreign-key actions among them.
static FIRING: Global<Cell<*mut EState>> = Global::new(Cell::new(null_mut()));
/// Work that waits for the end of a query, which is known by its memory context.
static TASKS: Global<RefCell<Vec<Task>>> = Global::new(RefCell::new(Vec::new()));

pub fn install() {
    // SAFETY: runs once, while the library loads.
    unsafe {
        NEXT_START.set((&raw mut pg_sys::ExecutorStart_hook).replace(Some(start)).unwrap_or(NEXT_START.get()));
        NEXT_FINISH.set((&raw mut pg_sys::ExecutorFinish_hook).replace(Some(finish)).unwrap_or(NEXT_FINISH.get()));
    }
}

/// Runs `task` when the query that makes `call` has produced its last row, unless it fails first.
pub fn at_end_of_query(call: &Call, task: impl FnOnce() + 'static) {
    // SAFETY: a function in a plan belongs to the query's memory context, or while a concurrently updated row is
    // rechecked, to the context of an executor within it.
    unsafe {
        let mut query = (*(*call.0).flinfo).fn_mcxt;
        while (*query).parent.as_ref().is_some_and(|parent| std::ffi::CStr::from_ptr(parent.name) == c"ExecutorState") {
            query = (*query).parent;
        }
        memory::keep(query, Finally(move || TASKS.borrow_mut().retain(|task| task.0 != query)));
        TASKS.borrow_mut().push((query, Box::new(task)));
    }
}

pub fn firing_triggers_of<R>(estate: *mut EState, work: impl FnOnce() -> R) -> R {
    FIRING.during(estate, work)
}

/// Whether it is a foreign key's query, whose AFTER triggers are left to the statement in `FIRING`.
unsafe fn is_action(estate: *mut EState) -> bool {
    (*estate).es_top_eflags & pg_sys::EXEC_FLAG_SKIP_TRIGGERS as c_int != 0 && !FIRING.get().is_null()
}

unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: c_int) {
    NEXT_START.get()(query, flags);
    if deferred::active() {
        entry_point(|| {
            let is_action = is_action((*query).estate);
            for target in list::pointers::<ResultRelInfo>((*(*query).estate).es_opened_result_relations) {
                if deferred::intercept(target) && is_action {
                    deferred::result_relation(FIRING.get(), (*(*target).ri_RelationDesc).rd_id);
                }
            }
            if is_action {
                cascade::follow(query);
            }
        });
    }
}

unsafe extern "C-unwind" fn finish(query: *mut QueryDesc) {
    if !deferred::active() && TASKS.borrow().is_empty() {
        return NEXT_FINISH.get()(query);
    }
    entry_point(|| {
        let estate = (*query).estate;
        let ours: Vec<Task> = TASKS.borrow_mut().extract_if(.., |task| task.0 == (*estate).es_query_cxt).collect();
        ours.into_iter().for_each(|task| task.1());
        firing_triggers_of(estate, || guarded(|| NEXT_FINISH.get()(query)));
        let is_action = deferred::active() && is_action(estate);
        if let Some(role) = is_action.then(deferred::lesser_role).flatten() {
            let targets = [(*estate).es_opened_result_relations, (*estate).es_tuple_routing_result_relations];
            for target in targets.into_iter().flat_map(|targets| list::pointers::<ResultRelInfo>(targets)) {
                deferred::fire_as(deferred::result_relation(FIRING.get(), (*(*target).ri_RelationDesc).rd_id), role);
            }
        }
    });
}
