//! A policy's life: applying a change, setting tables up for it, and pausing it on a replica.

pub mod change;
pub mod columns;
pub mod holds;
pub mod replicas;
pub mod setup;
