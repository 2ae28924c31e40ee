//! Client tests, by topic. One program, so that it links once.

mod hiding;
mod operations;
mod policies;
mod reaper;
