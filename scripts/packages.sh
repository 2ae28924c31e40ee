# shellcheck shell=bash
# Sourced by env.sh: gets the Debian packages that a script needs. On other systems they have to be there already.

missing_packages() {
    command -v dpkg-query >/dev/null || return 0
    local package
    for package; do
        [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || echo "$package"
    done
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

need_packages() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installing these would start them as services, so they are only unpacked, and put on the PATH.
need_daemons() {
    local package dir=$WORK/daemons
    for package in $(missing_packages "$@"); do
        [ ! -d "$dir/usr/share/doc/$package" ] || continue
        mkdir -p "$dir"
        (cd "$dir" && { apt-get download -qq "$package" || { as_root apt-get update -qq && apt-get download -qq "$package"; }; })
        dpkg-deb --extract "$dir/$package"_*.deb "$dir"
        rm "$dir/$package"_*.deb
    done
    PATH=$PATH:/usr/sbin:$dir/usr/bin:$dir/usr/sbin
}
