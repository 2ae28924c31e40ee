//! Errors and time, which every layer speaks in. There is neither TTL nor PostgreSQL here.

pub mod error;
pub mod time;
