#!/usr/bin/env bash
# Installs the Python and Node.js libraries that the client tests and the benchmark use, with ruff and mypy, in $WORK/clients.
# The tests find that directory through PG_TTL_CLIENTS. Does nothing when the pinned versions are there already.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

pins=pgrx-tests/clients
clients=$WORK/clients
mkdir -p "$clients"

# Each list is copied to its ".installed" name last, so that an interrupted run starts over.
if ! cmp -s "$pins/requirements.txt" "$clients/requirements.installed" || [ ! -x "$clients/venv/bin/python" ]; then
    python3 -m venv --clear "$clients/venv"
    "$clients/venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins/requirements.txt"
    cp "$pins/requirements.txt" "$clients/requirements.installed"
fi

if ! cmp -s "$pins/package.json" "$clients/package.installed" || [ ! -d "$clients/node_modules" ]; then
    cp "$pins/package.json" "$clients"
    npm install --prefix "$clients" --loglevel=error --no-package-lock --no-audit --no-fund --no-update-notifier \
        --ignore-scripts
    cp "$pins/package.json" "$clients/package.installed"
fi
