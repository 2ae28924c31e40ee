//! Policies on tables too large to index and count in the caller's statement.

use pg_ttl_tests::{Cluster, Conn};

use super::{assert_mentions, await_reaper, state_of};

const FILL: &str = "INSERT INTO events SELECT n, now() + interval '1 day' FROM generate_series(1, 500000) n";
const INDEXES: &str = "SELECT indexrelid::regclass::text, indisvalid FROM pg_index
                       WHERE indexrelid::regclass::text LIKE 'events%' ORDER BY 1";

fn large_table(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    db.run("CREATE TABLE events (id bigint, expires_at timestamptz)");
    db.run(FILL);
    db
}

/// A concurrent index build cannot end while this connection's transaction lasts.
fn old_snapshot(cluster: &Cluster) -> Conn {
    let mut reader = cluster.connect();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    reader
}

fn await_stalled_build(db: &mut Conn) {
    db.eventually("SELECT phase FROM pg_stat_progress_create_index", "waiting for old snapshots");
}

#[test]
fn a_large_table_is_indexed_in_the_background_while_work_goes_on() {
    let cluster = Cluster::start();
    let mut db = large_table(&cluster);
    let file = db.one("SELECT pg_relation_filenode('events')");
    let mut reader = old_snapshot(&cluster);
    cluster.connect().run("SELECT ttl.expire_at('events', 'expires_at', hide_expired => true)");

    await_stalled_build(&mut db);
    db.expect(&state_of("events"), "creating");
    db.expect(
        "SELECT state, started_at <= now(), finished_at, rows_total > 0 FROM ttl.operations WHERE action = 'index'",
        "running|t|NULL|t",
    );
    db.run("SET lock_timeout = '10s'; UPDATE events SET expires_at = now() WHERE id = 1; RESET lock_timeout");
    db.expect("SELECT count(*) FROM events", "499999");
    await_reaper(&mut db);

    db.fails("CALL ttl.wait('events', '100 ms')", "57014");
    db.expect(&state_of("events"), "creating");
    db.notices();
    let mut observer = cluster.connect();
    let waiting = db.spawn("CALL ttl.wait('events')");
    observer.eventually(&format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {}", waiting.pid()), "PgSleep");
    reader.run("COMMIT");
    let (mut db, result) = waiting.finish();
    assert_eq!(result, Ok(vec![]));
    assert_mentions(&db.notices(), &["events", "index"]);

    db.expect(INDEXES, "events_ttl_idx|t");
    db.expect("SELECT DISTINCT state, finished_at >= started_at, error FROM ttl.operations", "done|t|NULL");
    db.expect("SELECT pg_relation_filenode('events')", &file);
    db.run("SELECT ttl.resume('events')");
    db.eventually_stores("events", 499_999);
}

#[test]
fn an_interrupted_build_starts_again_after_a_restart_or_a_crash() {
    let cluster = Cluster::start();
    let mut db = large_table(&cluster);
    for mode in ["fast", "immediate"] {
        let _reader = old_snapshot(&cluster);
        db.run("SELECT ttl.expire_at('events', 'expires_at')");
        await_stalled_build(&mut db);
        // The commit of anything that writes makes the half-built index durable.
        db.run("CREATE TEMPORARY TABLE flush ()");
        cluster.restart(mode);

        db = cluster.connect();
        db.run("CALL ttl.wait('events', '1 minute')");
        db.expect(&state_of("events"), "active");
        db.expect(INDEXES, "events_ttl_idx|t");
        db.expect("SELECT count(*) FROM ttl.operations WHERE state IN ('pending', 'running')", "0");
        db.run("SELECT ttl.disable('events')");
        db.expect(INDEXES, "");
    }
}

#[test]
fn a_build_gives_way_to_ddl_and_leaves_nothing_behind() {
    let cluster = Cluster::start();
    let mut db = large_table(&cluster);
    db.run("SET lock_timeout = '30s'");
    for (statement, indexes) in [
        ("ALTER TABLE events ADD note text", "events_ttl_idx|t"),
        ("SELECT ttl.expire_at('events', 'expires_at', use_index => false)", ""),
        ("SELECT ttl.disable('events')", ""),
        ("DROP TABLE events", ""),
    ] {
        let mut reader = old_snapshot(&cluster);
        db.run("SELECT ttl.expire_at('events', 'expires_at')");
        await_stalled_build(&mut db);
        db.run(statement);
        reader.run("COMMIT");
        db.eventually("SELECT state FROM ttl.policies WHERE state <> 'active'", "");
        db.eventually(INDEXES, indexes);
        db.run("SELECT ttl.disable(table_name) FROM ttl.policies");
    }
}

#[test]
fn a_failed_build_needs_repair_and_leaves_no_invalid_index() {
    let cluster = Cluster::with(&["maintenance_work_mem = 1MB", "temp_file_limit = 64kB"]);
    let mut db = cluster.connect();
    db.run("SET temp_file_limit = -1; CREATE TABLE events (id bigint, expires_at timestamptz)");
    db.run(FILL);
    db.run("SELECT ttl.expire_at('events', 'expires_at')");

    let error = db.try_rows("CALL ttl.wait('events', '1 minute')").unwrap_err();
    assert_mentions(&error.as_db_error().unwrap().to_string(), &["temp_file_limit"]);
    db.expect(&state_of("events"), "needs_repair");
    assert_mentions(&db.one("SELECT state_reason FROM ttl.policies"), &["ttl.resume"]);
    db.expect("SELECT action, error ~ 'temp_file_limit' FROM ttl.operations WHERE state = 'failed'", "index|t");
    db.eventually(INDEXES, "");

    cluster.reload("temp_file_limit", "-1");
    db.run("SELECT ttl.resume('events')");
    db.run("CALL ttl.wait('events', '1 minute')");
    db.expect(&state_of("events"), "active");
    db.expect(INDEXES, "events_ttl_idx|t");
}

#[test]
fn each_partition_gets_an_index_without_blocking_writers() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE events (id bigint, expires_at timestamptz) PARTITION BY RANGE (id);
         CREATE TABLE events_a PARTITION OF events FOR VALUES FROM (0) TO (250000);
         CREATE TABLE events_b PARTITION OF events FOR VALUES FROM (250000) TO (500001)",
    );
    db.run(FILL);
    let mut reader = old_snapshot(&cluster);
    db.run("SELECT ttl.expire_at('events', 'expires_at')");
    await_stalled_build(&mut db);
    db.expect(&state_of("events"), "creating");
    db.run("SET lock_timeout = '10s'; UPDATE events SET id = id WHERE id IN (1, 500000)");
    reader.run("COMMIT");
    db.run("CALL ttl.wait('events', '1 minute')");
    db.expect(INDEXES, "events_a_ttl_idx|t,events_b_ttl_idx|t");

    db.run("CREATE TABLE events_c PARTITION OF events DEFAULT");
    db.eventually(INDEXES, "events_a_ttl_idx|t,events_b_ttl_idx|t,events_c_ttl_idx|t");
    db.eventually(&state_of("events"), "active");
}

