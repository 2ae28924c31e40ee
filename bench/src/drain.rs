//! Draining a backlog, against the best of several forms of batched SQL.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use pg_ttl_tests::{checked, Cluster, Conn};

use crate::charts;
use crate::measure::{alternate, cluster, duration, quantile, reap_in_background, row, seconds, speed_row, vacuum};

/// Half of a table `t` has expired.
#[derive(Clone, Copy)]
pub struct Workload {
    pub rows: u64,
    /// Row `g`'s place in the order of expiry, from 0 to `ROWS`.
    pub rank: &'static str,
    pub key: &'static str,
    pub payload: &'static str,
    /// What batched SQL compares, and the index that it gets.
    pub time: &'static str,
    pub policy: &'static str,
    /// Runs once the table is loaded.
    pub extra: &'static str,
    /// Wraps batched SQL's DELETE, which stands at `@`.
    pub statement: &'static str,
}

const SCATTERED: &str = "g * 1000003 % ROWS";
const AFTER: &str = "ttl.expire_after('t', '1 hour', modified_column => 'at')";
pub const PLAIN: Workload = Workload {
    rows: 2_000_000,
    rank: "g",
    key: "g",
    payload: "repeat('x', 90)",
    time: "at",
    policy: "ttl.expire_at('t', 'at', '1 hour')",
    extra: "",
    statement: "@",
};

impl Workload {
    pub fn load(&self, db: &mut Conn) {
        let rank = self.rank.replace("ROWS", &self.rows.to_string());
        let Self { rows, key, payload, time, .. } = self;
        db.run(&format!(
            "CREATE TABLE t AS SELECT {key} AS id, at, {payload} AS payload FROM generate_series(0::bigint, {rows} - 1) g,
             LATERAL (SELECT now() + ({rank}) * interval '10 us' + CASE WHEN {rank} < {rows} / 2 THEN interval '-2 hours' ELSE '2 hours' END AS at) s;
             ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX by_time ON t (({time}))"
        ));
        db.run(self.extra);
        vacuum(db);
    }

    pub fn set_policy(&self, db: &mut Conn) {
        // expire_after is measured as it is by default: with no index on the stamp.
        if self.policy == AFTER {
            db.run("DROP INDEX by_time");
        }
        db.run(&format!("SELECT {}, ttl.pause('t')", self.policy));
        db.run("CALL ttl.wait('t')");
    }

    /// A procedure's loop, so that no batch costs a round trip. `IS TRUE` keeps a DELETE off the index.
    fn batched(&self, form: Form, size: u64) -> String {
        let time = self.time;
        let cutoff =
            if time == "at" { "now() - interval '1 hour'" } else { "to_json(now() - interval '1 hour') #>> '{}'" };
        let wrap = |delete: String| self.statement.replace('@', &delete);
        let body = match form {
            Form::BlockRanges => {
                let delete = format!("DELETE FROM t WHERE ctid >= format('(%s,0)', b)::tid AND ctid < format('(%s,0)', b + step)::tid AND ({time} <= cutoff) IS TRUE");
                format!(
                    "SELECT greatest({size} * relpages::bigint / reltuples::bigint, 1) INTO step FROM pg_class WHERE oid = 't'::regclass;
                     FOR b IN 0..pg_relation_size('t') / 8192 BY step LOOP
                         {}; COMMIT;
                     END LOOP",
                    wrap(delete)
                )
            }
            Form::Locking | Form::Resuming => {
                let lock = if form == Form::Locking { "FOR UPDATE SKIP LOCKED" } else { "" };
                format!(
                    "SELECT min({time}) INTO last FROM t;
                     LOOP
                         SELECT array_agg(ctid), max(key) INTO ids, last FROM (
                             SELECT ctid, {time} AS key FROM t WHERE {time} BETWEEN last AND cutoff ORDER BY 2 LIMIT {size} {lock}) s;
                         EXIT WHEN ids IS NULL;
                         {}; COMMIT;
                     END LOOP",
                    wrap(format!("DELETE FROM t WHERE ctid = ANY (ids) AND ({time} <= cutoff) IS TRUE"))
                )
            }
            Form::Unbatched => wrap(format!("DELETE FROM t WHERE {time} <= cutoff")),
        };
        let kind = if time == "at" { "timestamptz" } else { "text" };
        format!("DO $do$ DECLARE cutoff {kind} := {cutoff}; last {kind}; ids tid[]; step int; BEGIN {body}; END $do$")
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// By the index, `FOR UPDATE SKIP LOCKED`, from the last time seen. Only this form never waits for a user.
    Locking,
    /// The same without the row locks.
    Resuming,
    BlockRanges,
    Unbatched,
}

impl Form {
    fn name(self) -> &'static str {
        ["index, SKIP LOCKED", "index", "block ranges", "one DELETE"][self as usize]
    }
}

