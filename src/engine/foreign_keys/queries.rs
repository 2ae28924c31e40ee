//! Tells PostgreSQL's own foreign-key queries apart. They reach the planner like any other, marked only by their text.

use std::cell::Cell;

use crate::pg::global::Global;
use crate::pg::session;

/// During an ALTER TABLE, how many triggers it runs within.
static ALTERING: Global<Cell<Option<usize>>> = Global::new(Cell::new(None));

/// Marks an ALTER TABLE, which may check a foreign key against all rows.
pub fn altering<R>(work: impl FnOnce() -> R) -> R {
    ALTERING.during(Some(session::trigger_depth()), work)
}

/// False in the triggers of a write that the ALTER TABLE sets off.
#[inline]
pub fn is_altering() -> bool {
    ALTERING.get().is_some_and(|depth| depth == session::trigger_depth())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RiQuery {
    /// Does the referenced row exist?
    FindParent,
    /// Looks for referencing rows, or updates them.
    FindChildren,
    DeleteChildren,
    /// Checks all rows at once, for a new constraint or a detached partition.
    Validate,
}

pub fn classify(sql: &[u8]) -> Option<RiQuery> {
    // Every name is quoted, so this leaves only the server's own words.
    let words: Vec<&[u8]> = sql.split(|&byte| byte == b'"').step_by(2).collect();
    let shape = String::from_utf8_lossy(&words.join(&b'N')).into_owned();
    let by_parameter = shape.contains(" WHERE $") && shape.contains(" OPERATOR(");
    if shape.starts_with("SELECT fk.N") && shape.contains(" pk ON (") {
        Some(RiQuery::Validate)
    } else if shape.starts_with("SELECT 1 FROM ") && shape.contains(" FOR KEY SHARE OF x") {
        Some(if shape.contains(" x WHERE $1") { RiQuery::FindChildren } else { RiQuery::FindParent })
    } else if shape.starts_with("UPDATE ") && by_parameter {
        Some(RiQuery::FindChildren)
    } else if shape.starts_with("DELETE FROM ") && by_parameter {
        Some(RiQuery::DeleteChildren)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_change_the_kind() {
        let parent =
            br#"SELECT 1 FROM ONLY "s"." x WHERE $1 " x WHERE "id" OPERATOR(pg_catalog.=) $1 FOR KEY SHARE OF x"#;
        assert_eq!(classify(parent), Some(RiQuery::FindParent));
        let child = br#"SELECT 1 FROM ONLY "s"."a""b" x WHERE $1 OPERATOR(pg_catalog.=) "id" FOR KEY SHARE OF x"#;
        assert_eq!(classify(child), Some(RiQuery::FindChildren));
        assert_eq!(classify(b"DELETE FROM t WHERE id = $1"), None);
    }
}
