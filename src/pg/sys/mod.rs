//! The C boundary: errors, memory, text, nodes and the differences between versions.

pub mod compat;
pub mod error;
pub mod ffi;
pub mod global;
pub mod list;
pub mod memory;
pub mod text;
