use pg_ttl_tests::heavy;

use super::{backlog, cluster, stat, trigger, WORKER};

#[test]
fn a_thousand_small_tables_stay_current_beside_a_huge_backlog() {
    let _load = heavy();
    let cluster = cluster(&["max_locks_per_transaction = 512"]);
    let mut db = cluster.connect();
    backlog(&mut db, "huge", 100_000);
    trigger(&mut db, "huge", "AFTER DELETE", "PERFORM pg_sleep(0.002)");
    let for_each = |statement: &str| {
        format!("DO $$ BEGIN FOR i IN 1..1000 LOOP EXECUTE format($s${statement}$s$, i); END LOOP; END $$")
    };
    db.run(&for_each("CREATE TABLE s%1$s (at timestamptz); SELECT ttl.expire_at('s%1$s', 'at')"));
    db.run("SELECT ttl.resume('huge')");
    for round in 1..=2 {
        db.run(&for_each("INSERT INTO s%s VALUES (now())"));
        let current = format!("SELECT count(*) FROM ttl.stats, pg_sleep(0.3) WHERE deleted_rows = {round} AND table_name <> 'huge'::regclass");
        db.eventually(&current, "1000");
    }
    db.expect(&stat("huge", "deleted_rows BETWEEN 1 AND 99999"), "t");
}

#[test]
fn thirty_databases_take_turns_on_two_workers() {
    let cluster = cluster(&["ttl.max_workers = 2"]);
    let mut template = cluster.create_database("source");
    backlog(&mut template, "t", 5_000);
    template.run("SELECT ttl.configure('t', 20), ttl.resume('t')");
    drop(template);
    let mut db = cluster.connect();
    let mut copies: Vec<_> = (0..30)
        .map(|number| {
            db.run(&format!("CREATE DATABASE d{number} TEMPLATE source"));
            cluster.connect_as(&format!("d{number}"), "postgres")
        })
        .collect();
    for copy in &mut copies {
        copy.eventually(&stat("t", "deleted_rows BETWEEN 1 AND 4000"), "t");
        assert!(db.number("SELECT count(*) FROM ttl.workers WHERE role = 'worker'") <= 2.0);
    }
}

#[test]
fn a_sweep_that_outlasts_its_turn_is_carried_on_by_the_next_worker() {
    let cluster = cluster(&["ttl.max_workers = 1"]);
    let mut databases = [cluster.connect(), cluster.create_database("other")];
    for (db, use_index) in databases.iter_mut().zip([true, false]) {
        backlog(db, "t", 4_000);
        db.run("UPDATE t SET at = 'infinity' WHERE id % 4 = 0; CREATE TABLE pin (id int PRIMARY KEY REFERENCES t); INSERT INTO pin VALUES (1), (2001)");
        db.run(&format!(
            "SELECT ttl.expire_at('t', 'at', use_index => {use_index}), ttl.configure('t', 1500), ttl.resume('t')"
        ));
    }
    databases.iter_mut().for_each(|db| db.eventually_stores("t", 1_002));
    databases.iter_mut().for_each(|db| db.run("TRUNCATE pin"));
    databases.iter_mut().for_each(|db| db.eventually_stores("t", 1_000));
}

#[test]
fn having_no_free_slot_is_reported_once() {
    let cluster = cluster(&["max_worker_processes = 1", "max_logical_replication_workers = 0"]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 10);
    db.run("SELECT ttl.resume('t')");
    db.eventually("SELECT problem FROM ttl.check()", "no_worker_slot");
    db.run("SELECT pg_sleep(1.5)");
    assert_eq!(cluster.log().matches("no free background worker slot").count(), 1);
    assert_eq!(db.stored("t"), 10);
}

#[test]
fn a_database_that_may_not_delete_yet_takes_no_turns_from_another() {
    let cluster = cluster(&["ttl.max_workers = 1"]);
    let (mut db, mut closed) = (cluster.connect(), cluster.create_database("closed"));
    [&mut db, &mut closed].into_iter().for_each(|db| backlog(db, "t", 10_000));
    let hours = "to_char(now() + '2 hours', 'HH24:MI-') || to_char(now() + '3 hours', 'HH24:MI')";
    closed.run(&format!("SELECT ttl.configure('t', active_hours => {hours}), ttl.resume('t')"));
    db.run("SELECT ttl.configure('t', 100), ttl.resume('t')");
    pg_ttl_tests::eventually("one worker stays", || {
        let workers = db.rows(&format!("{WORKER}; SELECT pg_sleep(2); {WORKER}"));
        workers.len() == 3 && workers[0] == workers[2]
    });
}
