//! Makes expired rows absent from reads and writes.
//!
//! `scans` gives each scan its qual. Those are in `reads`, `deletes` and `foreign_keys`. The trigger before each written
//! row is in `writes`, and what stands in for it on a table that has none in `untriggered`.

mod deletes;
mod foreign_keys;
mod passed_over;
mod reads;
mod scans;
mod untriggered;
mod writes;

pub use scans::copy_out;

use crate::engine::{executor, now, plan};

pub fn install() {
    plan::install::<scans::Hiding>();
    executor::install::<untriggered::LastRows>();
    now::install();
}
