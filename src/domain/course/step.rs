//! What a worker and the state machine tell each other about one step.

use super::aside::{Obstacle, Spot};
use crate::base::plain::plain;
use crate::base::time::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// What has become due: the index from where the last such pass stopped, or the ranges whose earliest row is up.
    Due,
    /// What that cannot find: rows written behind it, and those that a hold has released.
    Full,
    Retry(Obstacle),
}

pub const LANES: [Lane; 4] = [Lane::Due, Lane::Full, Lane::Retry(Obstacle::Locked), Lane::Retry(Obstacle::Refused)];

impl Lane {
    pub fn number(self) -> usize {
        match self {
            Self::Due => 0,
            Self::Full => 1,
            Self::Retry(obstacle) => 2 + obstacle as usize,
        }
    }
}

/// A leg is for the rows that are due by `through`, in the blocks before `end`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub through: Micros,
    pub end: u32,
}

plain!(Extent { through, end });

/// How far a leg has got.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub(super) extent: Extent,
    pub(super) last_key: Option<u64>,
    pub(super) is_last_leg: bool,
    /// None at its end.
    pub(super) next: Option<u64>,
    /// The earliest row that is not due yet, with its block.
    pub(super) soonest: (Micros, u32),
    pub(super) release: Micros,
}

/// A row that has to stay for now.
#[derive(Clone, Copy, Debug)]
pub struct Left {
    pub obstacle: Obstacle,
    pub found: Spot,
    /// Another, if a trigger has updated it.
    pub stored: Spot,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The transaction failed before it got to any row.
    Stumbled { is_locked: bool },
    /// It committed. `oldest` is when the earliest of the deleted rows was due.
    Committed { tried: usize, deleted: usize, oldest: Micros },
    /// `is_indivisible`: the rows can only go together, or are one.
    Failed { tried: usize, is_indivisible: bool, obstacle: Obstacle },
}

/// Where a step's time went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    pub total: Micros,
    pub reading: Micros,
    pub deleting: Micros,
    pub wal_bytes: u64,
}
