//! A mistaken policy loses nothing if it is noticed within `ttl.hold_period`.

use pg_ttl_tests::{timed, Cluster, Conn};

use super::{assert_mentions, await_reaper, backdated, state_of};

/// 137 carts, written an hour ago, and no policy.
fn carts(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE carts (id int PRIMARY KEY, updated_at timestamptz);
         INSERT INTO carts SELECT n, now() - interval '1 hour' FROM generate_series(1, 137) n",
    );
    db
}

const TYPO: &str = "SELECT ttl.expire_after('carts', 1, modified_column => 'updated_at')";

#[test]
fn a_second_in_place_of_a_day_is_held_and_can_be_corrected() {
    let cluster = Cluster::start();
    let mut db = carts(&cluster);
    db.expect("SELECT current_setting('ttl.hold_period')::interval", "00:10:00");
    db.run(TYPO);
    assert_mentions(&db.notices(), &["137", "ttl.resume", "ttl.disable"]);
    db.expect(&state_of("carts"), "held");
    assert_mentions(&db.one("SELECT state_reason FROM ttl.policies"), &["137"]);
    db.expect("SELECT count(*) FROM carts", "0");

    db.run("INSERT INTO carts VALUES (1)");
    db.expect("SELECT data->'id' FROM ttl.displaced", "1");

    cluster.restart("immediate");
    let mut db = cluster.connect();
    await_reaper(&mut db);
    db.expect(&state_of("carts"), "held");
    db.run("SELECT ttl.expire_after('carts', '1 day')");
    assert_mentions(&db.notices(), &["carts"]);
    db.expect(&state_of("carts"), "active");
    await_reaper(&mut db);
    db.expect("SELECT count(*) FROM carts", "137");
}

#[test]
fn seconds_read_as_milliseconds_are_held_and_can_be_undone() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE tokens AS SELECT extract(epoch FROM now())::bigint + 86400 AS exp FROM generate_series(1, 137);
         SELECT ttl.expire_at('tokens', 'exp', epoch_unit => 'milliseconds')",
    );
    assert_mentions(&db.notices(), &["137"]);
    db.expect(&state_of("tokens"), "held");
    await_reaper(&mut db);
    db.run("SELECT ttl.disable('tokens')");
    db.expect("SELECT count(*) FROM tokens", "137");

    db.run("SELECT ttl.expire_at('tokens', 'exp', epoch_unit => 'seconds')");
    db.expect(&state_of("tokens"), "active");
    db.run("SELECT ttl.expire_at('tokens', 'exp', epoch_unit => 'milliseconds')");
    db.expect(&state_of("tokens"), "held");
}

#[test]
fn only_a_change_that_puts_rows_at_stake_is_held() {
    let cluster = Cluster::start();
    let mut db = carts(&cluster);
    for (lifetime, state) in [
        ("'1 day'", "active"),
        ("'2 hours'", "active"),
        ("'65 minutes'", "held"),
        ("'65 minutes'", "held"),
        ("'2 days'", "active"),
        ("NULL", "off"),
        ("'1 minute'", "held"),
    ] {
        db.run(&format!("SELECT ttl.expire_after('carts', {lifetime}, modified_column => 'updated_at')"));
        assert_eq!(db.one(&state_of("carts")), state, "default_ttl => {lifetime}");
    }

    // Neither an option, nor a longer lifetime that is still too short, ends the hold.
    db.run("SELECT ttl.configure('carts', batch_size => 10); SELECT ttl.expire_after('carts', '2 minutes')");
    db.expect(&state_of("carts"), "held");

    db.run("SELECT ttl.expire_after('carts', '1 day')");
    db.run("SELECT ttl.pause('carts')");
    backdated(&mut db, "3 days", "INSERT INTO carts VALUES (0)");
    db.run("SELECT ttl.resume('carts'); SELECT ttl.expire_after('carts', '2 days')");
    db.expect(&state_of("carts"), "active");
    db.eventually_stores("carts", 137);
}

#[test]
fn a_hold_ends_by_itself_or_on_request_or_never_starts() {
    let _quiet = timed();
    let cluster = Cluster::start();
    let ways = [
        ("SET ttl.hold_period = '2s'", "held", ""),
        ("", "held", "SELECT ttl.resume('carts')"),
        ("SET ttl.hold_period = 0", "active", ""),
    ];
    for (before, state, after) in ways {
        let mut db = carts(&cluster);
        db.run(&format!("{before}; BEGIN; {TYPO}"));
        db.expect(&state_of("carts"), state);
        db.run(&format!("COMMIT; {after}"));
        db.eventually_stores("carts", 0);
        db.expect(&state_of("carts"), "active");
        db.run("DROP TABLE carts");
    }
}

