#!/usr/bin/env bash
# Runs PostgreSQL's own regression and isolation suites with pg_ttl loaded and created, on the server of cassert.sh.
set -e
PG_CONFIG=$("$(dirname "$0")/cassert.sh")
CLUSTER_PROFILE=dev
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# The server inherits this cluster's PGHOST, so the subscriptions that the suite enables reach no other.
# shellcheck source=scripts/cluster.sh
source scripts/cluster.sh

# run_suite DIRECTORY DRIVER SCHEDULE
run_suite() {
    local tests=$WORK/cassert/source/src/test/$1
    as_server_owner "$tests/$2" --bindir="$PG_TTL_BINDIR" --load-extension=pg_ttl --schedule="$tests/$3" \
        --inputdir="$tests" --expecteddir="$tests" --dlpath="$tests" --outputdir="$CLUSTER/$1"
}

fail() {
    cat "$CLUSTER"/*/regression.diffs >&2 || true
    echo "$1" >&2
    exit 1
}

# opr_sanity lists functions that share a name and arguments, whatever their schemas, and so finds now and ttl.now.
only_now_differs() {
    [ "$(awk '/^not ok/ { print $5 }' "$CLUSTER/regress/regression.out")" = opr_sanity ] || return 1
    local oid
    oid=$("$PG_TTL_BINDIR/psql" -XAt -d regression -c "SELECT 'ttl.now'::regproc::oid")
    # The changed lines, without their padding.
    diff <(tail -n +4 "$CLUSTER/regress/regression.diffs" | grep '^[-+]' | tr -d ' ' | tr -s - | sort) \
        <(printf '%s\n' {-,+}'oid|proname|oid|proname' {,+}-+-+-+- '-(0rows)' '+(2rows)' \
            "+1299|now|$oid|now" "+$oid|now|1299|now" | sort)
}

run_suite regress pg_regress parallel_schedule || only_now_differs || fail "The regression suite failed."
run_suite isolation pg_isolation_regress isolation_schedule || fail "The isolation suite failed."
if grep -E 'TRAP:|PANIC:|terminated by signal|panicked|was not closed' "$CLUSTER/server.log"; then
    fail "A server process crashed or leaked a resource."
fi
echo "Both suites pass, apart from opr_sanity's objection to ttl.now."
