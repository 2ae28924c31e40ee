//! pg_upgrade from the server in `PG_TTL_OLD_BINDIR`, or else from the same version, to the one under test.

use std::env::var_os;
use std::path::PathBuf;

use pg_ttl_tests::{checked, server_major, Cluster};

use crate::operations::{await_reaper, backdated, stored_rows};

const TABLES: [&str; 5] = ["carts", "events", "on_hold", "on_pause", "switched_off"];
const POLICIES: &str = "
    SELECT table_name, state, kind, default_ttl, ttl_column, modified_column, column_name, batch_size, archive_table
    FROM ttl.policies ORDER BY table_name::text";

/// pg_upgrade keeps the cause of a failure in files that go away with the cluster.
fn logged_errors(new: &Cluster) -> String {
    let mut grep = new.program("grep");
    grep.args(["-rhE", "-A5", "--include=*.log", "ERROR|FATAL"]).arg(new.data_dir().join("pg_upgrade_output.d"));
    String::from_utf8_lossy(&grep.output().unwrap().stdout).into_owned()
}

#[test]
fn pg_upgrade_keeps_policies_stamps_and_states_and_deletes_nothing() {
    let new_bindir = PathBuf::from(var_os("PG_TTL_BINDIR").expect("PG_TTL_BINDIR is not set"));
    let old_bindir = var_os("PG_TTL_OLD_BINDIR").map_or(new_bindir.clone(), PathBuf::from);
    let old = Cluster::init(&old_bindir, &["ttl.reaper_enabled = off"]);
    old.boot();
    let mut db = old.create_database("shop");
    db.run(
        "CREATE TABLE carts (gone int, id int PRIMARY KEY, ttl int);
         SELECT ttl.expire_after('carts', '1 hour', ttl_column => 'ttl');
         ALTER TABLE carts DROP gone;
         CREATE TABLE old_carts (LIKE carts);
         SELECT ttl.configure('carts', batch_size => 77, archive_table => 'old_carts');
         CREATE TABLE events (id int, at timestamptz DEFAULT ttl.now()) PARTITION BY LIST (id);
         CREATE TABLE events_1 PARTITION OF events DEFAULT;
         SELECT ttl.expire_at('events', 'at', '1 hour');
         CREATE TABLE on_hold (id int); SELECT ttl.expire_after('on_hold', '1 day');
         CREATE TABLE on_pause (id int); SELECT ttl.expire_after('on_pause', '1 hour'); SELECT ttl.pause('on_pause');
         CREATE TABLE switched_off AS SELECT 0 AS id; SELECT ttl.expire_after('switched_off', NULL)",
    );
    for table in TABLES {
        backdated(&mut db, "2 hours", &format!("INSERT INTO {table} VALUES (1)"));
        db.run(&format!("INSERT INTO {table} VALUES (2)"));
    }
    db.run("SELECT ttl.expire_after('on_hold', '1 hour')");
    db.expect("SELECT state FROM ttl.policies ORDER BY table_name::text", "active,active,held,paused,off");
    let rows = TABLES.map(|table| format!("TABLE {table} ORDER BY id")).join(";");
    let before = (db.rows(POLICIES), stored_rows(&mut db, &rows));
    let old_has_checksums = db.one("SHOW data_checksums") == "on";
    old.stop("fast");

    // Both servers have the reaper switched on while pg_upgrade runs them.
    old.append_settings(&["ttl.reaper_enabled = on"]);
    let new = Cluster::init(&new_bindir, &[]);
    if server_major() >= 18 && !old_has_checksums {
        checked(new.tool("pg_checksums").args(["--disable", "--no-sync"]));
    }
    let mut upgrade = new.tool("pg_upgrade");
    upgrade.arg("--old-bindir").arg(&old_bindir).arg("--old-datadir").arg(old.data_dir());
    let output = upgrade.arg("--new-datadir").arg(new.data_dir()).arg("--no-sync").output().unwrap();
    assert!(output.status.success(), "{}{}", String::from_utf8_lossy(&output.stdout), logged_errors(&new));

    new.append_settings(&["ttl.reaper_enabled = off"]);
    new.boot();
    let mut db = new.connect_as("shop", "postgres");
    assert_eq!((db.rows(POLICIES), stored_rows(&mut db, &rows)), before);
    db.expect("SELECT id FROM carts", "2");

    new.reload("ttl.reaper_enabled", "on");
    db.eventually("SELECT id FROM old_carts", "1");
    db.eventually_stores("events", 1);
    await_reaper(&mut db);
    assert_eq!(TABLES.map(|table| db.stored(table)), [1, 1, 2, 2, 3]);
    db.expect("UPDATE carts SET ttl = 60 RETURNING _ts >= now()", "t");
    db.run("SELECT ttl.disable('events')");
    db.expect("SELECT indexname FROM pg_indexes WHERE tablename = 'events_1'", "");
}
