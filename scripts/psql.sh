#!/usr/bin/env bash
# Opens a prompt on a throwaway cluster that has the extension.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/cluster.sh
source scripts/cluster.sh

"$PG_TTL_BINDIR/psql" "$@"