#[test]
fn the_stamp_is_added_without_a_rewrite_and_a_typo_is_counted_in_the_background() {
    let cluster = Cluster::start();
    let mut db = large_table(&cluster);
    let storage = "SELECT pg_relation_filenode('events'), pg_relation_size('events')";
    let before = db.one(storage);
    db.expect(
        &format!("DO $$ BEGIN PERFORM ttl.expire_after('events', 1); END $$; {}", state_of("events")),
        "creating",
    );
    db.run("CALL ttl.wait('events', '1 minute')");

    db.expect(storage, &before);
    db.expect(INDEXES, "");
    db.expect(&state_of("events"), "held");
    db.expect("SELECT action, state, rows_done FROM ttl.operations", "count|done|500000");
    assert_mentions(&db.one("SELECT replace(state_reason, ',', '') FROM ttl.policies"), &["500000"]);
    await_reaper(&mut db);
    db.run("SELECT ttl.disable('events')");
    db.expect("SELECT count(_ts) FROM events", "500000");
}

#[test]
fn a_long_reap_shows_its_progress_and_can_be_cancelled() {
    let cluster = Cluster::with(&["ttl.reaper_enabled = off"]);
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE events (id int, expires_at timestamptz);
         SELECT ttl.expire_at('events', 'expires_at');
         INSERT INTO events SELECT n, now() - interval '1 hour' FROM generate_series(1, 60000) n;
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN OLD; END';
         CREATE TRIGGER stall BEFORE DELETE ON events FOR EACH ROW WHEN (OLD.id = 50000) EXECUTE FUNCTION stall();
         SELECT pg_advisory_lock(1)",
    );
    let reap = cluster.connect().spawn("SELECT ttl.reap('events')");
    reap.await_blocked(&mut db);
    db.expect("SELECT state, rows_done BETWEEN 1 AND 59999 FROM ttl.operations WHERE action = 'reap'", "running|t");

    db.run(&format!("SELECT pg_cancel_backend({})", reap.pid()));
    let (mut caller, result) = reap.finish();
    assert_eq!(result, Err("57014".to_owned()));
    db.expect("SELECT count(*) FROM events", "60000");
    db.expect("SELECT count(*) FROM ttl.operations WHERE state = 'running'", "0");
    db.expect("SELECT deleted_rows FROM ttl.stats", "0");

    db.run("DROP TRIGGER stall ON events");
    caller.expect("SELECT ttl.reap('events')", "60000");
}

#[test]
fn the_history_of_operations_is_bounded() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE events (at timestamptz); SELECT ttl.expire_at('events', 'at'); SELECT ttl.pause('events')");
    for _ in 0..300 {
        db.run("INSERT INTO events VALUES (now()); SELECT ttl.reap('events')");
    }
    db.expect("SELECT count(*) BETWEEN 1 AND 100, count(*) = count(DISTINCT id) FROM ttl.operations", "t|t");
}
