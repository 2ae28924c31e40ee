//! The two questions about a stored row: is it hidden, and may it be deleted.

use std::cell::OnceCell;

use crate::base::time::{Micros, NEVER};
use crate::catalog::Binding;
use crate::domain::rule::has_expired;
use crate::holds::{watch, Protection};
use crate::pg::tuple::{Row, Tid, Version};

/// A row version that a `Judge` has released for deletion. There is no other way to get one.
#[derive(Clone, Copy)]
pub struct Victim {
    version: Version,
    ripe: Micros,
    /// Never, for a row that is protected.
    due: Micros,
}

impl Victim {
    pub fn version(&self) -> Version {
        self.version
    }

    pub fn tid(&self) -> Tid {
        self.version.tid()
    }

    /// When it would be due without any hold.
    pub fn ripe(&self) -> Micros {
        self.ripe
    }

    /// When it expired, or when its protection ends.
    pub fn due(&self) -> Micros {
        self.due
    }

    /// Whether it has to be saved.
    pub(super) fn is_protected(&self) -> bool {
        self.due == NEVER
    }
}

/// Why a row may not be deleted, and until when.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    /// It is live, or within `keep_expired`.
    ByTime(Micros),
    Held(Micros),
}

/// A policy at one instant.
pub struct Judge<'a> {
    pub binding: &'a Binding,
    now: Micros,
    grace: Micros,
    /// Read when the first expired row has been found, so that it has every hold that is about that row.
    protection: OnceCell<Protection>,
}

impl<'a> Judge<'a> {
    /// It judges the rows that one snapshot sees, or one row.
    pub fn new(binding: &'a Binding, now: Micros) -> Self {
        Self { binding, now, grace: binding.policy.options.grace(), protection: OnceCell::new() }
    }

    pub fn protection(&self) -> &Protection {
        self.protection.get_or_init(|| watch::protection_of(self.binding))
    }

    /// The same, if any row has needed it.
    pub fn protection_if_used(&self) -> Option<&Protection> {
        self.protection.get()
    }

    /// When a row that expires at this time is due, holds aside.
    #[inline]
    pub fn after_grace(&self, expiry: Micros) -> Micros {
        expiry.saturating_add(self.grace)
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    #[inline]
    pub fn is_hidden(&self, row: &Row) -> bool {
        self.binding.policy.hides() && has_expired(self.binding.rule.expiry(row), self.now)
    }

    /// For the reaper.
    #[inline(always)]
    pub fn may_delete(&self, row: &Row) -> Result<Victim, Kept> {
        let expiry = self.binding.rule.expiry(row);
        let due = self.after_grace(expiry);
        if !has_expired(due, self.now) {
            return Err(Kept::ByTime(due));
        }
        match self.protection().shield(row, expiry) {
            Some(shield) if shield.is_running => Err(Kept::Held(shield.until)),
            ended => {
                Ok(Victim { version: row.version(), ripe: due, due: ended.map_or(due, |shield| shield.until.max(due)) })
            }
        }
    }

    /// When the row is or was due.
    pub fn due(&self, row: &Row) -> Micros {
        self.may_delete(row).map_or_else(|(Kept::ByTime(due) | Kept::Held(due))| due, |victim| victim.due)
    }

    /// For a write that needs the row gone. None if it is live. If it is protected, `make_way` saves it.
    pub fn may_displace(&self, row: &Row) -> Option<Victim> {
        let displaced = || Victim { version: row.version(), ripe: NEVER, due: NEVER };
        has_expired(self.binding.rule.expiry(row), self.now)
            .then(|| self.may_delete(row).unwrap_or_else(|_| displaced()))
    }

    /// For a deletion that the table's user has asked for, in which protection has no say.
    #[inline]
    pub fn may_erase(&self, row: &Row) -> Result<Victim, Kept> {
        let expiry = self.binding.rule.expiry(row);
        let due = self.after_grace(expiry);
        let victim = Victim { version: row.version(), ripe: due, due };
        has_expired(expiry, self.now).then_some(victim).ok_or(Kept::ByTime(expiry))
    }
}
