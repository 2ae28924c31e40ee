//! The server's side of foreign keys.
//!
//! RI triggers do their work with ordinary queries, run through SPI as the table's owner. `queries` tells those apart
//! when they are planned, so that `hide::foreign_keys` can give each kind its own qual. `actions` follows the ones that
//! change rows while an expiry is in progress. `children` asks their question for many rows at once.

pub(super) mod actions;
pub mod children;
mod key;
pub mod queries;
