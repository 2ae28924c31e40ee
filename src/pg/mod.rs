//! The server, as any extension might want it. Nothing here knows of TTL.
//!
//! No safe function here can be made to misbehave from safe code. What lives only as long as a transaction, a lock or a
//! buffer pin is lent to a closure and never returned. SQL types are checked against the catalog on the way in and out.
//!
//! A server process has one thread. A PostgreSQL error becomes a panic that unwinds to the nearest entry point and is
//! rethrown there unchanged. The abort that follows releases locks, pins and memory, so nothing here does that while
//! unwinding.
//!
//! pgrx gives the bindings, the error guard, the settings and the workers' registration. The rest is by hand because
//! pgrx's own assumes UTF-8 (text, SPI, error messages), panics where the server would raise an error with a SQLSTATE
//! (arguments, `PgRelation`), cannot share memory that grows, or costs more than a call made for every row can bear
//! (`#[pg_extern]`, `#[pg_guard]` on a hook). The SQL declarations are by hand so that each release's can be kept.

pub mod fmgr;
mod proc;
mod rel;
mod sys;
pub mod syscat;

pub use pgrx::pg_sys::Oid;

pub use self::proc::{clock, guc, identity, load, messages, process, session, shmem, xact, zone};
pub use self::rel::{heap, json, lock, objects, plan, sql, statement, store, table, utility};
pub use self::sys::{compat, datum, error, ffi, global, hook, list, memory, scope, text, tuple};
