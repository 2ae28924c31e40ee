//! The reaper's course over one table: when it looks, where, and what it does about rows that cannot go.
//!
//! `machine` has all the state, which is plain data of a fixed size and passes whole from worker to worker. Its waits are
//! on a monotonic clock. A worker's `scan` and `queue` follow from it, and only save work.
//!
//! A step is `Course::next` and `begin`; a transaction that has a `Scan` find rows, and deletes the next group of their
//! `Queue`; and then `Course::learn` and `advance`. So nothing is marked as done before it has been committed.

mod aside;
mod machine;
mod queue;
mod scan;
#[cfg(test)]
mod simulation;
mod step;
mod timing;

pub use aside::{Obstacle, Spot};
pub use machine::Course;
pub use queue::{Links, Narrowing, Queue, Verdict};
pub use scan::{Ranges, Scan, Seen, RANGE};
pub use step::{Effort, Lane, Left, Outcome};
pub use timing::{Method, Now};
