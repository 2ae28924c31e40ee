//! pgcopydb takes the schema with pg_dump, and the rows with its own COPY under an exported snapshot.

use std::process::Command;

use pg_ttl_tests::{checked, Cluster};

use super::ledger::{self, Workload};
use super::{create_carts, lacks_program, stored_carts, tool};
use crate::operations::{await_reaper, state_of};

/// A source, and a target that has the library but not yet the extension.
fn start() -> Option<(Cluster, Cluster)> {
    if lacks_program("pgcopydb") {
        return None;
    }
    let (source, target) = (Cluster::start(), Cluster::start());
    target.connect().run("DROP EXTENSION pg_ttl; DROP SCHEMA ttl");
    Some((source, target))
}

fn clone(source: &Cluster, target: &Cluster) -> Command {
    let uri = |cluster: &Cluster| format!("postgres:///postgres?host={}&user=postgres", cluster.path().display());
    let mut command = tool(source, "pgcopydb");
    command.args(["clone", "--source", &uri(source), "--target", &uri(target), "--table-jobs=2", "--index-jobs=2"]);
    command.arg("--dir").arg(source.path().join("pgcopydb"));
    command
}

#[track_caller]
fn assert_clones_carts(application_name: Option<&str>) {
    let Some((source, target)) = start() else { return };
    let mut original = source.connect();
    create_carts(&mut original);
    checked(clone(&source, &target).envs(application_name.map(|name| ("PGAPPNAME", name))));

    let mut copy = target.connect();
    await_reaper(&mut copy);
    assert_eq!(stored_carts(&mut copy), stored_carts(&mut original));
    copy.expect("SELECT convalidated FROM pg_constraint WHERE conname = 'lines_cart_fkey'", "t");
    copy.expect(&state_of("carts"), "paused");
    copy.expect("SELECT id FROM carts ORDER BY id", "4,5,6");
    copy.run("SELECT ttl.resume('carts')");
    copy.eventually("SELECT cart FROM lines ORDER BY cart", "4,5,6");
}

#[test]
fn a_clone_has_the_expired_parent_of_a_live_child() {
    assert_clones_carts(None);
}

#[test]
fn a_clone_under_another_application_name_has_it_too() {
    assert_clones_carts(Some("migration"));
}

#[test]
fn nothing_goes_missing_from_a_table_copied_in_parts_beside_writers_and_the_reaper() {
    let Some((source, target)) = start() else { return };
    source.connect().run(ledger::TABLES);
    let mut workload = Workload::start(&source);
    source.connect().run("ANALYZE");
    source.reload("log_statement", "all");
    checked(clone(&source, &target).args(["--split-tables-larger-than", "100kB"]).env("PGAPPNAME", "migration"));
    assert!(source.log().contains(r#"copy (SELECT * FROM "public"."logins" WHERE"#), "the table was not split");
    workload.await_progress();
    workload.stop();

    ledger::audit(&mut source.connect());
    target.connect().expect(&state_of("logins"), "paused");
    ledger::drain_and_audit(&target);
}
