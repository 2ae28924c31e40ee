//! pgloader reads each table with a plain SELECT and writes it with COPY. It brings no triggers, and so no policy.

use std::fs;

use pg_ttl_tests::{checked, Cluster};

use super::{create_carts, lacks_program, stored_carts, tool, POLICY, TABLES};
use crate::operations::state_of;

/// A source that has the carts, and a target.
fn start() -> Option<(Cluster, Cluster)> {
    if lacks_program("pgloader") {
        return None;
    }
    let (source, target) = (Cluster::start(), Cluster::start());
    create_carts(&mut source.connect());
    Some((source, target))
}

/// Asserts that a load with these clauses leaves the target with what the source stores.
#[track_caller]
fn assert_loads(source: &Cluster, target: &Cluster, clauses: &str) {
    let [from, into] =
        [source, target].map(|it| format!("pgsql://postgres@unix:{}:5432/postgres", it.path().display()));
    // pgloader fails on the index of any materialized view, such as the one in the schema ttl.
    let tables = "INCLUDING ONLY TABLE NAMES MATCHING ~/./ IN SCHEMA 'public'";
    fs::write(source.path().join("copy.load"), format!("LOAD DATABASE FROM {from} INTO {into} {clauses} {tables};"))
        .unwrap();
    let report = checked(tool(source, "pgloader").arg("--root-dir").arg(source.path()).arg("copy.load"));
    assert_eq!(stored_carts(&mut target.connect()), stored_carts(&mut source.connect()), "{report}");
    // It exits with 0 after most errors.
    assert!(!report.contains("ERROR"), "{report}");
}

#[test]
fn new_tables_get_hidden_rows_and_the_foreign_key_to_them() {
    let Some((source, target)) = start() else { return };
    assert_loads(&source, &target, "");
    target.connect().expect("SELECT convalidated FROM pg_constraint WHERE conname = 'lines_cart_fkey'", "t");
}

#[test]
fn tables_that_have_a_policy_get_hidden_rows_and_stamps() {
    let Some((source, target)) = start() else { return };
    let mut copy = target.connect();
    copy.run(&format!("{TABLES}; {POLICY}; SELECT ttl.pause('carts')"));
    // pgloader loads the tables at the same time, so a foreign key needs its triggers off.
    assert_loads(&source, &target, "WITH data only, no foreign keys, disable triggers");
    copy.run("ALTER TABLE lines DROP CONSTRAINT lines_cart_fkey");
    assert_loads(&source, &target, "WITH data only, no foreign keys, truncate");
    copy.expect("SELECT id FROM carts ORDER BY id", "4,5,6");
    copy.expect(&state_of("carts"), "paused");
}
