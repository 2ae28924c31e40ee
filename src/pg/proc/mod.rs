//! Processes and sessions: transactions, settings, roles, clocks and shared memory.

pub mod clock;
pub mod guc;
pub mod identity;
pub mod load;
pub mod messages;
pub mod process;
pub mod session;
pub mod shmem;
pub mod xact;
pub mod zone;
