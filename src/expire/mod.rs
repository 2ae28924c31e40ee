//! Expiring rows. Every route deletes through one [`Expirer`], and only what one [`Judge`] has released.

mod expirer;
mod judge;
pub mod survey;
mod way;

pub use expirer::{acting_owner, all_that_can_go, check_rights, is_unasked, record, Expirer, Tally};
pub use judge::{Judge, Kept, Victim};
pub use way::{make_way, Need};
