//! Which column of an archive receives which column of its table.
//!
//! Columns go together by name. The record here keeps them together when either is renamed, and tells a column that the
//! archive has lost from one that it never had.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// For a column of the table: the archive's column that receives it, or None if it was knowingly left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes(BTreeMap<String, Option<String>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    To(&'a str),
    LeftOut,
    /// The column is newer than the archive, which has no place for it.
    Lacking,
    /// The archive's column of this name received it, and is gone.
    Lost(&'a str),
}

impl Routes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For an archive that has just been chosen. What `earlier` sent to a column that is still there stays so.
    pub fn settle(earlier: &Self, columns: &[String], archive: &[String]) -> Self {
        let to = |column| match earlier.route(column, archive) {
            Route::To(to) => Some(to.to_owned()),
            _ => None,
        };
        Self(columns.iter().map(|column| (column.clone(), to(column))).collect())
    }

    fn source_of(&self, to: &str) -> Option<&String> {
        self.0.iter().find(|(_, known)| known.as_deref() == Some(to)).map(|(column, _)| column)
    }

    pub fn route<'a>(&'a self, column: &'a str, archive: &[String]) -> Route<'a> {
        let has = |name: &str| archive.iter().any(|own| own == name);
        match self.0.get(column) {
            Some(Some(to)) if has(to) => Route::To(to),
            Some(Some(to)) => Route::Lost(to),
            _ if has(column) && self.source_of(column).is_none() => Route::To(column),
            Some(None) => Route::LeftOut,
            None => Route::Lacking,
        }
    }

    /// The table's column `old` is now `new`, or with None, dropped.
    pub fn follow_column(&mut self, old: &str, new: Option<&str>, archive: &[String]) {
        let to = match self.route(old, archive) {
            Route::To(to) | Route::Lost(to) => Some(Some(to.to_owned())),
            Route::LeftOut => Some(None),
            Route::Lacking => None,
        };
        self.0.remove(old);
        self.0.extend(new.map(str::to_owned).zip(to));
    }

    /// Which of `columns` went to the archive's column of this name, before that was renamed or dropped.
    pub fn sender<'a>(&self, to: &str, columns: &'a [String]) -> Option<&'a String> {
        columns.iter().find(|column| self.route(column, &[to.to_owned()]) == Route::To(to))
    }

    pub fn send(&mut self, column: &str, to: &str) {
        self.0.insert(column.to_owned(), Some(to.to_owned()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_columns_that_swap_their_names_keep_their_places() {
        let (mut routes, archive) = (Routes::default(), ["a", "b"].map(String::from));
        for (old, new) in [("a", "c"), ("b", "a"), ("c", "b")] {
            routes.follow_column(old, Some(new), &archive);
        }
        assert_eq!(
            ["a", "b", "c"].map(|column| routes.route(column, &archive)),
            [Route::To("b"), Route::To("a"), Route::Lacking]
        );
        assert_eq!(routes.route("a", &archive[..1]), Route::Lost("b"));
    }
}
