//! Logical replication: the publisher decides when a row goes, and the subscriber keeps what it is sent.

use pg_ttl_tests::{eventually, Cluster, Conn};

use super::{assert_mentions, await_reaper, backdated, state_of, stored_rows};

const CARTS: &str = "CREATE TABLE carts (id int PRIMARY KEY, note text, _ts timestamptz)";
const POLICY: &str = "SELECT ttl.expire_after('carts', '1 hour')";

/// Carts 1 to 3 have expired and are still stored; cart 4 is live.
fn publisher(publication: &str) -> (Cluster, Conn) {
    let cluster = Cluster::with(&["wal_level = logical"]);
    let mut db = cluster.connect();
    db.run(&format!("{CARTS}; {POLICY}; SELECT ttl.pause('carts'); CREATE PUBLICATION shop FOR TABLE {publication}"));
    backdated(&mut db, "2 hours", "INSERT INTO carts VALUES (1), (2), (3)");
    db.run("INSERT INTO carts VALUES (4)");
    (cluster, db)
}

fn subscribe(db: &mut Conn, publisher: &Cluster, role: &str) {
    let conninfo = publisher.conninfo("postgres", role);
    db.run(&format!("CREATE SUBSCRIPTION shop CONNECTION '{conninfo}' PUBLICATION shop"));
}

fn subscriber() -> Cluster {
    Cluster::with(&["wal_retrieve_retry_interval = 100ms"])
}

#[track_caller]
fn await_same_rows(upstream: &mut Conn, downstream: &mut Conn) {
    let query = "TABLE carts ORDER BY id";
    let rows = stored_rows(upstream, query);
    eventually(&format!("the subscriber stores {rows:?}"), || stored_rows(downstream, query) == rows);
}

#[test]
fn a_subscriber_gets_stored_rows_and_stamps_and_loses_no_late_renewal() {
    let (origin, mut upstream) = publisher("carts");
    let replica = subscriber();
    let mut downstream = replica.connect();
    downstream.run(&format!("{CARTS}; {POLICY}"));
    subscribe(&mut downstream, &origin, "postgres");
    downstream.eventually(&state_of("carts"), "paused");
    assert_mentions(&downstream.one("SELECT state_reason FROM ttl.policies"), &["subscription"]);

    await_same_rows(&mut upstream, &mut downstream);
    downstream.expect("SELECT id FROM carts", "4");
    await_reaper(&mut downstream);
    assert_eq!(downstream.stored("carts"), 4);

    // By the time that this renewal arrives, the subscriber has been hiding the row for a while.
    backdated(&mut upstream, "90 minutes", "UPDATE carts SET note = 'in time' WHERE id = 1");
    backdated(&mut upstream, "45 minutes", "UPDATE carts SET note = 'renewed' WHERE id = 1");
    upstream.run("INSERT INTO carts VALUES (2, 'reused')");
    await_same_rows(&mut upstream, &mut downstream);
    downstream.expect("SELECT id, note FROM carts ORDER BY id", "1|renewed,2|reused,4|NULL");

    upstream.run("SELECT ttl.resume('carts')");
    downstream.eventually_stores("carts", 3);

    // After a cut-over the subscriber's own reaper takes over, when told to.
    downstream.run("DROP SUBSCRIPTION shop");
    downstream.expect(&state_of("carts"), "paused");
    downstream.run("SELECT ttl.resume('carts')");
    backdated(&mut downstream, "2 hours", "UPDATE carts SET note = 'old' WHERE id = 4");
    downstream.eventually_stores("carts", 2);
}

#[test]
fn a_filtered_first_copy_by_a_plain_role_is_whole_and_a_later_policy_starts_paused() {
    let (origin, mut upstream) = publisher("carts WHERE (id > 1)");
    upstream.run("CREATE ROLE courier LOGIN REPLICATION; GRANT SELECT ON carts TO courier");
    let replica = subscriber();
    let mut downstream = replica.connect();
    downstream.run(CARTS);
    subscribe(&mut downstream, &origin, "courier");
    downstream.eventually("SELECT id FROM carts ORDER BY id", "2,3,4");

    downstream.run(&format!("SET ttl.hold_period = 0; {POLICY}"));
    downstream.expect(&state_of("carts"), "paused");
    await_reaper(&mut downstream);
    assert_eq!(downstream.stored("carts"), 3);

    // A table that joins the subscription later is paused too.
    let logins = "CREATE TABLE logins (id int PRIMARY KEY); SELECT ttl.expire_after('logins', '1 hour')";
    upstream.run(&format!("{logins}; GRANT SELECT ON logins TO courier; ALTER PUBLICATION shop ADD TABLE logins"));
    downstream.run(logins);
    downstream.run("ALTER SUBSCRIPTION shop REFRESH PUBLICATION");
    downstream.eventually(&state_of("logins"), "paused");
}

#[test]
fn a_publication_of_all_tables_sends_partitions_and_nothing_of_the_extensions_own() {
    let (origin, replica) = (Cluster::with(&["wal_level = logical"]), subscriber());
    let (mut upstream, mut downstream) = (origin.connect(), replica.connect());
    let schema = format!("{CARTS} PARTITION BY LIST (id); CREATE TABLE part PARTITION OF carts DEFAULT; {POLICY}");
    upstream.run("CREATE PUBLICATION shop FOR ALL TABLES WITH (publish_via_partition_root)");
    upstream.run(&format!("{schema}; SELECT ttl.pause('carts')"));
    upstream.expect("SELECT tablename FROM pg_publication_tables", "carts");
    backdated(&mut upstream, "2 hours", "INSERT INTO carts VALUES (1)");
    downstream.run(&schema);
    subscribe(&mut downstream, &origin, "postgres");
    await_same_rows(&mut upstream, &mut downstream);

    upstream.run("INSERT INTO carts VALUES (2); SELECT ttl.resume('carts')");
    upstream.eventually_stores("carts", 1);
    await_same_rows(&mut upstream, &mut downstream);
    downstream.expect(&state_of("carts"), "paused");
}

#[test]
fn a_policy_that_commits_beside_a_new_subscription_is_paused() {
    let (origin, mut upstream) = publisher("carts");
    let replica = subscriber();
    let (mut setter, mut observer) = (replica.connect(), replica.connect());
    upstream.run("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')");
    setter.run(CARTS);
    setter.run("BEGIN; SELECT ttl.expire_at('carts', '_ts')");
    let conninfo = origin.conninfo("postgres", "postgres");
    let subscribing = replica.connect().spawn(&format!(
        "CREATE SUBSCRIPTION shop CONNECTION '{conninfo}' PUBLICATION shop WITH (create_slot = false)"
    ));
    subscribing.await_blocked(&mut observer);
    setter.run("COMMIT");
    subscribing.finish().1.unwrap();
    observer.expect(&state_of("carts"), "paused");
}

#[test]
fn a_deferrable_key_does_not_count_as_one_that_a_subscription_finds_rows_by() {
    let (origin, _upstream) = publisher("carts");
    let replica = subscriber();
    let mut downstream = replica.connect();
    downstream.run("CREATE TABLE carts (id int PRIMARY KEY DEFERRABLE, note text, _ts timestamptz)");
    subscribe(&mut downstream, &origin, "postgres");
    downstream.fails("SELECT ttl.expire_after('carts', '1 hour', modified_column => 'seen')", "0A000");
}
