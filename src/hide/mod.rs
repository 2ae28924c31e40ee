//! Makes expired rows absent from reads and writes.

mod foreign_keys;
mod reads;
mod writes;

pub use reads::export;

use crate::engine::executor;
use crate::engine::plan::quals;

pub fn install() {
    quals::install::<reads::Hiding>();
    executor::install();
}
