//! On a subscriber it is the row, and not the process, that is the publisher's.

use pg_ttl_tests::{Cluster, Conn};

use super::{assert_mentions, backdated, refused, state_of};

struct Pair {
    upstream: Conn,
    downstream: Conn,
    subscribe: String,
    _clusters: [Cluster; 2],
}

/// `table` exists on both sides, and is published.
fn pair(table: &str) -> Pair {
    let (origin, replica) =
        (Cluster::with(&["wal_level = logical"]), Cluster::with(&["wal_retrieve_retry_interval = 100ms"]));
    let (mut upstream, mut downstream) = (origin.connect(), replica.connect());
    upstream.run(&format!("{table}; CREATE PUBLICATION shop FOR ALL TABLES"));
    downstream.run(table);
    let subscribe =
        format!("CREATE SUBSCRIPTION shop CONNECTION '{}' PUBLICATION shop", origin.conninfo("postgres", "postgres"));
    Pair { upstream, downstream, subscribe, _clusters: [origin, replica] }
}

#[test]
fn rows_that_arrive_without_a_stamp_are_stamped_and_renewed() {
    let Pair { upstream, downstream, subscribe, .. } = &mut pair("CREATE TABLE carts (id int PRIMARY KEY, n int)");
    downstream.run(
        "ALTER TABLE carts ADD seen timestamptz; SELECT ttl.expire_after('carts', '1 hour', modified_column => 'seen')",
    );
    upstream.run("INSERT INTO carts VALUES (1, 0)");
    downstream.run(subscribe);
    upstream.run("INSERT INTO carts VALUES (2, 0)");
    downstream.eventually("SELECT count(seen) FROM carts", "2");

    backdated(downstream, "50 minutes", "UPDATE carts SET n = n");
    upstream.run("UPDATE carts SET n = 1 WHERE id = 1");
    downstream.eventually("SELECT n, ttl.remaining(c) > '59 minutes' FROM carts c ORDER BY id", "1|t,0|f");
}

#[test]
fn a_stamp_that_arrives_unchanged_is_kept() {
    let table = "CREATE TABLE carts (id int PRIMARY KEY, n int); SELECT ttl.expire_after('carts', '1 hour')";
    let Pair { upstream, downstream, subscribe, .. } = &mut pair(table);
    backdated(upstream, "50 minutes", "INSERT INTO carts VALUES (1, 0)");
    downstream.run(subscribe);
    downstream.eventually("SELECT n FROM carts", "0");
    let row = upstream.one("SET ttl.preserve_modified = on; UPDATE carts SET n = 1 RETURNING *");
    downstream.eventually("TABLE carts", &row);
}

#[test]
fn a_triggers_write_on_a_subscriber_is_stamped_and_frees_its_key() {
    let Pair { upstream, downstream, subscribe, .. } = &mut pair("CREATE TABLE orders (id int PRIMARY KEY, usr int)");
    downstream.run(
        "CREATE TABLE recent (usr int PRIMARY KEY, n int); SELECT ttl.expire_after('recent', '1 hour'), ttl.pause('recent');
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO public.recent AS r VALUES (NEW.usr, 1, '2001-01-01') ON CONFLICT (usr) DO UPDATE SET n = r.n + 1; RETURN NULL;
         END $$;
         CREATE TRIGGER note AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION note(); ALTER TABLE orders ENABLE ALWAYS TRIGGER note",
    );
    backdated(downstream, "2 hours", "INSERT INTO recent VALUES (7, 100)");
    downstream.run(subscribe);
    downstream.eventually("SELECT srsubstate FROM pg_subscription_rel", "r");
    upstream.run("INSERT INTO orders VALUES (1, 7), (2, 7)");
    downstream.eventually("SELECT usr, n FROM recent", "7|2");
}

#[test]
fn a_stamp_is_not_added_where_it_would_keep_rows_from_being_found() {
    let Pair { upstream, downstream, subscribe, .. } =
        &mut pair("CREATE TABLE t (id int, n int); ALTER TABLE t REPLICA IDENTITY FULL");
    upstream.run("INSERT INTO t VALUES (1, 0), (2, 0)");
    downstream.run(subscribe);
    downstream.eventually("SELECT count(*) FROM t", "2");

    let policy = "SELECT ttl.expire_after('t', '1 hour')";
    upstream.run(policy);
    assert_eq!(refused(downstream, policy, "primary key").code().code(), "0A000");
    let notices = upstream.notices();
    downstream.run(&notices[notices.find("ALTER TABLE").unwrap()..notices.rfind('.').unwrap()]);
    downstream.run(policy);
    upstream.run("UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2");
    downstream.eventually("SELECT id, n FROM t", "1|1");

    downstream.run("DROP SUBSCRIPTION shop");
    downstream.run(subscribe);
    assert_mentions(&downstream.notices(), &["WARNING", "no key"]);
}

#[test]
fn attaching_a_subscribed_table_pauses_its_new_policy() {
    let Pair { downstream, subscribe, .. } = &mut pair("CREATE TABLE part (id int PRIMARY KEY, at timestamptz)");
    downstream.run(subscribe);
    downstream.run("CREATE TABLE t (LIKE part) PARTITION BY LIST (id); SELECT ttl.expire_at('t', 'at')");
    downstream.expect(&state_of("t"), "active");
    downstream.run("ALTER TABLE t ATTACH PARTITION part DEFAULT");
    downstream.expect(&state_of("t"), "paused");
}
