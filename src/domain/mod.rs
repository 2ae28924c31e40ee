//! What TTL means, with no PostgreSQL in it. Time is an argument.

pub mod archive;
pub mod course;
pub mod duration;
pub mod histogram;
pub mod hold;
pub mod hours;
pub mod inputs;
pub mod json;
pub mod moment;
pub mod options;
pub mod pacing;
pub mod policy;
pub mod rule;
pub mod state;
pub mod status;
pub mod tools;
