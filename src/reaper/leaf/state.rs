//! What a worker knows about one table.

use crate::base::time::Micros;
use crate::domain::pacing::RowCost;
use crate::domain::retry::RetryQueue;
use crate::pg::Oid;
use crate::reaper::pass::{Pass, Ranges};
use crate::shared::table::Progress;

pub struct Leaf {
    pub oid: Oid,
    pub(super) root: Oid,
    pub(super) progress: Progress,
    pub(super) pass: Option<Pass>,
    pub(super) ranges: Ranges,
    pub(super) retries: RetryQueue,
    pub(super) cost: RowCost,
    /// After a step that could not start: when to try again, and how long that wait was.
    pub(super) not_before: Micros,
    pub(super) wait: Micros,
    /// Retries and passes take turns.
    pub(super) retried_last: bool,
    pub(super) drop_at: Micros,
}

impl Leaf {
    pub(super) fn with(oid: Oid, root: Oid, progress: Progress) -> Self {
        let mut retries = RetryQueue::default();
        retries.cursor = progress.retry_cursor;
        let (pass, ranges, cost) = Default::default();
        Self {
            oid,
            root,
            progress,
            pass,
            ranges,
            retries,
            cost,
            not_before: 0,
            wait: 0,
            retried_last: false,
            drop_at: 0,
        }
    }
}
