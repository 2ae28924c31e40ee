//! Expiring rows. Every route deletes through one [`Expirer`], and only what one [`Judge`] has given up.

mod expirer;
mod judge;
pub mod survey;

pub use expirer::{acting_owner, held_error, make_way, record, Expirer};
pub use judge::{Judge, Kept, Victim};
