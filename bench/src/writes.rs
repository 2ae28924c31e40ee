//! Writes under `expire_after`, against the recipe: a PL/pgSQL stamp trigger, an index on the stamp, and a filter.

use std::path::Path;

use pg_ttl_tests::Conn;

use crate::measure::{alternate, cluster, pgbench, row, seconds, speed_row, vacuum};

/// Its name, the rows that the table starts with, their stamp, and the SQL for each side.
type Case<'a> = (&'a str, u32, &'a str, &'a dyn Fn(usize) -> String);

const LIVE: [&str; 2] = ["true", "t._ts > now() - interval '1 hour'"];

/// A table `t` for side 0 (pg_ttl) or 1 (the recipe), with a primary key and two more indexes.
fn table(db: &mut Conn, side: usize, rows: u32, stamp: &str) {
    db.run(&format!(
        "DROP TABLE IF EXISTS t;
         CREATE TABLE t (id int, owner int, token text, hits int DEFAULT 0, _ts timestamptz) WITH (fillfactor = 85);
         INSERT INTO t SELECT g, g % 1000, md5(g::text), 0, {stamp} FROM generate_series(1, {rows}) g;
         ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (owner); CREATE INDEX ON t (token)"
    ));
    db.run([
        "SELECT ttl.expire_after('t', '1 hour'), ttl.pause('t')",
        "CREATE INDEX ON t (_ts); CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp()",
    ][side]);
    vacuum(db);
}

pub fn all(_: &Path) {
    let cluster = cluster(&["jit = off"]);
    let mut db = cluster.connect();
    db.run("CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW._ts := clock_timestamp(); RETURN NEW; END $$");
    let source = "SELECT g, g % 1000, md5(g::text) FROM generate_series(1, 200000) g";
    let file = cluster.path().join("rows.tsv").display().to_string();
    db.run(&format!("COPY ({source}) TO '{file}'"));

    let upsert = |side: usize, source: &str| {
        // The recipe has to start an expired row afresh.
        let hits = ["t.hits + 1".to_owned(), format!("CASE WHEN {} THEN t.hits + 1 ELSE 0 END", LIVE[1])];
        format!("INSERT INTO t (id, owner, token) {source} ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, token = excluded.token, hits = {}", hits[side])
    };
    let reuse = "SELECT g, g % 999, md5(g || 'new') FROM generate_series(1, 200000) g";
    let bulk: [Case; 5] = [
        ("Renew 50,000 of 500,000 rows in one UPDATE", 500_000, "now()", &|side| {
            format!("UPDATE t SET hits = hits + 1 WHERE id % 10 = 0 AND {}", LIVE[side])
        }),
        ("INSERT 200,000 rows", 0, "now()", &|_| format!("INSERT INTO t (id, owner, token) {source}")),
        ("COPY 200,000 rows", 0, "now()", &|_| format!("COPY t (id, owner, token) FROM '{file}'")),
        ("Upsert 200,000 live keys", 200_000, "now()", &|side| upsert(side, source)),
        ("Upsert 200,000 expired keys", 200_000, "'2020-01-01'", &|side| upsert(side, reuse)),
    ];
    for (work, rows, stamp, statement) in bulk {
        let mut hot = 0.0;
        let [ours, theirs] = alternate(7, |side| {
            table(&mut db, side, rows, stamp);
            db.run("BEGIN");
            let time = seconds(|| db.run(&statement(side)));
            if side == 0 {
                hot = db.number("SELECT 100.0 * n_tup_hot_upd / greatest(n_tup_upd, 1) FROM pg_stat_xact_user_tables WHERE relname = 't'");
            }
            db.run("COMMIT");
            time
        });
        speed_row(work, ours, theirs, "recipe");
        if work.starts_with("Renew") {
            row("… updates that stay HOT", format!("{hot:.0}%"), String::new(), String::new());
        }
    }

    let next = "\\set n :n + 1\n\\set id :n * 2 + :client_id";
    let single: [Case; 3] = [
        ("Single-row UPDATE", 200_000, "now()", &|side| {
            format!("\\set id random(1, 200000)\nUPDATE t SET hits = hits + 1 WHERE id = :id AND {}", LIVE[side])
        }),
        ("Single-row INSERT", 0, "now()", &|_| {
            format!("{next}\nINSERT INTO t (id, owner, token) VALUES (:id, 1, md5(random()::text))")
        }),
        ("Single-row upsert of an expired key", 200_000, "'2020-01-01'", &|side| {
            format!("{next}\n{}", upsert(side, "VALUES (:id, 1, md5(random()::text))"))
        }),
    ];
    for (work, rows, stamp, script) in single {
        let [ours, theirs] = alternate(9, |side| {
            table(&mut db, side, rows, stamp);
            pgbench(&cluster, Some(&script(side)), "-M prepared -c 2 -j 1 -t 30000 -D n=0").per_second
        });
        row(
            work,
            format!("{ours:.0} tps"),
            format!("{theirs:.0} tps (recipe)"),
            format!("{:.2}× as fast", ours / theirs),
        );
    }
}
