//! What cannot be read is an error that says why. It is never taken for no policy, or for no value.

use pg_ttl_tests::{checked, Cluster};

use super::{assert_mentions, await_reaper, backdated, state_of};

#[test]
fn a_policy_restored_where_its_time_zone_is_missing_shows_and_deletes_nothing_until_it_is_repaired() {
    let cluster = Cluster::start();
    let mut source = cluster.create_database("source");
    source.run(
        "CREATE TABLE logins (id int, at timestamp); CREATE TABLE logs AS SELECT now() AS at;
         SELECT ttl.expire_after('logins', '1 hour', modified_column => 'at', time_zone => 'Asia/Tokyo'), ttl.pause('logins');
         SELECT ttl.expire_at('logs', 'at'), ttl.configure('logs', active_hours => '0-24 Asia/Tokyo')",
    );
    backdated(&mut source, "2 hours", "INSERT INTO logins VALUES (1)");
    let dump = checked(cluster.tool("pg_dump").arg("source")).replace("Asia/Tokyo", "Asia/Atlantis");
    std::fs::write(cluster.path().join("dump.sql"), dump).unwrap();
    cluster.connect().run("CREATE DATABASE target");
    checked(cluster.tool("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", "target", "-f", "dump.sql"]));

    let mut db = cluster.connect_as("target", "postgres");
    db.run("SELECT ttl.resume(table_name) FROM ttl.policies");
    db.expect("SELECT state, state_reason ~ 'Atlantis' FROM ttl.policies", "needs_repair|t,needs_repair|t");
    db.expect("SELECT count(*) FROM ttl.check() WHERE detail ~ 'Atlantis'", "2");
    for statement in [
        "TABLE logins",
        "INSERT INTO logins VALUES (2)",
        "DELETE FROM logins",
        "SELECT ttl.reap('logins')",
        "SELECT ttl.preview('logins')",
    ] {
        assert_mentions(db.fails(statement, "55000").message(), &["Asia/Atlantis"]);
    }
    await_reaper(&mut db);
    assert_eq!((db.stored("logins"), db.stored("logs")), (1, 1));
    assert_mentions(&checked(cluster.tool("pg_dump").arg("target")), &["COPY public.logins"]);

    db.run("SET ttl.hold_period = 0; SELECT ttl.expire_after('logins', '1 hour', time_zone => 'Asia/Tokyo'), ttl.reset('logs', 'active_hours')");
    db.eventually_stores("logins", 0);
    db.eventually_stores("logs", 0);
}

#[test]
fn half_a_surrogate_pair_in_a_json_key_does_not_hide_the_other_fields() {
    let cluster = Cluster::with(&["ttl.reaper_enabled = off"]);
    let mut db = cluster.connect();
    db.run(
        r#"CREATE TABLE t (id int, doc json); SELECT ttl.expire_after('t', 60, 'doc', '{ttl}');
           INSERT INTO t VALUES (1, '{"ttl": -1, "\ud83d": 1}'), (2, '{"\ud83d": 1, "ttl": 5}'), (3, '{"\ud83d": 1, "ttl": 600}');
           CREATE TABLE u (doc json); SELECT ttl.expire_at('u', 'doc', path => '{a,at}');
           INSERT INTO u VALUES ('{"\udc00": 1, "a": {"at": "2999-01-01T00:00:00Z"}}')"#,
    );
    let lifetimes = "SELECT extract(epoch FROM ttl.expires_at(t) - _ts)::int FROM t ORDER BY id";
    db.expect(lifetimes, "NULL,5,600");
    db.expect("SELECT ttl.expires_at(u)::date FROM u", "2999-01-01");

    // As 0.1.0 stored the policies. No row may expire sooner than it did then, until the policy is set again.
    db.run(
        r#"UPDATE pg_trigger SET tgargs = decode(replace(encode(tgargs, 'escape'), ',"reading":2', ''), 'escape') WHERE tgname = 'ttl_policy'"#,
    );
    let mut db = cluster.connect();
    db.expect(lifetimes, "NULL,60,600");
    db.expect("SELECT unreadable_rows FROM ttl.preview('u')", "1");
    db.run("SELECT ttl.configure('t', batch_size => 5)");
    db.expect(lifetimes, "NULL,60,600");
    db.run("SELECT ttl.expire_after('t', 60)");
    db.expect(lifetimes, "NULL,5,600");
}

#[test]
fn a_function_that_the_schema_lacks_fails_only_what_needs_it() {
    let cluster = Cluster::with(&["ttl.reaper_enabled = off"]);
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (id int PRIMARY KEY); SELECT ttl.expire_after('t', 60)");
    backdated(&mut db, "1 hour", "INSERT INTO t VALUES (1)");
    db.run(
        "ALTER EXTENSION pg_ttl DROP FUNCTION ttl._mergeable; DROP FUNCTION ttl._mergeable;
         ALTER FUNCTION ttl._policy RENAME TO renamed",
    );
    db.expect("TABLE t", "");
    db.expect("INSERT INTO t VALUES (1, NULL) RETURNING _ts >= now()", "t");
    db.fails("INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET id = 2", "55000");

    db.run("ALTER MATERIALIZED VIEW ttl._status RENAME TO renamed");
    db.expect(&state_of("t"), "needs_repair");
    db.run("ALTER EXTENSION pg_ttl DROP FUNCTION ttl.unexpired; DROP FUNCTION ttl.unexpired");
    db.fails("TABLE t", "55000");
}

#[test]
fn a_declaration_that_disagrees_with_the_library_is_an_error_and_no_crash() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (at timestamptz); SELECT ttl.expire_at('t', 'at')");
    for (declaration, symbol, call) in [
        ("() RETURNS text", "now", "f()"),
        ("(table_name regclass, names int) RETURNS void", "reset", "f('t', 1)"),
        ("(regclass) RETURNS TABLE (le text, rows bigint)", "delays_of", "* FROM f('t')"),
        ("(regclass) RETURNS TABLE (other int, rows bigint)", "delays_of", "* FROM f('t')"),
        ("(int) RETURNS bool", "is_visible", "f(1)"),
    ] {
        db.run(&format!("CREATE FUNCTION f{declaration} LANGUAGE c AS 'pg_ttl', 'pg_ttl_{symbol}'"));
        db.fails(&format!("SELECT {call}"), "XX000");
        db.run("DROP FUNCTION f");
    }
}

#[test]
fn an_index_added_to_the_statuses_is_kept_or_refused() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (at timestamptz); SELECT ttl.expire_at('t', 'at'); CREATE INDEX odd ON ttl._status (length(status))");
    db.fails("SELECT ttl.pause('t')", "55000");
    db.run("DROP INDEX ttl.odd; CREATE INDEX ON ttl._status (status); SELECT ttl.pause('t'); SET enable_seqscan = off");
    db.expect("SELECT count(*) FROM ttl._status WHERE status > ''", "1");
}
