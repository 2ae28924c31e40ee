//! Client tests, by topic. One program, so that it links once.

mod hiding;
mod integrations;
mod operations;
mod policies;
mod reaper;
