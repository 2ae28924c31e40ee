//! A worker's work besides deleting: the upkeep of holds, and compacting the history.

use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::{Code, Result};
use crate::base::time::{Micros, DAY, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::catalog::history::{self, Compacted};
use crate::catalog::Extension;
use crate::holds::upkeep;
use crate::pg::{clock, xact, Oid};
use crate::shared::{caps, table};

#[derive(Default)]
pub struct Chores {
    upkeep_at: Micros,
    was_cut_short: bool,
    compact_at: Micros,
    trusts_clock: bool,
    /// `Caps::history_rows` when the history was last compacted.
    pub history_rows: i64,
}

impl Chores {
    pub fn new(history_rows: i64) -> Self {
        Self { compact_at: NEVER, history_rows, ..Self::default() }
    }

    /// Policies or holds have changed.
    pub fn hasten(&mut self) {
        self.upkeep_at = 0;
    }

    /// Does what is due, and returns when there is more.
    pub fn run(&mut self) -> Micros {
        if self.upkeep_at <= clock::steady() {
            self.upkeep_at = after(upkeep::run(self.was_cut_short).map(|outcome| {
                (self.was_cut_short, self.trusts_clock) = (outcome.again_in == 0, outcome.trusts_clock);
                self.compact_at = if outcome.was_thorough { 0 } else { self.compact_at };
                outcome.again_in
            }));
        }
        let history_rows = caps::get().history_rows.load(SeqCst);
        if self.compact_at <= clock::steady() || history_rows - self.history_rows >= history::COMPACTED_AT_ONCE / 2 {
            self.history_rows = history_rows;
            let store = || Extension::get().and_then(|extension| extension.history);
            let compacted = xact::run(|| Ok(store().map(|store| history::compact(store, self.trusts_clock))));
            self.compact_at = after(compacted.map(|compacted| match compacted {
                Some(Compacted::Partly) => 0,
                Some(Compacted::Wholly) => DAY,
                Some(Compacted::Empty) | None => NEVER,
            }));
        }
        self.upkeep_at.min(self.compact_at)
    }
}

/// When to do a chore again. One that fails leaves rows protected for longer.
fn after(wait: Result<Micros>) -> Micros {
    let wait = wait.unwrap_or_else(|failure| {
        if failure.code == Code::LOCKED {
            return SECOND;
        }
        table::complain(Oid::INVALID, "keep up its holds or its history", &failure);
        MINUTE
    });
    clock::steady().saturating_add(wait.max(50 * MILLISECOND))
}
