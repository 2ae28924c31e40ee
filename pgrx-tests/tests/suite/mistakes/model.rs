//! Random mistakes beside a working reaper. A protected row is always in its table or in `ttl.displaced`, and every other
//! expired row goes.
//!
//! Each row has a number of its own. The model knows which ones it has made expired with and without a hold. Those that a
//! hold may cover without being about them, such as rows that expire under a later policy, are left to either fate.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use pg_ttl_tests::{eventually, heavy, Conn};

use super::{boot_with_clock, clock_reaches_workers, set_clock, start_with_clock};
use crate::operations::stored_rows;

#[derive(Default)]
struct Model {
    /// By number, each row's key.
    live: BTreeMap<u32, u32>,
    protected: BTreeMap<u32, u32>,
    /// Protected rows that have made way.
    saved: BTreeSet<u32>,
    next: u32,
}

fn numbers(rows: Vec<String>) -> BTreeSet<u32> {
    rows.iter().map(|row| row.parse().unwrap()).collect()
}

impl Model {
    fn write(&mut self, db: &mut Conn, keys: &[u32], at: &str) -> Vec<(u32, u32)> {
        let rows: Vec<(u32, u32)> = (self.next..).zip(keys.iter().copied()).collect();
        self.next += rows.len() as u32;
        let values: Vec<String> = rows.iter().map(|(number, key)| format!("({key}, {number}, {at})")).collect();
        db.run(&format!("INSERT INTO t (id, number, at) VALUES {}", values.join(",")));
        rows
    }

    fn write_live(&mut self, db: &mut Conn, keys: &[u32]) {
        let rows = self.write(db, keys, "now() + '1 day'");
        self.live.extend(rows);
    }

    fn protect_live(&mut self) {
        self.protected.append(&mut self.live);
    }

    /// Also waits for a new row that has expired to go, and so for the reaper.
    fn check(&mut self, db: &mut Conn, trail: &[&str]) {
        let key = 1_000_000 + self.next;
        self.write(db, &[key], "now() - interval '1 year'");
        let wanted: BTreeSet<u32> = self.live.keys().chain(self.protected.keys()).copied().collect();
        let mut stored = BTreeSet::new();
        eventually(&format!("only protected rows are left after {trail:?}"), || {
            stored = numbers(stored_rows(db, "SELECT number FROM t"));
            stored.is_subset(&wanted)
        });
        assert_eq!(wanted.difference(&stored).count(), 0, "rows are lost after {trail:?}");
        let saved = numbers(db.rows("SELECT data->>'number' FROM ttl.displaced"));
        assert!(self.saved.is_subset(&saved), "saved rows are lost after {trail:?}");
    }
}

#[test]
fn protected_rows_are_kept_or_saved_and_all_others_go() {
    let _load = heavy();
    let seed = std::env::var("PG_TTL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut rng, mut model, mut trail) = (Rng::with_seed(seed), Model::default(), Vec::new());
    let cluster = start_with_clock(&[]);
    let mut db = cluster.connect();
    let (mut days, mut offset_days) = (0, 300);
    db.run("CREATE TABLE t (id int PRIMARY KEY, number int, at timestamptz); SELECT ttl.expire_at('t', 'at', hide_expired => true)");
    model.check(&mut db, &trail);

    let steps = ["fill", "update", "policy", "reuse", "rewrite", "restart", "clock", "resume"];
    let mut plan = steps.repeat(5);
    rng.shuffle(&mut plan);
    for step in plan {
        trail.push(step);
        if model.live.len() < 1000 {
            let keys: Vec<u32> = (model.next..model.next + 1000).collect();
            model.write_live(&mut db, &keys);
        }
        match step {
            "update" => {
                db.run("UPDATE t SET at = now() - interval '2 years'");
                model.protect_live();
            }
            // A mistake and its correction: the rows were hidden in between, and some have made way.
            "policy" => {
                offset_days -= 1;
                db.run(&format!("SELECT ttl.expire_at('t', 'at', '{offset_days} days')"));
                let (&number, &key) = model.live.first_key_value().unwrap();
                db.run(&format!("UPDATE t SET at = now() - interval '1 day' WHERE id = {key}"));
                db.run("SELECT ttl.expire_at('t', 'at', 0)");
                model.live.remove(&number);
                model.protected.insert(number, key);
            }
            "reuse" if !model.protected.is_empty() => {
                let taken: Vec<(u32, u32)> = model.protected.extract_if(.., |_, _| rng.u8(..20) == 0).collect();
                model.saved.extend(taken.iter().map(|row| row.0));
                if !taken.is_empty() {
                    model.write_live(&mut db, &taken.iter().map(|row| row.1).collect::<Vec<_>>());
                }
            }
            "rewrite" => {
                db.run(["VACUUM FULL t", "ALTER TABLE t ALTER number TYPE int USING number + 0"][rng.usize(..2)])
            }
            "restart" => {
                cluster.stop(["fast", "immediate"][rng.usize(..2)]);
                boot_with_clock(&cluster, &format!("+{days}d"));
                db = cluster.connect();
            }
            "clock" if clock_reaches_workers() => {
                days += 2;
                set_clock(&cluster, &format!("+{days}d"));
                model.protect_live();
            }
            "resume" => {
                db.run("SELECT ttl.resume('t')");
                (model.protected, model.saved) = Default::default();
            }
            _ => {}
        }
        if step == "rewrite" {
            // Until the worker has noticed VACUUM FULL, a hold covers all that is written.
            db.run("ALTER TABLE t SET (fillfactor = 100)");
        }
        model.check(&mut db, &trail);
    }
}
