//! A data directory and dumps written by the real pg_ttl 0.1.0 open under the library under test.
//!
//! `PG_TTL_RELEASED_BINDIR` names a server that has that release; `scripts/released.sh` builds one. What the release
//! itself answers is the expected result.

use std::collections::BTreeMap;
use std::env::var_os;
use std::path::PathBuf;

use pg_ttl_tests::{checked, skipped, Cluster, Conn};

use crate::operations::{await_reaper, backdated, state_of, stored_rows};

pub const COMMIT: &str = "39d5f3c";
const VERSION: &str = "0.1.0";

const STATES: &str = "SELECT table_name, state FROM ttl.policies WHERE state <> 'active' ORDER BY table_name::text";

/// Each column of 0.1.0's view but `state_reason`, whose wording may change.
const POLICY_COLUMNS: &str = "
    table_name, kind, state, default_ttl, default_lifetime, ttl_column, modified_column, column_name, expiration_offset,
    path, time_zone, epoch_unit, hide_expired, use_index, max_rows_per_second, batch_size, yield_to_load, max_delay,
    active_hours, archive_table, notify_channel, drop_partitions";

/// Queries, and what they have returned.
type Answers = BTreeMap<String, String>;

/// The programs of a server that has the release. Without one, the test is skipped.
pub fn bindir() -> Option<PathBuf> {
    let bindir = var_os("PG_TTL_RELEASED_BINDIR").filter(|path| !path.is_empty());
    if bindir.is_none() {
        skipped("pg_ttl 0.1.0");
    }
    bindir.map(PathBuf::from)
}

