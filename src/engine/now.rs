//! The instant by which a statement judges expiry.
//!
//! The server notes the time once for each message from the client, and a message may hold many statements and
//! transactions. So the later ones get their time here, from `post_parse_analyze_hook`. A cursor keeps the instant that
//! it opened with, and a parallel worker gets its leader's through a setting.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, JumbleState, ParseState, Portal, Query};

use crate::base::time::{Micros, Span};
use crate::pg::ffi::{self, entry_point};
use crate::pg::global::{Finally, Global};
use crate::pg::guc::{self, GucContext, GucRegistry, GucSetting};
use crate::pg::{clock, compat, hook, memory, session};

/// The client's latest statement.
#[derive(Clone, Copy)]
struct Latest {
    /// When its message arrived.
    message: Micros,
    began: Micros,
    /// Its local transaction id.
    transaction: u32,
    /// When that began, if the server's own note of it is only the message's time.
    transaction_began: Option<Micros>,
}

static LATEST: Global<Cell<Latest>> =
    Global::new(Cell::new(Latest { message: 0, began: 0, transaction: 0, transaction_began: None }));
static OFFSET: Global<Cell<Span>> = Global::new(Cell::new(Span::of(0)));
/// The instants of the cursors that were open when the clock moved on.
static CURSORS: Global<RefCell<Vec<(Portal, Micros)>>> = Global::new(RefCell::new(Vec::new()));
/// "message instant", for parallel workers.
static LEADERS: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);
const LEADERS_NAME: &CStr = c"ttl.leaders_clock";

static NEXT: Global<Cell<pg_sys::post_parse_analyze_hook_type>> = Global::new(Cell::new(None));

pub fn define_setting() {
    GucRegistry::define_string_guc(
        LEADERS_NAME,
        c"Internal to pg_ttl.",
        c"",
        &LEADERS,
        GucContext::Suset,
        guc::internal(),
    );
}

pub fn install() {
    // SAFETY: the hook is the server's.
    unsafe { hook::chain(&raw mut pg_sys::post_parse_analyze_hook, on_analyzed, |next| NEXT.set(Some(next))) }
}

unsafe extern "C-unwind" fn on_analyzed(state: *mut ParseState, query: *mut Query, jumble: *mut JumbleState) {
    if let Some(next) = NEXT.get() {
        next(state, query, jumble);
    }
    let is_clients = (*state).p_sourcetext == pg_sys::debug_query_string && pg_sys::error_context_stack.is_null();
    if !is_clients || !pg_sys::ActivePortal.is_null() {
        return;
    }
    let (before, message, transaction) =
        (LATEST.get(), ffi::GetCurrentStatementStartTimestamp(), compat::local_transaction());
    let is_later = message == before.message;
    if is_later || before.began != before.message {
        entry_point(pin_cursors);
    }
    let began = if is_later { entry_point(clock::wall) } else { message };
    let transaction_began =
        if transaction == before.transaction { before.transaction_began } else { is_later.then_some(began) };
    LATEST.set(Latest { message, began, transaction, transaction_began });
}

/// When the statement that is running in the message of this time began.
fn began_in(message: Micros) -> Micros {
    let latest = LATEST.get();
    if latest.message == message {
        latest.began
    } else {
        message
    }
}

/// Tells one of the client's statements from the next.
pub fn statement_began() -> Micros {
    // SAFETY: reads a variable.
    began_in(unsafe { ffi::GetCurrentStatementStartTimestamp() })
}

/// The instant, without the offset, for a portal that the message of this time has created.
fn instant(message: Micros) -> Micros {
    let latest = LATEST.get();
    // SAFETY: these read variables.
    unsafe {
        let transaction = match latest.transaction_began {
            Some(began) if latest.transaction == compat::local_transaction() => began,
            _ => ffi::GetCurrentTransactionStartTimestamp(),
        };
        if pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 {
            transaction
        } else {
            transaction.max(began_in(message))
        }
    }
}

fn leaders_instant(message: Micros) -> Option<Micros> {
    let setting = LEADERS.get()?;
    let (of_message, instant) = setting.to_str().ok()?.split_once(' ')?;
    (of_message.parse() == Ok(message)).then(|| instant.parse().ok())?
}

/// `ttl.now()`
pub fn statement() -> Micros {
    // SAFETY: reads variables; the active portal is null or valid.
    unsafe {
        let (portal, message) = (pg_sys::ActivePortal, ffi::GetCurrentStatementStartTimestamp());
        if let Some(cursor) = CURSORS.borrow().iter().find(|cursor| cursor.0 == portal) {
            return cursor.1;
        }
        // Parallel workers know the message but not the portal, and all of them must agree.
        OFFSET.get().after(if session::is_parallel_worker() {
            leaders_instant(message).unwrap_or_else(|| instant(message))
        } else if portal.is_null() || ffi::IsInParallelMode() {
            instant(message)
        } else {
            instant((*portal).creation_time)
        })
    }
}

/// The time for a stamp.
pub fn wall() -> Micros {
    OFFSET.get().after(clock::wall())
}

/// For a query that may start parallel workers.
pub(super) fn tell_workers() {
    // SAFETY: these read variables.
    let (message, is_parallel) = unsafe { (ffi::GetCurrentStatementStartTimestamp(), ffi::IsInParallelMode()) };
    let latest = LATEST.get();
    if !is_parallel && (latest.began != latest.message || latest.transaction_began.is_some()) {
        guc::set_for_transaction(LEADERS_NAME, &format!("{message} {}", instant(message)));
    }
}

/// `ttl.clock_offset`
pub fn set_offset(offset: Span) {
    if offset != OFFSET.get() {
        pin_cursors();
        OFFSET.set(offset);
    }
}

/// Called before the clock moves on, so that the cursors open now stay where they are.
fn pin_cursors() {
    // SAFETY: there is no list of portals to be had, but each has a context under TopPortalContext that is identified
    // by its name. The entry is removed when that context goes.
    unsafe {
        let Some(top) = pg_sys::TopMemoryContext.as_ref() else { return };
        let children = |parent: &pg_sys::MemoryContextData| {
            std::iter::successors(parent.firstchild.as_ref(), |child| child.nextchild.as_ref())
        };
        let portals = children(top).find(|context| CStr::from_ptr(context.name) == c"TopPortalContext");
        for context in portals.into_iter().flat_map(children).filter(|context| !context.ident.is_null()) {
            let portal = pg_sys::GetPortalByName(context.ident);
            let known = CURSORS.borrow().iter().any(|cursor| cursor.0 == portal);
            if !portal.is_null() && (*portal).status == pg_sys::PortalStatus::PORTAL_READY && !known {
                let forget = Finally(move || CURSORS.borrow_mut().retain(|cursor| cursor.0 != portal));
                memory::keep((*portal).portalContext, forget);
                CURSORS.borrow_mut().push((portal, OFFSET.get().after(instant((*portal).creation_time))));
            }
        }
    }
}