/// Each run gets a fresh copy of the loaded database.
struct Arena<'a> {
    cluster: &'a Cluster,
    workload: Workload,
}

impl<'a> Arena<'a> {
    fn new(cluster: &'a Cluster, workload: Workload) -> Self {
        cluster.connect().run("DROP DATABASE IF EXISTS loaded WITH (FORCE)");
        workload.load(&mut cluster.create_database("loaded"));
        Self { cluster, workload }
    }

    /// Seconds, and bytes of WAL. With no SQL, the reaper does the work.
    fn run(&self, sql: Option<(Form, u64)>) -> (f64, f64) {
        let mut admin = self.cluster.connect();
        admin.run("DROP DATABASE IF EXISTS run WITH (FORCE)");
        admin.run("SET synchronous_commit = on");
        admin.run("CREATE DATABASE run TEMPLATE loaded");
        let mut db = self.cluster.connect_as("run", "postgres");
        db.run("SET jit = off; SET statement_timeout = '2 min'; SET enable_seqscan = off");
        if sql.is_none() {
            self.workload.set_policy(&mut db);
        }
        let start = db.one("SELECT pg_current_wal_insert_lsn()");
        let time = match sql {
            Some((form, size)) => seconds(|| db.run(&self.workload.batched(form, size))),
            None => reap_in_background(&mut db, self.workload.rows / 2, |_| {}),
        };
        let wal = db.number(&format!("SELECT pg_current_wal_insert_lsn() - '{start}'"));
        assert_eq!(db.stored("t"), self.workload.rows / 2);
        (time, wal)
    }

    /// Tries each form once, and the quickest with other batch sizes. Then it alternates that with the reaper.
    fn contest(&self, work: &str) -> [f64; 3] {
        let trial = |form, size| (self.run(Some((form, size))).0, form, size);
        let quickest = |trials: &[(f64, Form, u64)]| *trials.iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let forms = [Form::Locking, Form::Resuming, Form::BlockRanges].map(|form| trial(form, 10_000));
        let best = quickest(&forms);
        let (_, form, size) = quickest(&[best, trial(best.1, 2_000), trial(best.1, 50_000)]);
        let [ours, theirs] = alternate(3, |side| self.run((side == 1).then_some((form, size))).0);
        speed_row(work, ours, theirs, &format!("{}, {size}", form.name()));
        [ours, theirs, forms[0].0]
    }
}

pub fn plain(directory: &Path) {
    let cluster = cluster(&[]);
    let mut bars = Vec::new();
    for (order, rank) in [("in order", "g"), ("scattered", SCATTERED)] {
        for (kind, policy) in [("expire_at", PLAIN.policy), ("expire_after", AFTER)] {
            let arena = Arena::new(&cluster, Workload { rank, policy, ..PLAIN });
            let times = arena.contest(&format!("Drain 1,000,000 of 2,000,000, {order}, `{kind}`"));
            speed_row("… against SQL that never waits for a lock (one run)", times[0], times[2], Form::Locking.name());
            let [ours, theirs] = [None, Some((Form::Unbatched, 0))].map(|sql| arena.run(sql).1 / 1e6);
            row(
                "… WAL",
                format!("{ours:.1} MB"),
                format!("{theirs:.1} MB (one DELETE)"),
                format!("{:.3}", ours / theirs),
            );
            bars.push((format!("{kind}, {order}"), times));
        }
    }
    charts::drain(&directory.join("drain.svg"), &bars);
}

