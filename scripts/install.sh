#!/usr/bin/env bash
# Installs a release build into the server that PG_CONFIG names, under DESTDIR if that is set.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# The build runs as the caller, and only the copying as root if the server's directories need that.
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
install_files release "$files/lib" "$files/extension"

place() {
    if install -D -m "$1" -t "$2" "$3"/* 2>/dev/null; then return; fi
    as_root install -D -m "$1" -t "$2" "$3"/*
}
place 755 "${DESTDIR:-}$("$PG_CONFIG" --pkglibdir)" "$files/lib"
place 644 "${DESTDIR:-}$("$PG_CONFIG" --sharedir)/extension" "$files/extension"
echo "Installed pg_ttl $VERSION. Add it to shared_preload_libraries, restart the server, and CREATE EXTENSION pg_ttl."
