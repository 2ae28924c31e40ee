//! Random schemas, statements and clock moves, run against two databases that must agree on rows and SQLSTATEs.
//!
//! The *subject* has policies and deletes nothing by itself. The *model* has no extension: its expired rows are really
//! deleted before each statement (see `model.sql`).
//!
//! `PG_TTL_MODEL_STATEMENTS` sets the length of the run and `PG_TTL_SEED` its seed. Each schema has a seed of its own,
//! which a failure names, so that it can be repeated without the schemas before it.

mod schema;
mod statements;

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Instant;

use fastrand::Rng;
use pg_ttl_tests::{heavy, Conn};

use super::{copy_in, expect_stored, sqlstate, start};
use schema::Schema;
use statements::{Generator, Step};

const QUICK_RUN: u64 = 12_000;
const STATEMENTS_PER_SCHEMA: u64 = 200;

/// Rare events that the model counts, each in a sequence, which no rollback takes back.
const EVENTS: [&str; 4] = ["erased_rows", "pinned_rows", "revivals", "unchecked_children"];

/// The model's SQLSTATE for a statement that the contract lets either succeed or fail. Its transaction is rolled back.
const UNDECIDED: &str = "TTL01";

/// Sorted rows, or a SQLSTATE.
type Outcome = Result<Vec<String>, String>;

fn outcome(db: &mut Conn, sql: &str) -> Outcome {
    let mut rows = db.try_rows(sql).map_err(sqlstate)?;
    rows.sort();
    Ok(rows)
}

/// An outcome, with one more row if the statement succeeded and gave a warning.
fn outcome_and_warning(db: &mut Conn, sql: &str) -> Outcome {
    db.notices();
    let mut rows = outcome(db, sql)?;
    if db.notices().contains("WARNING") {
        rows.push("WARNING".into());
    }
    Ok(rows)
}

struct Run {
    subject: Conn,
    model: Conn,
    /// How many statements ended with each SQLSTATE.
    tally: BTreeMap<String, u64>,
    /// What the subject has been sent since its schema was created, as a script for psql.
    script: Vec<String>,
}

impl Run {
    fn statements(&self) -> u64 {
        self.tally.values().sum()
    }

    fn on_both(&mut self, subject: &str, model: &str) {
        self.script.push(format!("{subject};"));
        self.subject.run(subject);
        self.model.run(model);
    }

    fn assert_agree(&self, what: &str, subject: &Outcome, model: &Outcome) {
        assert!(
            subject == model,
            "{}\n\n{what} differ\nsubject: {subject:?}\n  model: {model:?}",
            self.script.join("\n")
        );
    }

    /// Puts both clocks at the start of a day. Every expiry is at about noon, so the run's own duration decides nothing.
    fn set_clock(&mut self, day: i64) {
        let time = schema::midnight(day);
        self.on_both(
            &format!("SELECT set_config('ttl.clock_offset', ({time} - statement_timestamp())::text, false)"),
            &format!("SELECT set_config('model.now', ({time})::text, false)"),
        );
    }

    /// Runs a statement on both sides, and says whether it succeeded.
    fn compare(&mut self, step: &Step) -> bool {
        let (sql, subject, model) = match step {
            Step::Read(sql) | Step::Write(sql) => {
                (format!("{sql};"), outcome(&mut self.subject, sql), outcome(&mut self.model, sql))
            }
            Step::Copy { sql, data } => {
                let copy = |db| copy_in(db, sql, data).map(|rows| vec![rows.to_string()]);
                (format!("{sql};\n{data}\\."), copy(&mut self.subject), copy(&mut self.model))
            }
            Step::Delete { sql, for_model } => {
                let subject = outcome_and_warning(&mut self.subject, sql);
                (format!("{sql};"), subject, outcome_and_warning(&mut self.model, for_model))
            }
            Step::SetPolicy { table, call, slack } => {
                let count = format!("SELECT count(*) FROM {table}");
                let before = self.model.one(&count);
                self.on_both(&format!("SELECT {call}"), &format!("SELECT set_slack('{table}', {slack})"));
                self.model.run("CALL delete_expired()");
                self.model.run(&format!("SELECT nextval('seen.revivals') WHERE ({count}) > {before}"));
                (format!("{count};"), outcome(&mut self.subject, &count), outcome(&mut self.model, &count))
            }
            Step::Reap { table, counted } => {
                let test = if *counted { "" } else { " >= 0" };
                let sql = format!("SELECT ttl.reap('{table}'){test};");
                let subject = outcome(&mut self.subject, &sql);
                (sql, subject, outcome(&mut self.model, &format!("SELECT reap('{table}'){test}")))
            }
        };
        self.script.push(sql);
        if model != Err(UNDECIDED.into()) || subject.as_ref().is_err_and(|sqlstate| sqlstate != "23503") {
            self.assert_agree("the results", &subject, &model);
        }
        *self.tally.entry(model.clone().err().unwrap_or("00000".into())).or_default() += 1;
        model.is_ok()
    }

