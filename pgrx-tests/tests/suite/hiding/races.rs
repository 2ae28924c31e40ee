//! Several connections and one row. Each step waits until the one before it is blocked, so the order is fixed.

use pg_ttl_tests::{Cluster, Conn, Pending};

use super::{create_hiding, expect_stored, move_clock, start};

const TAKE: &str = "INSERT INTO locks VALUES (1, 'newcomer')";
const RENEW: &str = "UPDATE locks SET expires_at = '2999-01-01'";
const HOLDERS: &str = "SELECT holder FROM locks";

/// A connection for which rows with an hour left have expired.
fn two_hours_on(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    move_clock(&mut db, "2 hours");
    db
}

fn lease_for_an_hour(db: &mut Conn) {
    db.run("TRUNCATE locks; INSERT INTO locks VALUES (1, 'holder', now() + '1 hour')");
}

/// Runs `first` in an open transaction, waits until `second` is blocked by it, and ends the transaction with `end`.
/// Returns the rows of `second`, or its SQLSTATE.
#[track_caller]
fn race(cluster: &Cluster, db: &mut Conn, first: &str, second: &str, end: &str) -> String {
    db.run(&format!("BEGIN; {first}"));
    let waiter = two_hours_on(cluster).spawn(second);
    waiter.await_blocked(db);
    db.run(end);
    waiter.finish().1.map_or_else(|sqlstate| sqlstate, |rows| rows.join(","))
}

#[test]
fn a_newcomer_waits_for_the_holder_and_conflicts_only_if_it_renewed() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "locks", "id int PRIMARY KEY, holder text");
    let take = &format!("{TAKE} RETURNING holder");
    let try_take = &format!("{TAKE} ON CONFLICT DO NOTHING RETURNING holder");
    let upsert = &format!("{TAKE} ON CONFLICT (id) DO UPDATE SET holder = locks.holder || '+' RETURNING holder");
    let reap = "SET LOCAL ttl.clock_offset = '2 hours'; SELECT ttl.reap('locks')";

    for (first, second, end, result, holder) in [
        (RENEW, take, "COMMIT", "23505", "holder"),
        (RENEW, try_take, "COMMIT", "", "holder"),
        (RENEW, upsert, "COMMIT", "holder+", "holder+"),
        (RENEW, take, "ROLLBACK", "newcomer", "newcomer"),
        (RENEW, try_take, "ROLLBACK", "newcomer", "newcomer"),
        (RENEW, upsert, "ROLLBACK", "newcomer", "newcomer"),
        ("UPDATE locks SET holder = 'not renewed'", take, "COMMIT", "newcomer", "newcomer"),
        ("UPDATE locks SET holder = 'not renewed'", upsert, "COMMIT", "newcomer", "newcomer"),
        ("SELECT FROM locks FOR UPDATE", take, "COMMIT", "newcomer", "newcomer"),
        ("SELECT FROM locks FOR UPDATE", take, &format!("{RENEW}; COMMIT"), "23505", "holder"),
        ("DELETE FROM locks", take, "COMMIT", "newcomer", "newcomer"),
        ("DELETE FROM locks", take, "ROLLBACK", "newcomer", "newcomer"),
        (reap, take, "COMMIT", "newcomer", "newcomer"),
        (reap, take, "ROLLBACK", "newcomer", "newcomer"),
    ] {
        lease_for_an_hour(&mut db);
        assert_eq!(race(&cluster, &mut db, first, second, end), result, "{first}; {second}; {end}");
        expect_stored(&mut db, HOLDERS, holder);
    }

    // The holder moved the row to another key meanwhile, so it is no longer in the way.
    lease_for_an_hour(&mut db);
    assert_eq!(race(&cluster, &mut db, &format!("{RENEW}, id = 2"), take, "COMMIT"), "newcomer");
    expect_stored(&mut db, "SELECT id, holder FROM locks ORDER BY id", "1|newcomer,2|holder");
}

#[test]
fn a_row_that_has_expired_by_the_time_it_commits_is_absent_for_those_who_waited() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "locks", "id int PRIMARY KEY, holder text");
    let release = "UPDATE locks SET expires_at = '2000-01-01'";

    for second in [
        "UPDATE locks SET expires_at = NULL RETURNING holder",
        "DELETE FROM locks RETURNING holder",
        "SELECT holder FROM locks FOR UPDATE",
        "MERGE INTO locks USING (VALUES (1)) s (i) ON id = i WHEN MATCHED THEN UPDATE SET expires_at = NULL",
    ] {
        db.run("TRUNCATE locks; INSERT INTO locks VALUES (1, 'holder')");
        assert_eq!(race(&cluster, &mut db, release, second, "COMMIT"), "", "{second}");
        assert_eq!(
            (db.rows(HOLDERS).len(), db.stored("locks")),
            (0, u64::from(!second.starts_with("DELETE"))),
            "{second}"
        );
    }

    for conflict in ["", "ON CONFLICT DO NOTHING", "ON CONFLICT (id) DO UPDATE SET holder = 'merged'"] {
        let take = format!("{TAKE} {conflict} RETURNING holder");
        db.run("TRUNCATE locks; INSERT INTO locks VALUES (1, 'holder')");
        assert_eq!(race(&cluster, &mut db, release, &take, "COMMIT"), "newcomer", "after a release: {take}");
        db.run("TRUNCATE locks");
        let insert = "INSERT INTO locks VALUES (1, 'holder', now() + '1 hour')";
        assert_eq!(race(&cluster, &mut db, insert, &take, "COMMIT"), "newcomer", "after an insert: {take}");
        expect_stored(&mut db, HOLDERS, "newcomer");
    }
}

