//! Expiring rows. Every route deletes through one [`Expirer`], and only what one [`Judge`] has given up.

mod expirer;
mod judge;
pub mod survey;

pub use expirer::{acting_owner, all_that_can_go, check_rights, held_error, make_way, record, Expirer, Tally};
pub use judge::{Judge, Kept, Victim};
