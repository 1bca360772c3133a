#!/bin/bash
# Build the guest's disk image unless it is cached, and print its directory.
#
#   GUEST_SUITE    Debian release (default trixie)
#   GUEST_CACHE    where images are kept (default ~/.cache/ovn-reconciler/guest)
#
# The image holds OVN, Open vSwitch, FRR, Podman, pytest, and ovn-bgp-agent in /opt/peer.
# Building uses sudo unless run as root, and needs the packages mmdebstrap,
# debian-archive-keyring, e2fsprogs, cpio, xz-utils and zstd.
set -euo pipefail

SUITE=${GUEST_SUITE:-trixie}
PEER=$(dirname "$0")/peer-requirements.txt
PACKAGES=ovn-central,ovn-host,openvswitch-switch,frr,iproute2,iputils-ping,kmod
PACKAGES+=,procps,sudo,python3,python3-venv,python3-pytest,linux-image-amd64,tiny-initramfs
PACKAGES+=,busybox-static,tcpdump,jq,hostname,mount,util-linux,netbase,ethtool,strace
PACKAGES+=,openssl,systemd,dbus,libcap2-bin,adduser,ca-certificates,crun,podman
BOOT_MODULES="virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p virtio_console virtio_rng"

# Print the dpkg options that leave out what the guest has no use for. The last match decides.
path_filters() {
    local kernel
    printf -- '--dpkgopt=path-exclude=%s/*\n' /usr/share/{doc,locale,man}
    # Indexing the kernel's modules is slow, so most drivers and file systems stay out.
    for kernel in {,/usr}/lib/modules/\*/kernel; do
        printf -- '--dpkgopt=path-exclude=%s/*\n' "$kernel"/{sound,drivers,fs}
        printf -- '--dpkgopt=path-include=%s*\n' "$kernel"/drivers/{virtio/,{block,char,char/hw_random}/virtio} \
            "$kernel"/drivers/net/{dummy,geneve,macvlan,nlmon,tun,veth,vrf,vxlan} \
            "$kernel"/fs/{9p,autofs,ext4,fscache,jbd2,mbcache,netfs,overlayfs}
    done
}

bootstrap() {
    local mirror filters
    # The mirror is the one apt already uses for this host's own release.
    # shellcheck disable=SC2016,SC1091
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' \
        "Codename: $(. /etc/os-release && echo "${VERSION_CODENAME-}")" | sed -n 1p)
    mapfile -t filters < <(path_filters)
    unshare --mount mmdebstrap --quiet --variant=apt --include="$PACKAGES" \
        --dpkgopt=force-unsafe-io "${filters[@]}" "$SUITE" "$root" ${mirror:+"$mirror"}
}

# pip runs inside the image, with this host's view of the package index.
install_peer() {
    local name
    cp "$PEER" "$root/tmp/peer.txt"
    cp /etc/hosts /etc/resolv.conf "$root/etc/"
    cp "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" "$root/tmp/ca.crt"
    [ ! -e /etc/pip.conf ] || cp /etc/pip.conf "$root/tmp/pip.conf"
    local settings=(PATH=/usr/sbin:/usr/bin PIP_CERT=/tmp/ca.crt PIP_CONFIG_FILE=/tmp/pip.conf)
    for name in PIP_INDEX_URL {http,https,no}_proxy; do
        [ -z "${!name-}" ] || settings+=("$name=${!name}")
    done
    env -i "${settings[@]}" chroot "$root" sh -ec '
        python3 -m venv /opt/peer
        /opt/peer/bin/pip install --quiet --no-cache-dir --disable-pip-version-check --no-compile -r /tmp/peer.txt
        # This compiles the modules that it loads, which are few of those that are installed.
        /opt/peer/bin/python -W ignore -c "import oslo_privsep.daemon, ovn_bgp_agent.cmd.agent
from ovn_bgp_agent.drivers.openstack import ovn_bgp_driver, ovn_evpn_driver"
        rm -rf /tmp/*'
    # The peer starts its helper with sudo, which resets PATH.
    ln -s /opt/peer/bin/privsep-helper "$root/usr/local/bin/"
}

# QEMU can boot the ELF file inside a bzImage, which spares the guest unpacking it.
# The offsets are those of setup_sects, payload_offset and payload_length in the x86 boot protocol.
unpack_kernel() {
    local packed=("$root"/boot/vmlinuz-*) sectors offset length
    sectors=$(od -An -tu1 -j497 -N1 "${packed[0]}")
    read -r offset length < <(od -An -tu4 -j584 -N8 "${packed[0]}")
    # The payload's last four bytes give its unpacked size. zstd also reads xz.
    dd if="${packed[0]}" iflag=skip_bytes,count_bytes bs=1M status=none \
        skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4)) | zstd -dc >"$image/kernel"
}

# The initramfs only loads the disk and share drivers, in dependency order.
make_initrd() {
    local rd=$image/rd version module file
    version=$(ls "$root/usr/lib/modules")
    mkdir -p "$rd"/{bin,mod,dev,new}
    cp "$root/usr/bin/busybox" "$rd/bin/"
    for module in $BOOT_MODULES; do
        chroot "$root" modprobe -S "$version" --show-depends "$module"
    done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r file; do
        module=$(basename "$file" .xz)
        xz -dcf "$root/usr${file#/usr}" >"$rd/mod/$module"
        echo "$module" >>"$rd/mod/order"
    done
    cat >"$rd/init" <<'INIT'
#!/bin/busybox sh
b=/bin/busybox
$b mount -t devtmpfs dev /dev
while read -r m; do $b insmod "/mod/$m"; done </mod/order
$b mount -t ext4 -o noatime /dev/vda /new
$b mount --move /dev /new/dev
$b mkdir /new/.job
$b mount -t 9p -o trans=virtio,version=9p2000.L job /new/.job
exec $b switch_root /new /bin/bash /.job/init
INIT
    chmod +x "$rd/init"
    (cd "$rd" && find . | cpio --quiet -o -H newc) >"$image/initrd"
    rm -r "$rd"
}

build() {
    local root=$image/root
    echo "building the guest image $image"
    rm -rf --one-file-system "$image"
    mkdir -p "$image"
    bootstrap
    install_peer
    echo guest >"$root/etc/hostname"
    printf '127.0.0.1 localhost guest\n::1 localhost\n' >"$root/etc/hosts"
    : >"$root/etc/resolv.conf"
    unpack_kernel
    make_initrd
    mke2fs -q -t ext4 -O ^has_journal -d "$root" "$image/disk" 4G
    rm -rf --one-file-system "$root"
    chmod -R a+rX "$image"
    touch "$image/ready"
}

cache=$(realpath -m "${GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ovn-reconciler/guest}")
recipe=$(echo "$PACKAGES $BOOT_MODULES" && cat "$PEER" && declare -f path_filters bootstrap install_peer unpack_kernel make_initrd build)
image=$cache/$SUITE-$(sha256sum <<<"$recipe" | cut -c1-12)
if [ ! -e "$image/ready" ]; then
    mkdir -p "$cache"
    [ "$EUID" -eq 0 ] || exec sudo env GUEST_SUITE="$SUITE" GUEST_CACHE="$cache" "$0"
    exec 9>"$cache/lock"
    flock 9
    [ -e "$image/ready" ] || build >&2
fi
echo "$image"
