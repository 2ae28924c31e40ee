//! Hidden means absent: with `hide_expired`, every statement gets the result that it would get had the row been deleted.
//!
//! The reaper is off throughout, so a row that is gone from storage was removed by the statement under test.
//! Rows dated 2000 have expired and rows dated 2999 have not.

mod bystanders;
mod clock;
mod deletes;
mod foreign_keys;
mod model;
mod partitions;
mod plans;
mod races;
mod reads;
mod rights;
mod stamps;
mod writes;

use std::io::{Read, Write};

use pg_ttl_tests::{Cluster, Conn};

const NO_REAPER: [&str; 2] = ["ttl.reaper_enabled = off", "ttl.hold_period = 0"];

/// A cluster that deletes nothing by itself, and a superuser's connection to it.
fn start() -> (Cluster, Conn) {
    let cluster = Cluster::with(&NO_REAPER);
    let db = cluster.connect();
    (cluster, db)
}

/// Gives a table a hiding policy on its column `expires_at`.
#[track_caller]
fn hide(db: &mut Conn, table: &str) {
    db.run(&format!("SELECT ttl.expire_at('{table}', 'expires_at', hide_expired => true)"));
}

/// Creates a table with these columns and then `expires_at`, whose rows live unless told otherwise, and hides it.
#[track_caller]
fn create_hiding(db: &mut Conn, table: &str, columns: &str) {
    db.run(&format!("CREATE TABLE {table} ({columns}, expires_at timestamptz DEFAULT '2999-01-01')"));
    hide(db, table);
}

/// Makes the matching rows expire. There must be some.
#[track_caller]
fn expire(db: &mut Conn, table: &str, condition: &str) {
    let rows = db.rows(&format!("UPDATE {table} SET expires_at = '2000-01-01' WHERE {condition} RETURNING 1"));
    assert!(!rows.is_empty(), "no row of {table} has {condition}");
}

#[track_caller]
fn move_clock(db: &mut Conn, offset: &str) {
    db.run(&format!("SET ttl.clock_offset = '{offset}'"));
}

/// Asserts what a query returns when hidden rows are included.
#[track_caller]
fn expect_stored(db: &mut Conn, sql: &str, expected: &str) {
    db.run("SET ttl.include_expired = on");
    db.expect(sql, expected);
    db.run("RESET ttl.include_expired");
}

#[track_caller]
fn explain(db: &mut Conn, sql: &str) -> String {
    db.rows(&format!("EXPLAIN (COSTS OFF) {sql}")).join("\n")
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// What `COPY ... TO STDOUT` sends.
#[track_caller]
fn copy_out(db: &mut Conn, sql: &str) -> Vec<u8> {
    let mut data = Vec::new();
    db.client.copy_out(sql).unwrap().read_to_end(&mut data).unwrap();
    data
}

/// Runs `COPY ... FROM STDIN`, and returns its row count or SQLSTATE. The driver does not report an error at commit.
fn copy_in(db: &mut Conn, sql: &str, data: &str) -> Result<u64, String> {
    let mut writer = db.client.copy_in(sql).map_err(sqlstate)?;
    writer.write_all(data.as_bytes()).unwrap();
    writer.finish().map_err(sqlstate)
}

fn sqlstate(error: postgres::Error) -> String {
    error.code().unwrap_or_else(|| panic!("not an error from the server: {error:?}")).code().to_owned()
}