/// A running server of the release with a policy in each state but `creating`, and the publisher that it follows.
fn released() -> Option<(Cluster, Cluster)> {
    let cluster = Cluster::init(&bindir()?, &["max_prepared_transactions = 1", "wal_retrieve_retry_interval = 100ms"]);
    cluster.boot();
    let mut db = cluster.connect();
    db.run("CREATE EXTENSION pg_ttl");
    db.expect("SELECT extversion FROM pg_extension WHERE extname = 'pg_ttl'", VERSION);
    db.run(include_str!("policies.sql"));

    let create = |table: &str| {
        format!("CREATE TABLE kept.{table} (id int PRIMARY KEY); SELECT ttl.expire_after('kept.{table}', '1 year')")
    };
    let fill = |db: &mut Conn, table: &str| {
        db.run(&format!("{}; SELECT ttl.pause('kept.{table}'); INSERT INTO kept.{table} VALUES (2)", create(table)));
        backdated(db, "2 years", &format!("INSERT INTO kept.{table} VALUES (1)"));
    };
    fill(&mut db, "restored");
    checked(cluster.tool("pg_dump").args(["--table=kept.restored", "--clean", "--no-sync", "--file=table.sql"]));
    checked(cluster.tool("psql").args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=table.sql"]));

    let publisher = Cluster::with(&["wal_level = logical"]);
    let mut upstream = publisher.connect();
    upstream.run("CREATE SCHEMA kept");
    fill(&mut upstream, "subscribed");
    upstream.run("CREATE PUBLICATION shop FOR TABLE kept.subscribed");
    db.run(&create("subscribed"));
    let conninfo = publisher.conninfo("postgres", "postgres");
    db.run(&format!("CREATE SUBSCRIPTION shop CONNECTION '{conninfo}' PUBLICATION shop"));
    db.eventually_stores("kept.subscribed", 2);

    await_reaper(&mut db);
    db.expect(
        STATES,
        "kept.held|held,kept.no_archive|needs_repair,kept.no_trigger|needs_repair,kept.off|off,kept.paused|paused,\
         kept.restored|paused,kept.subscribed|paused",
    );
    Some((cluster, publisher))
}

/// Leaves a policy `creating`, also across a restart, until the prepared transaction `writer` ends.
fn stall_set_up(cluster: &Cluster) {
    let (mut db, mut reader) = (cluster.connect(), cluster.connect());
    db.run(
        "CREATE TABLE kept.creating (id int, e timestamptz, filler text) WITH (fillfactor = 10);
         INSERT INTO kept.creating SELECT n, CASE n WHEN 1 THEN timestamptz '2000-01-01' END, repeat('x', 500)
         FROM generate_series(1, 2200) n",
    );
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("SELECT ttl.expire_at('kept.creating', 'e', hide_expired => true)");
    db.eventually("SELECT phase FROM pg_stat_progress_create_index", "waiting for old snapshots");
    db.run("BEGIN; INSERT INTO kept.creating VALUES (0); PREPARE TRANSACTION 'writer'");
    db.expect(&state_of("kept.creating"), "creating");
    cluster.stop("fast");
    cluster.boot();
}

/// What an application and an operator see, in transactions that are rolled back.
fn observe(db: &mut Conn) -> Answers {
    let mut queries = vec![
        format!("SELECT {POLICY_COLUMNS} FROM ttl.policies ORDER BY table_name::text"),
        format!("SELECT {POLICY_COLUMNS} FROM my_policies ORDER BY table_name::text"),
        // A protected row is no longer overdue.
        "SELECT table_name, deleted_rows, oldest_overdue > '1 day' OR state IN ('held', 'creating')
         FROM my_stats JOIN my_policies USING (table_name) ORDER BY table_name::text"
            .into(),
        "SELECT count(DISTINCT table_name), sum(rows) FROM ttl.deletion_delays".into(),
        "SELECT count(*) FROM ttl.operations WHERE state = 'failed'".into(),
        "SELECT count(*) FROM ttl.workers WHERE role = 'launcher'".into(),
        "SELECT table_name, problem FROM ttl.check() WHERE problem IN ('paused', 'restored', 'needs_repair')
         ORDER BY table_name::text, problem"
            .into(),
    ];
    let later = "SET LOCAL ttl.clock_offset = '3 days'";
    for policy in db.rows("SELECT table_name, state, modified_column FROM ttl.policies") {
        let [table, state, stamp] = policy.split('|').collect::<Vec<_>>()[..] else { panic!("{policy}") };
        let first = format!("FROM {table} t WHERE id < 12 ORDER BY id");
        queries.push(format!("SET LOCAL ttl.include_expired = on; SELECT t {first}; SELECT count(*) FROM {table}"));
        queries.push(format!("SELECT id {first}"));
        queries.push(format!("{later}; SELECT id {first}"));
        if table != "kept.unreadable" {
            queries.push(format!("SET LOCAL ttl.include_expired = on; SELECT ttl.expires_at(t) {first}"));
        }
        if stamp != "NULL" {
            // A `timestamp` is on its own zone's clock, so the stamp is compared with a time half a day early.
            let is_new = format!("RETURNING {stamp} > ttl.now() - interval '12 hours'");
            queries.push(format!("{later}; UPDATE {table} SET {stamp} = '2000-01-01' WHERE id = 2 {is_new}"));
            queries.push(format!("{later}; INSERT INTO {table} (id, {stamp}) VALUES (9, '2000-01-01') {is_new}"));
        }
        // Whether a hold refuses such a write is not a matter of the upgrade.
        if !["held", "creating"].contains(&state) && table != "kept.unreadable" {
            queries.push(format!("{later}; INSERT INTO {table} (id) VALUES (1) RETURNING id; SELECT id FROM archive"));
        }
    }
    let answer = |query: String| {
        let rows = db.try_rows(&format!("BEGIN; {query}"));
        db.run("ROLLBACK");
        (query, rows.map_or_else(|error| error.code().unwrap().code().to_owned(), |rows| rows.join(",")))
    };
    queries.into_iter().map(answer).collect()
}

#[track_caller]
fn assert_answers(db: &mut Conn, expected: &Answers, when: &str) {
    let found = observe(db);
    let differences = expected.iter().filter(|&(query, answer)| found.get(query) != Some(answer));
    let report: Vec<_> = differences
        .map(|(query, answer)| format!("{query}\n  {VERSION}: {answer:?}\n    now: {:?}", found.get(query)))
        .collect();
    assert!(report.is_empty(), "{when}:\n{}", report.join("\n"));
}

/// Asserts that the answers are about rows that are hidden, stamped and replaced, and are not all errors.
#[track_caller]
fn assert_meaningful(answers: &Answers) {
    let count = |part: &str, answer: &str| answers.iter().filter(|it| it.0.contains(part) && it.1 == answer).count();
    assert_eq!(count("'3 days'; SELECT id FROM live.", "2"), 19, "{answers:#?}");
    assert_eq!(count("; UPDATE live.", "t"), 7, "{answers:#?}");
    assert_eq!(count("; INSERT INTO live.", "t"), 7, "{answers:#?}");
    assert_eq!(count("; INSERT INTO live.", "1"), 18, "{answers:#?}");
    assert_eq!(count("; INSERT INTO live.after_int ", "1,1"), 1, "{answers:#?}");
}

#[track_caller]
fn update_extension(db: &mut Conn) {
    db.run("ALTER EXTENSION pg_ttl UPDATE");
    db.expect("SELECT installed_version = default_version FROM pg_available_extensions WHERE name = 'pg_ttl'", "t");
}

/// Asserts that the reaper deletes and archives by the old policies, and that they still own their indexes.
#[track_caller]
fn assert_reaps(db: &mut Conn) {
    backdated(db, "2 days", "INSERT INTO live.after_int VALUES (3); INSERT INTO live.after_partitioned VALUES (3)");
    db.run("INSERT INTO live.at_bigint VALUES (3, extract(epoch FROM now()) - 1)");
    db.eventually("SELECT id FROM archive", "3");
    db.eventually_stores("live.after_partitioned", 2);
    db.eventually_stores("live.at_bigint", 2);
    for table in ["kept.held", "kept.paused", "kept.restored"] {
        db.run(&format!("SELECT ttl.resume('{table}')"));
        db.eventually_stores(table, 1);
    }
    db.run("SELECT ttl.disable('live.at_bigint')");
    db.expect("SELECT indexname FROM pg_indexes WHERE tablename = 'at_bigint'", "at_bigint_pkey");
}

#[test]
fn a_data_directory_behaves_as_it_did_before_the_update_of_the_extension_and_after_it() {
    let Some((cluster, publisher)) = released() else { return };
    stall_set_up(&cluster);
    let before = observe(&mut cluster.connect());
    assert_meaningful(&before);
    cluster.stop("fast");

    // The reaper is on from the first moment.
    checked(cluster.program(publisher.bindir().join("pg_ctl")).args(["start", "-w", "-l", "server.log"]));
    let (mut db, mut upstream) = (cluster.connect(), publisher.connect());
    let libraries = "SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'";
    assert_eq!(db.one(libraries), upstream.one(libraries));
    db.expect("SELECT extversion FROM pg_extension WHERE extname = 'pg_ttl'", VERSION);
    assert_answers(&mut db, &before, "before the update");

    db.run("SET lock_timeout = '30s'");
    update_extension(&mut db);
    assert_answers(&mut db, &before, "after the update, in its connection");
    let mut db = cluster.connect();
    await_reaper(&mut db);
    assert_answers(&mut db, &before, "after the update");

    db.run("ROLLBACK PREPARED 'writer'");
    db.run("CALL ttl.wait('kept.creating', '1 minute')");
    db.expect("SELECT indisvalid FROM pg_index WHERE indrelid = 'kept.creating'::regclass", "t");
    db.run("SELECT ttl.resume('kept.creating')");
    db.eventually_stores("kept.creating", 2199);

    backdated(&mut upstream, "2 years", "INSERT INTO kept.subscribed VALUES (3)");
    db.eventually_stores("kept.subscribed", 3);
    let subscribed = "TABLE kept.subscribed ORDER BY id";
    assert_eq!(stored_rows(&mut db, subscribed), stored_rows(&mut upstream, subscribed));
    assert_reaps(&mut db);
}

#[test]
fn a_dump_restores_as_it_did_into_the_old_schema_and_into_the_new() {
    let Some((old, new)) = released() else { return };
    let dump = old.path().join("all.dump");
    checked(old.tool("pg_dump").args(["--format=custom", "--no-sync", "--file"]).arg(&dump));
    let restore = |cluster: &Cluster, database: &str, version: Option<&str>| {
        cluster.connect().run(&format!("CREATE DATABASE {database}"));
        let mut db = cluster.connect_as(database, "postgres");
        let mut restore = cluster.tool("pg_restore");
        if let Some(version) = version {
            db.run(&format!("CREATE EXTENSION pg_ttl VERSION '{version}'"));
            // The dump would create the extension's schema again.
            let contents = checked(cluster.tool("pg_restore").arg("--list").arg(&dump));
            let rest: Vec<_> = contents.lines().filter(|entry| !entry.contains(" SCHEMA - ttl ")).collect();
            std::fs::write(cluster.path().join("contents"), rest.join("\n")).unwrap();
            restore.arg("--use-list=contents");
        }
        checked(restore.args(["--exit-on-error", "--dbname", database]).arg(&dump));
        db
    };
    let expected = observe(&mut restore(&old, "expected", None));
    assert_meaningful(&expected);

    let mut updated = restore(&new, "updated", Some(VERSION));
    assert_answers(&mut updated, &expected, "before the update");
    update_extension(&mut updated);
    assert_answers(&mut updated, &expected, "after the update");

    let mut fresh = restore(&new, "fresh", None);
    await_reaper(&mut fresh);
    assert_answers(&mut fresh, &expected, "in the new schema");
    fresh.run("SELECT ttl.resume(table_name) FROM ttl.policies WHERE table_name::text LIKE 'live.%'");
    assert_reaps(&mut fresh);
}
