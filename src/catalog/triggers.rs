//! The two triggers that carry a policy.

use std::cell::Cell;

use super::{family, Extension};
use crate::base::error::{Code, Error, Result};
use crate::domain::inputs::Inputs;
use crate::domain::policy::Policy;
use crate::pg::global::Global;
use crate::pg::syscat::{self, Class, Trigger};
use crate::pg::text::{self, identifier};
use crate::pg::{identity, sql, xact, Oid};

const POLICY: &str = "ttl_policy";
/// Triggers fire in the order of their names, and this one must see the row as the others leave it.
const WRITE: &str = "~ttl_write";

static OURS: Global<Cell<bool>> = Global::new(Cell::new(false));

/// Whether the running DDL is the extension's own.
pub fn is_our_ddl() -> bool {
    OURS.get()
}

/// DDL can evaluate a table's expressions, so it runs as the caller if that is an owner, and else as the owner.
pub fn run_ddl(table: Oid, statement: &str) {
    let caller = identity::current_role();
    let owner = Class::of(table).map(|class| class.owner).filter(|&owner| !identity::covers(caller, owner));
    as_our_ddl(|| identity::for_own_sql(owner.unwrap_or(caller), || sql::run(statement)));
}

pub fn as_our_ddl<R>(work: impl FnOnce() -> R) {
    OURS.during(true, work);
    xact::next_command();
}

fn find(table: Oid, function: Oid) -> impl Iterator<Item = Trigger> {
    Trigger::of_table(table).into_iter().filter(move |trigger| trigger.function == function)
}

fn name_of(trigger: &Trigger) -> String {
    identifier(&text::decode(&trigger.name))
}

pub fn policies_on(extension: Extension, table: Oid) -> Vec<Trigger> {
    find(table, extension.policy_trigger).collect()
}

pub fn store_policy(extension: Extension, root: Oid, policy: &Policy, columns: &Inputs<String>) {
    let (verb, name) = policies_on(extension, root)
        .first()
        .map_or(("CREATE", POLICY.to_owned()), |old| ("CREATE OR REPLACE", name_of(old)));
    let columns: Vec<String> = columns.iter().map(|column| identifier(column)).collect();
    run_ddl(
        root,
        &format!(
            "{verb} TRIGGER {name} BEFORE UPDATE OF {} ON {} FOR EACH STATEMENT EXECUTE FUNCTION ttl._policy({})",
            columns.join(", "),
            syscat::quoted_name(root),
            text::literal(&policy.to_json())
        ),
    );
    family::invalidate(root);
    xact::next_command();
}

fn drop_all(members: &[Oid], function: Oid) {
    for trigger in members.iter().flat_map(|&member| find(member, function)).filter(|trigger| !trigger.is_clone) {
        run_ddl(
            trigger.table,
            &format!("DROP TRIGGER {} ON {}", name_of(&trigger), syscat::quoted_name(trigger.table)),
        );
    }
}

pub fn drop_policy(extension: Extension, root: Oid) {
    drop_all(&[root], extension.policy_trigger);
}

pub fn drop_write(extension: Extension, members: &[Oid]) {
    drop_all(members, extension.write_trigger);
}

/// Gives each member a write trigger that works. A partition gets its own from its parent.
pub fn ensure_write(extension: Extension, members: &[Oid]) -> Result<()> {
    for &member in members {
        let existing = find(member, extension.write_trigger).next();
        if existing.as_ref().is_some_and(|trigger| trigger.precedes_every_write() && !trigger.origin_only()) {
            continue;
        }
        let (name, table) = (existing.as_ref().map_or(identifier(WRITE), name_of), syscat::quoted_name(member));
        if !existing.is_some_and(|trigger| trigger.is_clone) {
            run_ddl(member, &format!("CREATE OR REPLACE TRIGGER {name} BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION ttl._write()"));
        }
        run_ddl(member, &format!("ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}"));
    }
    members.iter().try_for_each(|&member| keep_last(extension, member))
}

/// ENABLE TRIGGER ALL leaves a trigger that `session_replication_role = replica` would skip.
pub fn keep_always(extension: Extension, table: Oid) {
    for trigger in find(table, extension.write_trigger).filter(Trigger::origin_only) {
        run_ddl(
            table,
            &format!("ALTER TABLE {} ENABLE ALWAYS TRIGGER {}", syscat::quoted_name(table), name_of(&trigger)),
        );
    }
}

/// Renames the write trigger if one of the table's own would fire after it.
pub fn keep_last(extension: Extension, table: Oid) -> Result<()> {
    let before: Vec<Trigger> = Trigger::of_table(table).into_iter().filter(Trigger::may_change_rows).collect();
    let Some(ours) = before.iter().find(|trigger| trigger.function == extension.write_trigger) else { return Ok(()) };
    let last = before.iter().max_by_key(|trigger| &trigger.name).expect("ours is among them");
    if last.function == extension.write_trigger {
        return Ok(());
    }
    let name = format!("{}{WRITE}", text::decode(&last.name));
    if text::encode(&name).count_bytes() > 63 {
        return Err(Error::new(
            Code::DEPENDED_ON,
            format!("trigger {} would fire after the TTL policy's", name_of(last)),
        )
        .hint("Give it a shorter name."));
    }
    // A partition's copy is renamed through the table that it was made on.
    let has_original = |&table: &Oid| find(table, extension.write_trigger).any(|trigger| !trigger.is_clone);
    let mut lineage = std::iter::successors(Some(table), |&table| {
        Class::of(table).filter(|class| class.is_partition).and(syscat::parents(table).pop())
    });
    let holder = lineage.find(has_original).unwrap_or(table);
    run_ddl(
        holder,
        &format!("ALTER TRIGGER {} ON {} RENAME TO {}", name_of(ours), syscat::quoted_name(holder), identifier(&name)),
    );
    Ok(())
}
