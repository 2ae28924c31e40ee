//! What PostgreSQL 17 and 18 add.

use pg_ttl_tests::{checked, server_major, skipped, Cluster, Conn};

use crate::operations::{backdated, stored_rows};

/// A cluster, unless the server is older than `major`.
fn since(major: u32) -> Option<Cluster> {
    if server_major() < major {
        skipped(&format!("PostgreSQL {major}"));
        return None;
    }
    Some(Cluster::start())
}

/// Carts 1 and 2 have expired and are still stored; 3 and 4 are live.
fn carts(cluster: &Cluster, more_columns: &str) -> Conn {
    let mut db = cluster.connect();
    db.run(&format!(
        "CREATE TABLE carts (id int PRIMARY KEY, n int DEFAULT 0 {more_columns});
         SELECT ttl.expire_after('carts', '1 hour'); SELECT ttl.pause('carts')"
    ));
    backdated(&mut db, "2 hours", "INSERT INTO carts VALUES (1), (2)");
    backdated(&mut db, "30 minutes", "INSERT INTO carts VALUES (3), (4)");
    db
}

#[test]
fn merge_by_source_with_returning_passes_over_expired_rows() {
    let Some(cluster) = since(17) else { return };
    let mut db = carts(&cluster, "");
    db.run("CREATE VIEW open_carts AS TABLE carts");
    for target in ["carts", "open_carts"] {
        db.run("BEGIN");
        db.expect(
            &format!(
                "WITH merged AS (
                     MERGE INTO {target} c USING (VALUES (1), (3)) s (id) ON c.id = s.id
                     WHEN MATCHED THEN UPDATE SET n = 1
                     WHEN NOT MATCHED BY TARGET THEN INSERT VALUES (s.id, 2)
                     WHEN NOT MATCHED BY SOURCE THEN UPDATE SET n = 3
                     RETURNING c.id, merge_action(), c._ts >= now()
                 ) SELECT * FROM merged ORDER BY id"
            ),
            "1|INSERT|t,3|UPDATE|t,4|UPDATE|t",
        );
        db.expect("SELECT id, n FROM carts ORDER BY id", "1|2,3|1,4|3");
        db.run("ROLLBACK");
    }

    db.run("CREATE TABLE mirror AS SELECT generate_series(2, 3) AS id");
    db.expect(
        "MERGE INTO mirror m USING carts c ON c.id = m.id WHEN NOT MATCHED BY SOURCE THEN DELETE RETURNING m.id",
        "2",
    );
}

#[test]
fn returning_old_shows_nothing_of_an_expired_row() {
    let Some(cluster) = since(18) else { return };
    carts(&cluster, "").expect(
        "INSERT INTO carts VALUES (1), (3) ON CONFLICT (id) DO UPDATE SET n = 1
         RETURNING old.id, new.id, new._ts > old._ts",
        "NULL|1|NULL,3|3|t",
    );
}

#[test]
fn a_self_join_is_still_removed_and_still_hides() {
    let Some(cluster) = since(18) else { return };
    let mut db = carts(&cluster, "");
    let join = "SELECT a.id, b.n FROM carts a JOIN carts b ON a.id = b.id ORDER BY 1";
    db.expect(join, "3|0,4|0");
    let plan = db.rows(&format!("EXPLAIN (COSTS OFF) {join}"));
    assert_eq!(plan.iter().filter(|line| line.contains(" on carts ")).count(), 1, "{plan:#?}");
    db.expect("SELECT id FROM carts a WHERE EXISTS (SELECT FROM carts b WHERE b.id = a.id) ORDER BY 1", "3,4");
    db.expect("UPDATE carts a SET n = 1 FROM carts b WHERE a.id = b.id AND b.id < 4 RETURNING a.id", "3");
}

