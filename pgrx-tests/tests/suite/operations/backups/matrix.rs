//! Each form of dump and restore, by each role and under any application name, with no setting of pg_ttl's.

use std::path::Path;
use std::process::Command;

use pg_ttl_tests::Conn;

use super::{Servers, POLICIES, PSQL, TABLES};
use crate::operations::{backdated, stored_rows};

/// pg_dump's options, and the program that restores with its own.
type Form = (&'static str, &'static str);

const WHOLE: &[Form] = &[
    ("--format=plain", "psql"),
    ("--inserts", "psql --single-transaction"),
    ("--column-inserts --load-via-partition-root", "psql"),
    ("--format=custom --rows-per-insert=2", "pg_restore --single-transaction"),
    ("--format=tar", "pg_restore"),
    ("--format=directory --jobs=2", "pg_restore --jobs=2"),
    ("--format=custom --load-via-partition-root", "pg_restore --jobs=2"),
];

/// Into tables that have their policies and foreign keys already. Only a superuser can disable a key's triggers.
const DATA: &[Form] = &[
    ("--data-only", "psql"),
    ("--data-only --inserts", "psql"),
    ("--data-only --column-inserts", "psql --single-transaction"),
    ("--data-only --rows-per-insert=2 --load-via-partition-root", "psql"),
    ("--data-only --disable-triggers", "psql"),
    ("--format=custom", "pg_restore --data-only"),
    ("--format=custom --inserts", "pg_restore --data-only --single-transaction"),
    ("--format=tar --data-only --load-via-partition-root", "pg_restore"),
    ("--format=directory --jobs=2", "pg_restore --data-only --disable-triggers --jobs=2"),
    // The foreign key is left out, since nothing orders a parallel load of data alone.
    ("--format=directory --exclude-table=lines", "pg_restore --data-only --jobs=2"),
];

const APPLICATION_NAMES: [Option<&str>; 2] = [None, Some("deploy")];

struct Case {
    form: Form,
    dumper: &'static str,
    restorer: &'static str,
    application_name: Option<&'static str>,
}

/// `roles` are pairs of one that dumps and one that restores.
fn cases(forms: &[Form], roles: [(&'static str, &'static str); 3]) -> Vec<Case> {
    let mut cases = Vec::new();
    for &form in forms {
        let needs_superuser = [form.0, form.1].iter().any(|options| options.contains("--disable-triggers"));
        for (dumper, restorer) in roles {
            let restorer = if needs_superuser { "postgres" } else { restorer };
            cases.extend(APPLICATION_NAMES.map(|application_name| Case { form, dumper, restorer, application_name }));
        }
    }
    cases
}

impl Case {
    fn run(&self, command: &mut Command, file: &Path) -> Result<(), String> {
        command.envs(self.application_name.map(|name| ("PGAPPNAME", name)));
        let output = command.arg(file).output().unwrap();
        if output.status.success() {
            return Ok(());
        }
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }

    /// Copies the source into a database of the target. `more` goes to pg_dump.
    fn copy(&self, servers: &Servers, database: &str, file: &str, more: &[&str]) -> Result<(), String> {
        let file = servers.source.path().join(file);
        let mut dump = servers.source.tool("pg_dump");
        dump.args(self.form.0.split(' ')).args(more).args(["--no-sync", "--username", self.dumper, "--file"]);
        self.run(&mut dump, &file)?;

        let (program, options) = self.form.1.split_once(' ').unwrap_or((self.form.1, ""));
        let mut restore = servers.target.tool(program);
        restore.args(options.split_whitespace()).args(["--dbname", database, "--username", self.restorer]);
        self.run(restore.args(if program == "psql" { &PSQL[1..] } else { &["--exit-on-error"] }), &file)
    }

