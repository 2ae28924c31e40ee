//! A policy's state: what its status says, unless something that it needs is gone.

use super::{archive, family, index, Binding};
use crate::base::error::Result;
use crate::domain::state::Reason;
use crate::domain::status::{Action, Status};
use crate::pg::{clock, syscat};

pub fn damage(root: &Binding, status: &Status) -> Result<Option<Reason>> {
    let leaves = Binding::leaves(&family::members(root.table))?;
    if let Some(leaf) = leaves.iter().find(|leaf| leaf.policy.needs_write_trigger() && !leaf.has_write_trigger) {
        return Ok(Some(Reason::NoWriteTrigger {
            table: syscat::quoted_name(leaf.table),
            stamps: root.policy.stamps(),
        }));
    }
    if let Err(error) = archive::resolve(&root.policy.options) {
        return Ok(Some(Reason::NoArchive(error.message)));
    }
    let building =
        status.operations.iter().any(|operation| operation.action == Action::Index && operation.finished_at.is_none());
    if building || status.failure.is_some() {
        return Ok(None);
    }
    let unindexed = leaves.iter().find(|leaf| index::is_missing(leaf));
    Ok(unindexed.map(|leaf| Reason::NoIndex { table: syscat::quoted_name(leaf.table) }))
}

/// None for a policy that is active.
pub fn reason(root: &Binding, status: &Status) -> Result<Option<Reason>> {
    Ok(damage(root, status)?.or_else(|| Reason::of(status, &root.policy.rule, clock::wall())))
}
