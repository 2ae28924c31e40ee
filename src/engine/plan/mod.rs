//! plan

pub mod planner;
pub mod purpose;
