//! What a utility statement has done, as `object_access_hook` reports it, kept until the statement has finished.

use std::cell::RefCell;

use crate::catalog::triggers;
use crate::pg::global::{Finally, Global};
use crate::pg::Oid;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    Altered,
    /// The table gained or lost this parent.
    ParentChanged(Oid),
    TriggerChanged,
    TriggerEnabled,
    /// The write trigger works, and did not before.
    WriteTriggerBack,
    PolicyCreated,
    PolicyDropped,
}

pub struct ColumnChange {
    pub table: Oid,
    pub number: i16,
    /// None for a column that was added.
    pub old_name: Option<String>,
}

#[derive(Default)]
pub struct Events {
    pub tables: Vec<(Event, Oid)>,
    pub columns: Vec<ColumnChange>,
}

/// Those of the innermost running statement.
static EVENTS: Global<RefCell<Option<Events>>> = Global::new(RefCell::new(None));

pub fn during(statement: impl FnOnce()) -> Events {
    let mut outer = EVENTS.replace(Some(Events::default()));
    let _restore = Finally(|| drop(EVENTS.replace(outer.take())));
    statement();
    EVENTS.take().unwrap_or_default()
}

fn add(event: impl FnOnce(&mut Events)) {
    if let Some(events) = EVENTS.borrow_mut().as_mut().filter(|_| !triggers::is_our_ddl()) {
        event(events);
    }
}

pub fn note(event: Event, table: Oid) {
    add(|events| events.tables.push((event, table)));
}

pub fn note_column(change: ColumnChange) {
    add(|events| events.columns.push(change));
}
