//! A connection whose results are text, as psql prints them.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use postgres::error::DbError;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

pub struct Conn {
    /// For prepared statements, bound parameters and COPY.
    pub client: Client,
    notices: Arc<Mutex<Vec<DbError>>>,
}

/// A statement that runs on a thread of its own.
pub struct Pending {
    pid: String,
    thread: JoinHandle<(Conn, Result<Vec<String>, postgres::Error>)>,
}

impl Conn {
    pub fn open(conninfo: &str) -> Result<Self, postgres::Error> {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&notices);
        let mut config: Config = conninfo.parse()?;
        let client = config.notice_callback(move |notice| sink.lock().unwrap().push(notice)).connect(NoTls)?;
        Ok(Self { client, notices })
    }

    /// The rows of one or more statements: columns joined by `|`, NULL as `NULL`.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, postgres::Error> {
        let rows = self.client.simple_query(sql)?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\nfailed: {error:?}"),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The only row.
    #[track_caller]
    pub fn one(&mut self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql}\nreturned {rows:?}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> f64 {
        let text = self.one(sql);
        text.parse().unwrap_or_else(|_| panic!("{sql}\nreturned {text}"))
    }

    /// Asserts the result, its rows joined by commas.
    #[track_caller]
    pub fn expect(&mut self, sql: &str, expected: &str) {
        assert_eq!(self.rows(sql).join(","), expected, "{sql}");
    }

    /// Polls until the result, its rows joined by commas, is `expected`.
    #[track_caller]
    pub fn eventually(&mut self, sql: &str, expected: &str) {
        if !crate::poll(|| self.rows(sql).join(",") == expected) {
            self.expect(sql, expected);
        }
    }

    /// Asserts that the statement fails with this SQLSTATE.
    #[track_caller]
    pub fn fails(&mut self, sql: &str, sqlstate: &str) -> DbError {
        let error = match self.try_rows(sql) {
            Ok(rows) => panic!("{sql}\nreturned {rows:?} instead of failing with {sqlstate}"),
            Err(error) => error.as_db_error().unwrap_or_else(|| panic!("{sql}\n{error:?}")).clone(),
        };
        assert_eq!(error.code().code(), sqlstate, "{sql}\nfailed with: {error}");
        error
    }

    /// The notices and warnings since the last call, with their details and hints.
    pub fn notices(&mut self) -> String {
        let notices: Vec<String> = self.notices.lock().unwrap().drain(..).map(|notice| notice.to_string()).collect();
        notices.join("\n")
    }

    /// The number of rows that a table stores, hidden ones included.
    #[track_caller]
    pub fn stored(&mut self, table: &str) -> u64 {
        self.run("SET ttl.include_expired = on");
        let count = self.number(&format!("SELECT count(*) FROM {table}"));
        self.run("RESET ttl.include_expired");
        count as u64
    }

    /// Polls until a table stores this many rows.
    #[track_caller]
    pub fn eventually_stores(&mut self, table: &str, rows: u64) {
        if !crate::poll(|| self.stored(table) == rows) {
            let stats = self.rows("SELECT s::text FROM ttl.stats s LIMIT 5");
            assert_eq!(self.stored(table), rows, "rows stored in {table}; {stats:#?}");
        }
    }

    /// Starts a statement without waiting for it.
    pub fn spawn(mut self, sql: &str) -> Pending {
        let pid = self.one("SELECT pg_backend_pid()");
        let sql = sql.to_owned();
        let thread = std::thread::spawn(move || {
            let result = self.try_rows(&sql);
            (self, result)
        });
        Pending { pid, thread }
    }
}

impl Pending {
    pub fn pid(&self) -> &str {
        &self.pid
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Polls until the statement waits for a lock.
    #[track_caller]
    pub fn await_blocked(&self, observer: &mut Conn) {
        observer.eventually(&format!("SELECT pg_blocking_pids({}) <> '{{}}'", self.pid), "t");
    }

    /// The connection, and the statement's rows or SQLSTATE.
    pub fn finish(self) -> (Conn, Result<Vec<String>, String>) {
        let (conn, result) = self.thread.join().unwrap();
        (conn, result.map_err(|error| error.code().map_or(error.to_string(), |code| code.code().to_owned())))
    }
}
