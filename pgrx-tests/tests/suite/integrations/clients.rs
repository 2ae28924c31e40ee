//! Runs the programs in `pgrx-tests/clients`, whose libraries `scripts/install-clients.sh` installs, and PgBouncer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pg_ttl_tests::{checked, eventually, Cluster, Conn};

use crate::operations::{backdated, project_file, Daemon};

const POOLER_PORT: &str = "6432";

fn libraries() -> PathBuf {
    std::env::var_os("PG_TTL_CLIENTS").expect("PG_TTL_CLIENTS is not set: run the tests with `make test`").into()
}

/// Unlike the cluster's own programs a client runs as the current user, who can read the checkout.
fn client(cluster: &Cluster, program: impl AsRef<Path>, directory: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PG")) {
        command.env_remove(name);
    }
    command.env("PGHOST", cluster.path()).env("PGUSER", "postgres").env("PGDATABASE", "postgres");
    command.current_dir(project_file("pgrx-tests/clients").join(directory));
    command
}

/// Runs Python, which must succeed, and returns all that it printed.
#[track_caller]
fn python(cluster: &Cluster, directory: &str, arguments: &str) -> String {
    let mut python = client(cluster, libraries().join("venv/bin/python"), directory);
    let output = python.env("PYTHONDONTWRITEBYTECODE", "1").args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "python {arguments} failed:\n{text}");
    text
}

#[track_caller]
fn assert_node_tests_pass(cluster: &Cluster, port: &str) {
    let mut node = client(cluster, "node", "node");
    node.env("NODE_PATH", libraries().join("node_modules")).env("PGPORT", port);
    let report = checked(node.args(["--test-reporter=tap", "driver.test.js"]));
    assert!(report.contains("# pass 3"), "{report}");
}

#[test]
fn django_migrates_forwards_and_back_and_finds_nothing_to_drop() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    let policies = "SELECT table_name, state FROM ttl.policies ORDER BY table_name::text";
    python(&cluster, "django_site", "manage.py migrate");
    db.expect(policies, "django_session|active,shop_cart|active");
    // Django's own index on the expiry column fits.
    db.expect("SELECT indexname FROM pg_indexes WHERE indexname LIKE '%ttl_idx'", "");
    assert!(python(&cluster, "django_site", "manage.py makemigrations --check").contains("No changes"));

    python(&cluster, "django_site", "manage.py migrate shop 0001");
    db.expect("SELECT extname FROM pg_extension", "plpgsql");
    python(&cluster, "django_site", "manage.py migrate");
    db.expect(policies, "django_session|active,shop_cart|active");
}

#[test]
fn djangos_test_runner_clones_a_database_whose_logins_and_carts_expire() {
    let cluster = Cluster::start();
    let report = python(&cluster, "django_site", "manage.py test --noinput --parallel=2");
    assert!(report.contains("Cloning test database") && report.contains("Ran 7 tests"), "{report}");
    cluster.connect().expect("SELECT datname FROM pg_database WHERE datname LIKE 'test%'", "");
}

#[test]
fn sqlalchemy_binds_arguments_and_alembic_leaves_the_column_and_the_index() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    python(&cluster, "sqlalchemy_app", "-m alembic upgrade head");
    db.expect("SELECT table_name, state FROM ttl.policies ORDER BY 1", "carts|active,invites|active");
    assert!(python(&cluster, "sqlalchemy_app", "-m alembic check").contains("No new upgrade operations"));
    assert!(python(&cluster, "sqlalchemy_app", "-m unittest").contains("Ran 7 tests"));
    python(&cluster, "sqlalchemy_app", "-m alembic downgrade base");
    db.expect("SELECT table_name FROM ttl.policies", "");
}

#[test]
fn node_postgres_binds_arguments_and_javascript_times_are_read() {
    assert_node_tests_pass(&Cluster::start(), "5432");
}

/// PgBouncer in transaction mode, with one server connection for all its clients.
fn pgbouncer(cluster: &Cluster) -> Daemon {
    let directory = cluster.path().display();
    let config = format!(
        "[databases]
         postgres = host={directory} user=postgres
         [pgbouncer]
         unix_socket_dir = {directory}
         listen_port = {POOLER_PORT}
         auth_type = any
         pool_mode = transaction
         default_pool_size = 1"
    );
    fs::write(cluster.path().join("pgbouncer.ini"), config + "\n").unwrap();
    // Debian's directory for it is not on an ordinary user's PATH.
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    Daemon::start(cluster.program("pgbouncer").env("PATH", path).args(["--quiet", "pgbouncer.ini"]))
}

#[test]
fn clients_that_share_a_connection_through_pgbouncer_do_not_share_a_view_of_expired_rows() {
    let cluster = Cluster::start();
    let _pooler = pgbouncer(&cluster);
    let conninfo = format!("{} port={POOLER_PORT}", cluster.conninfo("postgres", "postgres"));
    eventually("PgBouncer answers", || Conn::open(&conninfo).is_ok());
    assert_node_tests_pass(&cluster, POOLER_PORT);

    let (mut admin, mut visitor) = (Conn::open(&conninfo).unwrap(), Conn::open(&conninfo).unwrap());
    assert_eq!(admin.one("SELECT pg_backend_pid()"), visitor.one("SELECT pg_backend_pid()"));
    admin.run(
        "CREATE TABLE carts (id int PRIMARY KEY); SELECT ttl.expire_after('carts', 60); SELECT ttl.pause('carts')",
    );
    admin.run("CALL ttl.wait('carts')");
    backdated(&mut admin, "1 hour", "INSERT INTO carts VALUES (1), (2)");
    admin.expect("BEGIN; SET LOCAL ttl.include_expired = on; SELECT id FROM carts; COMMIT", "1,2");
    visitor.expect("SELECT id FROM carts", "");

    admin.run("BEGIN; SET LOCAL ttl.preserve_modified = on; INSERT INTO carts VALUES (3, '2000-01-01'); COMMIT");
    visitor.run("INSERT INTO carts VALUES (1, '2000-01-01')");
    visitor.expect("SELECT id FROM carts", "1");
    admin.run("SELECT ttl.resume('carts')");
    cluster.connect().eventually_stores("carts", 1);
}

#[test]
fn djangos_cache_loses_no_write_while_its_policy_is_set_and_shortened() {
    let cluster = Cluster::start();
    python(&cluster, "django_site", "manage.py createcachetable");
    python(&cluster, "django_site", "manage.py shell --command=__import__('shop.live_cache').live_cache.run()");
    cluster.connect().expect("SELECT state, (SELECT count(*) FROM ttl.displaced) FROM ttl.policies", "held|200");
}

#[test]
fn a_rate_limiter_counts_every_client_while_its_policy_is_set_and_shortened() {
    let cluster = Cluster::start();
    checked(client(&cluster, "node", "node").env("NODE_PATH", libraries().join("node_modules")).arg("limiter.js"));
    cluster.connect().expect("SELECT state, (SELECT count(*) FROM ttl.displaced) FROM ttl.policies", "held|200");
}
