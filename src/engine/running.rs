//! What the functions in a plan need of the query that calls them.
//!
//! The server tells a function only its memory context. That is the query's, so queries are known by theirs, and an
//! entry here goes when its context does.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use pgrx::pg_sys::{self, CmdType, MemoryContext, QueryDesc};

use super::plan::checks;
use super::plan::twin::Twin;
use crate::pg::fmgr::Call;
use crate::pg::global::{Finally, Global};
use crate::pg::statement::Text;
use crate::pg::{ffi, list, memory, plan};

struct Running {
    context: MemoryContext,
    /// None unless `is_of_interest`.
    query: Option<*mut QueryDesc>,
    at_end: Vec<Box<dyn FnOnce()>>,
    state: Option<Rc<dyn Any>>,
}

static QUERIES: Global<RefCell<Vec<Running>>> = Global::new(RefCell::new(Vec::new()));

/// While a concurrently updated row is rechecked, the caller is an EvalPlanQual executor within the query's.
unsafe fn context_of(call: &Call) -> MemoryContext {
    let mut context = call.context();
    let is_executors = |context: &pg_sys::MemoryContextData| CStr::from_ptr(context.name) == c"ExecutorState";
    while is_executors(&*context) && (*context).parent.as_ref().is_some_and(is_executors) {
        context = (*context).parent;
    }
    context
}

unsafe fn with_entry<R>(context: MemoryContext, work: impl FnOnce(&mut Running) -> R) -> R {
    let known = QUERIES.borrow().iter().rposition(|query| query.context == context);
    let index = known.unwrap_or_else(|| {
        let remove = move || {
            let entry = QUERIES.borrow_mut().extract_if(.., |query| query.context == context).next();
            drop(entry);
        };
        memory::keep(context, Finally(remove));
        QUERIES.borrow_mut().push(Running { context, query: None, at_end: Vec::new(), state: None });
        QUERIES.borrow().len() - 1
    });
    work(&mut QUERIES.borrow_mut()[index])
}

unsafe fn is_ri_update(query: *mut QueryDesc) -> bool {
    (*query).operation == CmdType::CMD_UPDATE
        && (*(*query).estate).es_top_eflags & pg_sys::EXEC_FLAG_SKIP_TRIGGERS as i32 != 0
}

/// Whether any function here may be asked about this query, which has been started.
#[inline]
pub(super) unsafe fn is_of_interest(query: *mut QueryDesc) -> bool {
    let plan = (*query).plannedstmt;
    (*plan).hasModifyingCTE
        || checks::is_any_in(plan)
        || is_ri_update(query) && ffi::InNoForceRLSOperation()
        || (*query).operation == CmdType::CMD_DELETE && Twin::is_any_in(plan)
}

pub(super) unsafe fn register(query: *mut QueryDesc) {
    with_entry((*(*query).estate).es_query_cxt, |entry| entry.query = Some(query));
}

/// The QueryDesc outlasts its memory context, and so the call.
pub(super) fn query_of(call: &Call) -> Option<*mut QueryDesc> {
    // SAFETY: the call's context and its ancestors are alive.
    let context = any().then(|| unsafe { context_of(call) })?;
    QUERIES.borrow().iter().rfind(|entry| entry.context == context)?.query
}

/// Whether the caller is an RI query that updates rows: SET NULL, SET DEFAULT or ON UPDATE CASCADE.
pub fn is_updating_action(call: &Call) -> bool {
    // SAFETY: see `query_of`.
    query_of(call).is_some_and(|query| unsafe { is_ri_update(query) })
}

/// Lends out the caller's source text, if it has a data-modifying CTE.
pub fn with_text<R>(call: &Call, work: impl FnOnce(Option<Text>) -> R) -> R {
    // SAFETY: see `query_of`.
    work(
        query_of(call).and_then(|query| unsafe {
            (*(*query).plannedstmt).hasModifyingCTE.then(|| Text::new((*query).sourceText))?
        }),
    )
}

/// State for all the calls that a query makes. Panics if another type's has been asked for.
pub(super) fn shared_state<T: Default + 'static>(call: &Call) -> Rc<T> {
    // SAFETY: the call's context and its ancestors are alive.
    let state = unsafe {
        with_entry(context_of(call), |entry| Rc::clone(entry.state.get_or_insert_with(|| Rc::new(T::default()))))
    };
    state.downcast().expect("a query has one type of state")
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

/// A task could change rows that a data-modifying CTE has yet to reach. So those run first, as in ExecPostprocessPlan.
pub(super) unsafe fn run_tasks(query: *mut QueryDesc) {
    let (estate, context) = ((*query).estate, (*(*query).estate).es_query_cxt);
    for cte in list::pointers::<pg_sys::PlanState>((*estate).es_auxmodifytables) {
        while memory::within(context, || plan::next_row(cte)).is_some() {
            (*estate)
                .es_per_tuple_exprcontext
                .as_ref()
                .inspect(|row| pg_sys::MemoryContextReset(row.ecxt_per_tuple_memory));
        }
    }
    let tasks = QUERIES
        .borrow_mut()
        .iter_mut()
        .rfind(|query| query.context == context)
        .map(|query| std::mem::take(&mut query.at_end));
    tasks.into_iter().flatten().for_each(|task| task());
}
