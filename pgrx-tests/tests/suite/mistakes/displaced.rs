//! A write that needs a protected row's key succeeds, and the row is saved.

use pg_ttl_tests::{checked, skipped, Cluster, Conn};

use super::{boot_with_clock, clock_reaches_workers, PAST};
use crate::operations::{await_reaper, stored_rows};

const SAVED: &str = "SELECT data->>'id' FROM ttl.displaced ORDER BY 1";
const HIDE: &str = "SELECT ttl.expire_at('t', 'at', hide_expired => true)";

/// Rows 1 to 3 of `t`, which `owner` owns, are hidden and held.
fn held(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    db.run(&format!(
        "CREATE ROLE owner LOGIN; CREATE TABLE t (id int PRIMARY KEY, at timestamptz); ALTER TABLE t OWNER TO owner;
         INSERT INTO t SELECT generate_series(1, 3), {PAST}; {HIDE}"
    ));
    db
}

#[test]
fn a_saved_row_comes_back_with_every_value_under_any_setting() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(&format!(
        r#"CREATE TYPE pair AS (a int, b text); CREATE TYPE mood AS ENUM ('ok');
           CREATE FUNCTION lossy(mood) RETURNS json LANGUAGE sql AS $$ SELECT '0'::json $$; CREATE CAST (mood AS json) WITH FUNCTION lossy;
           CREATE TABLE t (id int PRIMARY KEY, at timestamptz, gone int, "q""" float8, i interval, r daterange, p pair[], m mood, j jsonb, b bytea, big text);
           INSERT INTO t VALUES (1, {PAST}, 0, 0.1::float8 + 0.2, '-1 day +2 hours', '[2020-02-01,2020-03-01)', ARRAY[(1, 'x y')::pair],
                                 'ok', '{{"a": [1]}}', '\x00ff', (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 9000) g));
           ALTER TABLE t DROP gone, ADD later int DEFAULT 7; CREATE TABLE copy AS TABLE t; {HIDE};
           CREATE TABLE j (id int PRIMARY KEY, at timestamptz, doc json); INSERT INTO j VALUES (1, {PAST}, '"\u0000"');
           SELECT ttl.expire_at('j', 'at', hide_expired => true)"#
    ));
    cluster.connect().run(
        "SET extra_float_digits = -3; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard;
         INSERT INTO t (id) VALUES (1) ON CONFLICT DO NOTHING; INSERT INTO j VALUES (1)",
    );
    db.run(
        "SELECT ttl.disable('t'); TRUNCATE t;
         INSERT INTO t SELECT r.* FROM ttl.displaced, jsonb_populate_record(NULL::t, data) r WHERE table_name = 't'::regclass",
    );
    db.expect("SELECT t::text = copy::text FROM t, copy", "t");
    db.expect("SELECT data->>'doc' FROM ttl.displaced WHERE table_name = 'j'::regclass", r#""\u0000""#);
}

#[test]
fn only_the_owner_reads_saved_rows_and_they_go_with_the_table() {
    let cluster = Cluster::start();
    let mut db = held(&cluster);
    db.run("CREATE ROLE guest LOGIN IN ROLE pg_read_all_data, pg_monitor; GRANT INSERT ON t TO guest");
    let mut guest = cluster.connect_as("postgres", "guest");
    guest.run("BEGIN; INSERT INTO t VALUES (2); ROLLBACK; INSERT INTO t VALUES (1)");
    cluster.connect_as("postgres", "owner").expect(SAVED, "1");
    db.run("ANALYZE ttl._saved; REFRESH MATERIALIZED VIEW ttl._saved");
    guest.expect(SAVED, "");
    guest.expect("SELECT FROM ttl._displaced_from('t') UNION ALL SELECT FROM pg_stats WHERE attname = 'data'", "");
    guest.fails("TABLE ttl._saved", "55000");
    assert!(!checked(&mut cluster.tool("pg_dump")).contains("\"id\":"));
    db.expect(SAVED, "1");
    db.run("DROP TABLE t");
    db.expect(SAVED, "");
    db.eventually("SELECT n_tup_del FROM pg_stat_all_tables WHERE relname = '_saved'", "1");
}

#[test]
fn saved_rows_go_with_their_protection_or_a_day_after_a_correction() {
    let cluster = Cluster::start();
    let mut db = held(&cluster);
    db.run("INSERT INTO t VALUES (1)");
    db.run("SELECT ttl.resume('t')");
    db.expect(SAVED, "");
    db.eventually_stores("t", 1);

    db.run("SELECT ttl.configure('t', keep_expired => 2); INSERT INTO t VALUES (4, now()); INSERT INTO t VALUES (4)");
    db.expect(SAVED, "4");
    db.eventually(SAVED, "");

    db.run(
        "SELECT ttl.configure('t', keep_expired => '1 day'); INSERT INTO t VALUES (5, now()); INSERT INTO t VALUES (5)",
    );
    db.run("SELECT ttl.disable('t')");
    let fifth = "SELECT count(*) FROM ttl.displaced WHERE data->>'id' = '5'";
    db.expect(fifth, "1");
    if !clock_reaches_workers() {
        return skipped("PostgreSQL 16");
    }
    // The day counts only while the server runs.
    cluster.stop("fast");
    boot_with_clock(&cluster, "+3d");
    let mut db = cluster.connect();
    await_reaper(&mut db);
    db.expect(fifth, "1");
}

#[test]
fn a_write_fails_only_if_live_rows_would_change_and_protected_children_are_saved() {
    let cluster = Cluster::start();
    let mut db = held(&cluster);
    db.run(&format!(
        "CREATE TABLE c (id int, parent int, at timestamptz); INSERT INTO c VALUES (11, 1, NULL), (12, 2, {PAST}), (13, 3, {PAST});
         ALTER TABLE c ADD FOREIGN KEY (parent) REFERENCES t ON DELETE CASCADE;
         SELECT ttl.expire_at('c', 'at', hide_expired => true)"
    ));
    assert!(db.fails("INSERT INTO t VALUES (1)", "55000").detail().unwrap().contains("live rows of \"c\""));
    db.run("INSERT INTO t VALUES (2)");
    db.expect(SAVED, "12,2");
    // An erasure saves nothing.
    db.run("DELETE FROM t WHERE id = 3");
    db.expect(SAVED, "12,2");
    assert_eq!(stored_rows(&mut db, "SELECT id FROM c"), ["11"]);
}

#[test]
fn a_saved_row_shows_the_owner_nothing_that_the_table_does_not() {
    let cluster = Cluster::start();
    let mut db = held(&cluster);
    db.run(&format!(
        "CREATE TABLE kid (secret text, PRIMARY KEY (id)) INHERITS (t); SELECT ttl.configure('t', keep_expired => '1 day');
         INSERT INTO kid VALUES (9, {PAST}, 'x'); INSERT INTO kid VALUES (9); INSERT INTO t VALUES (1)"
    ));
    db.expect(SAVED, "1,9");
    let mut owner = cluster.connect_as("postgres", "owner");
    owner.expect(SAVED, "1");
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    owner.expect(SAVED, "");
}
