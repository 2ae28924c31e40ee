use std::time::Duration;

use postgres::fallible_iterator::FallibleIterator;
use serde_json::Value;

use super::{backlog, cluster, stat, trigger};

#[test]
fn the_archive_gets_each_row_once_by_column_name_from_every_route() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run(
        r#"CREATE TABLE t (id int PRIMARY KEY, dropped int, at timestamptz, "Big text" text, secret text) PARTITION BY HASH (id);
           ALTER TABLE t DROP dropped;
           CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE t1 (secret text, "Big text" text, at timestamptz, id int NOT NULL);
           ALTER TABLE t ATTACH PARTITION t1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
           CREATE TABLE gone ("Big text" text, archived_at timestamptz NOT NULL DEFAULT now(), id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
           INSERT INTO t SELECT g, now(), (SELECT string_agg(md5(g || ':' || n), '') FROM generate_series(1, 300) n) FROM generate_series(1, 200) g"#,
    );
    let digest = |table| format!(r#"SELECT count(*), sum(hashtext(id || "Big text")) FROM {table}"#);
    let before = db.one(&digest("t"));
    db.run("SELECT ttl.expire_at('t', 'at', hide_expired => true), ttl.pause('t'), ttl.configure('t', archive_table => 'gone')");
    assert!(db.notices().contains("not archived: at, secret"));
    db.run("BEGIN; SELECT ttl.reap('t'); ROLLBACK");
    db.run("SELECT ttl.reap('t', 20); INSERT INTO t (id) SELECT generate_series(1, 50); SELECT ttl.resume('t')");
    db.eventually(&digest("gone"), &before);
    db.eventually(&stat("t", "deleted_rows"), "200");
}

#[test]
fn an_archive_is_checked_when_it_is_set() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run("CREATE ROLE owner; GRANT CREATE ON SCHEMA public TO owner; CREATE TABLE foreign_owned (id int); SET ROLE owner");
    backlog(&mut db, "t", 1);
    db.run("CREATE TABLE mistyped (id date); CREATE TABLE unrelated (x int); CREATE TABLE needy (id int, x int NOT NULL); CREATE VIEW v AS TABLE needy");
    for (archive, sqlstate) in
        [("mistyped", "42804"), ("unrelated", "22023"), ("needy", "22023"), ("v", "42809"), ("foreign_owned", "42501")]
    {
        db.fails(&format!("SELECT ttl.configure('t', archive_table => '{archive}')"), sqlstate);
    }
    db.expect("SELECT archive_table FROM ttl.policies", "NULL");
}

#[test]
fn the_channel_gets_one_short_message_for_each_batch() {
    let cluster = cluster(&[]);
    let (mut db, mut listener) = (cluster.connect(), cluster.connect());
    backlog(&mut db, "t", 100);
    listener.run(r#"LISTEN "It's gone""#);
    db.run("SELECT ttl.configure('t', batch_size => 10, notify_channel => 'It''s gone'); SELECT ttl.reap('t', 20); SELECT ttl.resume('t')");
    let (mut messages, mut rows) = (listener.client.notifications(), Vec::new());
    while rows.iter().sum::<u64>() < 100 {
        let message = messages.timeout_iter(Duration::from_secs(60)).next().unwrap().expect("a message");
        let payload: Value = serde_json::from_str(message.payload()).unwrap();
        assert_eq!(payload["table"], "public.t");
        rows.push(payload["rows"].as_u64().unwrap());
    }
    assert!(rows.starts_with(&[10, 10]) && rows.iter().all(|&batch| batch <= 10), "{rows:?}");
}

#[test]
fn triggers_of_every_kind_fire_and_can_tell_an_expiry() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz) PARTITION BY RANGE (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
         CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE); CREATE TABLE log (note text);
         CREATE FUNCTION summary() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN INSERT INTO log SELECT concat_ws(' ', 'statement', id, ttl.in_expiry()) FROM gone; RETURN NULL; END $$;
         CREATE TRIGGER summary AFTER DELETE ON t REFERENCING OLD TABLE AS gone EXECUTE FUNCTION summary();
         INSERT INTO t VALUES (1, now()), (2, NULL); INSERT INTO child VALUES (1), (2)",
    );
    trigger(
        &mut db,
        "child",
        "AFTER DELETE",
        "INSERT INTO log VALUES (concat_ws(' ', 'cascade', OLD.id, ttl.in_expiry()))",
    );
    db.run("DELETE FROM t WHERE id = 2; SELECT ttl.expire_at('t', 'at')");
    db.eventually("SELECT note FROM log ORDER BY note", "cascade 1 t,cascade 2 f,statement 1 t,statement 2 f");
}

/// One expiry by the reaper, then a user's transaction with a DELETE of its own on each side of an expiry.
fn decode(plugin: &str, changes: &str) -> Vec<String> {
    let cluster = cluster(&["wal_level = logical"]);
    let mut db = cluster.connect();
    if db.one("SELECT count(*) FROM pg_settings WHERE name = 'output_plugin_libraries'") == "1" {
        cluster.reload("output_plugin_libraries", plugin);
    }
    backlog(&mut db, "t", 1);
    db.run("INSERT INTO t VALUES (2, NULL), (3, NULL); CREATE PUBLICATION p FOR ALL TABLES");
    db.run(&format!("SELECT pg_create_logical_replication_slot('s', '{plugin}')"));
    db.run("SELECT ttl.resume('t')");
    db.eventually_stores("t", 2);
    db.run("SELECT ttl.pause('t'); INSERT INTO t VALUES (4, now())");
    db.run("DELETE FROM t WHERE id = 2; SELECT ttl.reap('t'); DELETE FROM t WHERE id = 3");
    db.rows(changes)
}

const MARKED: [&str; 8] = ["begin", "D", "end", "D", "begin", "D", "end", "D"];

#[test]
fn pgoutput_brackets_an_expirys_deletes_with_messages() {
    let changes = r#"SELECT coalesce(substring(encode(data, 'escape') FROM '"expiry":"(\w+)"'), 'D')
        FROM pg_logical_slot_get_binary_changes('s', NULL, NULL, 'proto_version', '1', 'publication_names', 'p', 'messages', 'true')
        WHERE chr(get_byte(data, 0)) IN ('M', 'D')"#;
    assert_eq!(decode("pgoutput", changes), MARKED);
}

#[test]
fn wal2json_brackets_an_expirys_deletes_with_messages() {
    let bindir = std::env::var("PG_TTL_BINDIR").unwrap();
    if !std::path::Path::new(&bindir).join("../lib/wal2json.so").exists() {
        return pg_ttl_tests::skipped("wal2json");
    }
    let changes = "SELECT coalesce((change->>'content')::json->>'expiry', 'D')
        FROM pg_logical_slot_get_changes('s', NULL, NULL, 'format-version', '2'), CAST(data AS json) AS change
        WHERE change->>'prefix' = 'pg_ttl' OR change->>'action' = 'D'";
    assert_eq!(decode("wal2json", changes), MARKED);
}
