# shellcheck shell=bash
# shellcheck disable=SC2034 # The build commands read these variables.
# What the build commands share. Source this file with the command's arguments: [--arch amd64|arm64] [DIRECTORY].
#
#   --arch           the processor to build for; by default, this machine's
#   DIRECTORY        where the result goes; by default, target/packages
#   OVN_RECONCILER   a binary to package, in place of a fresh release build
set -euo pipefail
shopt -s inherit_errexit
umask 022

die() {
    echo "error: $*" >&2
    exit 2
}

# needs PROGRAM=PACKAGE...: fail before any work is done if a tool is missing.
needs() {
    local tool
    for tool; do
        command -v "${tool%=*}" >/dev/null || die "${tool%=*} is missing; install ${tool#*=}"
    done
}

arch=$(uname -m)
case ${1-} in
--arch) arch=${2-} && shift $(($# < 2 ? 1 : 2)) ;;
--arch=*) arch=${1#*=} && shift ;;
esac
[[ $# -le 1 && ${1-} != -* ]] || die "usage: $0 [--arch amd64|arm64] [DIRECTORY]"
# Debian and container images go by `arch`. Rust, RPM and wheels go by `machine`.
case $arch in
amd64 | x86_64) arch=amd64 machine=x86_64 elf_machine=X86-64 ;;
arm64 | aarch64) arch=arm64 machine=aarch64 elf_machine=AArch64 ;;
*) die "cannot build for \"$arch\"; give --arch amd64 or --arch arm64" ;;
esac
triple=$machine-unknown-linux-gnu

needs 'cargo=Rust' jq=jq readelf=binutils
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
output=$(realpath -m "${1:-$target/packages}")
given_binary=${OVN_RECONCILER:+$(realpath "$OVN_RECONCILER")}
cd "$root"
version=$(cargo pkgid --locked --package ovn-reconciler)
version=${version##*[#@]}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$output"

is_native() { [ "$machine" = "$(uname -m)" ]; }

release_build() {
    cargo build --locked --release --package ovn-reconciler --target-dir "$target" "$@" >&2
}

# Sets `binary`, and `glibc` to the oldest version that runs it.
build_binary() {
    local linker=CARGO_TARGET_${machine^^}_UNKNOWN_LINUX_GNU_LINKER
    if [ -n "$given_binary" ]; then
        binary=$given_binary
    elif is_native; then
        release_build
        binary=$target/release/ovn-reconciler
    else
        export "$linker=${!linker:-$machine-linux-gnu-gcc}"
        needs "${!linker}=gcc-${machine/_/-}-linux-gnu and libc6-dev-$arch-cross"
        [ -d "$(rustc --print target-libdir --target "$triple")" ] ||
            die "Rust has no standard library for $arch; run \"rustup target add $triple\""
        release_build --target "$triple"
        binary=$target/$triple/release/ovn-reconciler
    fi
    [[ $(LC_ALL=C readelf --file-header "$binary") == *$elf_machine* ]] ||
        die "$binary is not a program for $arch; give the right --arch"
    glibc=$(readelf --version-info "$binary" | grep -oP 'GLIBC_\K[0-9]+\.[0-9]+' | sort -V | tail -n 1)
}

# install_files ROOT: lay out what the Debian package and the RPM both have.
install_files() {
    local share=$1/usr/share program=$binary
    # Only a program that runs here can print its manual.
    if ! is_native; then
        release_build
        program=$target/release/ovn-reconciler
    fi
    install -D "$binary" "$1/usr/bin/ovn-reconciler"
    mkdir -p "$share"/{man/man1,bash-completion/completions,fish/vendor_completions.d,zsh/site-functions}
    "$program" manual "$share/man/man1"
    "$program" completions bash >"$share/bash-completion/completions/ovn-reconciler"
    "$program" completions fish >"$share/fish/vendor_completions.d/ovn-reconciler.fish"
    "$program" completions zsh >"$share/zsh/site-functions/_ovn-reconciler"
    install -D -m 644 -t "$share/ovn-reconciler" packaging/ovn-reconciler.toml packaging/prometheus/{alerts.yml,dashboard.json}
    install -D -m 644 -t "$share/doc/ovn-reconciler" docs/*.md docs/*.svg
    install -D -m 644 -t "$1/usr/lib/systemd/system" packaging/systemd/*.service
    install -D -m 644 -t "$1/etc/default" packaging/default/*
}

# deliver FILE [COMPONENTS]: move it to the output directory, write its checksum and its CycloneDX bill of materials
# beside it, and print its path. COMPONENTS is a file with a JSON object for each further thing that it contains.
deliver() {
    local name=${1##*/} sum
    sum=$(sha256sum <"$1")
    cargo tree --locked --package ovn-reconciler --target "$triple" --edges normal,no-proc-macro \
        --prefix none --format '{p}|{l}|' >"$work/crates"
    jq --slurp --rawfile crates "$work/crates" --rawfile lock Cargo.lock \
        --arg name "$name" --arg version "$version" --arg sum "${sum%% *}" \
        --from-file packaging/bill-of-materials.jq "${2:-/dev/null}" >"$output/$name.cdx.json"
    install -m 644 "$1" "$output/$name"
    (cd "$output" && sha256sum "$name" "$name.cdx.json" >"$name.sha256")
    echo "$output/$name"
}
