//! DDL that would break a policy, or make one behind the owner's back.

use super::archives;
use crate::base::error::{Code, Error, Result};
use crate::catalog::{family, history, triggers, Binding, Extension, SCHEMA};
use crate::copies;
use crate::pg::lock::Mode;
use crate::pg::syscat::{self, Trigger};
use crate::pg::{error, identity, sql, text, xact, Oid};
use crate::policy::setup;

fn disable_first(root: Oid) -> String {
    format!("Remove the policy first: SELECT ttl.disable({}).", text::literal(&syscat::quoted_name(root)))
}

pub fn check_schema_rename(schema: &str) -> Result<()> {
    if schema == SCHEMA {
        return Err(Error::new(Code::NOT_SUPPORTED, "the schema of pg_ttl cannot be renamed"));
    }
    Ok(())
}

/// A dump creates the extension's schema and gives it its old owner, who need not be a superuser any more. The install
/// script refuses such a schema. While it is empty, nobody has put anything there to stand in for ours.
pub fn take_over_restored_schema() {
    if copies::is_restoring()
        && identity::is_superuser()
        && syscat::schema_named(SCHEMA).is_some_and(syscat::is_empty_schema)
    {
        let statement = format!("ALTER SCHEMA {SCHEMA} OWNER TO CURRENT_USER");
        let is_superusers = format!(
            "SELECT 1 FROM pg_namespace, pg_roles r WHERE nspname = '{SCHEMA}' AND r.oid = nspowner AND rolsuper"
        );
        identity::for_own_sql(identity::current_role(), || {
            sql::run(&is_superusers).is_empty().then(|| sql::run(&statement))
        });
    }
}

/// The server refuses to drop or retype these too, but says nothing of policies.
pub fn check_columns(table: Oid, columns: &[String]) -> Result<()> {
    let Some(binding) = Binding::of(table)?.filter(|_| identity::owns(identity::current_role(), table)) else {
        return Ok(());
    };
    match binding.column_names().iter().find(|name| columns.contains(name)) {
        None => Ok(()),
        Some(name) => Err(Error::new(
            Code::DEPENDED_ON,
            format!("column \"{name}\" is used by the TTL policy of \"{}\"", syscat::name(binding.root)),
        )
        .hint(disable_first(binding.root))),
    }
}

/// The table is still there, so rows that were hidden would come back unannounced.
pub fn check_policy_dropped(table: Oid) -> Result<()> {
    // A restore with --clean drops each trigger before its table.
    if copies::is_restoring() {
        return Ok(());
    }
    Err(Error::new(Code::DEPENDED_ON, format!("this would drop the TTL policy of \"{}\"", syscat::name(table)))
        .hint(disable_first(table)))
}

/// The TRIGGER privilege is enough to create or replace any trigger, but not to touch a policy.
pub fn check_trigger(extension: Extension, replaced: Option<&Trigger>, new: &Trigger) -> Result<()> {
    let is_ours = |trigger: &Trigger| [extension.policy_trigger, extension.write_trigger].contains(&trigger.function);
    // A new partition gets a copy of its parent's trigger from whoever owns the parent.
    let concerns_us = replaced.into_iter().chain([new]).any(|trigger| is_ours(trigger) && !trigger.is_clone);
    if concerns_us && !identity::owns(identity::current_role(), new.table) {
        return Err(Error::new(
            Code::NOT_ALLOWED,
            format!("must be owner of table {} to change its TTL policy", syscat::name(new.table)),
        ));
    }
    if replaced.is_some_and(|old| old.function == extension.policy_trigger) && !triggers::is_our_ddl() {
        return Err(Error::new(
            Code::DEPENDED_ON,
            format!("this would replace the TTL policy of \"{}\"", syscat::name(new.table)),
        )
        .hint("Change it with ttl.expire_after(), ttl.expire_at() or ttl.configure()."));
    }
    check_runs_as_owner(extension, new)
}

/// An expiry fires triggers as the table's owner, and any writer can cause one.
fn check_runs_as_owner(extension: Extension, new: &Trigger) -> Result<()> {
    let is_own = |table| identity::owns(identity::current_role(), table);
    if new.is_internal || is_own(new.table) {
        return Ok(());
    }
    let deleting = if new.on_delete() { Binding::of(new.table)?.map(|binding| binding.root) } else { None };
    let archiving =
        archives::all(extension).into_iter().filter(|found| family::members(found.archive).contains(&new.table));
    match deleting.into_iter().chain(archiving.map(|found| found.root)).find(|&root| !is_own(root)) {
        None => Ok(()),
        Some(root) => Err(Error::new(
            Code::NOT_ALLOWED,
            format!("must be owner of table {} to create this trigger", syscat::name(new.table)),
        )
        .detail(format!("It would run as the owner of \"{}\" whenever a row there expires.", syscat::name(root)))),
    }
}

/// A dump brings a policy back with CREATE TRIGGER.
pub fn check_policy_created(extension: Extension, table: Oid) -> Result<()> {
    let members = family::locked_members(table, Mode::ShareRowExclusive);
    family::invalidate(table);
    xact::next_command();
    match &triggers::policies_on(extension, table)[..] {
        [only] if !only.per_row() => {
            let root = Binding::require(table)?;
            if let Err(cause) = root.check_readable() {
                error::warn(cause);
            }
            history::record(extension, table, "policy_restored", &root.policy.describe(&root.column_names()), None);
            setup::check_members(table, &members)
        }
        [_] => {
            Err(Error::bad_argument("a TTL policy is not a row trigger")
                .hint("Use ttl.expire_after() or ttl.expire_at()."))
        }
        _ => Err(Error::new(Code::DUPLICATE, format!("table \"{}\" has a TTL policy already", syscat::name(table)))
            .hint(disable_first(table))),
    }
}
