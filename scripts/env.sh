# shellcheck shell=bash
# Sourced by the other scripts: finds the server named by PG_CONFIG and sets up cargo to build against it.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$ROOT"

# shellcheck source=scripts/packages.sh
source scripts/packages.sh
need_packages build-essential clang libclang-dev pkg-config
if [ -z "${PG_CONFIG:-}" ]; then
    need_packages postgresql-15 postgresql-server-dev-15
    PG_CONFIG=$(command -v /usr/lib/postgresql/15/bin/pg_config || command -v pg_config)
fi
PG_CONFIG=$(command -v "$PG_CONFIG")
PG_MAJOR=$("$PG_CONFIG" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')
VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
FEATURES=(--no-default-features --features "pg$PG_MAJOR")
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}

# Private copies of servers live outside the checkout, because a root user's checkout may be closed to the account
# that runs the server. The path stays the same between runs, because a new one makes pgrx rebuild its bindings.
WORK=${PG_TTL_WORK:-/var/tmp/pg_ttl-$(id -u)}
mkdir -p "$WORK"
if [ -L "$WORK" ] || [ ! -O "$WORK" ]; then
    echo "$WORK belongs to another user; set PG_TTL_WORK to a directory of your own" >&2
    exit 1
fi
chmod 755 "$WORK"

# The build reads this copy's headers, and the pgrx harness installs into it.
STAGE=$WORK/$("$PG_CONFIG" | cksum | cut -d' ' -f1)
BINDIR=$("$PG_CONFIG" --bindir)
export PGRX_PG_CONFIG_PATH=$STAGE$BINDIR/pg_config

# pgrx's test harness needs this directory, and the bindings are made again at every build unless it has this file.
export PGRX_HOME=$WORK/pgrx
mkdir -p "$PGRX_HOME"
[ -e "$PGRX_HOME/config.toml" ] || echo '[configs]' >"$PGRX_HOME/config.toml"

# conda-forge's PostgreSQL 18 includes xlocale.h, which glibc folded into locale.h.
mkdir -p "$WORK/include"
[ -e "$WORK/include/xlocale.h" ] || echo '#include <locale.h>' >"$WORK/include/xlocale.h"
CPATH=$WORK/include:$("$PG_CONFIG" --includedir)
export CPATH

# copy_server DIR: PostgreSQL finds its files relative to its programs, so a copy that keeps their paths is a server
# of its own.
copy_server() {
    local part dir
    for part in bindir pkglibdir sharedir includedir-server; do
        dir=$("$PG_CONFIG" "--$part")
        mkdir -p "$1$dir"
        (cd "$dir" && find . -name '*pg_ttl*' -prune -o ! -type d -print0 |
            xargs -0 cp -Pu --parents --preserve=timestamps -t "$1$dir")
    done
    chmod -R a+rX "$1"
}

# The extension's install script, on standard output.
schema() {
    cat sql/{schema,functions,views,checks}.sql
}

# install_files PROFILE LIBRARY_DIR EXTENSION_DIR: builds the extension and copies its files.
install_files() {
    local profile=$1 lib=$2 ext=$3 output=$CARGO_TARGET_DIR/${1/#dev/debug}
    copy_server "$STAGE"
    cargo build --locked --lib --profile "$profile" "${FEATURES[@]}"
    mkdir -p "$lib" "$ext"
    install -m 755 "$output/libpg_ttl.so" "$lib/pg_ttl.so"
    sed "s/@CARGO_VERSION@/$VERSION/" pg_ttl.control | install -m 644 /dev/stdin "$ext/pg_ttl.control"
    schema | install -m 644 /dev/stdin "$ext/pg_ttl--$VERSION.sql"
    find sql -maxdepth 1 -name 'pg_ttl--*--*.sql' -exec install -m 644 {} "$ext" \;
}

# stage_extension PROFILE: a private copy of the server with the extension installed, whose programs are in
# PG_TTL_BINDIR.
stage_extension() {
    export PG_TTL_BINDIR=$STAGE-$1$BINDIR
    copy_server "$STAGE-$1"
    install_files "$1" "$("$PG_TTL_BINDIR/pg_config" --pkglibdir)" "$("$PG_TTL_BINDIR/pg_config" --sharedir)/extension"
    # The install scripts of earlier releases, to test updates from.
    find sql/snapshots -name '*.sql' ! -name "*--$VERSION.sql" \
        -exec cp {} "$("$PG_TTL_BINDIR/pg_config" --sharedir)/extension" \;
    chmod -R a+rX "$STAGE-$1"
}