    /// Compares the stored rows, stamps included, and the policies.
    fn compare(&self, original: &mut Conn, copy: &mut Conn) -> Result<(), String> {
        for table in TABLES.iter().filter(|table| !self.form.0.contains(&format!("--exclude-table={table}"))) {
            let query = format!("TABLE {table} ORDER BY 1");
            let (wanted, found) = (stored_rows(original, &query), stored_rows(copy, &query));
            if let Some(row) = wanted.iter().find(|row| !found.contains(row)) {
                return Err(format!("{table} lacks {row}, and has {:?}", found.first()));
            }
            if found.len() != wanted.len() {
                return Err(format!("{table} has {} rows of {}", found.len(), wanted.len()));
            }
        }
        let visible = "SELECT id FROM carts UNION ALL SELECT id FROM docs UNION ALL SELECT id FROM events ORDER BY 1";
        let key = "SELECT convalidated FROM pg_constraint WHERE conname = 'lines_cart_fkey'";
        if let Some(query) = [visible, key, POLICIES].iter().find(|query| original.rows(query) != copy.rows(query)) {
            return Err(format!("{query} gives {:?}", copy.rows(query)));
        }
        match copy.rows("SELECT DISTINCT state FROM ttl.policies").join(",").as_str() {
            "paused" => Ok(()),
            states => Err(format!("the policies are {states}")),
        }
    }

    fn describe(&self, failure: &str) -> String {
        let Self { form: (dump, restore), dumper, restorer, application_name } = self;
        let name = application_name.map_or(String::new(), |name| format!(", PGAPPNAME={name}"));
        format!("pg_dump {dump} by {dumper}, {restore} by {restorer}{name}: {}", failure.trim_end())
    }
}

/// A parallel restore can create a partitioned table's triggers while partitions are still to be loaded.
fn add_partitions(db: &mut Conn) {
    for id in 3..7 {
        db.run(&format!(
            "CREATE TABLE events_{id} PARTITION OF events FOR VALUES FROM ({id}) TO ({id} + 1);
             ALTER TABLE events_{id} OWNER TO app"
        ));
    }
    backdated(db, "2 hours", "INSERT INTO events SELECT generate_series(3, 6)");
}

#[test]
fn every_form_role_and_application_name_keeps_every_stored_row_and_stamp() {
    let servers = Servers::start();
    let (mut original, mut admin) = (servers.source.connect(), servers.target.connect());
    add_partitions(&mut original);
    let mut failures = Vec::new();

    // A new database for each restore would cost more than the restore.
    admin.run("CREATE DATABASE whole OWNER app");
    let mut copy = servers.target.connect_as("whole", "postgres");
    for (n, case) in cases(WHOLE, [("postgres", "postgres"), ("backup", "postgres"), ("app", "app")]).iter().enumerate()
    {
        copy.run("DROP TABLE IF EXISTS carts, lines, docs, old_docs, events; DROP SCHEMA IF EXISTS ttl CASCADE");
        let mut selection: &[&str] = &[];
        if case.restorer == "app" {
            // The extension is not the owner's to create.
            copy.run("CREATE EXTENSION pg_ttl");
            selection = &["--table=public.*"];
        }
        let outcome = case.copy(&servers, "whole", &format!("whole_{n}"), selection);
        failures.extend(outcome.and_then(|()| case.compare(&mut original, &mut copy)).err().map(|e| case.describe(&e)));
    }

    let mut copy = servers.copy("tables", &["--schema-only"], PSQL);
    copy.run("GRANT INSERT ON ALL TABLES IN SCHEMA public TO loader");
    for (n, case) in cases(DATA, [("postgres", "postgres"), ("app", "app"), ("backup", "loader")]).iter().enumerate() {
        copy.run("TRUNCATE carts, lines, docs, events");
        let outcome = case.copy(&servers, "tables", &format!("data_{n}"), &[]);
        failures.extend(outcome.and_then(|()| case.compare(&mut original, &mut copy)).err().map(|e| case.describe(&e)));
    }
    assert!(failures.is_empty(), "{} restores failed:\n{}", failures.len(), failures.join("\n"));
}
