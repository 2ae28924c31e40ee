//! An instant, both by the wall clock and by how long the server has run.

use serde::{Deserialize, Serialize};

use crate::base::time::Micros;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub wall: Micros,
    /// Tells one run of a primary from another. It is 0 on a standby.
    pub boot: i64,
    /// Within that run. A step of the wall clock does not move it.
    pub uptime: Micros,
    pub timeline: u32,
}

impl Moment {
    /// How long the server is known to have run since. What an earlier run added after `earlier` is not known.
    pub fn run_since(self, earlier: Self) -> Micros {
        if self.boot == earlier.boot {
            (self.uptime - earlier.uptime).max(0)
        } else {
            self.uptime
        }
    }

    /// How much further the wall clock has gone than that.
    pub fn gap_since(self, earlier: Self) -> Micros {
        self.wall - earlier.wall - self.run_since(earlier)
    }
}