#[test]
fn exactly_one_of_many_connections_wins_an_expired_key() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "locks", "id int PRIMARY KEY, holder text");
    let mut racers: Vec<Conn> = (0..6).map(|_| two_hours_on(&cluster)).collect();
    let first_to_take = format!("SET LOCAL ttl.clock_offset = '2 hours'; {TAKE}");

    // All are let go at once: by a lock on the table, or by a connection that took the key and gives it up or keeps it.
    for (gate, end, wins) in
        [("LOCK locks", "COMMIT", 1), (&first_to_take, "ROLLBACK", 1), (&first_to_take, "COMMIT", 0)]
    {
        for (conflict, loss) in [
            ("", Err("23505".to_owned())),
            ("ON CONFLICT DO NOTHING", Ok(vec![])),
            ("ON CONFLICT (id) DO UPDATE SET holder = 'merged' WHERE false", Ok(vec![])),
        ] {
            lease_for_an_hour(&mut db);
            db.run(&format!("BEGIN; {gate}"));
            let take = format!("{TAKE} {conflict} RETURNING holder");
            let waiters: Vec<Pending> = racers.into_iter().map(|racer| racer.spawn(&take)).collect();
            waiters.iter().for_each(|waiter| waiter.await_blocked(&mut db));
            db.run(end);

            let results: Vec<_>;
            (racers, results) = waiters.into_iter().map(Pending::finish).unzip();
            let others: Vec<_> = results.into_iter().filter(|result| *result != loss).collect();
            assert_eq!(others, vec![Ok(vec!["newcomer".to_owned()]); wins], "{gate}; {take}; {end}");
            expect_stored(&mut db, HOLDERS, "newcomer");
        }
    }
    db.eventually("SELECT deleted_rows FROM ttl.stats WHERE table_name = 'locks'::regclass", "9");
}

#[test]
fn an_older_snapshot_neither_takes_a_renewed_key_nor_loses_its_row() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "locks", "id int PRIMARY KEY, holder text");
    let mut newcomer = two_hours_on(&cluster);

    for isolation in ["REPEATABLE READ", "SERIALIZABLE"] {
        let begin = format!("BEGIN ISOLATION LEVEL {isolation}; {HOLDERS}");
        lease_for_an_hour(&mut db);
        newcomer.expect(&begin, "");
        db.run(RENEW);
        let refusal = newcomer.try_rows(TAKE).map_err(super::sqlstate).unwrap_err();
        assert!(["23505", "40001"].contains(&refusal.as_str()), "{isolation}: {refusal}");
        newcomer.run("ROLLBACK");
        db.expect(HOLDERS, "holder");

        lease_for_an_hour(&mut db);
        db.expect(&begin, "holder");
        newcomer.expect(&format!("{begin}; {TAKE}; {HOLDERS}; COMMIT"), "newcomer");
        db.expect(HOLDERS, "holder");
        db.fails(RENEW, "40001");
        db.run("ROLLBACK");
    }
}

#[test]
fn races_across_a_foreign_key_leave_nothing_dangling() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "parents", "id int PRIMARY KEY");
    create_hiding(&mut db, "children", "parent int REFERENCES parents");
    let counts = "SELECT (SELECT count(*) FROM parents), (SELECT count(*) FROM children)";

    // The child looks expired to the deleter, while a renewal is under way.
    for (end, result, stored) in [("COMMIT", "23503", "1|1"), ("ROLLBACK", "1", "0|0")] {
        db.run("TRUNCATE parents, children; INSERT INTO parents VALUES (1)");
        db.run("INSERT INTO children VALUES (1, now() + '1 hour')");
        let renew = "UPDATE children SET expires_at = NULL";
        assert_eq!(race(&cluster, &mut db, renew, "DELETE FROM parents RETURNING id", end), result);
        expect_stored(&mut db, counts, stored);
    }

    // The parent looks expired to the one who wants its key, while a child is being added.
    for (end, result, stored) in [("COMMIT", "23503", "1|1"), ("ROLLBACK", "1", "1|0")] {
        db.run("TRUNCATE parents, children; INSERT INTO parents VALUES (1, now() + '1 hour')");
        let add = "INSERT INTO children VALUES (1)";
        assert_eq!(race(&cluster, &mut db, add, "INSERT INTO parents VALUES (1) RETURNING id", end), result);
        expect_stored(&mut db, counts, stored);
    }
}

#[test]
fn an_upsert_through_a_parent_never_revives_a_row_of_a_partition_that_has_its_own_policy() {
    let (cluster, mut db) = start();
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, expires_at timestamptz) PARTITION BY LIST (id);
         CREATE TABLE middle PARTITION OF t DEFAULT PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF middle DEFAULT",
    );
    let mut writer = cluster.connect();
    writer
        .run("PREPARE up AS INSERT INTO t VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET expires_at = NULL; EXECUTE up");
    super::hide(&mut db, "leaf");
    writer.run("EXECUTE up");

    let mut other = cluster.connect();
    other.run("BEGIN; SELECT FROM t FOR UPDATE");
    let upsert = writer.spawn("EXECUTE up");
    upsert.await_blocked(&mut db);
    other.run("UPDATE t SET n = 99, expires_at = '2000-01-01'; COMMIT");
    let (mut writer, outcome) = upsert.finish();
    assert_eq!(outcome, Err("40001".to_owned()));
    writer.expect("EXECUTE up; SELECT n FROM t", "1");
}