#[test]
fn a_virtual_column_cannot_hold_the_time_but_may_stand_beside_it() {
    let Some(cluster) = since(18) else { return };
    let mut db = carts(&cluster, ", twice int GENERATED ALWAYS AS (id * 2) VIRTUAL");
    db.run(
        "CREATE TABLE invites (at timestamptz, seconds int,
             until timestamptz GENERATED ALWAYS AS (at) VIRTUAL, ttl int GENERATED ALWAYS AS (seconds) VIRTUAL)",
    );
    db.fails("SELECT ttl.expire_at('invites', 'until')", "42804");
    db.fails("SELECT ttl.expire_after('invites', 60, ttl_column => 'ttl')", "42804");
    db.fails("SELECT ttl.expire_after('invites', 60, modified_column => 'until')", "42804");

    db.expect("SELECT twice, ttl.is_visible(c), ttl.remaining(c) < '31 minutes' FROM carts c", "6|t|t,8|t|t");
    db.run("CREATE TABLE old_carts (LIKE carts); SELECT ttl.configure('carts', archive_table => 'old_carts')");
    db.expect("INSERT INTO carts VALUES (1) RETURNING twice", "2");
    db.run("SELECT ttl.resume('carts')");
    db.eventually("SELECT id, twice FROM old_carts ORDER BY id", "1|2,2|4");
}

/// Room 1 is priced for days 0 to 10 and 10 to 20 by rows that have expired, and for days 20 to 30 by a live one.
fn prices(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    db.run(
        "CREATE EXTENSION btree_gist;
         CREATE TABLE prices (room int, days int4range, PRIMARY KEY (room, days WITHOUT OVERLAPS));
         CREATE TABLE stays (room int, days int4range, FOREIGN KEY (room, PERIOD days) REFERENCES prices);
         SELECT ttl.expire_after('prices', '1 hour'); SELECT ttl.pause('prices');
         SELECT ttl.expire_after('stays', '1 hour'); SELECT ttl.pause('stays')",
    );
    backdated(&mut db, "2 hours", "INSERT INTO prices VALUES (1, '[0,10)'), (1, '[10,20)')");
    db.run("INSERT INTO prices VALUES (1, '[20,30)')");
    db
}

#[test]
fn a_key_without_overlaps_is_free_once_its_rows_expire() {
    let Some(cluster) = since(18) else { return };
    let mut db = prices(&cluster);
    db.fails("INSERT INTO prices VALUES (1, '[15,25)')", "23P01");
    db.run("BEGIN");
    db.expect("INSERT INTO prices VALUES (1, '[5,15)') ON CONFLICT DO NOTHING RETURNING days", "[5,15)");
    db.run("ROLLBACK");
    db.run("INSERT INTO prices VALUES (1, '[5,15)')");
    assert_eq!(stored_rows(&mut db, "SELECT days FROM prices ORDER BY 1"), ["[5,15)", "[20,30)"]);
}

#[test]
fn a_period_foreign_key_needs_live_parents_and_never_dangles() {
    let Some(cluster) = since(18) else { return };
    let mut db = prices(&cluster);
    db.fails("INSERT INTO stays VALUES (1, '[2,4)')", "23503");
    db.fails("INSERT INTO stays VALUES (1, '[18,22)')", "23503");

    // An expired stay does not keep its price from being deleted, and goes with it.
    backdated(&mut db, "2 hours", "INSERT INTO stays VALUES (1, '[22,24)')");
    db.expect("DELETE FROM prices WHERE lower(days) = 20 RETURNING days", "[20,30)");
    assert_eq!(db.stored("stays"), 0);

    // A live stay keeps its expired price in storage.
    db.run("BEGIN; SET LOCAL ttl.include_expired = on; INSERT INTO stays VALUES (1, '[2,4)'); COMMIT");
    db.run("SELECT ttl.resume('prices')");
    db.eventually("SELECT deleted_rows, blocked_rows FROM ttl.stats WHERE table_name::text = 'prices'", "1|1");
    assert_eq!(stored_rows(&mut db, "SELECT days FROM prices"), ["[0,10)"]);
}

#[test]
fn a_period_foreign_key_is_restored_after_its_parent_has_expired() {
    let Some(cluster) = since(18) else { return };
    let mut db = prices(&cluster);
    db.run("BEGIN; SET LOCAL ttl.include_expired = on; INSERT INTO stays VALUES (1, '[2,4)'); COMMIT");
    db.run("CREATE DATABASE copy");
    checked(cluster.tool("pg_dump").args(["--file=dump.sql"]));
    checked(cluster.tool("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", "copy", "-f", "dump.sql"]));
    let mut copy = cluster.connect_as("copy", "postgres");
    copy.expect("SELECT convalidated FROM pg_constraint WHERE contype = 'f'", "t");
    copy.run("ALTER TABLE stays ADD FOREIGN KEY (room, PERIOD days) REFERENCES prices");
}
