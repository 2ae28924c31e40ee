//! The stack of expiries in progress. One guard pops a frame, however its expiry ends.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, CommandId, EState, Oid};

use crate::pg::global::{Finally, Global};
use crate::pg::scope;
use crate::pg::tuple::Tid;

/// An AFTER trigger event that the server would have kept until the commit.
pub struct DeferredEvent {
    pub table: Oid,
    pub trigger: Oid,
    pub kind: pg_sys::TriggerEvent,
    pub old: Option<Tid>,
    pub new: Option<Tid>,
    /// The event is void if this subtransaction is rolled back.
    pub transaction: pg_sys::TransactionId,
    /// None for the owner.
    pub role: Option<Oid>,
}

/// The search for rows that this transaction wrote before the expiry, among those that its referential actions reach.
struct NewChildren {
    /// The last command from before the expiry.
    last_command: CommandId,
    /// The tables in which such a row was reached.
    tables: Vec<Oid>,
    any_action: bool,
}

struct Frame {
    /// The executor whose AFTER triggers are firing. It also fires those of the RI queries among them.
    firing: *mut EState,
    deferred: VecDeque<DeferredEvent>,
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

/// Runs `work` in a new frame. The second result is `Outcome::new_child`.
pub(super) fn within_new<R>(look_for_new_children: bool, work: impl FnOnce() -> R) -> (R, Option<Oid>) {
    scope::require_transaction();
    // SAFETY: these raise an error in a transaction that cannot write.
    let (transaction, last_command) =
        unsafe { (pg_sys::GetTopFullTransactionId().value, pg_sys::GetCurrentCommandId(true)) };
    let new_children =
        look_for_new_children.then(|| NewChildren { last_command, tables: Vec::new(), any_action: false });
    {
        let mut stack = STACK.borrow_mut();
        if std::mem::replace(&mut stack.transaction, transaction) != transaction {
            stack.checked.clear();
        }
        stack.frames.push(Frame { firing: null_mut(), deferred: VecDeque::new(), new_children });
    }
    let _pop = Finally(|| drop(STACK.borrow_mut().frames.pop()));
    let result = work();

    let Some(found) = with_innermost(|frame| frame.new_children.take()).flatten() else { return (result, None) };
    // SAFETY: these read the transaction's state. The triggers that `work` queued have fired by now.
    unsafe {
        if found.any_action && !looks_for_new_children() {
            let commands = last_command + 1..pg_sys::GetCurrentCommandId(false);
            STACK.borrow_mut().checked.push(commands);
        }
        (result, found.tables.into_iter().find(|&table| pg_sys::AfterTriggerPendingOnRel(table)))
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
pub unsafe fn while_firing<R>(estate: *mut EState, work: impl FnOnce() -> R) -> R {
    let before = with_innermost(|frame| std::mem::replace(&mut frame.firing, estate));
    let _restore = Finally(|| {
        before.and_then(|before| with_innermost(|frame| frame.firing = before));
    });
    work()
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
    let mut searches = frames.iter_mut().filter_map(|frame| frame.new_children.as_mut());
    let Some(outermost) = searches.next() else { return };
    outermost.any_action = true;
    let innermost = searches.next_back().unwrap_or(outermost);
    let may_be_unchecked = |command: CommandId| {
        let next = checked.get(checked.partition_point(|commands| commands.end <= command));
        command <= innermost.last_command && !next.is_some_and(|commands| commands.contains(&command))
    };
    if command.is_some_and(may_be_unchecked) && !innermost.tables.contains(&table) {
        innermost.tables.push(table);
    }
}
