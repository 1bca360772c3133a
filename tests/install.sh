# shellcheck shell=bash
# Installing what a script needs. Source this file.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ovn-reconciler
export PATH=$PATH:/usr/sbin:/sbin

# need PACKAGE...: install Debian packages without starting their services.
need() {
    local sudo=() installed packages
    mapfile -t packages < <(printf '%s\n' "$@" | sort -u)
    set -- "${packages[@]}"
    installed=$(dpkg-query -W -f '${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed') || true
    [ "$installed" -ne $# ] || return 0
    [ "$EUID" -eq 0 ] || sudo=(sudo)
    echo "installing $*"
    "${sudo[@]}" bash -es "$@" <<'ROOT'
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy && chmod +x $policy
fi
apt-get -qq update || echo "some package lists could not be fetched" >&2
DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" </dev/null >/dev/null
ROOT
}

# venv NAME PIP_ARG...: put a cached virtual environment first on PATH.
venv() {
    local directory=$CACHE/$1
    python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
    [ -x "$directory/bin/pip" ] || python3 -m venv "$directory"
    "$directory/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
    PATH=$directory/bin:$PATH
}

# conda NAME PACKAGE...: install from conda-forge into the cache, and print the directory.
conda() {
    [ -e "$CACHE/$1/conda-meta/history" ] ||
        micromamba create -qy --prefix "$CACHE/$1" --override-channels -c conda-forge "${@:2}" >&2 || return
    echo "$CACHE/$1"
}
