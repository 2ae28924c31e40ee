//! rule

pub mod arguments;
pub mod jsonb;
pub mod reader;
