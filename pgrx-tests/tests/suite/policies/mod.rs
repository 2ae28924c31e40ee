//! What setting a policy needs a real connection for. The rest is tested inside the server, in `src/tests`.

mod loopholes;

use std::io::Write;
use std::path::PathBuf;

use pg_ttl_tests::{timed, Cluster};

#[test]
fn without_preloading_the_extension_says_how_to_fix_it_and_stamps_are_still_kept() {
    let cluster = Cluster::start();
    cluster.connect().run("CREATE TABLE t (id int); SELECT ttl.expire_after('t', 60); INSERT INTO t VALUES (1)");
    cluster.append_settings(&["shared_preload_libraries = ''"]);
    cluster.restart("fast");

    let mut db = cluster.connect();
    db.expect("UPDATE t SET _ts = '2001-01-01' RETURNING _ts >= now()", "t");
    db.fails("SELECT * FROM ttl.stats", "55000");
    db.fails("SELECT ttl.reap('t')", "55000");
    db.run("CREATE DATABASE other");
    let error = cluster.connect_as("other", "postgres").fails("CREATE EXTENSION pg_ttl", "55000");
    assert!(error.hint().unwrap().contains("shared_preload_libraries"));
}

#[test]
fn a_schema_that_someone_else_can_write_is_refused() {
    let cluster = Cluster::init(&PathBuf::from(std::env::var_os("PG_TTL_BINDIR").unwrap()), &[]);
    cluster.boot();
    let mut db = cluster.connect();
    db.run("CREATE ROLE squatter; CREATE SCHEMA ttl AUTHORIZATION squatter");
    db.fails("CREATE EXTENSION pg_ttl", "55000");
    db.run("DROP SCHEMA ttl; CREATE EXTENSION pg_ttl; DROP EXTENSION pg_ttl; CREATE EXTENSION pg_ttl");
    db.fails("ALTER SCHEMA ttl RENAME TO other", "0A000");
}

#[test]
fn copy_stamps_each_row_and_checks_its_lifetime() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (ttl int); SELECT ttl.expire_after('t', 60, 'ttl')");
    let mut copy = |rows: &str| {
        let mut writer = db.client.copy_in("COPY t FROM STDIN").unwrap();
        writer.write_all(rows.as_bytes()).unwrap();
        writer.finish().map_err(|error| error.code().unwrap().code().to_owned())
    };
    assert_eq!(copy("5\t2001-01-01\n\\N\t\\N\n"), Ok(2));
    assert_eq!(copy("5\t\\N\n0\t\\N\n"), Err("23514".to_owned()));
    db.expect("SELECT count(*) FROM t WHERE _ts > now() - interval '1 minute'", "2");
}

#[test]
fn the_clock_is_the_statements_or_under_repeatable_read_the_transactions() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    for (level, moves) in [("READ COMMITTED", "t"), ("REPEATABLE READ", "f"), ("SERIALIZABLE", "f")] {
        db.run(&format!("BEGIN ISOLATION LEVEL {level}"));
        db.expect("SELECT ttl.now() > now()", moves);
        db.run("ROLLBACK");
    }
    db.run("CREATE TABLE times (at timestamptz)");
    db.run("DO $$ BEGIN FOR i IN 1..2 LOOP INSERT INTO times VALUES (ttl.now()); COMMIT; END LOOP; END $$");
    db.expect("SELECT count(DISTINCT at) FROM times", "2");
}

#[test]
fn names_and_paths_work_in_a_database_that_is_not_utf8() {
    let cluster = Cluster::start();
    cluster.connect().run("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    let mut db = cluster.connect_as("latin", "postgres");
    db.run("CREATE EXTENSION pg_ttl; SET ttl.hold_period = 0");
    for column in ["json", "jsonb"] {
        db.run(&format!(r#"CREATE TABLE "café" ("données" {column})"#));
        db.run(r#"INSERT INTO "café" VALUES ('{"é": "2020-01-01T00:00:00Z"}'), ('{"è": "2020-01-01T00:00:00Z"}')"#);
        assert!(db.fails(r#"SELECT ttl.expire_at('café', 'donnée')"#, "42703").hint().unwrap().contains("données"));
        db.run(r#"SELECT ttl.expire_at('café', 'données', path => '{é}')"#);
        db.expect("SELECT table_name, column_name, path FROM ttl.policies", r#""café"|données|{é}"#);
        db.eventually(r#"SELECT "données"::text LIKE '%è%' FROM "café""#, "t");
        db.run(r#"DROP TABLE "café""#);
    }
}

#[test]
fn a_policy_that_waits_for_a_long_transaction_does_not_keep_others_waiting() {
    let _quiet = timed();
    let cluster = Cluster::start();
    let (mut holder, mut writer) = (cluster.connect(), cluster.connect());
    holder.run("CREATE TABLE t (id int)");
    holder.run("BEGIN; SELECT FROM t");
    let policy = cluster.connect().spawn("SELECT ttl.expire_after('t', 60)");
    policy.await_blocked(&mut writer);
    writer.run("SET lock_timeout = '5s'; INSERT INTO t VALUES (1)");
    holder.run("COMMIT");
    assert!(policy.finish().1.is_ok());

    holder.run("BEGIN; SELECT FROM t");
    writer.run("SET lock_timeout = '50ms'");
    writer.fails("SELECT ttl.expire_after('t', 30)", "55P03");
}
