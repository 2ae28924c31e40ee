//! Mistakes can be undone: holds, `keep_expired`, `ttl.displaced` and `ttl.history`.

mod clocks;
mod displaced;
mod history;
mod model;
mod tables;
mod updates;

use std::fs;
use std::path::PathBuf;

use pg_ttl_tests::{checked, server_major, Cluster, Conn};

const PROBLEMS: &str = "SELECT problem FROM ttl.check()";
const PAST: &str = "now() - interval '1 hour'";

/// Returns once a row that is written to `t` expired has been deleted, and the reaper has been by since.
#[track_caller]
fn await_pass(db: &mut Conn) {
    for _ in 0..2 {
        db.run(&format!("INSERT INTO t (id, at) VALUES (-1, {PAST})"));
        db.eventually_stores("t WHERE id = -1", 0);
    }
}

/// A table `t` whose rows live for a day, under `ttl.expire_at` with these further arguments.
fn live_rows(db: &mut Conn, rows: u32, arguments: &str) {
    db.run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, note text); SELECT ttl.expire_at('t', 'at'{arguments});
         INSERT INTO t SELECT g, now() + interval '1 day', 'n' || g FROM generate_series(1, {rows}) g"
    ));
    db.notices();
}

/// Sets how far the clock of a server that `boot_with_clock` has started is ahead, as in `+365d`.
pub fn set_clock(cluster: &Cluster, offset: &str) {
    // The file is read at any time, so it is replaced in one step.
    fs::write(cluster.path().join("clock.new"), offset).unwrap();
    fs::rename(cluster.path().join("clock.new"), cluster.path().join("clock")).unwrap();
}

/// Before 16 the postmaster forks inside `select`, where libfaketime is switched off, so workers get the real time.
pub fn clock_reaches_workers() -> bool {
    server_major() >= 16
}

fn boot_with_clock(cluster: &Cluster, offset: &str) {
    set_clock(cluster, offset);
    let library = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketime.so.1", std::env::consts::ARCH));
    assert!(library.exists(), "libfaketime is not installed");
    let mut start = cluster.tool("pg_ctl");
    start.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", cluster.path().join("clock"));
    start.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1");
    checked(start.args(["start", "-w", "-l", "server.log"]));
}

pub fn start_with_clock(settings: &[&str]) -> Cluster {
    let cluster = Cluster::with(settings);
    cluster.stop("fast");
    boot_with_clock(&cluster, "+0");
    cluster
}
