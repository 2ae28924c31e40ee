//! The instant by which a statement judges expiry.

use std::cell::RefCell;
use std::ffi::CStr;

use pgrx::pg_sys::{self, Portal};

use crate::base::time::{Micros, Span};
use crate::pg::global::{Finally, Global};
use crate::pg::memory;

/// The clock offsets that open cursors began with, where those differ from the connection's.
static CURSOR_OFFSETS: Global<RefCell<Vec<(Portal, Span)>>> = Global::new(RefCell::new(Vec::new()));

/// The instant that the running statement or cursor sees, moved by `offset` or by the one that the cursor opened with.
pub fn statement(offset: Span) -> Micros {
    // SAFETY: reads variables; the active portal is null or valid.
    unsafe {
        let portal = pg_sys::ActivePortal;
        let mut start = pg_sys::GetCurrentTransactionStartTimestamp();
        if pg_sys::XactIsoLevel < pg_sys::XACT_REPEATABLE_READ as i32 {
            // Parallel workers know the statement's start but not the portal, and all of them must agree.
            let by_portal = !portal.is_null() && !pg_sys::IsInParallelMode();
            start = start.max(if by_portal {
                (*portal).creation_time
            } else {
                pg_sys::GetCurrentStatementStartTimestamp()
            });
        }
        let kept = CURSOR_OFFSETS.borrow().iter().find(|cursor| cursor.0 == portal).map(|cursor| cursor.1);
        kept.unwrap_or(offset).after(start)
    }
}

/// Called before the clock offset changes, so that the cursors open now stay with `offset`.
pub fn keep_for_open_cursors(offset: Span) {
    // SAFETY: there is no list of portals to be had, but each has a context under TopPortalContext that is identified
    // by its name. The entry is removed when that context goes.
    unsafe {
        let Some(top) = pg_sys::TopMemoryContext.as_ref() else { return };
        let children = |parent: &pg_sys::MemoryContextData| {
            std::iter::successors(parent.firstchild.as_ref(), |child| child.nextchild.as_ref())
        };
        let portals =
            children(top).filter(|context| CStr::from_ptr(context.name) == c"TopPortalContext").flat_map(children);
        for context in portals.filter(|context| !context.ident.is_null()) {
            let portal = pg_sys::GetPortalByName(context.ident);
            let known = CURSOR_OFFSETS.borrow().iter().any(|cursor| cursor.0 == portal);
            if !portal.is_null() && (*portal).status == pg_sys::PortalStatus::PORTAL_READY && !known {
                let forget = Finally(move || CURSOR_OFFSETS.borrow_mut().retain(|cursor| cursor.0 != portal));
                memory::keep((*portal).portalContext, forget);
                CURSOR_OFFSETS.borrow_mut().push((portal, offset));
            }
        }
    }
}
