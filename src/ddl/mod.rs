//! Keeps policies whole through their users' DDL: each change is followed, or refused with a hint.

mod archives;
mod databases;
mod guard;

use std::cell::RefCell;

use crate::base::error::{Code, Error, Result};
use crate::catalog::{family, index, status, triggers, Binding, Extension};
use crate::engine::foreign_keys::queries;
use crate::pg::error::OrRaise;
use crate::pg::global::{Finally, Global};
use crate::pg::objects::{self, Change, Observer};
use crate::pg::syscat::{Class, Trigger};
use crate::pg::utility::{self, Handler, Statement, Utility};
use crate::pg::{session, xact, Oid};
use crate::policy::{replicas, setup};
use crate::shared::wakeup::Wakeup;
use crate::{hide, shared};

/// What a statement has done to a table, to be looked at once it has finished.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Event {
    Altered,
    ParentChanged,
    TriggerChanged,
    TriggerEnabled,
    PolicyCreated,
    PolicyDropped,
}

type Events = Vec<(Event, Oid)>;

/// What the innermost running utility statement has done so far.
static EVENTS: Global<RefCell<Option<Events>>> = Global::new(RefCell::new(None));

struct Ddl;

pub fn install() {
    utility::install::<Ddl>();
    objects::observe::<Ddl>();
}

impl Handler for Ddl {
    fn handle(statement: Statement, utility: Utility) {
        match (statement, Extension::get()) {
            (Statement::Database(exclusive), _) => databases::run(exclusive, utility),
            (Statement::Export, Some(_)) => hide::export(utility).or_raise(),
            (statement, Some(extension)) if !triggers::is_our_ddl() => handle(extension, statement, utility).or_raise(),
            _ => utility.run(),
        }
    }
}

fn handle(extension: Extension, statement: Statement, mut utility: Utility) -> Result<()> {
    match statement {
        Statement::CommitPrepared => {
            utility.run();
            let database = session::database();
            [Wakeup::AnyTable(database), Wakeup::Roster(database)].into_iter().for_each(Wakeup::fire);
            Ok(())
        }
        // Its definition has no rows, and scripts that refresh every materialized view are common.
        Statement::Refresh(Some(view)) if view == extension.statuses.relation => Ok(()),
        Statement::Subscription => replicas::run(extension, utility),
        Statement::Rename(schema) => {
            guard::check_schema_rename(schema.as_deref())?;
            archives::follow(extension, || following(extension, || utility.run()))
        }
        Statement::AlterTable(table, columns) => {
            table.map_or(Ok(()), |table| guard::check_columns(table, &columns))?;
            following(extension, || queries::altering(|| utility.run()))
        }
        Statement::CreateTrigger(write_trigger_on) => {
            // The dump of an inheritance child has the trigger that the child was given on being created.
            if write_trigger_on.map(Binding::of).transpose()?.flatten().is_some_and(|binding| binding.has_write_trigger)
            {
                utility.allow_replace();
            }
            following(extension, || utility.run())
        }
        _ => following(extension, || utility.run()),
    }
}

/// Runs a statement, and then follows or refuses what it has done.
fn following(extension: Extension, run: impl FnOnce()) -> Result<()> {
    let mut outer = EVENTS.replace(Some(Vec::new()));
    let restore = Finally(|| drop(EVENTS.replace(outer.take())));
    run();
    let mut events = EVENTS.take().unwrap_or_default();
    drop(restore);
    if Extension::get().is_none() {
        shared::commit::announce_roster();
        return Ok(());
    }
    if events.is_empty() {
        return Ok(());
    }
    xact::next_command();
    let mut seen = rustc_hash::FxHashSet::default();
    events.retain(|&event| seen.insert(event) && Class::of(event.1).is_some());
    events.into_iter().try_for_each(|(event, table)| follow(extension, event, table))
}

fn follow(extension: Extension, event: Event, table: Oid) -> Result<()> {
    match event {
        Event::PolicyDropped => guard::check_policy_dropped(table)?,
        Event::PolicyCreated => guard::check_policy_created(extension, table)?,
        Event::ParentChanged => setup::follow_parent(extension, table)?,
        // A policy that cannot be read must not keep its table from being changed.
        _ if !Binding::of(table).is_ok_and(|binding| binding.is_some()) => return Ok(()),
        Event::Altered => family::check_kind(table)?,
        Event::TriggerChanged => triggers::keep_last(extension, table)?,
        Event::TriggerEnabled => triggers::keep_always(extension, table),
    }
    shared::commit::announce_roster();
    Ok(())
}

fn note(event: Event, table: Oid) {
    if let Some(events) = EVENTS.borrow_mut().as_mut().filter(|_| !triggers::is_our_ddl()) {
        events.push((event, table));
    }
}

impl Observer for Ddl {
    fn changed(change: Change) {
        match change {
            Change::RelationCreated(relation) => index::relation_created(relation),
            Change::RelationAltered(table) => note(Event::Altered, table),
            Change::ParentChanged(table) => note(Event::ParentChanged, table),
            _ => Extension::get().map_or(Ok(()), |extension| trigger_changed(extension, change)).or_raise(),
        }
    }
}

fn trigger_changed(extension: Extension, change: Change) -> Result<()> {
    let (Change::TriggerCreated(oid) | Change::TriggerAltered(oid) | Change::TriggerDropping(oid)) = change else {
        return Ok(());
    };
    let trigger =
        Trigger::after(oid).ok_or_else(|| Error::new(Code::INTERNAL, "a trigger is missing from the catalog"))?;
    let is_policy = trigger.function == extension.policy_trigger;
    match change {
        Change::TriggerDropping(_) if is_policy => {
            status::remove(extension, trigger.table);
            family::invalidate(trigger.table);
            note(Event::PolicyDropped, trigger.table);
        }
        Change::TriggerCreated(_) => {
            guard::check_trigger(extension, Trigger::before(oid).filter(|old| *old != trigger).as_ref(), &trigger)?;
            note(if is_policy { Event::PolicyCreated } else { Event::TriggerChanged }, trigger.table);
        }
        Change::TriggerAltered(_) => {
            [Event::TriggerEnabled, Event::TriggerChanged].into_iter().for_each(|event| note(event, trigger.table))
        }
        _ => note(Event::TriggerChanged, trigger.table),
    }
    Ok(())
}
