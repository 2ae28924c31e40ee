#!/usr/bin/env bash
# Shows rows vanish, and then be deleted at a capped rate, on a throwaway cluster.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/cluster.sh
source scripts/cluster.sh

"$PG_TTL_BINDIR/psql" -X -q -v ON_ERROR_STOP=1 -P pager=off -P footer=off -f scripts/demo.sql
