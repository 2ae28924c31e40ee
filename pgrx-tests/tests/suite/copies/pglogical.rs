//! pglogical: the provider decides when a row goes, and the subscriber keeps what it is sent.

use pg_ttl_tests::{Cluster, Conn};

use super::ledger::{self, Workload};
use super::{create_carts, fill_carts, lacks_extension, stored_carts, POLICY, TABLES};
use crate::operations::{backdated, state_of, stored_rows};

/// Two nodes. The connections come first, so that they are closed before their servers stop.
struct Pair {
    upstream: Conn,
    downstream: Conn,
    provider: Cluster,
    subscriber: Cluster,
}

fn node(name: &str) -> Cluster {
    let preload = "shared_preload_libraries = 'pg_ttl, pglogical'";
    let cluster = Cluster::with(&[preload, "wal_level = logical", "max_worker_processes = 16"]);
    let mut db = cluster.connect();
    if db.one("SELECT count(*) FROM pg_settings WHERE name = 'output_plugin_libraries'") == "1" {
        cluster.reload("output_plugin_libraries", "pglogical_output");
    }
    db.run("CREATE EXTENSION pglogical");
    db.run(&format!("SELECT pglogical.create_node('{name}', '{}')", cluster.conninfo("postgres", "postgres")));
    cluster
}

impl Pair {
    fn start() -> Option<Self> {
        if lacks_extension("pglogical") {
            return None;
        }
        let (provider, subscriber) = (node("provider"), node("subscriber"));
        Some(Self { upstream: provider.connect(), downstream: subscriber.connect(), provider, subscriber })
    }

    fn publish(&mut self, tables: &[&str]) {
        for table in tables {
            self.upstream.run(&format!("SELECT pglogical.replication_set_add_table('default', '{table}')"));
        }
    }

    fn subscribe(&mut self, synchronize_data: bool) {
        let conninfo = self.provider.conninfo("postgres", "postgres");
        self.downstream.run(&format!(
            "SELECT pglogical.create_subscription('shop', '{conninfo}', synchronize_data => {synchronize_data})"
        ));
        self.downstream.eventually("SELECT status FROM pglogical.show_subscription_status()", "replicating");
    }

    /// Waits until the subscriber has applied all that is committed.
    #[track_caller]
    fn catch_up(&mut self) {
        let marker = self.upstream.one("SELECT 'marker_' || pg_current_xact_id()");
        self.upstream.run(&format!("SELECT pglogical.replicate_ddl_command('CREATE TABLE public.{marker} ()')"));
        self.downstream.eventually(&format!("SELECT to_regclass('{marker}') IS NULL"), "f");
    }

    #[track_caller]
    fn assert_same_carts(&mut self) {
        self.catch_up();
        assert_eq!(stored_carts(&mut self.downstream), stored_carts(&mut self.upstream));
    }

    /// Returns once the subscriber's reaper has been through the database twice. A new policy there starts paused.
    #[track_caller]
    fn await_reaper(&mut self) {
        let db = &mut self.downstream;
        db.run("CREATE TABLE witness (at timestamptz); SELECT ttl.expire_at('witness', 'at')");
        db.run("SELECT ttl.resume('witness')");
        for _ in 0..2 {
            db.run("INSERT INTO witness VALUES (now())");
            db.eventually_stores("witness", 0);
        }
        db.run("DROP TABLE witness");
    }
}

#[test]
fn the_first_copy_has_hidden_rows_and_stamps() {
    let Some(mut pair) = Pair::start() else { return };
    create_carts(&mut pair.upstream);
    pair.publish(&["carts", "lines"]);
    pair.downstream.run(&format!("{TABLES}; {POLICY}"));
    pair.subscribe(true);
    pair.await_reaper();
    pair.assert_same_carts();
    pair.downstream.expect("SELECT id FROM carts ORDER BY id", "4,5,6");
}

#[test]
fn a_filtered_first_copy_has_the_hidden_rows_that_match_and_their_stamps() {
    let Some(mut pair) = Pair::start() else { return };
    create_carts(&mut pair.upstream);
    pair.upstream.run("SELECT pglogical.replication_set_add_table('default', 'carts', row_filter => 'id % 2 = 0')");
    pair.downstream.run(&format!("{TABLES}; {POLICY}"));
    pair.subscribe(true);
    pair.await_reaper();
    assert_eq!(
        stored_rows(&mut pair.downstream, "TABLE carts ORDER BY id"),
        stored_rows(&mut pair.upstream, "SELECT * FROM carts WHERE id IN (2, 4, 6) ORDER BY id")
    );
    pair.downstream.expect("SELECT id FROM carts ORDER BY id", "4,6");
}

#[test]
fn applied_rows_keep_the_stamps_that_they_bring() {
    let Some(mut pair) = Pair::start() else { return };
    pair.upstream.run(&format!("{TABLES}; {POLICY}; SELECT ttl.pause('carts')"));
    pair.publish(&["carts", "lines"]);
    pair.downstream.run(&format!("{TABLES}; {POLICY}"));
    pair.subscribe(false);
    fill_carts(&mut pair.upstream);
    pair.assert_same_carts();

    backdated(&mut pair.upstream, "10 minutes", "UPDATE carts SET note = 'renewed' WHERE id = 4");
    pair.upstream
        .run("BEGIN; SET LOCAL ttl.preserve_modified = on; UPDATE carts SET note = 'same' WHERE id = 5; COMMIT");
    pair.upstream.run("INSERT INTO carts VALUES (1, 'reused')");
    pair.assert_same_carts();
    pair.downstream.expect("SELECT id FROM carts ORDER BY id", "1,4,5,6");
}

