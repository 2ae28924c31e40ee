//! Tools that copy, rewrite or replicate a table get every stored row with its stamp, and need no setting for that.

mod ledger;
mod pg_repack;
mod pgcopydb;
mod pgloader;
mod pglogical;

use std::env::{split_paths, var_os};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pg_ttl_tests::{checked, server_major, skipped, Cluster, Conn, PATIENCE};

use crate::operations::{backdated, stored_rows};

/// The dropped column makes a tool list the others.
const TABLES: &str = "
    CREATE TABLE carts (gone int, id int PRIMARY KEY, note text, _ts timestamptz);
    ALTER TABLE carts DROP gone;
    CREATE TABLE lines (id int PRIMARY KEY, cart int REFERENCES carts ON DELETE CASCADE)";

const POLICY: &str = "SELECT ttl.expire_after('carts', '1 hour')";

/// Carts 1 to 3 were written two hours ago and carts 4 to 6 half an hour ago. Each has a line, which never expires.
fn fill_carts(db: &mut Conn) {
    for (age, ids) in [("2 hours", "generate_series(1, 3) n"), ("30 minutes", "generate_series(4, 6) n")] {
        backdated(db, age, &format!("INSERT INTO carts SELECT n FROM {ids}; INSERT INTO lines SELECT n, n FROM {ids}"));
    }
}

/// Carts under a paused policy, of which three are hidden.
fn create_carts(db: &mut Conn) {
    db.run(&format!("{TABLES}; {POLICY}; SELECT ttl.pause('carts')"));
    fill_carts(db);
    db.expect("SELECT id FROM carts ORDER BY id", "4,5,6");
}

fn stored_carts(db: &mut Conn) -> Vec<String> {
    stored_rows(db, "TABLE carts ORDER BY id; TABLE lines ORDER BY id")
}

/// Dumps the database `postgres`, and restores it into a new one beside it.
#[track_caller]
fn dump_and_restore(cluster: &Cluster) -> Conn {
    let mut dump = cluster.tool("pg_dump");
    dump.args(["--format=custom", "--no-sync", "--file=result.dump"]);
    checked(dump.args(["--extension=pg_ttl", "--exclude-schema=pglogical"]));
    cluster.connect().run("CREATE DATABASE restored");
    checked(cluster.tool("pg_restore").args(["--exit-on-error", "--dbname=restored", "result.dump"]));
    cluster.connect_as("restored", "postgres")
}

/// Skips the test unless the server under test has this extension.
fn lacks_extension(name: &str) -> bool {
    let bindir = PathBuf::from(var_os("PG_TTL_BINDIR").expect("PG_TTL_BINDIR is not set"));
    let shared = checked(Command::new(bindir.join("pg_config")).arg("--sharedir"));
    let lacks = !Path::new(shared.trim()).join(format!("extension/{name}.control")).exists();
    if lacks {
        skipped(name);
    }
    lacks
}

/// Skips the test unless this program is installed. Debian's builds are from the time of PostgreSQL 15.
fn lacks_program(name: &str) -> bool {
    let lacks = server_major() != 15 || !split_paths(&var_os("PATH").unwrap()).any(|dir| dir.join(name).exists());
    if lacks {
        skipped(name);
    }
    lacks
}

/// A tool with a time limit, which finds the cluster's own programs first.
fn tool(cluster: &Cluster, name: &str) -> Command {
    let mut command = cluster.program("timeout");
    command.args(["--kill-after=5", &PATIENCE.as_secs().to_string(), name]);
    command.env("PATH", format!("{}:{}", cluster.bindir().display(), std::env::var("PATH").unwrap()));
    // When pgcopydb fails, it ends its whole process group.
    command.process_group(0);
    command
}