#[test]
fn a_dry_run_shows_what_would_go_and_leaves_no_trace() {
    let cluster = Cluster::start();
    let mut db = carts(&cluster);
    db.run("UPDATE carts SET updated_at = CASE WHEN id <= 30 THEN timestamptz '2100-01-01' END WHERE id <= 37");

    db.run("BEGIN; SELECT ttl.expire_at('carts', 'updated_at', expiration_offset => '1 minute')");
    db.expect(
        "SELECT total_rows, expired_rows, never_rows, unreadable_rows, next_expiry FROM ttl.preview('carts')",
        "137|100|7|0|2100-01-01 00:01:00+00",
    );
    db.expect("SELECT ttl.reap('carts', max_rows => 10)", "10");
    db.run("ROLLBACK");

    await_reaper(&mut db);
    db.expect("SELECT count(*) FROM carts", "137");
    db.expect("SELECT table_name FROM ttl.policies UNION ALL SELECT table_name FROM ttl.stats", "");
    db.expect("SELECT tgname FROM pg_trigger WHERE tgrelid = 'carts'::regclass", "");
    db.expect("SELECT indexname FROM pg_indexes WHERE tablename = 'carts'", "carts_pkey");
}

#[test]
fn preview_and_forecast_count_stored_rows_by_their_expiry() {
    let cluster = Cluster::with(&["ttl.reaper_enabled = off"]);
    let mut db = cluster.connect();
    db.run(
        r#"CREATE TABLE docs (body jsonb);
           SELECT ttl.expire_at('docs', 'body', path => '{at}', hide_expired => true);
           INSERT INTO docs SELECT jsonb_build_object('at', now() + days * interval '1 day')
               FROM (VALUES (-1, 5), (1, 40), (3, 20), (90, 1)) v (days, n), generate_series(1, n);
           INSERT INTO docs VALUES ('{}'), ('{"at": "soon"}')"#,
    );
    db.expect("SELECT total_rows, expired_rows, unreadable_rows FROM ttl.preview('docs')", "68|5|1");

    let forecast = "ttl.forecast('docs', '1 day', 5)";
    db.expect(&format!("SELECT count(*), count(period_start), sum(rows) FROM {forecast}"), "6|5|65");
    db.expect(&format!("SELECT period_start, rows FROM {forecast} LIMIT 1"), "NULL|5");
    db.expect(&format!("SELECT rows FROM {forecast} WHERE bytes > 0"), "5,40,20");
    db.expect(&format!("SELECT rows FROM {forecast} WHERE bar <> '' ORDER BY length(bar) DESC"), "40,20,5");
    db.expect(&format!("SELECT DISTINCT period_end - period_start FROM {forecast} ORDER BY 1"), "1 day,NULL");
    db.expect("SELECT count(period_start) FROM ttl.forecast('docs')", "24");
    db.fails("SELECT * FROM ttl.forecast('docs', '0')", "22023");
    db.fails("SELECT * FROM ttl.forecast('docs', periods => 0)", "22023");
}

#[test]
fn a_rewrite_during_the_count_does_not_end_the_hold() {
    let cluster = Cluster::with(&["ttl.reaper_enabled = off"]);
    let (mut db, mut other) = (cluster.connect(), cluster.connect());
    db.run("CREATE TABLE t AS SELECT g AS id, now() AS at, repeat('x', 1000) AS pad FROM generate_series(1, 20000) g");
    // The lock is granted as the policy commits, ahead of the builder's.
    db.run("BEGIN; SELECT ttl.expire_at('t', 'at', use_index => false)");
    other.run("BEGIN");
    let locking = other.spawn("LOCK t");
    locking.await_blocked(&mut db);
    db.run("COMMIT");
    let (mut other, _) = locking.finish();
    db.eventually("SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted", "1");
    other.run("ALTER TABLE t ALTER id TYPE bigint; COMMIT");
    db.run("CALL ttl.wait('t')");
    db.expect("SELECT state, state_reason ~ '20,?000' FROM ttl.policies", "held|t");
}
