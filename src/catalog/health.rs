//! A policy's state: what its status says, unless something that it needs is gone.

use super::{archive, family, index, Binding};
use crate::base::error::Result;
use crate::base::time::{Micros, Zone, DAY, MINUTE, SECOND};
use crate::domain::hours::Hours;
use crate::domain::options::Options;
use crate::domain::rule;
use crate::domain::state::Reason;
use crate::domain::status::{Action, Status};
use crate::pg::syscat;
use crate::pg::zone::TimeZone;

pub fn damage(root: &Binding, status: &Status) -> Result<Option<Reason>> {
    if let Err(error) = root.check_readable() {
        return Ok(Some(Reason::NoZone { cause: error.message, argument: "time_zone" }));
    }
    if let Err(error) = active_hours(&root.policy.options) {
        return Ok(Some(Reason::NoZone { cause: error.message, argument: "active_hours" }));
    }
    let leaves = Binding::leaves(&family::attached_members(root.table))?;
    if let Some(leaf) = leaves.iter().find(|leaf| leaf.policy.needs_write_trigger() && !leaf.has_write_trigger) {
        return Ok(Some(Reason::NoWriteTrigger {
            table: syscat::quoted_name(leaf.table),
            stamps: root.policy.stamps(),
        }));
    }
    if let Err(error) = archive::check(root) {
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

/// None for a policy under which rows are deleted.
pub fn reason(root: &Binding, status: &Status) -> Result<Option<Reason>> {
    Ok(damage(root, status)?.or_else(|| Reason::of(status, &root.policy.rule)))
}

/// None if deletion may run at any hour.
pub fn active_hours(options: &Options) -> Result<Option<(Hours, TimeZone)>> {
    let Some(hours) = options.active_hours.as_deref().map(Hours::parse).transpose()? else { return Ok(None) };
    let zone = TimeZone::named(&hours.zone).map_err(|_| rule::missing_zone(&hours.zone))?;
    Ok(Some((hours, zone)))
}

/// None inside the window. At most a minute, since the zone's clock may jump.
pub fn closed_for(hours: &Hours, zone: &TimeZone, now: Micros) -> Option<Micros> {
    let local = zone.to_local(now).rem_euclid(DAY);
    let seconds = hours.wait((local / SECOND) as u32);
    (seconds > 0).then(|| (Micros::from(seconds) * SECOND).min(MINUTE))
}
