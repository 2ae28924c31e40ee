//! Some expired rows are protected for a while, so that a mistake can be undone. docs/mistakes.md has the causes.
//!
//! A protected row is hidden as usual. The reaper passes over it, and a write that needs its key saves it first.
//!
//! `store` keeps each policy's holds. `in_force` adds those that are due and not stored yet, so that no row depends on
//! anyone having noticed: `clock` finds a jump, and `watch` sees what a transaction writes. `protection` applies them all
//! to a table's rows. `saved` keeps the rows that have made way, and `upkeep` is the worker's share. The holds that a
//! command asks for begin in `policy::holds`.

mod clock;
mod in_force;
mod protection;
pub mod saved;
pub mod store;
pub mod upkeep;
pub mod watch;

pub use in_force::InForce;
pub use protection::Protection;
