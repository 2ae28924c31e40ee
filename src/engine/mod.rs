//! What TTL needs of the server's insides.

pub mod expiry;
pub mod find;
pub mod plan;
pub mod rule;
pub mod write;
