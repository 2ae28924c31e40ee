//! A policy's holds, applied to the rows of one table.

use std::cell::Cell;
use std::ops::RangeInclusive;

use super::in_force::InForce;
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::domain::hold::{Cause, Change, Hold, Origin, Part};
use crate::engine::rule::RowRule;
use crate::pg::tuple::Row;

/// The hold that protects a row longest, or that was the last to.
#[derive(Clone, Copy)]
pub struct Shield {
    pub cause: Cause,
    pub began: Micros,
    /// By the wall clock, if the server runs on.
    pub until: Micros,
    pub is_running: bool,
}

/// No hold keeps a row past `until` that this one covers, and that had expired by `expired_by`.
struct Limit {
    until: Micros,
    expired_by: Micros,
    /// If it is not the policy's.
    rule: Option<RowRule>,
}

struct Cover {
    part: Option<Part>,
    expiries: RangeInclusive<Micros>,
    follows: Option<Change>,
    shield: Shield,
    limit: Option<Limit>,
}

impl Cover {
    #[inline]
    fn covers(&self, row: Origin, expiry: Micros) -> bool {
        self.expiries.contains(&expiry)
            && (row.is_updated || self.follows != Some(Change::Update))
            && self.part.is_none_or(|part| part.covers(row))
    }
}

pub struct Protection {
    holds: InForce,
    /// Those that end last come first.
    covers: Vec<Cover>,
    has_met_ancient_row: Cell<bool>,
    has_met_rewrite: Cell<bool>,
}

impl Protection {
    pub(super) fn new(leaf: &Binding, holds: InForce) -> Self {
        let (now, max_delay) = (holds.now, holds.max_delay);
        let cover = |hold: &Hold| {
            let left = holds.left(hold);
            let limit = hold.limit(now, max_delay).and_then(|(expired_by, left)| {
                let rule = hold.rule.as_ref().map_or(Some(None), |rule| leaf.rule_under(rule).map(Some))?;
                Some(Limit { until: now.wall.saturating_add(left), expired_by, rule })
            });
            Some(Cover {
                part: hold.part_of(leaf.table.to_u32())?,
                expiries: hold.expiries.clone(),
                follows: hold.follows,
                shield: Shield {
                    cause: hold.cause,
                    began: hold.began,
                    until: now.wall.saturating_add(left),
                    is_running: left > 0,
                },
                limit,
            })
        };
        let mut covers: Vec<Cover> = holds.all().chain(&holds.latent).filter_map(cover).collect();
        covers.sort_by_key(|cover| std::cmp::Reverse(cover.shield.until));
        Self { holds, covers, has_met_ancient_row: Cell::new(false), has_met_rewrite: Cell::new(false) }
    }

    pub fn holds(&self) -> &InForce {
        &self.holds
    }

    /// None if no hold covers or has covered the row. `expiry` is the row's.
    #[inline]
    pub fn shield(&self, row: &Row, expiry: Micros) -> Option<Shield> {
        self.covers.iter().any(|cover| cover.expiries.contains(&expiry)).then(|| self.find_shield(row, expiry))?
    }

    #[inline(never)]
    fn find_shield(&self, row: &Row, expiry: Micros) -> Option<Shield> {
        let origin = origin_of(row);
        let mut covering = self.covers.iter().filter(|cover| cover.covers(origin, expiry));
        let longest = covering.next()?;
        let mut shield = longest.shield;
        if shield.is_running {
            self.has_met_rewrite.update(|met| met || longest.part.is_some_and(|part| part.file != origin.file));
            self.has_met_ancient_row.update(|met| met || shield.cause == Cause::Ancient);
        }
        for limit in covering.filter_map(|cover| cover.limit.as_ref()) {
            let expiry_then = || limit.rule.as_ref().map_or(expiry, |rule| rule.expiry(row));
            if limit.until < shield.until && expiry_then() <= limit.expired_by.min(self.holds.now.wall) {
                shield = Shield { until: limit.until, is_running: limit.until > self.holds.now.wall, ..shield };
            }
        }
        Some(shield)
    }

    /// Whether the shield will also cover the version that this change of its row writes.
    pub(super) fn follows(&self, shield: Shield, expiry: Micros, change: Change) -> bool {
        self.covers.iter().any(|cover| {
            cover.part.is_none()
                && cover.follows.is_none_or(|followed| followed >= change)
                && cover.expiries.contains(&expiry)
                && cover.shield.until >= shield.until
        })
    }

    /// Until when a hold covers any of the table's rows, but for one that goes by their expiry alone.
    pub fn covered_until(&self) -> Option<Micros> {
        let shields = self.covers.iter().map(|cover| cover.shield);
        shields.filter(|shield| shield.is_running && shield.cause != Cause::Ancient).map(|shield| shield.until).next()
    }

    /// Whether a row that expires at this time is protected for that reason alone.
    pub fn covers_expiry(&self, expiry: Micros) -> bool {
        self.covers.iter().any(|cover| {
            cover.shield.cause == Cause::Ancient && cover.shield.is_running && cover.expiries.contains(&expiry)
        })
    }

    /// Whether a row has been met that begins the hold for ancient ones.
    pub(super) fn is_ancient_hold_due(&self) -> bool {
        self.has_met_ancient_row.get() && self.holds.awaits_ancient_rows()
    }

    /// Whether it covers more rows than it will after the worker's upkeep.
    pub fn is_provisional(&self) -> bool {
        self.holds.awaits_worker || self.has_met_rewrite.get()
    }
}

#[inline]
fn origin_of(row: &Row) -> Origin {
    Origin { file: row.file(), xmin: row.xmin(), is_frozen: row.is_frozen(), is_updated: row.is_updated() }
}