#[test]
fn rows_that_arrive_without_a_stamp_are_stamped_at_each_write() {
    let Some(mut pair) = Pair::start() else { return };
    let table = "CREATE TABLE carts (id int PRIMARY KEY, note text)";
    pair.upstream.run(&format!("{table}; INSERT INTO carts VALUES (1), (2)"));
    pair.publish(&["carts"]);
    pair.downstream.run(&format!("{table}; {POLICY}"));
    pair.subscribe(true);
    pair.downstream.expect("SELECT count(_ts) FROM carts", "2");

    let copied = pair.downstream.one("SELECT clock_timestamp()");
    pair.upstream.run("UPDATE carts SET note = 'renewed' WHERE id = 2; INSERT INTO carts VALUES (3)");
    pair.catch_up();
    pair.downstream.expect(&format!("SELECT id, _ts > '{copied}' FROM carts ORDER BY id"), "1|f,2|t,3|t");
}

/// The subscriber's table `early` has its policy before the subscription is made, and `late` gets it afterwards.
fn assert_waits_for_renewals(synchronize_data: bool) {
    let Some(mut pair) = Pair::start() else { return };
    let tables = ["early", "late"];
    let policy = |table: &str| format!("SELECT ttl.expire_after('{table}', '1 hour', ttl_column => 'seconds')");
    for table in tables {
        let create = format!("CREATE TABLE {table} (id int PRIMARY KEY, seconds int, _ts timestamptz)");
        pair.upstream.run(&format!("{create}; {}; SELECT ttl.pause('{table}')", policy(table)));
        pair.downstream.run(&create);
    }
    for db in [&mut pair.upstream, &mut pair.downstream] {
        db.run("CREATE TABLE gate (id int PRIMARY KEY)");
    }
    pair.publish(&["early", "late", "gate"]);
    pair.downstream.run(&policy("early"));
    pair.subscribe(synchronize_data);
    pair.downstream.run(&policy("late"));
    pair.upstream.run("INSERT INTO early VALUES (1, 1); INSERT INTO late VALUES (1, 1)");
    pair.catch_up();

    // The subscriber applies transactions in order, so the renewal waits behind this insert.
    let mut gatekeeper = pair.subscriber.connect();
    gatekeeper.run("BEGIN; LOCK gate");
    pair.upstream.run("INSERT INTO gate VALUES (1)");
    // The clock is set back so that the renewal is in time on a slow machine too.
    backdated(&mut pair.upstream, "5 minutes", "UPDATE early SET seconds = NULL; UPDATE late SET seconds = NULL");
    let visible = "SELECT id FROM early UNION ALL SELECT id FROM late";
    pair.downstream.eventually(visible, "");
    pair.await_reaper();
    gatekeeper.run("COMMIT");
    pair.catch_up();
    pair.upstream.expect(visible, "1,1");
    pair.downstream.expect(visible, "1,1");
    pair.downstream.expect("SELECT state, state_reason ~ 'subscription' FROM ttl.policies", "paused|t,paused|t");

    // After a cut-over the subscriber's own reaper takes over, when told to.
    pair.downstream.run("SELECT pglogical.drop_subscription('shop')");
    backdated(&mut pair.downstream, "2 hours", "INSERT INTO early VALUES (2); INSERT INTO late VALUES (2)");
    pair.await_reaper();
    for table in tables {
        pair.downstream.expect(&state_of(table), "paused");
        assert_eq!(pair.downstream.stored(table), 2);
        pair.downstream.run(&format!("SELECT ttl.resume('{table}')"));
        pair.downstream.eventually_stores(table, 1);
    }
}

#[test]
fn a_subscriber_keeps_a_row_whose_renewal_is_held_back() {
    assert_waits_for_renewals(true);
}

#[test]
fn a_subscriber_that_took_no_first_copy_keeps_it_too() {
    assert_waits_for_renewals(false);
}

#[test]
fn nothing_goes_missing_beside_writers_and_the_reaper() {
    let Some(mut pair) = Pair::start() else { return };
    pair.upstream.run(ledger::TABLES);
    pair.publish(&["logins", "grants", "ledger"]);
    pair.upstream.run("SELECT pglogical.replication_set_add_table('default_insert_only', 'old_logins')");
    pair.downstream.run(&format!("{}; {}", ledger::TABLES, ledger::POLICY));

    let mut workload = Workload::start(&pair.provider);
    pair.subscribe(true);
    workload.await_progress();
    pair.await_reaper();
    workload.stop();
    pair.catch_up();
    ledger::audit(&mut pair.downstream);

    pair.upstream.run("SELECT ttl.pause('logins')");
    ledger::audit(&mut pair.upstream);
    pair.catch_up();
    let entries = "SELECT count(*) FROM ledger";
    assert_eq!(pair.downstream.one(entries), pair.upstream.one(entries));
    pair.downstream.run("SELECT pglogical.drop_subscription('shop')");
    ledger::drain_and_audit(&pair.subscriber);
}
