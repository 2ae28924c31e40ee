# shellcheck shell=bash
# Sourced after env.sh: starts a throwaway cluster with the extension, which goes away when the script ends.
# CLUSTER_PROFILE names the build, which is otherwise a release.

# The server refuses to run as root.
as_server_owner() {
    if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

stop_cluster() {
    as_server_owner "$PG_TTL_BINDIR/pg_ctl" stop -D "$CLUSTER/data" -m immediate >/dev/null 2>&1 || true
    rm -rf "$CLUSTER"
}

stage_extension "${CLUSTER_PROFILE:-release}"
CLUSTER=$(mktemp -d -t pg_ttl-XXXXXX)
trap stop_cluster EXIT
[ "$(id -u)" != 0 ] || chown nobody "$CLUSTER"

unset PGHOSTADDR PGSERVICE PGOPTIONS
export PGHOST=$CLUSTER PGPORT=5432 PGUSER=postgres PGDATABASE=postgres
as_server_owner "$PG_TTL_BINDIR/initdb" -D "$CLUSTER/data" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null
cat >>"$CLUSTER/data/postgresql.conf" <<CONF
shared_preload_libraries = 'pg_ttl'
listen_addresses = ''
unix_socket_directories = '$CLUSTER'
timezone = 'UTC'
CONF
as_server_owner "$PG_TTL_BINDIR/pg_ctl" start -D "$CLUSTER/data" -w -l "$CLUSTER/server.log" >/dev/null
"$PG_TTL_BINDIR/psql" -X -q -c 'CREATE EXTENSION pg_ttl'
