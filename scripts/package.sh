#!/usr/bin/env bash
# Writes to dist/ a tarball for the server that PG_CONFIG names, and for Debian's own server a .deb.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

umask 022
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir -p dist
name=pg_ttl-$VERSION-pg$PG_MAJOR-$(uname -m)
files=$tree/$name

install_files release "$files/lib" "$files/extension"
strip --strip-unneeded --remove-section=.comment "$files/lib/pg_ttl.so"
install -m 644 LICENSE CHANGELOG.md "$files"
cat >"$files/README" <<TEXT
pg_ttl $VERSION for PostgreSQL $PG_MAJOR

    cp lib/* "\$(pg_config --pkglibdir)"
    cp extension/* "\$(pg_config --sharedir)/extension"

Then add pg_ttl to shared_preload_libraries, restart the server, and CREATE EXTENSION pg_ttl.
TEXT
tar --create --gzip --owner=0 --group=0 --file "dist/$name.tar.gz" -C "$tree" "$name"
echo "dist/$name.tar.gz"
[ "$BINDIR" = "/usr/lib/postgresql/$PG_MAJOR/bin" ] || exit 0

need_packages dpkg-dev git
package=postgresql-$PG_MAJOR-ttl
maintainer=${DEBEMAIL:-$(git log -1 --format='%an <%ae>')}
root=$tree/debian/$package
doc=$root/usr/share/doc/$package
install -D -m 644 -t "$root$("$PG_CONFIG" --pkglibdir)" "$files"/lib/*
install -D -m 644 -t "$root$("$PG_CONFIG" --sharedir)/extension" "$files"/extension/*
install -D -m 644 -t "$doc/docs" docs/*
install -m 644 README.md CHANGELOG.md "$doc"
install -m 644 LICENSE "$doc/copyright"
gzip -9n >"$doc/changelog.gz" <<TEXT
$package ($VERSION) unstable; urgency=medium

  * pg_ttl $VERSION; see CHANGELOG.md.

 -- $maintainer  $(date -R)
TEXT

touch "$tree/debian/control"
libraries=$(cd "$tree" && dpkg-shlibdeps -O "$root"/usr/lib/postgresql/*/lib/pg_ttl.so 2>/dev/null)
mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<TEXT
Package: $package
Version: $VERSION
Architecture: $(dpkg --print-architecture)
Maintainer: $maintainer
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: postgresql-$PG_MAJOR (>= $(dpkg-query --show --showformat='${source:Upstream-Version}' "postgresql-$PG_MAJOR")), ${libraries#*=}
Section: database
Priority: optional
Description: time to live for PostgreSQL rows
 Rows expire a lifetime after their last write, or at a time that they name.
 Expired rows vanish from queries at once, and a background worker deletes
 them on spare capacity.
TEXT
(cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
dpkg-deb --root-owner-group --build "$root" dist >/dev/null
ls dist/"$package"_*.deb
