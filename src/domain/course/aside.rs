//! Rows that could not be deleted, remembered in a fixed space however many they are.
//!
//! They are known by a few runs of places, and by the newest writer and the latest due time among them. That takes in
//! hardly any other row: one that was written or became due later is outside, and the others have been deleted.

use std::ops::RangeInclusive;

use crate::base::plain::plain;
use crate::base::time::Micros;

const RUNS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Another transaction holds the row, or something that deleting it needs.
    Locked = 0,
    /// By a foreign key or a trigger.
    Refused = 1,
}

/// What an expired row is known by.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    /// The block, shifted by 16 bits, and the offset.
    pub place: u64,
    /// Its transaction's id, with the epoch.
    pub writer: u64,
    /// Holds aside.
    pub due: Micros,
}

pub fn block_of(place: u64) -> u32 {
    (place >> 16) as u32
}

/// All zeroes takes in no row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bound {
    writers_before: u64,
    pub due_by: Micros,
}

impl Bound {
    #[inline]
    pub fn contains(self, row: Spot) -> bool {
        row.writer < self.writers_before && row.due <= self.due_by
    }

    pub fn join(self, other: Self) -> Self {
        match (self.writers_before, other.writers_before) {
            (0, _) => other,
            (_, 0) => self,
            (a, b) => Self { writers_before: a.max(b), due_by: self.due_by.max(other.due_by) },
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Aside {
    /// The first and the last place of each, in order. The last is for a moment's overflow.
    runs: [[u64; 2]; RUNS + 1],
    used: u8,
    pub bound: Bound,
    pub rows: u64,
}

plain!(Bound { writers_before, due_by });
plain!(Aside { runs, used, bound, rows });

impl Aside {
    fn runs(&self) -> &[[u64; 2]] {
        &self.runs[..self.used.into()]
    }

    #[inline]
    pub fn contains(&self, row: Spot) -> bool {
        self.bound.contains(row) && self.runs().iter().any(|&[first, last]| first <= row.place && row.place <= last)
    }

    pub fn blocks(&self) -> impl Iterator<Item = RangeInclusive<u32>> + '_ {
        self.runs().iter().map(|&[first, last]| block_of(first)..=block_of(last))
    }

    pub fn add(&mut self, row: Spot) {
        self.rows += 1;
        self.bound = self.bound.join(Bound { writers_before: row.writer + 1, due_by: row.due });
        let (used, at) = (usize::from(self.used), self.runs().partition_point(|run| run[0] <= row.place));
        if at > 0 && row.place <= self.runs[at - 1][1] + 1 {
            self.runs[at - 1][1] = self.runs[at - 1][1].max(row.place);
            return;
        }
        self.runs.copy_within(at..used, at + 1);
        self.runs[at] = [row.place; 2];
        if used < RUNS {
            self.used += 1;
            return;
        }
        let closest = (0..RUNS).min_by_key(|&at| self.runs[at + 1][0] - self.runs[at][1]).expect("there are runs");
        self.runs[closest][1] = self.runs[closest + 1][1];
        self.runs.copy_within(closest + 2.., closest + 1);
    }
}
