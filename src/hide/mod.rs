//! Makes expired rows absent from reads and writes.

mod foreign_keys;
mod reads;
mod writes;

pub use reads::export;

use crate::engine::expiry::executor;
use crate::engine::plan::planner;

pub fn install() {
    planner::install::<reads::Hiding>();
    executor::install();
}
