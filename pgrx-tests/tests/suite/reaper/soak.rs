//! Mixed tables beside writers, DDL, bursts and kills. `PG_TTL_SOAK` sets the seconds, and `PG_TTL_SEED` the seed.
//!
//! Processes are killed only in the first third, so that the rest shows whether their memory grows.

use std::time::{Duration, Instant};

use pg_ttl_tests::heavy;

use super::faults::{assert_exact_ledgers, cluster_with_tables, setting, while_writing};
use super::private_kilobytes;

const TABLES: &str = "
    CREATE SEQUENCE ids;
    CREATE TABLE chain (id bigint PRIMARY KEY, prev bigint REFERENCES chain, at timestamptz); CREATE INDEX ON chain (prev);
    CREATE TABLE parts (id bigint PRIMARY KEY DEFAULT nextval('ids')) PARTITION BY HASH (id);
    CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE parts_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE child (id bigint PRIMARY KEY REFERENCES parts ON DELETE CASCADE);
    CREATE TABLE pinned (id bigint PRIMARY KEY DEFAULT nextval('ids'), at timestamptz DEFAULT now());
    CREATE TABLE pin (id bigint PRIMARY KEY REFERENCES pinned);
    CREATE TABLE written (table_name regclass, rows bigint);
    SELECT ttl.expire_at('chain', 'at'), ttl.expire_after('parts', 2), ttl.expire_at('pinned', 'at');
    INSERT INTO chain VALUES (0)";

const EVENTS: [&str; 11] = [
    "INSERT INTO chain SELECT first + g, CASE WHEN g > 1 THEN first + g - 1 END, now() + random() * interval '2 s'
     FROM (SELECT setval('ids', nextval('ids') + 2000) - 2000 AS first) s, generate_series(1, 2000) g; INSERT INTO written VALUES ('chain', 2000)",
    "WITH new AS (INSERT INTO parts SELECT FROM generate_series(1, 10000) RETURNING id) INSERT INTO child TABLE new;
     INSERT INTO written VALUES ('parts', 10000)",
    "WITH new AS (INSERT INTO pinned SELECT FROM generate_series(1, 1000) RETURNING id) INSERT INTO pin SELECT * FROM new WHERE id % 3 = 0;
     INSERT INTO written VALUES ('pinned', 1000)",
    "DELETE FROM pin",
    "SELECT count(*) FROM generate_series(1, 2000000)",
    "ALTER TABLE dated ADD extra int; ALTER TABLE dated DROP extra",
    "VACUUM FULL stamped",
    "VACUUM FULL chain",
    "VACUUM ANALYZE parts, child",
    "REINDEX TABLE CONCURRENTLY pinned",
    "SELECT ttl.pause('dated'), ttl.expire_at('chain', 'at', use_index => random() < 0.5), ttl.resume('dated')",
];

#[test]
fn it_ends_with_exact_ledgers_flat_memory_and_nothing_overdue() {
    let _load = heavy();
    let (length, seed) = (Duration::from_secs(setting("PG_TTL_SOAK", 12)), setting("PG_TTL_SEED", 1));
    let (cluster, mut random) = (cluster_with_tables(), fastrand::Rng::with_seed(seed));
    let mut db = cluster.connect();
    db.run(TABLES);
    let (started, mut events, mut kills, mut peaks) = (Instant::now(), 0, 0, [0; 3]);
    while_writing(&cluster, seed, || {
        while let third @ 0..3 = (started.elapsed().as_millis() * 3 / length.as_millis()) as usize {
            match (third, random.u8(..20)) {
                (0, 0) => {
                    cluster.restart("immediate");
                    (db, kills) = (cluster.connect(), kills + 1);
                }
                (0, 1 | 2) => {
                    kills +=
                        db.rows("SELECT pg_terminate_backend(pid) FROM ttl.workers ORDER BY random() LIMIT 1").len()
                }
                _ => {
                    // The writers and DDL may deadlock with each other.
                    let error = db.try_rows(EVENTS[random.usize(..EVENTS.len())]).err();
                    assert!(error.as_ref().is_none_or(|error| error.code().unwrap().code() == "40P01"), "{error:?}");
                    events += 1;
                }
            }
            std::thread::sleep(Duration::from_millis(random.u64(..400)));
            let sizes = db.rows("SELECT pid FROM ttl.workers").into_iter().map(|pid| private_kilobytes(&pid));
            peaks[third] = sizes.fold(peaks[third], i64::max);
        }
    });

    db.run("DELETE FROM pin");
    [("chain", 1), ("parts", 0), ("child", 0), ("pinned", 0)]
        .iter()
        .for_each(|&(table, rows)| db.eventually_stores(table, rows));
    let expired = assert_exact_ledgers(&mut db);
    db.expect(
        "SELECT * FROM (SELECT table_name, sum(rows) FROM written GROUP BY 1) w
         WHERE sum IS DISTINCT FROM (SELECT sum(deleted_rows) FROM ttl.history WHERE table_name = w.table_name)",
        "",
    );
    db.eventually("SELECT max(oldest_overdue), sum(blocked_rows) FROM ttl.stats", "00:00:00|0");
    let (rows, delays) =
        (db.one("SELECT sum(rows) FROM written"), db.rows("SELECT table_name, delay_p99, delay_max FROM ttl.stats"));
    println!("{events} events, {kills} kills, {expired} + {rows} rows; peak kB in each third {peaks:?}; {delays:?}");
    assert!(peaks[2] < peaks[0].max(peaks[1]) + 8192, "{peaks:?}");
}
