//! Rows that could not be deleted, kept out of the way of the rest and retried with back-off.
//!
//! A failed batch does not say which row failed it, so all its rows become *suspects*. Those are tried in groups that
//! grow while they succeed and shrink when they fail; a row that fails alone is *blocked*.

use roaring::RoaringTreemap;

use crate::base::time::{Micros, MILLISECOND, MINUTE, NEVER, SECOND};

/// Rows past this many are not remembered, and are met again by a later full pass.
const MOST_ROWS: u64 = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Another transaction holds the row, or something that deleting it needs.
    Locked = 0,
    Refused = 1,
}

#[derive(Debug, Default)]
struct Waiting {
    rows: RoaringTreemap,
    retry_at: Micros,
    wait: Micros,
}

#[derive(Debug, Default)]
pub struct RetryQueue {
    /// To be tried now.
    suspects: RoaringTreemap,
    /// The suspects that have been blocked before.
    repeaters: RoaringTreemap,
    waiting: [Waiting; 2],
    group: usize,
    /// Where the next group starts, so that no row is always last.
    pub cursor: u64,
    /// The earliest expiry among all these rows.
    oldest: Option<Micros>,
}

impl RetryQueue {
    pub fn is_empty(&self) -> bool {
        self.suspects.is_empty() && self.waiting.iter().all(|waiting| waiting.rows.is_empty())
    }

    pub fn contains(&self, row: u64) -> bool {
        self.suspects.contains(row) || self.waiting.iter().any(|waiting| waiting.rows.contains(row))
    }

    pub fn blocked(&self) -> u64 {
        self.repeaters.len() + self.waiting.iter().map(|waiting| waiting.rows.len()).sum::<u64>()
    }

    pub fn oldest(&self) -> Micros {
        self.oldest.filter(|_| !self.is_empty()).unwrap_or(NEVER)
    }

    /// How long refused rows have been waiting between tries.
    pub fn patience(&self) -> Micros {
        self.waiting[Cause::Refused as usize].wait
    }

    /// When `next_group` has something.
    pub fn due_at(&self) -> Micros {
        let waiting = self.waiting.iter().filter(|waiting| !waiting.rows.is_empty());
        if self.suspects.is_empty() {
            waiting.map(|waiting| waiting.retry_at).min().unwrap_or(NEVER)
        } else {
            0
        }
    }

    /// Returns false if there is no room for the row.
    fn admit(&mut self, expiry: Micros) -> bool {
        self.oldest = Some(self.oldest().min(expiry));
        self.suspects.len() + self.blocked() < MOST_ROWS
    }

    /// Takes the rows of a batch that failed as a whole, with their expiry times.
    pub fn suspect(&mut self, rows: impl ExactSizeIterator<Item = (u64, Micros)>) {
        self.group = self.group.min(rows.len()) / 4;
        let (ids, expiries): (Vec<u64>, Vec<Micros>) = rows.unzip();
        if self.admit(expiries.into_iter().min().unwrap_or(NEVER)) {
            self.suspects.extend(ids);
        }
    }

    pub fn block(&mut self, row: u64, expiry: Micros, cause: Cause, now: Micros) {
        let room = self.admit(expiry);
        let again = self.repeaters.contains(row);
        self.forget(row);
        let waiting = &mut self.waiting[cause as usize];
        if waiting.rows.is_empty() {
            let (first, longest) = match cause {
                Cause::Locked => (100 * MILLISECOND, 2 * SECOND),
                Cause::Refused => (SECOND, 10 * MINUTE),
            };
            waiting.wait = if again { (waiting.wait * 2).clamp(first, longest) } else { first };
        }
        // Counted from the last failure, and longer for more rows, so that retries stay a small part of the time.
        let rest = waiting.wait.max(waiting.rows.len() as Micros * if cause == Cause::Locked { 20 } else { 2_000 });
        if again || waiting.rows.is_empty() {
            waiting.retry_at = now + rest;
        }
        if room {
            waiting.rows.insert(row);
        }
    }

    /// The next rows to try, in order. They stay here until `succeeded` or `block` says otherwise.
    pub fn next_group(&mut self, most: usize, now: Micros) -> Vec<u64> {
        if self.suspects.is_empty() {
            for waiting in self.waiting.iter_mut().filter(|waiting| waiting.retry_at <= now) {
                self.repeaters |= &waiting.rows;
                self.suspects |= std::mem::take(&mut waiting.rows);
            }
        }
        if self.suspects.max().is_some_and(|last| last < self.cursor) {
            self.cursor = 0;
        }
        let mut rows = self.suspects.iter();
        rows.advance_to(self.cursor);
        let group: Vec<u64> = rows.take(self.group.clamp(1, most.max(1))).collect();
        self.cursor = group.first().copied().unwrap_or(0);
        group
    }

    /// The group's batch committed: those of its rows that were not blocked are gone or alive.
    pub fn succeeded(&mut self, group: &[u64]) {
        self.group = group.len() * 2;
        self.release(group);
    }

    /// These rows are no longer suspects.
    pub fn release(&mut self, group: &[u64]) {
        group.iter().for_each(|&row| self.forget(row));
    }

    fn forget(&mut self, row: u64) {
        self.suspects.remove(row);
        self.repeaters.remove(row);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Works through the suspects, and returns the number of batches.
    fn drain(retries: &mut RetryQueue, now: Micros, bad: impl Fn(u64) -> bool) -> usize {
        let mut batches = 0;
        while retries.due_at() <= now {
            batches += 1;
            match retries.next_group(1000, now)[..] {
                [row] if bad(row) => retries.block(row, 0, Cause::Refused, now),
                ref group if group.iter().any(|&row| bad(row)) => retries.suspect(group.iter().map(|&row| (row, 0))),
                ref group => retries.succeeded(group),
            }
        }
        batches
    }

    #[test]
    fn a_few_bad_rows_are_found_in_few_batches() {
        let mut retries = RetryQueue::default();
        retries.suspect((0..10_000u32).map(|row| (row.into(), 0)));
        assert!(drain(&mut retries, 0, |row| row % 5_000 == 77) < 100);
        assert_eq!(retries.blocked(), 2);
    }

    #[test]
    fn retries_back_off_and_end_when_the_cause_goes() {
        let mut retries = RetryQueue::default();
        retries.block(7, 5, Cause::Refused, 0);
        let mut times = Vec::new();
        for _ in 0..4 {
            times.push(retries.due_at() / SECOND);
            let now = retries.due_at();
            drain(&mut retries, now, |_| true);
        }
        assert_eq!(times, [1, 3, 7, 15]);
        drain(&mut retries, MINUTE, |_| false);
        assert_eq!((retries.blocked(), retries.oldest()), (0, NEVER));
    }
}
