//! Expiring rows. Every route deletes through one [`Expirer`], and only what one [`Judge`] has released.

mod expirer;
mod judge;
mod lineup;
mod references;
mod search;
pub mod survey;
mod way;

pub use expirer::{acting_owner, check_rights, is_unasked, record, together, unasked, Expirer};
pub use judge::{Judge, Kept, Victim};
pub use lineup::{all_that_can_go, Group, Lineup, Tally};
pub use references::References;
pub use search::{Mandate, Pinned};
pub use way::{make_way, Need};
