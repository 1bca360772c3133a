# shellcheck shell=bash
# Making a platform wheel from a pure one. Source this file in place of common.sh.
# shellcheck source=packaging/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# unpacked_wheel PROJECT: build the project's pure wheel, and set `tree` to the directory that holds its files.
unpacked_wheel() {
    python3 -c 'import ensurepip' 2>/dev/null || die "Python's venv module is missing; install python3-venv"
    python3 -m venv "$work/venv"
    PATH=$work/venv/bin:$PATH
    export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
    pip install 'wheel>=0.42' >&2
    pip wheel --no-deps --wheel-dir "$work/pure" "$root/$1" >&2
    wheel unpack --dest "$work/unpacked" "$work"/pure/*.whl >/dev/null
    tree=$(echo "$work"/unpacked/*)
    [ "${tree##*-}" = "$version" ] || die "$1 has version ${tree##*-}; make it $version, as in Cargo.toml"
}

# Packs `tree` with a tag that has pip refuse the wheel wherever the binary would not run.
deliver_wheel() {
    sed -i -e 's/^Root-Is-Purelib: .*/Root-Is-Purelib: false/' \
        -e "s/^Tag: .*/Tag: py3-none-manylinux_${glibc/./_}_$machine/" "$tree"/*.dist-info/WHEEL
    install -D -m 644 -t "$(echo "$tree"/*.dist-info)/licenses" LICENSE
    wheel pack --dest-dir "$work" "$tree" >/dev/null
    deliver "$work"/*.whl
}
