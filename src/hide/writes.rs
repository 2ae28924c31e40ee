//! The trigger before each written row: it stamps the row, checks its lifetime, and frees its keys.

use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::base::time::{Micros, MAX_SECONDS};
use crate::catalog::Binding;
use crate::domain::rule::Lifetime;
use crate::engine::expiry::delete::Fate;
use crate::engine::write::keys::Key;
use crate::engine::write::row::{TriggerResult, Write};
use crate::expire::{self, Judge};
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::{session, syscat, Oid};
use crate::{settings, shared};

/// What stays the same for all the rows that a statement writes to one table.
struct Statement {
    binding: Rc<Binding>,
    preserves_stamps: bool,
    frees_keys: bool,
    now: Micros,
}

impl Statement {
    fn begin(table: Oid) -> Result<Option<Self>> {
        // A subscription brings stamps with its rows, and deletes before it reuses a key.
        let Some(binding) = Binding::of(table)?.filter(|_| !session::is_subscriber()) else { return Ok(None) };
        let preserves_stamps =
            settings::preserves_modified(binding.table) || settings::preserves_modified(binding.root);
        let sees_stored_rows =
            settings::includes_expired(binding.table) || preserves_stamps && session::is_pg_restore();
        let frees_keys = binding.policy.hides() && !sees_stored_rows && shared::require_preloaded().is_ok();
        Ok(Some(Self { binding, preserves_stamps, frees_keys, now: settings::now() }))
    }

    fn check_lifetime(&self, write: &Write) -> Result<()> {
        let (reader, rule) = (&self.binding.rule, &self.binding.policy.rule);
        let Some(column) = reader.columns().lifetime.as_ref().filter(|_| !rule.is_off()) else { return Ok(()) };
        // A value from before the policy does not keep the rest of its row from being updated or restored.
        if !write.changes(column.number)
            || write.lifetime(reader) != Lifetime::Unreadable
            || self.preserves_stamps && session::is_pg_restore()
        {
            return Ok(());
        }
        let place = rule.path.as_ref().map_or_else(String::new, |path| format!(" at path {{{}}}", path.join(",")));
        let table = syscat::name(self.binding.table);
        Err(Error::new(
            Code::CHECK_VIOLATION,
            format!("invalid time to live in column \"{}\"{place} of table \"{table}\"", column.name),
        )
        .detail(format!(
            "A row's time to live must be -1 (never expire) or 1 to {MAX_SECONDS} seconds; in JSON, a whole number."
        ))
        .hint("Leave it out to use the table's default."))
    }

    fn free_keys(&self, write: &Write) -> Result<()> {
        let binding = &self.binding;
        for key in binding.keys.get_or_init(|| Key::all(write)).iter().filter(|key| key.is_set_by(write)) {
            loop {
                let judge = Judge::new(binding, self.now);
                let holders = key.holders(write, |row| judge.is_hidden(row).then(|| judge.may_delete(row)));
                let holders: Vec<_> = holders
                    .into_iter()
                    .map(|holder| holder.map_err(|_| expire::held_error(binding)))
                    .collect::<Result<_>>()?;
                if holders.is_empty() || expire::make_way(binding, &holders)?.iter().all(|&fate| fate == Fate::Done) {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn write(call: &Call) -> Result<TriggerResult> {
    let (mut write, statement) = Write::of(call, Statement::begin)?;
    if let Some(statement) = statement {
        let reader = &statement.binding.rule;
        if statement.binding.policy.stamps() {
            if !(statement.preserves_stamps && (write.has_stamp(reader) || session::is_pg_restore())) {
                write.stamp(reader, settings::wall_clock());
            }
            statement.check_lifetime(&write)?;
        }
        if statement.frees_keys {
            statement.free_keys(&write)?;
        }
    }
    Ok(write.finish())
}

/// The function of the trigger that only carries the policy.
fn policy(_: &Call) -> Result<TriggerResult> {
    Ok(TriggerResult::NOTHING)
}

sql_functions!(write, policy);
