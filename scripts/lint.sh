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
cargo clippy --locked --all-targets --package pg_ttl_tests -- -D warnings
shellcheck --external-sources scripts/*.sh .ci/run
"$WORK/clients/venv/bin/ruff" check --no-cache pgrx-tests/clients
