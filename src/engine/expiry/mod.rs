//! expiry

pub mod cascade;
pub mod deferred;
pub mod delete;
pub mod executor;
pub mod page;
