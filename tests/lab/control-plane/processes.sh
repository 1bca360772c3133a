# shellcheck shell=bash
# Named processes in the control plane's namespace: start, stop, wait for, list.

die() { echo "control-plane: $*" >&2; exit 1; }
say() { echo "[${SECONDS}s] $*" >&2; }
inside() { ip netns exec "$NS" env no_proxy='*' NO_PROXY='*' "$@"; }

# Point every OVS and OVN program at one node's private directory.
node() {
    local d=$STATE/$1 v
    mkdir -p "$d"
    for v in {OVS,OVN}_{RUNDIR,LOGDIR,DBDIR,SYSCONFDIR}; do export "$v=$d"; done
}

# spawn NAME CMD...: record the command, so that "start" can repeat it, and run it.
spawn() {
    local name=$1; shift
    {
        export -p | grep -E '^declare -x (OV[SN]_[A-Z]*DIR)=' || true
        printf 'export TMPDIR=%q no_proxy="*" NO_PROXY="*" PYTHONPATH=%q\n' "$STATE/tmp" "$STATE/provider"
        printf 'exec'; printf ' %q' "$@"; echo
    } >"$STATE/cmd/$name"
    start "$name"
}

start() {
    [ -f "$STATE/cmd/$1" ] || die "no process named $1"
    ! alive "$1" || die "$1 is running"
    setsid ip netns exec "$NS" bash "$STATE/cmd/$1" </dev/null >>"$STATE/log/$1.log" 2>&1 &
    echo "$! $(started_at $!)" >"$STATE/pid/$1"
}

started_at() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }

# The start time is compared too: a recycled process id is never signalled.
alive() {
    local pid at
    [ -f "$STATE/pid/$1" ] && read -r pid at <"$STATE/pid/$1" &&
        [ -n "$at" ] && [ "$(started_at "$pid")" = "$at" ]
}

stop() {
    local pid at
    if alive "$1"; then
        read -r pid at <"$STATE/pid/$1"
        kill -TERM -- "-$pid" 2>/dev/null || true
        for _ in $(seq 30); do alive "$1" || break; sleep 0.1; done
        kill -KILL -- "-$pid" 2>/dev/null || true
    fi
    rm -f "$STATE/pid/$1"
}

# await PROCESS CMD...: poll until CMD succeeds; fail if PROCESS dies first.
await() {
    local name=$1 end=$((SECONDS + 300)); shift
    until "$@" >/dev/null 2>&1; do
        if ! alive "$name" || [ $SECONDS -ge $end ]; then
            tail -n 25 "$STATE/log/$name.log" >&2
            die "$name is not ready ($*)"
        fi
        sleep 0.3
    done
}

down() {
    local f
    for f in "$STATE"/pid/*; do [ ! -f "$f" ] || stop "${f##*/}" & done
    wait
    [ ! -e "/run/netns/$NS" ] || ip netns delete "$NS"
}

status() {
    local f pid at p
    printf '%-24s %6s %8s %8s\n' process count RSS_MiB PSS_MiB
    for f in "$STATE"/pid/*; do
        alive "${f##*/}" || { echo "${f##*/} is not running"; continue; }
        read -r pid at <"$f"
        for p in $(pgrep -s "$pid"); do cat "/proc/$p/smaps_rollup" 2>/dev/null || true; done |
            awk -v n="${f##*/}" '/^Rss:/ {c++; r += $2} /^Pss:/ {p += $2}
                END {printf "%-24s %6d %8.0f %8.0f\n", n, c, r / 1024, p / 1024}'
    done
}