pub fn with_more_work(_: &Path) {
    let (cluster, base) = (cluster(&[]), Workload { rows: 400_000, ..PLAIN });
    let trigger = "CREATE TABLE log (id bigint);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO log VALUES (OLD.id); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION note()";
    let cascade = "CREATE TABLE child AS SELECT id FROM t; CREATE INDEX ON child (id);
        ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES t ON DELETE CASCADE";
    let archive = Workload {
        extra: "CREATE TABLE gone (LIKE t)",
        policy: "ttl.expire_at('t', 'at', '1 hour'), ttl.configure('t', archive_table => 'gone')",
        statement: "WITH d AS (@ RETURNING *) INSERT INTO gone SELECT * FROM d",
        ..base
    };
    let large = Workload {
        rows: 40_000,
        payload: "(SELECT string_agg(md5(g || ':' || n), '') FROM generate_series(1, 250) n)",
        ..base
    };
    let json = Workload {
        payload: "jsonb_build_object('expireAt', at, 'name', repeat('x', 60))",
        time: "payload ->> 'expireAt'",
        policy: "ttl.expire_at('t', 'payload', '1 hour', path => '{expireAt}')",
        ..base
    };
    for (work, workload) in [
        ("Drain 200,000 with a delete trigger", Workload { extra: trigger, ..base }),
        ("Drain 200,000 with a cascade", Workload { extra: cascade, ..base }),
        ("Drain 200,000 into an archive table", archive),
        ("Drain 20,000 with 8 kB values", large),
        ("Drain 200,000 by a JSON path", json),
    ] {
        Arena::new(&cluster, workload).contest(work);
    }
}

pub fn untuned(_: &Path) {
    let scattered = Workload { rank: SCATTERED, ..PLAIN };
    Arena::new(&cluster(&["shared_buffers = 64MB"]), scattered)
        .contest("Drain 1,000,000, scattered, table 4 times shared buffers");
    let (cluster, base) = (cluster(&[]), Workload { rows: 1_000_000, ..scattered });
    Arena::new(&cluster, Workload { key: "gen_random_uuid()", ..base }).contest("Drain 500,000, scattered, uuid keys");
    Arena::new(&cluster, Workload { rank: "g % 2 * ROWS", ..base }).contest("Drain 500,000 with one expiry time");
    let logical = crate::measure::cluster(&["wal_level = logical"]);
    Arena::new(&logical, base).contest("Drain 500,000, scattered, `wal_level = logical`");
}

pub fn whole_partition(_: &Path) {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    let mut until_gone = Vec::new();
    let [dropped, reaped, by_sql, by_hand] = alternate(3, |side| {
        db.run(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint, at timestamptz, payload text) PARTITION BY RANGE (at);
             CREATE TABLE old PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
             INSERT INTO t SELECT g, timestamptz '2020-06-01' + g * interval '1 s', repeat('x', 90) FROM generate_series(1, 5000000) g;
             CREATE INDEX ON t (at)",
        );
        vacuum(&mut db);
        db.run("CHECKPOINT");
        if side == 3 {
            return seconds(|| db.run("DROP TABLE old"));
        }
        if side == 2 {
            return seconds(|| {
                db.run(
                    &PLAIN.batched(Form::BlockRanges, 10_000).replace("FROM t ", "FROM old ").replace("'t'", "'old'"),
                )
            });
        }
        db.run(&format!(
            "SELECT ttl.expire_at('t', 'at'), ttl.pause('t'), ttl.configure('t', drop_partitions => {})",
            side == 0
        ));
        if side == 1 {
            return reap_in_background(&mut db, 5_000_000, |_| {});
        }
        let (started, mut gone) = (Instant::now(), None);
        // A dropped partition's rows are estimated.
        let time = reap_in_background(&mut db, 1, |db| {
            if gone.is_none() && db.one("SELECT count(*) FROM t WHERE at = '2020-06-02'") == "0" {
                gone = Some(started.elapsed().as_secs_f64());
            }
        });
        until_gone.push(gone.unwrap_or(time));
        time
    });
    let (work, baseline) = ("Drop an expired partition of 5,000,000 rows, until it is gone", Form::BlockRanges.name());
    speed_row(work, quantile(&mut until_gone, 0.5), by_sql, baseline);
    speed_row("… until its files are removed too", dropped, by_sql, baseline);
    speed_row("… against the reaper row by row", dropped, reaped, "pg_ttl");
    speed_row("… against DROP TABLE", dropped, by_hand, "by hand");
}

pub fn mongodb(_: &Path) {
    let Some(mongod) = std::env::var_os("MONGOD") else {
        return eprintln!("Set MONGOD to the path of a mongod to measure it too.");
    };
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("mongodb.py");
    let output = checked(Command::new(std::env::var_os("PG_TTL_PYTHON").unwrap()).arg(script).arg(mongod));
    let (version, theirs) = output.trim().split_once(' ').unwrap();
    let (ours, theirs) = (Arena::new(&cluster(&[]), PLAIN).run(None).0, theirs.parse::<f64>().unwrap());
    let baseline = format!("{} (MongoDB {version})", duration(theirs));
    row(
        "Drain 1,000,000 of 2,000,000, in order (one run)",
        duration(ours),
        baseline,
        format!("{:.0}× as fast", theirs / ours),
    );
}
