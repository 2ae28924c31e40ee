//! find

pub mod btree;
pub mod partition;
