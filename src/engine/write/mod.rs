//! A row on its way into a table, as the last BEFORE ROW trigger sees it: `row` reads and stamps it, and `keys` probes
//! the unique indexes and exclusion constraints for the rows that it is about to collide with.

pub mod keys;
pub mod row;
pub mod untriggered;
