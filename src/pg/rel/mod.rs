//! Relations: opening, locking, reading and changing them.

pub mod heap;
pub mod json;
pub mod lock;
pub mod objects;
pub mod plan;
pub mod sql;
pub mod statement;
pub mod store;
pub mod table;
pub mod utility;
