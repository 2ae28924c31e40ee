//! Client tests, by topic. One program, so that it links once.

mod copies;
mod hiding;
mod integrations;
mod layout;
mod manual;
mod mistakes;
mod operations;
mod policies;
mod reaper;
mod releases;
