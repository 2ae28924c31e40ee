//! The stack of expiries in progress. One guard pops a frame, however its expiry ends.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, CommandId, EState, Oid};

use crate::pg::global::{Finally, Global};
use crate::pg::memory::Scratch;
use crate::pg::tuple::Tid;
use crate::pg::{error, scope, xact};

const MOST_NESTED: usize = 8;

/// An AFTER trigger event that the server would have kept until the commit.
pub struct DeferredEvent {
    pub table: Oid,
    pub trigger: Oid,
    pub kind: pg_sys::TriggerEvent,
    pub old: Option<Tid>,
    pub new: Option<Tid>,
    /// The event is void if this subtransaction is rolled back.
    pub transaction: pg_sys::TransactionId,
    /// Who the trigger runs as, if not the owner of the expiring rows.
    pub role: Option<Oid>,
}

/// The search for rows that this transaction wrote before the expiry, among those that its referential actions reach.
struct NewChildren {
    /// The last command from before the expiry.
    last_command: CommandId,
    /// The tables in which such a row was reached.
    tables: Vec<Oid>,
    /// The first table in which any row was reached.
    changed: Option<Oid>,
}

struct Frame {
    subtransaction: pg_sys::SubTransactionId,
    /// The executor whose AFTER triggers are firing. It also fires those of the RI queries among them.
    firing: *mut EState,
    /// Whether `firing` is the expiry's own, so that an RI query which ends now is one of its referential actions.
    is_acting: bool,
    deferred: VecDeque<DeferredEvent>,
    /// Expiries of children that would have nested too deeply.
    postponed: VecDeque<Box<dyn FnOnce()>>,
    new_children: Option<NewChildren>,
}

struct Stack {
    frames: Vec<Frame>,
    /// The transaction that `checked` is about.
    transaction: u64,
    /// In order, the commands of finished expiries that took actions. The rows that they wrote have had their checks.
    checked: Vec<Range<CommandId>>,
}

static STACK: Global<RefCell<Stack>> =
    Global::new(RefCell::new(Stack { frames: Vec::new(), transaction: 0, checked: Vec::new() }));

fn with_innermost<R>(work: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    STACK.borrow_mut().frames.last_mut().map(work)
}

/// What the referential actions of an expiry have reached, where it was asked to look.
#[derive(Clone, Copy, Default)]
pub struct Reached {
    /// A table in which one deleted or updated a row. An expired child does not count: it goes by its own expiry.
    pub live_row: Option<Oid>,
    /// The same for a row that this transaction wrote, and whose RI check is pending.
    pub new_child: Option<Oid>,
}

/// Runs `work` in a new frame.
pub(super) fn within_new<R>(look_for_new_children: bool, work: impl FnOnce() -> R) -> (R, Reached) {
    scope::require_transaction();
    // SAFETY: these raise an error in a transaction that cannot write.
    let (transaction, last_command) =
        unsafe { (pg_sys::GetTopFullTransactionId().value, pg_sys::GetCurrentCommandId(true)) };
    let new_children = look_for_new_children.then(|| NewChildren { last_command, tables: Vec::new(), changed: None });
    {
        let mut stack = STACK.borrow_mut();
        if std::mem::replace(&mut stack.transaction, transaction) != transaction {
            stack.checked.clear();
        }
        stack.frames.push(Frame {
            subtransaction: xact::subtransaction_id(),
            firing: null_mut(),
            is_acting: false,
            deferred: VecDeque::new(),
            postponed: VecDeque::new(),
            new_children,
        });
    }
    let _pop = Finally(|| {
        let frame = STACK.borrow_mut().frames.pop();
        drop(frame);
    });
    let result = work();

    let Some(found) = with_innermost(|frame| frame.new_children.take()).flatten() else {
        return (result, Reached::default());
    };
    // SAFETY: these read the transaction's state. The triggers that `work` queued have fired by now.
    unsafe {
        if found.changed.is_some() && !looks_for_new_children() {
            let commands = last_command + 1..pg_sys::GetCurrentCommandId(false);
            STACK.borrow_mut().checked.push(commands);
        }
        let new_child = found.tables.into_iter().find(|&table| pg_sys::AfterTriggerPendingOnRel(table));
        (result, Reached { live_row: found.changed, new_child })
    }
}

#[inline]
pub fn any() -> bool {
    !STACK.borrow().frames.is_empty()
}

/// None outside an expiry, and in one until its AFTER triggers fire.
pub fn firing() -> Option<*mut EState> {
    with_innermost(|frame| frame.firing).filter(|estate| !estate.is_null())
}

/// `work` fires the AFTER triggers of `estate`, which outlasts it.
pub unsafe fn while_firing<R>(estate: *mut EState, is_own: bool, work: impl FnOnce() -> R) -> R {
    let swap = |(estate, is_own)| {
        with_innermost(|frame| {
            (std::mem::replace(&mut frame.firing, estate), std::mem::replace(&mut frame.is_acting, is_own))
        })
    };
    let before = swap((estate, is_own));
    let _restore = Finally(|| {
        before.and_then(swap);
    });
    work()
}

/// Runs `task`, which expires the children that an RI query has found. Each link of a chain of expired rows would take
/// a frame and its share of the stack, so past a few the task is left to the expiry that began the chain. It
/// never leaves its subtransaction, whose rollback has to undo it and whose handler has to get its errors.
pub fn nest_or_postpone(task: impl FnOnce() + 'static) {
    let subtransaction = xact::subtransaction_id();
    let is_in_chain = |frame: &&Frame| frame.is_acting && frame.subtransaction == subtransaction;
    let depth = STACK.borrow().frames.iter().rev().take_while(is_in_chain).count();
    if depth < MOST_NESTED {
        return task();
    }
    let frames = &mut STACK.borrow_mut().frames;
    let first = frames.len() - depth;
    frames[first].postponed.push_back(Box::new(task));
}

pub(super) fn run_postponed() {
    while let Some(task) = with_innermost(|frame| frame.postponed.pop_front()).flatten() {
        error::check_for_interrupts();
        // SAFETY: a null executor is never followed.
        Scratch::with(|scratch| scratch.run(|| unsafe { while_firing(null_mut(), true, task) }));
    }
}

/// The event must be one that the server has just fired.
pub unsafe fn defer(event: DeferredEvent) {
    with_innermost(|frame| frame.deferred.push_back(event)).expect("an expiry is in progress");
}

pub fn next_deferred() -> Option<DeferredEvent> {
    with_innermost(|frame| frame.deferred.pop_front())?
}

pub fn looks_for_new_children() -> bool {
    STACK.borrow().frames.iter().any(|frame| frame.new_children.is_some())
}

/// A referential action has changed a row of `table`, which this transaction wrote in `command` if it has one.
pub fn note_action(table: Oid, command: Option<CommandId>) {
    let Stack { frames, checked, .. } = &mut *STACK.borrow_mut();
    let searches = frames.iter_mut().filter_map(|frame| frame.new_children.as_mut());
    let mut innermost = None;
    for search in searches {
        search.changed.get_or_insert(table);
        innermost = Some(search);
    }
    let Some(innermost) = innermost else { return };
    let may_be_unchecked = |command: CommandId| {
        let next = checked.get(checked.partition_point(|commands| commands.end <= command));
        command <= innermost.last_command && !next.is_some_and(|commands| commands.contains(&command))
    };
    if command.is_some_and(may_be_unchecked) && !innermost.tables.contains(&table) {
        innermost.tables.push(table);
    }
}
