//! What every layer speaks in: errors, time and plain data. There is neither TTL nor PostgreSQL here.

pub mod error;
#[allow(unsafe_code)]
pub mod plain;
pub mod time;
