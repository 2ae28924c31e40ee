//! When the reaper looks at a table next, and how much of it.
//!
//! A *due* pass visits only what is known to have expired: the index from where the last pass stopped, or the block
//! ranges whose earliest row is up. It cannot find a row written behind it, so after writes a *full* pass follows, at a
//! distance that grows with what the last one cost.

use crate::base::plain::plain;
use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassKind {
    Due,
    Full,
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

/// When a kind of pass last began, and what finding rows cost it.
#[derive(Clone, Copy, Debug, Default)]
struct Visit {
    at: Micros,
    cost: Micros,
}

/// All zeroes is a table that has never been looked at.
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    pub method: Method,
    /// The earliest time at which a row that passes have seen and left is due, unless a hold protects it.
    pub next_expiry: Micros,
    /// The same for the rows that one does, or 0. An index has been walked past those, so only a full pass finds them.
    next_release: Micros,
    last: Visit,
    last_full: Visit,
    /// Written since the last pass, and since the last full one.
    written: bool,
    written_since_full: bool,
}

plain!(Method { indexed, lifetime, bounded });
plain!(Visit { at, cost });
plain!(Schedule { method, next_expiry, next_release, last, last_full, written, written_since_full });

impl Schedule {
    pub fn note_write(&mut self) {
        (self.written, self.written_since_full) = (true, true);
    }

    pub fn note_release(&mut self, at: Micros) {
        self.next_release = self.next_release().min(at);
    }

    pub fn next_release(&self) -> Micros {
        if self.next_release == 0 {
            NEVER
        } else {
            self.next_release
        }
    }

    /// Whether `next_expiry` takes every row into account.
    pub fn is_current(&self) -> bool {
        self.has_begun() && !self.written_since_full
    }

    pub fn has_begun(&self) -> bool {
        self.last_full.at != 0
    }

    pub fn begin(&mut self, kind: PassKind, now: Micros) {
        self.written = false;
        self.last = Visit { at: now, cost: 0 };
        if kind == PassKind::Full {
            (self.written_since_full, self.next_release) = (false, 0);
            self.last_full = self.last;
        }
    }

    /// Adds time spent finding rows. Deleting them does not count: that work has to be done once in any case.
    pub fn spent(&mut self, kind: PassKind, cost: Micros) {
        self.last.cost += cost;
        if kind == PassKind::Full {
            self.last_full.cost += cost;
        }
    }

    /// The next pass and its time. `tables` is how many the worker looks after.
    pub fn next(&self, tables: usize) -> (PassKind, Micros) {
        let Method { indexed, lifetime, bounded } = self.method;
        // Looking at tables only because they were written must stay cheap when there are thousands.
        let least_gap = (tables as Micros * 2 * MILLISECOND).max(if indexed { 50 } else { 400 } * MILLISECOND);

        let full_gap = match (self.written_since_full, bounded && !indexed) {
            (false, _) => (self.last_full.cost * 1000).max(5 * MINUTE).max(least_gap * 100),
            (true, true) => (self.last_full.cost * 200).min(lifetime).max(least_gap),
            (true, false) => (self.last_full.cost * 20).max(least_gap),
        };
        let release_at = self.next_release().max(self.last_full.at + (self.last_full.cost * 20).max(least_gap));
        let full_at = (self.last_full.at + full_gap).min(release_at);

        let gap = if indexed {
            50 * MILLISECOND
        } else {
            (self.last.cost * 20).clamp(250 * MILLISECOND, (lifetime / 20).max(SECOND / 2))
        };
        let probe_at = if indexed && self.written { self.last.at + least_gap } else { NEVER };
        let due_at = self.next_expiry.max(self.last.at + gap).min(probe_at);

        if !self.has_begun() {
            (PassKind::Full, 0)
        } else if full_at <= due_at {
            (PassKind::Full, full_at)
        } else {
            (PassKind::Due, due_at)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::{DAY, HOUR};

    const START: Micros = 1000 * DAY;

    fn swept(lifetime: Micros, cost: Micros, next_expiry: Micros) -> Schedule {
        let method = Method { indexed: false, lifetime, bounded: true };
        let mut schedule = Schedule { method, next_expiry, ..Schedule::default() };
        schedule.begin(PassKind::Full, START);
        schedule.spent(PassKind::Full, cost);
        schedule
    }

    #[test]
    fn a_large_table_with_nothing_due_costs_under_one_percent() {
        let mut schedule = swept(DAY, 2 * SECOND, START + DAY);
        assert!(schedule.next(1).1 - START > 200 * SECOND);
        schedule.note_write();
        assert!(schedule.next(1).1 - START > 200 * SECOND);
    }

    #[test]
    fn a_written_table_is_swept_before_the_write_can_expire() {
        let mut schedule = swept(10 * SECOND, 2 * SECOND, NEVER);
        schedule.note_write();
        assert_eq!(schedule.next(1), (PassKind::Full, START + 10 * SECOND));
    }

    #[test]
    fn a_known_row_is_visited_within_a_tenth_of_its_lifetime() {
        let (kind, at) = swept(HOUR, 30 * SECOND, START + SECOND).next(1);
        assert_eq!(kind, PassKind::Due);
        assert!(at <= START + SECOND + HOUR / 10);
    }
}
