//! Statements about whole databases.

use crate::pg::lock::{self, Mode};
use crate::pg::utility::Utility;
use crate::pg::Oid;
use crate::shared::wakeup::Wakeup;
use crate::shared::{commit, slot};

/// Sends our processes out of a database that the statement needs to itself. The statement waits for them to go.
pub fn run(exclusive: Option<(Oid, Mode)>, utility: Utility) {
    if let Some((database, mode)) = exclusive {
        // Taking the statement's lock early keeps the next ones out.
        lock::database(database, mode);
        for process in slot::in_database(database) {
            process.ask_to_leave();
            process.interrupt();
        }
    }
    utility.run();
    commit::announce(Wakeup::DatabaseList);
}
