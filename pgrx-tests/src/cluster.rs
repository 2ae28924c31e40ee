//! A cluster in a temporary directory. It listens only on a Unix socket there, and goes away when dropped.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;

use nix::unistd::{geteuid, User};
use tempfile::TempDir;

use crate::Conn;

pub struct Cluster {
    dir: TempDir,
    bindir: PathBuf,
}

fn default_bindir() -> PathBuf {
    std::env::var_os("PG_TTL_BINDIR").expect("PG_TTL_BINDIR is not set: run the tests with `make test`").into()
}

/// The major version of the server under test.
pub fn server_major() -> u32 {
    let version = checked(Command::new(default_bindir().join("pg_config")).arg("--version"));
    let digits = version.split(|c: char| !c.is_ascii_digit()).find(|part| !part.is_empty());
    digits.unwrap().parse().unwrap()
}

/// The server refuses to run as root.
fn stand_in() -> Option<User> {
    geteuid().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn checked(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{stdout}\n{stderr}");
    stdout
}

impl Cluster {
    /// A running cluster whose database `postgres` has the extension.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// The same with more lines in postgresql.conf, such as `"wal_level = logical"`.
    pub fn with(settings: &[&str]) -> Self {
        let cluster = Self::init(&default_bindir(), settings);
        cluster.boot();
        cluster.connect().run("CREATE EXTENSION pg_ttl");
        cluster
    }

    /// A cluster that has not been started yet, run by the programs in `bindir`.
    pub fn init(bindir: &Path, settings: &[&str]) -> Self {
        let cluster = Self::empty(bindir);
        match std::env::var_os("PG_TTL_TEMPLATE") {
            Some(template) if bindir == default_bindir() => cluster.copy_template(template.as_ref()),
            _ => cluster.initdb(),
        }
        cluster.append_settings(&[
            "listen_addresses = ''",
            "shared_preload_libraries = 'pg_ttl'",
            "fsync = off",
            "shared_buffers = 64MB",
            "timezone = 'UTC'",
            // For a standby that falls behind.
            "wal_keep_size = 256MB",
        ]);
        cluster.claim_socket(settings);
        cluster
    }

    fn empty(bindir: &Path) -> Self {
        let dir = tempfile::Builder::new().prefix("pg_ttl-").tempdir().unwrap();
        if let Some(user) = stand_in() {
            std::os::unix::fs::chown(&dir, Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap();
        }
        Self { dir, bindir: bindir.to_owned() }
    }

    fn initdb(&self) {
        let options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        checked(self.tool("initdb").args(options));
    }

    /// initdb costs more than most tests, so it runs once and its result is kept at `template`.
    fn copy_template(&self, template: &Path) {
        static MADE: Once = Once::new();
        MADE.call_once_force(|_| {
            let first = Self::empty(&self.bindir);
            first.initdb();
            checked(Command::new("mv").arg(first.data_dir()).arg(template));
        });
        checked(Command::new("cp").arg("-a").arg(template).arg(self.data_dir()));
    }

    fn claim_socket(&self, settings: &[&str]) {
        self.append_settings(&[&format!("unix_socket_directories = '{}'", self.path().display())]);
        self.append_settings(settings);
    }

    /// A base backup of this cluster, not started yet. `options` go to pg_basebackup.
    pub fn base_backup(&self, options: &[&str], settings: &[&str]) -> Self {
        let copy = Self::empty(&self.bindir);
        let mut backup = self.tool("pg_basebackup");
        checked(backup.args(["--checkpoint=fast", "--no-sync", "-D"]).arg(copy.data_dir()).args(options));
        copy.claim_socket(settings);
        copy
    }

    /// A running hot standby that streams from this cluster.
    pub fn standby(&self, settings: &[&str]) -> Self {
        let standby = self.base_backup(&["--write-recovery-conf"], settings);
        standby.boot();
        standby
    }

    /// Adds lines to postgresql.conf, for the next start or reload.
    pub fn append_settings(&self, settings: &[&str]) {
        let path = self.data_dir().join("postgresql.conf");
        let mut file = OpenOptions::new().append(true).open(path).unwrap();
        writeln!(file, "{}", settings.join("\n")).unwrap();
    }

    /// Changes a setting of the running server, and waits until new connections have it.
    pub fn reload(&self, name: &str, value: &str) {
        let mut admin = self.connect();
        let loaded = admin.one("SELECT pg_conf_load_time()");
        admin.run(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        admin.run("SELECT pg_reload_conf()");
        admin.eventually(&format!("SELECT pg_conf_load_time() > '{loaded}'"), "t");
    }

    /// The directory that holds the socket. Scratch files may go there too.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path().join("data")
    }

    pub fn bindir(&self) -> &Path {
        &self.bindir
    }

    /// Any program, run as the cluster's owner and pointed at the cluster through libpq's variables.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PG")) {
            command.env_remove(name);
        }
        command.env("PGHOST", self.path()).env("PGDATA", self.data_dir()).env("HOME", self.path());
        command.env("PGUSER", "postgres").env("PGDATABASE", "postgres");
        command.current_dir(self.path()).stdin(Stdio::null());
        if let Some(user) = stand_in() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    /// One of the server's own programs, such as `pg_dump`.
    pub fn tool(&self, name: &str) -> Command {
        self.program(self.bindir.join(name))
    }

    pub fn boot(&self) {
        checked(self.tool("pg_ctl").args(["start", "-w", "-l", "server.log"]));
    }

    /// `mode` is `fast` or `immediate`.
    pub fn stop(&self, mode: &str) {
        checked(self.tool("pg_ctl").args(["stop", "-w", "-m", mode]));
    }

    pub fn restart(&self, mode: &str) {
        self.stop(mode);
        self.boot();
    }

    pub fn promote(&self) {
        checked(self.tool("pg_ctl").args(["promote", "-w"]));
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path().join("server.log")).unwrap_or_default()).into_owned()
    }

    pub fn conninfo(&self, database: &str, role: &str) -> String {
        format!("host={} dbname={database} user={role}", self.path().display())
    }

    /// A superuser's connection to the database `postgres`.
    pub fn connect(&self) -> Conn {
        self.connect_as("postgres", "postgres")
    }

    pub fn connect_as(&self, database: &str, role: &str) -> Conn {
        Conn::open(&self.conninfo(database, role)).unwrap()
    }

    /// Creates a database that has the extension, and connects to it.
    pub fn create_database(&self, name: &str) -> Conn {
        self.connect().run(&format!("CREATE DATABASE {name}"));
        let mut conn = self.connect_as(name, "postgres");
        conn.run("CREATE EXTENSION pg_ttl");
        conn
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This fails, harmlessly, when the test has stopped the server.
        let _ = self.tool("pg_ctl").args(["stop", "-w", "-m", "immediate"]).output();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("server log:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
            return;
        }
        let symptoms = ["signal 11", "signal 6", "PANIC", " leak", "was not closed", "still active", "panicked"];
        let bad = log.lines().find(|line| symptoms.iter().any(|symptom| line.contains(symptom)));
        assert_eq!(bad, None, "the server crashed or leaked a resource");
    }
}
