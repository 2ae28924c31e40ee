//! What TTL means, with no PostgreSQL in it. Time is an argument.

pub mod duration;
pub mod foreign_key;
pub mod histogram;
pub mod hours;
pub mod json;
pub mod pacing;
pub mod policy;
pub mod rule;
pub mod schedule;
pub mod status;
pub mod trouble;
