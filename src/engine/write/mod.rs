//! write

pub mod keys;
pub mod row;
