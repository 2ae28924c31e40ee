//! The two questions about a stored row: is it hidden, and may it be deleted.

use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::domain::rule::has_expired;
use crate::pg::tuple::{Row, Tid, Version};
use crate::pg::{clock, xact};

/// A row version that a `Judge` has released for deletion. There is no other way to get one.
#[derive(Clone, Copy)]
pub struct Victim {
    version: Version,
    expiry: Micros,
}

impl Victim {
    pub fn version(&self) -> Version {
        self.version
    }

    pub fn tid(&self) -> Tid {
        self.version.tid()
    }

    pub fn expiry(&self) -> Micros {
        self.expiry
    }
}

/// Why a row may not be deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    LiveUntil(Micros),
    Held,
}

/// A policy at one instant.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub binding: &'a Binding,
    now: Micros,
    /// A running hold protects the rows that were written before this transaction.
    held_before: Option<u32>,
}

impl<'a> Judge<'a> {
    pub fn new(binding: &'a Binding, now: Micros) -> Self {
        let hold = binding.hold().filter(|hold| hold.is_running(clock::wall()));
        Self { binding, now, held_before: hold.map(|hold| hold.next_xid) }
    }

    /// For a deletion that the table's user has asked for, which a hold has no say in.
    pub fn without_holds(binding: &'a Binding, now: Micros) -> Self {
        Self { binding, now, held_before: None }
    }

    #[inline]
    pub fn is_hidden(&self, row: &Row) -> bool {
        self.binding.policy.hides() && has_expired(self.binding.rule.expiry(row), self.now)
    }

    #[inline]
    pub fn may_delete(&self, row: &Row) -> Result<Victim, Kept> {
        let expiry = self.binding.rule.expiry(row);
        if !has_expired(expiry, self.now) {
            Err(Kept::LiveUntil(expiry))
        } else if self.held_before.is_some_and(|next| xact::precedes(row.writer(), next)) {
            Err(Kept::Held)
        } else {
            Ok(Victim { version: row.version(), expiry })
        }
    }
}
