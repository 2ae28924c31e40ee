//! Safe wrappers over the server. All `unsafe` code and all use of `pg_sys` is here.
//!
//! A server process has one thread. A PostgreSQL error becomes a panic that unwinds to the nearest entry point and is
//! rethrown there unchanged. The abort that follows releases locks, pins and memory, so destructors skip that work
//! while unwinding.

pub mod arguments;
pub mod btree;
pub mod call;
pub mod cascade;
pub mod clock;
mod compat;
pub mod datum;
mod deferred;
pub mod delete;
pub mod error;
pub mod executor;
mod ffi;
pub mod global;
pub mod guc;
pub mod heap;
pub mod identity;
mod jsonb;
pub mod keys;
mod list;
pub mod load;
pub mod lock;
pub mod memory;
pub mod objects;
mod page;
pub mod partition;
pub mod planner;
pub mod process;
pub mod purpose;
pub mod reader;
pub mod session;
pub mod shared;
pub mod sql;
pub mod store;
pub mod syscat;
pub mod table;
pub mod text;
pub mod utility;
pub mod write;
pub mod xact;
pub mod zone;

pub use pgrx::pg_sys::Oid;