    /// Deletes the model's expired rows, after which every table must look the same on both sides.
    fn settle(&mut self) {
        let subject = outcome(&mut self.subject, "EXECUTE contents");
        let model = outcome(&mut self.model, "CALL delete_expired(); EXECUTE contents");
        assert!(model.is_ok(), "{model:?}");
        self.assert_agree("the tables", &subject, &model);
    }

    /// Runs one random schema until the total number of statements reaches `until`. Returns how many of its rows were
    /// physically expired.
    fn exercise(&mut self, seed: u64, until: u64) -> u64 {
        let mut rng = Rng::with_seed(seed);
        let schema = Schema::random(&mut rng);
        self.script = vec![format!("-- PG_TTL_SEED={seed}")];
        let reset = "RESET ALL; DEALLOCATE ALL; DROP SCHEMA public CASCADE; CREATE SCHEMA public";
        self.on_both(reset, reset);
        self.on_both(&schema.for_subject(), &schema.for_model());
        // The cost of a disabled scan would have every plan compiled.
        let planner =
            format!("SET jit = off; SET enable_seqscan = {}; SET enable_hashjoin = {}", rng.bool(), rng.bool());
        self.on_both(&planner, &planner);

        let mut generator = Generator::new(&schema, rng);
        self.set_clock(generator.day);
        while self.statements() < until || generator.in_transaction {
            if generator.maybe_advance_clock() {
                self.set_clock(generator.day);
                self.settle();
            }
            let was_in_transaction = generator.in_transaction;
            let step = generator.step();
            if !self.compare(&step) && generator.in_transaction {
                generator.in_transaction = false;
                self.on_both("ROLLBACK", "ROLLBACK");
            }
            if was_in_transaction && !generator.in_transaction {
                // A rollback takes the clock back too.
                self.set_clock(generator.day);
            }
            if !matches!(step, Step::Read(_)) {
                self.settle();
            }
        }
        for orphans in schema.orphan_queries() {
            expect_stored(&mut self.subject, &orphans, "");
        }
        self.subject.number("SELECT coalesce(sum(deleted_rows), 0) FROM ttl.stats") as u64
    }
}

fn from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn random_statements_agree_with_a_database_that_really_deletes() {
    let _load = heavy();
    let statements = from_environment("PG_TTL_MODEL_STATEMENTS", QUICK_RUN);
    let seed = from_environment("PG_TTL_SEED", 1);
    let (cluster, mut subject) = start();
    subject.run("CREATE DATABASE model");
    let mut model = cluster.connect_as("model", "postgres");
    model.run("CREATE SCHEMA seen");
    for event in EVENTS {
        model.run(&format!("CREATE SEQUENCE seen.{event} MINVALUE 0"));
    }
    let mut run = Run { subject, model, tally: BTreeMap::new(), script: Vec::new() };

    let started = Instant::now();
    let (mut schemas, mut expired) = (0, 0);
    while run.statements() < statements {
        expired += run.exercise(seed.wrapping_add(schemas), run.statements() + STATEMENTS_PER_SCHEMA);
        schemas += 1;
    }

    let seen = EVENTS.map(|event| (event, run.model.number(&format!("SELECT nextval('seen.{event}')")) as u64));

    // Unlike println!, this shows when the test passes.
    writeln!(
        std::io::stderr(),
        "model test: {} statements on {schemas} schemas from seed {seed} agreed in {:.0?}; \
         {expired} rows physically expired; SQLSTATEs {:?}; {seen:?}",
        run.statements(),
        started.elapsed(),
        run.tally
    )
    .unwrap();

    // Two databases would also agree on statements that are all malformed.
    let expected = ["00000", "21000", "23001", "23503", "23505", "23P01", UNDECIDED];
    assert!(run.tally.keys().all(|sqlstate| expected.contains(&sqlstate.as_str())), "{:?}", run.tally);
    assert!(run.tally["00000"] > run.statements() / 2, "{:?}", run.tally);
    assert!(run.tally.get(UNDECIDED).is_none_or(|&count| count < run.statements() / 100), "{:?}", run.tally);
    // A short run from another seed can miss a rare event by chance.
    assert!(seed != 1 || statements < QUICK_RUN || seen.iter().all(|&(_, count)| count > 0), "{seen:?}");
}
