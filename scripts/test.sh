#!/usr/bin/env bash
# Runs every test against a private copy of the server. Arguments select client tests, and skip the others.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

need_packages libssl-dev python3-venv libpq5 libevent-2.1-7 libc-ares2 libfaketime git
command -v npm >/dev/null || need_packages nodejs npm
need_daemons pgbouncer prometheus prometheus-sql-exporter
# Debian has these for its own server only, and the tests that use them are skipped where they are missing.
if [ "$BINDIR" = "/usr/lib/postgresql/$PG_MAJOR/bin" ]; then
    need_packages "postgresql-$PG_MAJOR"-{partman,wal2json,repack,pglogical} pgcopydb pgloader
fi
scripts/install-clients.sh
export PG_TTL_CLIENTS=$WORK/clients

results=$(mktemp -d -t pg_ttl-XXXXXX)
export PG_TTL_SKIPS=$results/skips PG_TTL_TEMPLATE=$results/template
chmod 755 "$results"
touch "$results/output" "$PG_TTL_SKIPS"

# The test runner counts a test that skipped itself as passed.
summarize() {
    sort "$PG_TTL_SKIPS"
    awk -v skips="$(cut -d' ' -f2 "$PG_TTL_SKIPS" | sort -u | wc -l)" '
        /^test result: / { passed += $4; failed += $6; ignored += $8 }
        END { printf "%d passed, %d failed, %d skipped\n", passed - skips, failed, skips + ignored }' "$results/output"
}
trap 'summarize; rm -rf "$results"' EXIT

if [ $# = 0 ]; then
    PATH=$WORK/cargo-pgrx/bin:$PATH
    if [ "$(cargo pgrx --version 2>/dev/null)" != "cargo-pgrx 0.17.0" ]; then
        cargo install cargo-pgrx --version 0.17.0 --locked --debug --root "$WORK/cargo-pgrx" --target-dir "$WORK/cargo-pgrx/build"
        rm -rf "$WORK/cargo-pgrx/build"
    fi
    copy_server "$STAGE"
    mkdir "$results/pgrx"
    run_as=()
    if [ "$(id -u)" = 0 ]; then
        need_packages sudo
        chown nobody "$results/pgrx"
        run_as=(--runas nobody)
    fi
    # These tests share one database and its table names, so two at once can deadlock.
    RUST_TEST_THREADS=1 USER=$(id -un) cargo pgrx test "pg$PG_MAJOR" --package pg_ttl \
        --pgdata "$results/pgrx" "${run_as[@]}" | tee -a "$results/output"
fi

PG_TTL_RELEASED_BINDIR=${PG_TTL_RELEASED_BINDIR:-$(scripts/released.sh)}
export PG_TTL_RELEASED_BINDIR
stage_extension dev
# Most tests spend their time waiting for a server.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-3}
cargo test --locked --package pg_ttl_tests --test suite -- "$@" | tee -a "$results/output"
