//! Safe wrappers over the server. All `unsafe` code and all use of `pg_sys` is here.
//!
//! A server process has one thread. A PostgreSQL error becomes a panic that unwinds to the nearest entry point and is
//! rethrown there unchanged. The abort that follows releases locks, pins and memory, so destructors skip that work
//! while unwinding.

mod fmgr;
mod proc;
mod rel;
mod sys;
pub mod syscat;

pub use pgrx::pg_sys::Oid;

pub use self::fmgr::{call, datum};
pub use self::proc::{clock, guc, identity, load, process, session, shmem, xact, zone};
pub use self::rel::{heap, lock, objects, sql, store, table, utility};
pub use self::sys::{compat, error, ffi, global, list, memory, text};
