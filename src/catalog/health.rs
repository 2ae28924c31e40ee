//! A policy's state: its status, unless something that it needs is gone.

use super::{archive, family, index, Binding};
use crate::base::error::Result;
use crate::domain::status::{Action, State, Status};
use crate::pg::{clock, syscat};

/// What is broken, with the fix.
pub fn damage(root: &Binding, status: &Status) -> Result<Option<String>> {
    let leaves = family::leaves(&family::members(root.table))?;
    if let Some(leaf) = leaves.iter().find(|leaf| leaf.policy.watches_writes() && !leaf.watched) {
        let effect = if root.policy.stamps() {
            "writes are not stamped and nothing is deleted"
        } else {
            "expired rows keep their keys"
        };
        let table = syscat::quoted_name(leaf.table);
        return Ok(Some(format!(
            "the write trigger on {table} is disabled or missing, so {effect}; ttl.resume() restores it"
        )));
    }
    if let Err(error) = archive::resolve(&root.policy.options) {
        return Ok(Some(format!(
            "{}, so nothing is deleted; create it, or change it with ttl.configure() or ttl.reset()",
            error.message
        )));
    }
    let building =
        status.operations.iter().any(|operation| operation.action == Action::Index && operation.finished_at.is_none());
    let unindexed = leaves.iter().find(|leaf| !building && status.failure.is_none() && index::is_missing(leaf));
    Ok(unindexed.map(|leaf| {
        format!(
            "the expiry index of {} is gone, so the table is swept instead; ttl.resume() builds it again",
            syscat::quoted_name(leaf.table)
        )
    }))
}

pub fn state(root: &Binding, status: &Status) -> Result<(State, Option<String>)> {
    Ok(match damage(root, status)? {
        Some(reason) => (State::NeedsRepair, Some(reason)),
        None => status.state(&root.policy.rule, clock::wall()),
    })
}
