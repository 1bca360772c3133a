#!/bin/bash
# Run one command as root in a throw-away Debian guest, whose kernel has dummy,
# VRF, 802.1Q, VXLAN, Geneve and openvswitch. The guest has no network device.
#
#   guest.sh [--share DIR]... [--share-ro DIR]... -- COMMAND [ARG]...
#
# A shared directory appears in the guest at the same absolute path. COMMAND
# starts in the current directory if that is inside a share, otherwise in /.
# Its stdout, stderr and exit status become this script's; stdin is empty.
# 124 means GUEST_TIMEOUT passed, 125 that the guest itself failed.
#
#   GUEST_CPUS     default 2
#   GUEST_MEM      MiB, default 3072
#   GUEST_TIMEOUT  seconds, default 1800
#   GUEST_ACCEL    kvm or tcg (emulation); default kvm if it boots the guest
#   GUEST_CONSOLE  file that receives a copy of the kernel console
#
# image.sh builds the image on first use. Running needs qemu-system-x86, not root.
set -euo pipefail

die() {
    echo "guest.sh: $*" >&2
    exit 125
}

shares=() readonly=()
while [ $# -gt 0 ]; do
    case $1 in
    --share | --share-ro)
        [ -d "${2-}" ] || die "$1 needs a directory"
        shares+=("$(realpath "$2")")
        if [ "$1" = --share ]; then readonly+=(off); else readonly+=(on); fi
        shift 2
        ;;
    --) shift && break ;;
    *) die "usage: guest.sh [--share DIR]... [--share-ro DIR]... -- COMMAND" ;;
    esac
done
[ $# -gt 0 ] || die "no command given"

image=$("$(dirname "$0")/image.sh") || die "cannot build the image"
job=$(mktemp -d) qemu_pid=
# shellcheck disable=SC2317,SC2329 # Called by the trap.
finish() {
    [ -z "$qemu_pid" ] || kill "$qemu_pid" 2>/dev/null || true
    [ -z "${GUEST_CONSOLE-}" ] || cp "$job/console" "$GUEST_CONSOLE" || true
    rm -rf "$job"
}
trap finish EXIT
trap 'exit 125' INT TERM

machine=(qemu-system-x86_64 -nodefaults -no-user-config -display none -nic none -no-reboot
    -machine pc -cpu Nehalem -smp "${GUEST_CPUS:-2}" -m "${GUEST_MEM:-3072}" -kernel "$image/kernel")

# /dev/kvm can exist and still not run a stock kernel, as under nested
# paravirtualisation. With no root disk, a kernel that boots says so and exits.
kvm_boots() {
    [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo || return 1
    timeout 20 "${machine[@]}" -accel kvm -append 'console=ttyS0 quiet panic=-1' \
        -serial "file:$job/probe" </dev/null 2>/dev/null && grep -q 'mount root' "$job/probe"
}
accel=${GUEST_ACCEL:-$(if kvm_boots; then echo kvm; else echo tcg; fi)}

share_args=()
{
    cat <<'INIT'
export PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
busybox sh -c 'mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs -o mode=755 run /run
mkdir /dev/pts /dev/shm
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
ip link set lo up'
echo guest >/proc/sys/kernel/hostname
INIT
    # The emulator empties its caches at each switch between processes, so let each one run on for longer.
    [ "$accel" != tcg ] || cat <<'INIT'
busybox mount -t debugfs debug /sys/kernel/debug
echo NO_WAKEUP_PREEMPTION >/sys/kernel/debug/sched/features
for file in /sys/kernel/debug/sched/{base_slice,min_granularity}_ns; do [ ! -e $file ] || echo 60000000 >$file; done
INIT
    for i in "${!shares[@]}"; do
        # Read-only shares are cached by the guest, which makes them much faster.
        if [ "${readonly[i]}" = on ]; then opts=ro,cache=loose; else opts=cache=mmap; fi
        printf 'mkdir -p %q\n' "${shares[i]}"
        printf 'mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,%s s%d %q || exit\n' \
            "$opts" "$i" "${shares[i]}"
        share_args+=(-device "virtio-9p-pci,fsdev=s$i,mount_tag=s$i" -fsdev
            "local,id=s$i,path=${shares[i]//,/,,},security_model=none,multidevs=remap,readonly=${readonly[i]}")
        case $(pwd -P)/ in "${shares[i]}"/*) printf 'cd %q\n' "$(pwd -P)" ;; esac
    done
    # Pipes stand between COMMAND and the ports because a port can be opened once only.
    cat <<'INIT'
mkfifo /run/.out /run/.err
ports=(/dev/vport*p1 /dev/vport*p2)
cat /run/.out >"${ports[0]}" & out=$!
cat /run/.err >"${ports[1]}" & err=$!
INIT
    printf '(exec'
    printf ' %q' "$@"
    echo ') </dev/null >/run/.out 2>/run/.err'
    cat <<'INIT'
echo $? >/.job/status
for p in /proc/[0-9]*; do
    case ${p#/proc/} in 1 | "$out" | "$err") ;; *) kill -9 "${p#/proc/}" 2>/dev/null ;; esac
done
wait "$out" "$err"
sync
busybox reboot -f
INIT
} >"$job/init"

mkfifo "$job/out" "$job/err"
cat "$job/out" &
out_pid=$!
cat "$job/err" >&2 &
err_pid=$!
exec 7>"$job/out" 8>"$job/err"

# Without address randomisation the emulator reuses its translations of shared libraries.
options="console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable"
options+=" no_timer_check init_on_alloc=0 norandmaps audit=0 lsm=capability nowatchdog"
options+=" psi=0 cgroup_disable=memory randomize_kstack_offset=off hardened_usercopy=off rcupdate.rcu_expedited=1"
# The emulator spends much of its time in large tables of its own, which huge pages make faster.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
timeout --foreground -k 5 "${GUEST_TIMEOUT:-1800}" "${machine[@]}" -accel "$accel" \
    -initrd "$image/initrd" -append "$options" -serial "file:$job/console" \
    -device virtio-serial-pci \
    -chardev "file,id=out,path=$job/out" -device virtserialport,chardev=out,nr=1 \
    -chardev "file,id=err,path=$job/err" -device virtserialport,chardev=err,nr=2 \
    -device virtio-rng-pci \
    -drive "file=${image//,/,,}/disk,format=raw,if=none,id=root,snapshot=on" \
    -device virtio-blk-pci,drive=root \
    -fsdev "local,id=job,path=$job,security_model=none" \
    -device virtio-9p-pci,fsdev=job,mount_tag=job \
    "${share_args[@]}" </dev/null &
qemu_pid=$!
qemu_status=0
wait "$qemu_pid" || qemu_status=$?
qemu_pid=
exec 7>&- 8>&-
wait "$out_pid" "$err_pid" || true

[ ! -s "$job/status" ] || exit "$(cat "$job/status")"
tail -n 20 "$job/console" >&2 || true
case $qemu_status in 124 | 137) echo "guest.sh: timed out" >&2 && exit 124 ;; esac
die "the guest stopped before the command finished"
