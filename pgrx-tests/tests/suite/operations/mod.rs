//! What an operator relies on: set-up, holds, DDL, backups, replication, permissions and monitoring.

mod archives;
mod backups;
mod checks;
mod copying;
mod ddl;
mod holds;
mod permissions;
mod prometheus;
mod repairs;
mod replicas;
mod scale;
mod setup;
mod statistics;
mod subscriptions;
mod unreadable;

use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use pg_ttl_tests::Conn;
use postgres::error::DbError;

/// A program that runs until this is dropped.
pub struct Daemon(Child);

impl Daemon {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // These fail, harmlessly, when the program has ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A path in the checkout.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A query for the state of a table's policy.
pub fn state_of(table: &str) -> String {
    format!("SELECT state FROM ttl.policies WHERE table_name = '{table}'::regclass")
}

/// Runs statements with the clock moved, so that the stamps they write are that old.
#[track_caller]
pub fn backdated(db: &mut Conn, age: &str, sql: &str) {
    db.run(&format!("BEGIN; SET LOCAL ttl.clock_offset = '{age} ago'; {sql}; COMMIT"));
}

/// The rows of a query, hidden ones included.
#[track_caller]
pub fn stored_rows(db: &mut Conn, sql: &str) -> Vec<String> {
    db.rows(&format!("BEGIN; SET LOCAL ttl.include_expired = on; {sql}; COMMIT"))
}

/// Returns once the reaper has been through this database twice: what it has left, it meant to leave.
#[track_caller]
pub fn await_reaper(db: &mut Conn) {
    db.run("CREATE TABLE witness (at timestamptz); SELECT ttl.expire_at('witness', 'at')");
    for _ in 0..2 {
        db.run("INSERT INTO witness VALUES (now())");
        db.eventually_stores("witness", 0);
    }
    db.run("DROP TABLE witness");
}

/// Asserts that the server refuses a statement, with a hint that mentions `fix`.
#[track_caller]
fn refused(db: &mut Conn, sql: &str, fix: &str) -> DbError {
    let error = db.try_rows(sql).expect_err(sql);
    let error = error.as_db_error().unwrap_or_else(|| panic!("{sql}\n{error:?}"));
    assert!(error.hint().is_some_and(|hint| hint.contains(fix)), "{sql}\nshould hint at {fix}: {error}");
    error.clone()
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no mention of {word} in:\n{text}");
    }
}
