//! Tests that run inside the server, each in a transaction that is rolled back. They move the clock instead of waiting.

mod expire_after;
mod expire_at;
mod functions;
mod wakeups;

use crate::pg::{sql, xact};

#[track_caller]
fn run(statement: &str) {
    sql::run(statement);
}

/// Asserts the first column of the result, joined by commas.
#[track_caller]
fn expect(query: &str, expected: &str) {
    assert_eq!(sql::run(query).join(","), expected, "{query}");
}

/// Asserts the SQLSTATE, and returns the message with its detail and hint.
#[track_caller]
fn fails(statement: &str, sqlstate: &str) -> String {
    let error = xact::attempt(|| Ok(sql::run(statement))).expect_err(statement);
    assert_eq!(std::str::from_utf8(&error.code.0), Ok(sqlstate), "{statement}: {error:?}");
    [Some(error.message), error.detail, error.hint].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn advance(interval: &str) {
    run(&format!("SET ttl.clock_offset = '{interval}'"));
}
