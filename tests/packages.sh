#!/bin/bash
# Install the last commit in both ways that users do, and plan with each binary outside the checkout.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
# The two builds share one directory, but not the checkout's own: cargo would take the commit's
# binary there for a build of the working tree.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}/installs
case=$root/fixtures/cases/sb-compute

# plans PROGRAM: it must print the golden plan.
plans() {
    "$1" plan --blank-host --config-file agent.conf --sb sb.db --ovs cmp-1.db | diff - "$case/plan.txt"
    echo "$1 prints the plan"
}

cd "$work"
cp "$case/agent.conf" "$root"/fixtures/clouds/alpha/{sb.db,ovs/cmp-1.db} .
cargo install --locked --git "file://$root" --rev "$(git -C "$root" rev-parse HEAD)" --root cargo ovn-reconciler
plans cargo/bin/ovn-reconciler
dpkg-deb --extract "$("$root/packaging/build-deb" .)" debian
plans debian/usr/bin/ovn-reconciler
