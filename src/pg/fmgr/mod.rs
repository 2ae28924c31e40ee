//! The function manager: SQL functions, their arguments and their results.

pub mod call;
pub mod datum;
