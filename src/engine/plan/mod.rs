//! The qual that every scan of a table gets.
//!
//! Two hooks share the work. `planner_hook` sees the query as it was written, and marks the RTEs whose scans are not an
//! application's (`marks`). `get_relation_info_hook` sees each table that will be scanned, after views, functions and
//! partitions are expanded, and adds the qual that its kind of scan calls for (`quals`).

pub(super) mod checks;
mod marks;
mod policies;
pub mod quals;
mod scan_kind;
pub(super) mod twin;

pub use policies::{Policies, Qual};
pub use scan_kind::ScanKind;

pub fn install<P: Policies>() {
    marks::install::<P>();
    quals::install::<P>();
}
