#!/usr/bin/env bash
# Builds PostgreSQL with assertions from Debian's source package, once, and prints the path of its pg_config.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

package=postgresql-18
suite=forky
prefix=$WORK/cassert

# Apt gets its own list and state, so that the machine never sees the later suite. It checks the archive's signature.
download() {
    local apt=$prefix/apt mirror
    mkdir -p "$apt/lists/partial"
    apt_get() {
        (cd "$apt" && apt-get -qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=- \
            -o Dir::State::Lists="$apt/lists" -o Dir::Cache="$apt" -o APT::Sandbox::User="$(id -un)" "$@")
    }
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?apt knows no Debian mirror} $suite main" \
        >"$apt/sources.list"
    apt_get update --error-on=any
    apt_get source --download-only "$package"
    mkdir "$prefix/source"
    tar --extract --no-same-owner --strip-components=1 --file "$apt/$package"_*.orig.tar.bz2 -C "$prefix/source"
    rm -r "$apt"
}

build() (
    cd "$prefix/source"
    # The calling make's variables, and the headers of the server that env.sh found, are not for this build.
    unset MAKEFLAGS MAKELEVEL PG_CONFIG DESTDIR CPATH
    ./configure --quiet --prefix="$prefix" --enable-cassert --with-libxml --without-icu --without-readline CFLAGS=-O1
    make --silent --jobs="$(nproc)" world-bin
    make --silent install-world-bin
    make --silent -C src/test/isolation
)

if [ ! -e "$prefix/built" ]; then
    echo "Building $package with assertions in $prefix" >&2
    need_packages debian-archive-keyring bzip2 bison flex libxml2-dev zlib1g-dev
    rm -rf "$prefix"
    umask 022
    download >&2
    build >&2
    touch "$prefix/built"
fi
echo "$prefix/bin/pg_config"
