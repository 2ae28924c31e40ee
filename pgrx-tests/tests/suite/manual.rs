//! The SQL in the README and docs/, and the released schemas.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pg_ttl_tests::{checked, Cluster, Conn};

use crate::releases;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files_in(directory: &str, extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(project().join(directory)).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|found| found == extension)).collect()
}

fn lines(text: &str) -> String {
    text.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Runs a page's `sql` blocks and `<!-- sql` comments in one psql session. A `text` block is part of the output of the
/// SQL before it. Returns how many of those it has checked.
fn run_text(page: &str, text: &str) -> usize {
    let (mut script, mut expected) = (String::new(), Vec::new());
    let text = text.replace("<!-- sql", "```sql").replace("\n-->", "\n```");
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sql", sql) => {
                script += &format!("\\echo @block\n{sql}");
                expected.push(None);
            }
            ("text", output) => *expected.last_mut().unwrap() = Some(output),
            _ => {}
        }
    }
    if script.is_empty() {
        return 0;
    }
    let cluster = Cluster::start();
    fs::write(cluster.path().join("page.sql"), script).unwrap();
    let output = checked(cluster.tool("psql").args(["-X", "-q", "-v", "ON_ERROR_STOP=1", "-f", "page.sql"]));
    for (output, expected) in output.split("@block").skip(1).zip(&expected) {
        // The footer makes sure that no more rows follow.
        let expected = expected.map_or(String::new(), |expected| lines(expected) + "(");
        assert!(lines(output).contains(&expected), "{page}: wanted\n{expected}\nin\n{output}");
    }
    expected.iter().flatten().count()
}

fn run_page(page: &Path) -> usize {
    run_text(&page.display().to_string(), &fs::read_to_string(page).unwrap())
}

#[test]
fn the_readmes_example_gives_what_it_shows() {
    assert_eq!(run_page(&project().join("README.md")), 1);
}

#[test]
fn the_manuals_examples_give_what_they_show() {
    assert!(files_in("docs", "md").iter().map(|page| run_page(page)).sum::<usize>() >= 10);
}

#[test]
fn the_examples_of_the_first_release_still_give_what_they_showed() {
    if releases::bindir().is_none() {
        return;
    }
    let git = |arguments: &[&str]| checked(Command::new("git").current_dir(project()).args(arguments));
    let files = git(&["ls-tree", "--name-only", releases::COMMIT, "README.md", "docs/"]);
    let pages = files.lines().filter(|file| file.ends_with(".md")).map(|file| format!("{}:{file}", releases::COMMIT));
    assert!(pages.map(|page| run_text(&page, &git(&["show", &page]))).sum::<usize>() >= 11);
}

#[test]
fn the_reference_names_every_function_column_and_setting() {
    let reference = fs::read_to_string(project().join("docs/reference.md")).unwrap();
    let cluster = Cluster::start();
    let names = cluster.connect().rows(
        r"SELECT unnest(proname::text || proargnames) FROM pg_proc WHERE pronamespace = 'ttl'::regnamespace AND proname !~ '^(_|unexpired)'
          UNION SELECT unnest(ARRAY[table_name, column_name]) FROM information_schema.columns WHERE table_schema = 'ttl'
          UNION SELECT name FROM pg_settings WHERE name LIKE 'ttl.%'",
    );
    let missing: Vec<_> = names.iter().filter(|name| !reference.contains(name.as_str())).collect();
    assert!(names.len() > 80 && missing.is_empty(), "{missing:?}");
}

fn describe(db: &mut Conn) -> Vec<String> {
    db.rows(
        "SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
                (SELECT pg_get_functiondef(oid) || proacl::text FROM pg_proc WHERE oid = objid),
                (SELECT concat(pg_get_viewdef(oid), relacl) FROM pg_class WHERE oid = objid)
         FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_ttl') ORDER BY 1",
    )
}

#[test]
fn every_released_schema_updates_to_what_a_fresh_install_has() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    let fresh = describe(&mut db);
    for snapshot in files_in("sql/snapshots", "sql") {
        let version = snapshot.file_stem().unwrap().to_str().unwrap().strip_prefix("pg_ttl--").unwrap();
        db.run(&format!("DROP EXTENSION pg_ttl CASCADE; CREATE EXTENSION pg_ttl VERSION '{version}'"));
        db.run("CREATE TABLE t (id int); SELECT ttl.expire_after('t', 60), ttl.pause('t')");
        db.run("ALTER EXTENSION pg_ttl UPDATE");
        assert_eq!(describe(&mut db), fresh, "from {version}");
        db.expect("SELECT default_ttl, state FROM ttl.policies", "60|paused");
        db.run("DROP TABLE t");
    }
}
