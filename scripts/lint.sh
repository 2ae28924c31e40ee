#!/usr/bin/env bash
# Formatting and lints, with warnings denied.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

need_packages libssl-dev shellcheck python3-venv
command -v npm >/dev/null || need_packages nodejs npm
scripts/install-clients.sh
copy_server "$STAGE"

cargo fmt --all --check
cargo clippy --locked --all-targets "${FEATURES[@]}" --features pg_test -- -D warnings
cargo clippy --locked --all-targets --package pg_ttl_tests --package pg_ttl_bench -- -D warnings
shellcheck --external-sources scripts/*.sh .ci/run
"$WORK/clients/venv/bin/ruff" check --no-cache pgrx-tests/clients bench
"$WORK/clients/venv/bin/mypy" --strict --cache-dir=/dev/null bench/mongodb.py

if ! schema | diff -u "sql/snapshots/pg_ttl--$VERSION.sql" -; then
    echo "The schema differs from that of $VERSION: raise the version, write its update script, and make schema." >&2
    exit 1
fi
grep -q "\"version\": \"$VERSION\"" META.json
grep -q "^## $VERSION" CHANGELOG.md
