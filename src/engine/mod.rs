//! What TTL needs of the server's insides: the planner, the executor, the trigger manager and heap pages.
//!
//! The engine finds, locks and deletes rows, and tells what kind of statement is running. It reads no policy and makes
//! no decision: the layers above do, in safe code. Like `pg`, it has no safe function that can misbehave.

pub mod executor;
pub mod expiry;
pub mod find;
pub mod foreign_keys;
pub mod hidden_matches;
pub mod now;
pub mod plan;
pub mod rule;
pub mod running;
pub mod write;
