//! Keeps policies whole through their users' DDL: each change is followed, or refused with a hint.

mod archives;
mod databases;
mod events;
mod expressions;
mod guard;
mod swaps;

use std::rc::Rc;

use self::events::{note, ColumnChange, Event, Events};

use crate::base::error::{Code, Error, Result};
use crate::catalog::{family, index, status, triggers, Binding, Extension};
use crate::domain::hold::Cause;
use crate::domain::status::Pause;
use crate::engine::foreign_keys::queries;
use crate::pg::error::OrRaise;

use crate::pg::objects::{self, Change, Observer};
use crate::pg::syscat::{Class, Column, Trigger};
use crate::pg::utility::{self, Handler, Statement, Utility};
use crate::pg::{session, xact, Oid};
use crate::policy::{holds, replicas, setup};
use crate::shared::wakeup::Wakeup;
use crate::{copies, hide, shared};

struct Ddl;

pub fn install() {
    utility::install::<Ddl>();
    objects::observe::<Ddl>();
}

impl Handler for Ddl {
    fn handle(statement: Statement, utility: Utility) {
        // Reading a catalog could take the snapshot that this is about to import.
        if let Statement::ImportSnapshot(exporter) = statement {
            return copies::import_snapshot(exporter, utility);
        }
        match (statement, Extension::get()) {
            (Statement::Database(exclusive), _) => databases::run(exclusive, utility),
            (Statement::CopyTo, Some(_)) => hide::copy_out(utility).or_raise(),
            (Statement::CreateExtension(name), None) if name == "pg_ttl" => {
                guard::take_over_restored_schema();
                utility.run();
            }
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
        Statement::Refresh(Some(view)) if extension.stores_in(view) => Ok(()),
        Statement::Subscription => replicas::run(extension, utility),
        Statement::RenameSchema(schema) => {
            guard::check_schema_rename(&schema)?;
            archives::follow_rename(extension, || following(extension, || utility.run()))
        }
        Statement::Rename(table) => swaps::follow_rename(table, || {
            archives::follow_rename(extension, || following(extension, || utility.run()))
        }),
        // Plans from before the update lack the quals that the old schema had no functions for.
        Statement::UpdateExtension(name) if name == "pg_ttl" => {
            utility.run();
            Trigger::of_function(extension.policy_trigger).iter().for_each(|policy| family::invalidate(policy.table));
            Ok(())
        }
        Statement::CreateExtension(_) | Statement::UpdateExtension(_) => {
            utility.run();
            Ok(())
        }
        Statement::AlterTable { table, dropped_or_retyped, regenerated } => {
            table.map_or(Ok(()), |table| guard::check_columns(table, &dropped_or_retyped))?;
            expressions::follow(extension, table, &regenerated, || {
                following(extension, || queries::altering(|| utility.run()))
            })
        }
        Statement::CreateTrigger { table, function } => {
            // The dump of an inheritance child has the trigger that the child was given on being created.
            if table
                .filter(|_| function == "ttl._write")
                .map(Binding::of)
                .transpose()?
                .flatten()
                .is_some_and(|binding| binding.has_write_trigger)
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
    let Events { tables: mut events, columns } = events::during(run);
    if Extension::get().is_none() {
        shared::commit::announce_roster();
        return Ok(());
    }
    if events.is_empty() && columns.is_empty() {
        return Ok(());
    }
    xact::next_command();
    let mut seen = rustc_hash::FxHashSet::default();
    events.retain(|&event| seen.insert(event) && Class::of(event.1).is_some());
    events.iter().try_for_each(|&(event, table)| follow(extension, event, table))?;
    hold_where_triggers_are_back(&events)?;
    archives::follow_columns(extension, &columns)
}

/// Rows may have been written meanwhile, and have no stamp to show for it.
fn hold_where_triggers_are_back(events: &[(Event, Oid)]) -> Result<()> {
    // A restored policy is paused as it is, and one that cannot be read deletes nothing.
    let is_live = |leaf: Rc<Binding>| status::load(leaf.extension, leaf.root).paused != Some(Pause::Restored);
    let is_wanted = |&&(event, table): &&(Event, Oid)| {
        event == Event::WriteTriggerBack && Binding::of(table).is_ok_and(|leaf| leaf.is_some_and(is_live))
    };
    holds::protect_existing_rows(
        &events.iter().filter(is_wanted).map(|&(_, table)| table).collect::<Vec<_>>(),
        Cause::Trigger,
    )
}

fn follow(extension: Extension, event: Event, table: Oid) -> Result<()> {
    match event {
        Event::PolicyDropped => guard::check_policy_dropped(table)?,
        Event::PolicyCreated => guard::check_policy_created(extension, table)?,
        Event::ParentChanged(parent) => setup::follow_parent(extension, table, parent)?,
        // A policy that cannot be read must not keep its table from being changed.
        _ if !Binding::of(table).is_ok_and(|binding| binding.is_some()) => return Ok(()),
        Event::Altered => {
            family::check_kind(table)?;
            holds::follow_rewrites(&*Binding::require(table)?);
        }
        Event::WriteTriggerBack => {}
        Event::TriggerChanged => triggers::keep_last(extension, table)?,
        Event::TriggerEnabled => triggers::keep_always(extension, table),
    }
    shared::commit::announce_roster();
    Ok(())
}

impl Observer for Ddl {
    fn changed(change: Change) {
        match change {
            Change::RelationCreated(relation) => index::relation_created(relation),
            Change::RelationAltered(table) => note(Event::Altered, table),
            Change::ParentChanged { table, parent } => note(Event::ParentChanged(parent), table),
            Change::ColumnAdded(table, number) => events::note_column(ColumnChange { table, number, old_name: None }),
            Change::ColumnChanging(table, number) => {
                if let Some(column) = Column::numbered(table, number) {
                    events::note_column(ColumnChange { table, number, old_name: Some(column.name) });
                }
            }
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
    let works = |trigger: &Trigger| trigger.function == extension.write_trigger && trigger.precedes_every_write();
    // A new partition's copy comes with the hold for attaching it.
    if works(&trigger) && Trigger::before(oid).map_or(!trigger.is_clone, |before| !works(&before)) {
        note(Event::WriteTriggerBack, trigger.table);
    }
    match change {
        Change::TriggerDropping(_) if is_policy => {
            status::remove(extension, trigger.table);
            holds::follow_removal(extension, trigger.table);
            if !triggers::is_our_ddl() {
                swaps::policy_dropping(trigger.table);
            }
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
