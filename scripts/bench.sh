#!/usr/bin/env bash
# Measures a release build. Arguments choose sections, and MONGOD adds MongoDB. The charts go to target/bench.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

need_packages valgrind
if [ -n "${MONGOD:-}" ]; then
    scripts/install-clients.sh
    export PG_TTL_PYTHON=$WORK/clients/venv/bin/python
fi
stage_extension release
cargo run --locked --quiet --package pg_ttl_bench -- "$CARGO_TARGET_DIR/bench" "$@"
