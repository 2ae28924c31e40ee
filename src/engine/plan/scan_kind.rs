//! What a scan is for. It is marked on the scan's RTE, and so survives the planner's copying and pulling up, and passes
//! to each partition.

use pgrx::pg_sys::RangeTblEntry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanKind {
    /// An application's.
    Query,
    /// A copy's, which gets stored rows.
    Copy,
    /// The target of a tool's DELETE that moves rows.
    Move,
    /// An RI query's that checks all rows at once, for a new constraint or a detached partition.
    Validation,
    /// An RI query's: does the referenced row exist?
    Parent,
    /// An RI query's that looks for referencing rows, or updates them.
    Children,
    /// An RI query's that deletes them.
    CascadedChildren,
    /// The target of a DELETE whose whole condition is on that table, and cannot fail.
    Delete,
    /// The target of any other DELETE. Its twin says which hidden rows match.
    DeleteWithTwin,
    /// The same table in the twin.
    Twin,
    /// Not a scan: the row that ON CONFLICT DO UPDATE has found.
    Conflict,
}

use ScanKind::*;

const ALL: [ScanKind; 11] =
    [Query, Copy, Move, Validation, Parent, Children, CascadedChildren, Delete, DeleteWithTwin, Twin, Conflict];

/// A mark is kept in `enrtuples`, which the server copies and, for a relation, never reads. Above the kind it has the
/// number of a DELETE among those of its statement.
impl ScanKind {
    #[inline]
    pub(in crate::engine) fn of(entry: &RangeTblEntry) -> Self {
        ALL[entry.enrtuples as usize % ALL.len()]
    }

    pub(in crate::engine) fn mark(self, entry: &mut RangeTblEntry, number: usize) {
        entry.enrtuples = (number * ALL.len() + self as usize) as f64;
    }

    /// Whether its qual locks rows, and so is given their places.
    pub(super) fn acts(self) -> bool {
        matches!(self, Children | CascadedChildren | Delete | DeleteWithTwin)
    }

    /// Whether its qual runs after all others, for the rows that they have let through.
    pub(super) fn runs_last(self) -> bool {
        self.acts() && self != DeleteWithTwin
    }
}

pub(in crate::engine) fn number_of(entry: &RangeTblEntry) -> usize {
    entry.enrtuples as usize / ALL.len()
}
