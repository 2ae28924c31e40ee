//! How long the reaper waits between looks. Each wait grows with what the last look cost.

use crate::base::plain::plain;
use crate::base::time::{Micros, MILLISECOND, MINUTE, SECOND};

/// Rows are due by the wall clock, which may be set. Waits are measured on one that is not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub wall: Micros,
    pub steady: Micros,
}

impl Now {
    pub fn steady_at(self, wall: Micros) -> Micros {
        self.steady.saturating_add(wall.saturating_sub(self.wall))
    }
}

/// How a table's expired rows are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Method {
    pub indexed: bool,
    /// The default lifetime under `expire_after`, or 0.
    pub lifetime: Micros,
    /// No row written from now on can expire before one lifetime has passed, imports aside.
    pub bounded: bool,
}

plain!(Now { wall, steady });
plain!(Method { indexed, lifetime, bounded });

impl Method {
    /// Looking at tables only because they were written must stay cheap when a worker has thousands.
    pub(super) fn least_gap(self, tables: usize) -> Micros {
        (tables as Micros * 2 * MILLISECOND).max(if self.indexed { 50 } else { 400 } * MILLISECOND)
    }

    /// Between passes for rows that are known to be due.
    pub(super) fn due_gap(self, cost: Micros) -> Micros {
        if self.indexed {
            50 * MILLISECOND
        } else {
            (cost * 20).clamp(250 * MILLISECOND, (self.lifetime / 20).max(SECOND / 2))
        }
    }

    /// Between full passes over a table that is written.
    pub(super) fn written_gap(self, cost: Micros) -> Micros {
        if self.bounded && !self.indexed {
            (cost * 200).min(self.lifetime)
        } else {
            0
        }
    }

    /// The same for one that is not known to be, which is what makes up for a lost wake-up.
    pub(super) fn idle_gap(self, cost: Micros, tables: usize) -> Micros {
        (cost * 1000).max(5 * MINUTE).max(self.least_gap(tables) * 100)
    }
}
