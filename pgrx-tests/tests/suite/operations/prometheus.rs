//! The files in `monitoring/`, run by the real sql_exporter and promtool.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};

use pg_ttl_tests::{checked, eventually, Cluster};

use super::{project_file, Daemon};

fn scrape(address: SocketAddr) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}

/// The values of a metric's samples that have all these labels.
fn samples(page: &str, metric: &str, labels: &[(&str, &str)]) -> Vec<f64> {
    page.lines()
        .filter(|line| line.starts_with(&format!("{metric}{{")))
        .filter(|line| labels.iter().all(|(name, value)| line.contains(&format!("{name}=\"{value}\""))))
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn the_exporter_serves_every_metric_that_the_alerts_use() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
         CREATE TABLE invites (at timestamptz); SELECT ttl.expire_at('invites', 'at');
         INSERT INTO invites SELECT now() - interval '1 hour' FROM generate_series(1, 42);
         CREATE TABLE stuck (at timestamptz); SELECT ttl.expire_at('stuck', 'at'); SELECT ttl.pause('stuck');
         INSERT INTO stuck VALUES (now() - interval '2 days')",
    );
    db.eventually(
        "SELECT deleted_rows, oldest_overdue > '1 day' FROM ttl.stats WHERE table_name::text = 'stuck'",
        "0|t",
    );
    db.eventually("SELECT sum(deleted_rows) FROM ttl.stats", "42");

    // The checkout may be closed to the account that runs the cluster.
    let config = cluster.path().join("sql_exporter.yml");
    fs::copy(project_file("monitoring/sql_exporter.yml"), &config).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut exporter = cluster.program("prometheus-sql-exporter");
    exporter.env("PGUSER", "monitor").stdout(Stdio::null());
    let _exporter =
        Daemon::start(exporter.arg("-config.file").arg(config).arg(format!("-web.listen-address={address}")));

    let mut page = String::new();
    eventually("the exporter has run its last query", || {
        page = scrape(address).unwrap_or_default();
        page.contains("sql_ttl_problems{")
    });
    let (invites, stuck) = (("table", "public.invites"), ("table", "public.stuck"));
    assert_eq!(samples(&page, "sql_exporter_last_scrape_failed", &[("sql_job", "pg_ttl")]), [0.0; 8], "{page}");
    assert_eq!(samples(&page, "sql_ttl_deleted_rows_total", &[invites]), [42.0]);
    assert_eq!(samples(&page, "sql_ttl_blocked_rows", &[invites]), [0.0]);
    assert!(samples(&page, "sql_ttl_wal_bytes_total", &[invites])[0] > 0.0);
    assert!(samples(&page, "sql_ttl_busy_seconds_total", &[invites])[0] > 0.0);
    assert!(samples(&page, "sql_ttl_oldest_overdue_seconds", &[stuck])[0] >= 172_800.0);
    assert_eq!(samples(&page, "sql_ttl_deletion_delay_seconds_bucket", &[invites, ("le", "1")]), [0.0]);
    assert_eq!(samples(&page, "sql_ttl_deletion_delay_seconds_bucket", &[invites, ("le", "+Inf")]), [42.0]);
    assert_eq!(samples(&page, "sql_ttl_policy_state", &[invites, ("state", "active")]), [1.0]);
    assert_eq!(samples(&page, "sql_ttl_problems", &[stuck, ("problem", "paused")]), [1.0]);

    let rules = fs::read_to_string(project_file("monitoring/alerts.yml")).unwrap();
    for metric in rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("sql_ttl_")) {
        assert!(!samples(&page, metric, &[]).is_empty(), "the alerts use {metric}, which is not served");
    }
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let promtool = |arguments: [&str; 3]| {
        checked(Command::new("promtool").args(arguments).current_dir(project_file("monitoring")))
    };
    assert!(promtool(["check", "rules", "alerts.yml"]).contains("SUCCESS"));
    assert!(promtool(["test", "rules", "alerts_test.yml"]).contains("SUCCESS"));
}
