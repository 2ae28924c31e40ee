//! What the planner hooks ask of the layers above.

use std::rc::Rc;

use super::scan_kind::ScanKind;
use crate::engine::rule::RowRule;
use crate::pg::statement::Text;
use crate::pg::Oid;

/// `function(table, rule, inputs...)`, or for a kind of scan that acts,
/// `function(table, rule, NULL::internal, ctid, inputs...)`.
pub struct Qual {
    pub function: Oid,
    pub rule: Rc<RowRule>,
}

pub trait Policies {
    /// A test that cannot fail, to keep other tables' cost low.
    fn is_known_plain(table: Oid) -> bool;

    fn qual(table: Oid, kind: ScanKind) -> Option<Qual>;

    /// For an upsert into a table with no policy of its own: if a partition has one, the function for
    /// `function(tableoid, NULL::text, NULL::internal, ctid)`.
    fn partitions_conflict_qual(table: Oid) -> Option<Oid>;

    /// For a statement that updates the table: the function for `function(NULL::internal)`, if it is to see each row.
    fn update_check(table: Oid) -> Option<Oid>;

    /// Whether a DELETE from this table has hidden rows to reach, there or in the tables under it.
    fn deletes_hidden_rows(table: Oid) -> bool;

    /// Whether the statement gets the stored rows of the tables that it names. It is asked of every statement.
    fn reads_stored_rows(text: Option<Text>) -> bool;

    /// Whether that goes for this one of them.
    fn may_copy(table: Oid) -> bool;

    /// Whether a statement with a data-modifying CTE is one that moves stored rows.
    fn moves_rows(text: Option<Text>) -> bool;
}
