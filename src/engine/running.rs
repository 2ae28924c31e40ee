//! What the functions in a plan need of the query that calls them.
//!
//! The server tells a function only its memory context. That is the query's, so queries are known by theirs, and an
//! entry here goes when its context does.

use std::cell::RefCell;
use std::ffi::CStr;

use pgrx::pg_sys::{MemoryContext, QueryDesc};

use crate::pg::fmgr::Call;
use crate::pg::global::{Finally, Global};
use crate::pg::memory;

struct Running {
    context: MemoryContext,
    at_end: Vec<Box<dyn FnOnce()>>,
}

static QUERIES: Global<RefCell<Vec<Running>>> = Global::new(RefCell::new(Vec::new()));

/// While a concurrently updated row is rechecked, the caller is an EvalPlanQual executor within the query's.
unsafe fn context_of(call: &Call) -> MemoryContext {
    let mut context = call.context();
    while (*context).parent.as_ref().is_some_and(|parent| CStr::from_ptr(parent.name) == c"ExecutorState") {
        context = (*context).parent;
    }
    context
}

unsafe fn with_entry<R>(context: MemoryContext, work: impl FnOnce(&mut Running) -> R) -> R {
    let known = QUERIES.borrow().iter().rposition(|query| query.context == context);
    let index = known.unwrap_or_else(|| {
        let remove = move || drop(QUERIES.borrow_mut().extract_if(.., |query| query.context == context).next());
        memory::keep(context, Finally(remove));
        QUERIES.borrow_mut().push(Running { context, at_end: Vec::new() });
        QUERIES.borrow().len() - 1
    });
    work(&mut QUERIES.borrow_mut()[index])
}

/// Runs `task` when the query that makes `call` has produced its last row, unless it fails first.
pub fn at_end(call: &Call, task: impl FnOnce() + 'static) {
    // SAFETY: the call's context and its ancestors are alive.
    unsafe { with_entry(context_of(call), |query| query.at_end.push(Box::new(task))) }
}

#[inline]
pub(super) fn any() -> bool {
    !QUERIES.borrow().is_empty()
}

pub(super) unsafe fn run_tasks(query: *mut QueryDesc) {
    let context = (*(*query).estate).es_query_cxt;
    let tasks = QUERIES
        .borrow_mut()
        .iter_mut()
        .rfind(|query| query.context == context)
        .map(|query| std::mem::take(&mut query.at_end));
    tasks.into_iter().flatten().for_each(|task| task());
}
