//! The C boundary: errors, memory, text, values, tuples, nodes, and what differs between versions.

pub mod compat;
pub mod datum;
pub mod error;
pub mod ffi;
pub mod global;
pub mod hook;
pub mod list;
pub mod memory;
pub mod scope;
pub mod text;
pub mod tuple;
