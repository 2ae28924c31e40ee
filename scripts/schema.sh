#!/usr/bin/env bash
# Records the install script of a new version. A released one is never rewritten.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

mkdir -p sql/snapshots
set -o noclobber
schema >"sql/snapshots/pg_ttl--$VERSION.sql"
