//! What a worker has for one table. Only `progress` has to outlast it.

use rustc_hash::FxHashMap;

use crate::base::time::Micros;
use crate::domain::course::{Ranges, Scan, Spot};
use crate::domain::pacing::Usage;
use crate::expire::{Lineup, Pinned};
use crate::pg::Oid;
use crate::shared::table::Progress;

pub struct Leaf {
    pub oid: Oid,
    pub(super) root: Oid,
    pub(super) progress: Progress,
    /// For each lane.
    pub(super) legs: [Option<Box<Leg>>; 4],
    pub(super) ranges: Ranges,
    pub(super) readers: Readers,
    pub(super) last: Usage,
}

pub(super) struct Leg {
    pub scan: Scan,
    /// The rows that have been found and not all dealt with.
    pub lineup: Option<Lineup>,
    /// By the place of such a row, the version that a trigger has put in its stead.
    pub rewritten: FxHashMap<u64, Spot>,
    pub pinned: Pinned,
}

/// The last look at `shared::readers`.
#[derive(Default)]
pub(super) struct Readers {
    pub hidden_rows: u64,
    pub at: Option<Micros>,
    pub duty: f64,
}

impl Leaf {
    pub(super) fn with(oid: Oid, root: Oid, progress: Progress) -> Self {
        Self {
            oid,
            root,
            progress,
            legs: Default::default(),
            ranges: Ranges::default(),
            readers: Readers::default(),
            last: Usage::default(),
        }
    }

    /// Has the lane choose and read its blocks again, from the first row that has not been dealt with.
    pub(super) fn drop_leg(&mut self, lane: usize) {
        self.legs[lane] = None;
        self.ranges = Ranges::default();
    }
}
