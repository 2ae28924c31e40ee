//! A policy names its archive table and that table's columns, so the names have to follow a rename.

use super::events::ColumnChange;
use crate::base::error::{Code, Error, Result};
use crate::catalog::{archive, family, status, triggers, Binding, Extension};
use crate::domain::options::TableName;
use crate::domain::policy::Policy;
use crate::pg::syscat::{self, Class, Column, Trigger};
use crate::pg::{error, text, xact, Oid};

pub struct Archiving {
    pub root: Oid,
    pub archive: Oid,
    name: Option<TableName>,
}

/// A policy that cannot be read, or whose archive is missing, deletes nothing and so is not among them.
pub fn all(extension: Extension) -> Vec<Archiving> {
    let with_archive = |trigger: Trigger| {
        let options = Policy::parse(&text::decode(&trigger.argument)).ok()?.options;
        Some(Archiving { root: trigger.table, archive: archive::resolve(&options).ok()??, name: options.archive_table })
    };
    Trigger::of_function(extension.policy_trigger).into_iter().filter_map(with_archive).collect()
}

fn edit(extension: Extension, root: Oid, change: impl Fn(&mut Policy)) -> Result<()> {
    let changed = || {
        let changed = Binding::own(root)?.map(|binding| {
            let mut policy = Policy::clone(&binding.policy);
            change(&mut policy);
            (policy != *binding.policy).then(|| (policy, binding.column_names()))
        });
        Ok(changed.flatten())
    };
    if changed()?.is_some() {
        status::lock_for_change(root);
        if let Some((policy, columns)) = changed()? {
            triggers::store_policy(extension, root, &policy, &columns);
            status::update(extension, root, |_| {});
        }
    }
    Ok(())
}

pub fn follow_rename(extension: Extension, rename: impl FnOnce() -> Result<()>) -> Result<()> {
    let archives = all(extension);
    rename()?;
    xact::next_command();
    for Archiving { root, archive, name: old_name } in archives {
        let Some(new_name) = syscat::name_parts(archive).filter(|name| Some(name) != old_name.as_ref()) else {
            continue;
        };
        edit(extension, root, |policy| {
            if policy.options.archive_table == old_name {
                policy.options.archive_table = Some(new_name.clone());
            }
        })?;
    }
    Ok(())
}

/// Follows or refuses what a statement has done to the columns of archives, and of tables that have one.
pub fn follow_columns(extension: Extension, changes: &[ColumnChange]) -> Result<()> {
    let name_now = |change: &ColumnChange| Column::numbered(change.table, change.number).map(|column| column.name);
    let is_table = |change: &&ColumnChange| Class::of(change.table).is_some_and(Class::is_table);
    let changes: Vec<_> =
        changes.iter().filter(is_table).filter(|change| name_now(change) != change.old_name).collect();
    if changes.is_empty() {
        return Ok(());
    }
    for Archiving { root, archive, .. } in all(extension) {
        // A partition has its parent's columns, but an inheritance child may have more.
        let is_source = |table| {
            table == root
                || Class::of(table).is_some_and(|class| !class.is_partition)
                    && syscat::lineage(table).any(|table| table == root)
        };
        for change in changes.iter().filter(|change| is_source(change.table)) {
            match &change.old_name {
                // Routes go by name, and inheritance children may have columns of the same name.
                Some(old) if family::members(root).into_iter().any(|member| Column::named(member, old).is_some()) => {
                    name_now(change).map_or(Ok(()), |_| Err(shared_name(root, old)))?
                }
                Some(old) => edit(extension, root, |policy| {
                    policy.archive_columns.follow_column(
                        old,
                        name_now(change).as_deref(),
                        &archive::column_names(archive),
                    )
                })?,
                None if change.table == root
                    || Column::named(root, &name_now(change).unwrap_or_default()).is_none() =>
                {
                    warn_if_lacking(change.table, archive, &name_now(change).unwrap_or_default())?
                }
                None => {}
            }
        }
        for change in changes.iter().filter(|change| change.table == archive) {
            let Some(old) = &change.old_name else { continue };
            let (routes, columns) = (&Binding::require(root)?.policy.archive_columns, archive::column_names(root));
            let Some(sender) = routes.sender(old, &columns) else { continue };
            let new = name_now(change).ok_or_else(|| in_use(root, archive, old, sender))?;
            edit(extension, root, |policy| policy.archive_columns.send(sender, &new))?;
        }
    }
    Ok(())
}

fn warn_if_lacking(table: Oid, archive: Oid, column: &str) -> Result<()> {
    let binding = Binding::require(table)?;
    if let Some(problem) = archive::lacking(&binding, archive).into_iter().find(|problem| problem.column == column) {
        error::warn(Error::note(problem.message).hint(problem.fix));
    }
    Ok(())
}

fn in_use(root: Oid, archive: Oid, column: &str, sender: &str) -> Error {
    let [root, archive] = [root, archive].map(syscat::name);
    Error::new(Code::DEPENDED_ON, format!("column \"{column}\" of \"{archive}\" archives expired rows of \"{root}\""))
        .hint(format!("Drop column \"{sender}\" of \"{root}\" first, or remove the archive with ttl.reset()."))
}

fn shared_name(root: Oid, column: &str) -> Error {
    let root = syscat::name(root);
    Error::new(Code::DEPENDED_ON, format!("several tables under \"{root}\" archive a column \"{column}\""))
        .hint("Remove the archive with ttl.reset(), rename the column, and set the archive again.")
}
