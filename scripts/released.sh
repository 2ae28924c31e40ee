#!/usr/bin/env bash
# Builds pg_ttl 0.1.0 from the repository's history into a private copy of the server, and prints that copy's bin
# directory. The upgrade tests start from it. Without that history, as in a source archive, it prints nothing.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

release=0.1.0
commit=39d5f3c

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "This checkout lacks commit $commit, so pg_ttl $release cannot be built." >&2
    exit
fi

server=$STAGE-$commit
copy_server "$server"
library=$("$server$BINDIR/pg_config" --pkglibdir)/pg_ttl.so
extension=$("$server$BINDIR/pg_config" --sharedir)/extension

# conda's builds have their paths patched in, so a copy goes on using the original's files.
if [[ $library != "$server"/* && ${1:-} != --in-place ]]; then
    echo "This server cannot be copied. Give pg_ttl $release another with --in-place, and set PG_TTL_RELEASED_BINDIR." >&2
    exit
fi

if [ ! -e "$library" ]; then
    sources=$WORK/pg_ttl-$commit
    mkdir -p "$sources"
    git archive "$commit" | tar -x -C "$sources"
    # Cargo puts no hash in a cdylib's file name. Under the same name this build would overwrite the checkout's library,
    # and cargo would go on taking that file for fresh.
    sed -i '/^\[lib\]/a name = "pg_ttl_released"' "$sources/Cargo.toml"
    copy_server "$STAGE"
    cargo build --locked --lib --manifest-path "$sources/Cargo.toml" "${FEATURES[@]}" >&2

    sed "s/@CARGO_VERSION@/$release/" "$sources/pg_ttl.control" | install -m 644 /dev/stdin "$extension/pg_ttl.control"
    install -m 644 "$sources/sql/snapshots/pg_ttl--$release.sql" "$extension"
    # The library comes last and whole, because it marks the copy as complete.
    install -m 755 "$CARGO_TARGET_DIR/debug/libpg_ttl_released.so" "$library.new"
    mv "$library.new" "$library"
fi
echo "$server$BINDIR"
