#!/bin/bash
# A real Keystone, Neutron (ML2/OVN) and Octavia control plane in one network namespace.
# Needs root and Debian 12 or later.
set -euo pipefail

usage() {
    cat >&2 <<'END'
usage: control-plane.sh COMMAND WORKDIR [ARGS]
  install  WORKDIR           fill the cache: packages, OVN, Python, migrated databases
  up       WORKDIR           install, wipe earlier state, start everything
  down     WORKDIR           stop everything, delete the namespace
  provider WORKDIR NAME      swap Octavia's "ovn" provider and restart Octavia
  octavia  WORKDIR RELEASE   install Octavia 15 to 19, and print its environment
  token    WORKDIR           print an admin token
  status   WORKDIR           processes and their memory
  exec     WORKDIR CMD...    run CMD in the namespace, with the OVN and OpenStack
                             programs on PATH and the OS_* login variables set
  on       WORKDIR CHASSIS CMD...      same, against that chassis's OVS
  plug     WORKDIR CHASSIS PORT_ID MAC attach a VM interface
  unplug   WORKDIR CHASSIS PORT_ID
  stop|start WORKDIR PROCESS           one process, named as in "status"
The APIs listen on 127.0.0.1 in the namespace. The users are "admin" and "tenant",
with one password. Configuration, logs and sockets are under WORKDIR/state.
environment, read by "up":
  PROVIDER         ours (default): no provider agent, so start the daemon yourself
                   wheel: WHEEL, added with pip; the driver agent runs the daemon
                   replaced, or a /DIRECTORY of Python packages
  WHEEL            our plug-in's wheel; "ours" defaults to its source
  OCTAVIA          Octavia's release, 15 to 19 (default)
  OVN_ROOT         root directory holding OVN and OVS ("/" for the host's);
                   default: a Debian 13 root in the cache
  CHASSIS          default "cmp-1 gw-1"; gw-* are gateways
  DISTRIBUTED_FIP  true (default) or false
  SEGMENT_SWITCHES false (default) or true: Neutron's logical_switch_per_vlan_segment
END
    exit 2
}

[ $# -ge 2 ] || usage
COMMAND=$1
WORK=$(realpath -m "$2")
shift 2
PARTS=$(dirname "$(realpath "$0")")/control-plane
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ovn-reconciler/control-plane
VENV=$CACHE/venv
SEED=$CACHE/seed
OVN_ROOT=${OVN_ROOT:-$CACHE/ovn-root}
CHASSIS=${CHASSIS-cmp-1 gw-1}
STATE=$WORK/state
NS=cp-$(printf %s "$WORK" | cksum | cut -d' ' -f1)
KEYSTONE_URL=http://127.0.0.1:5000
NEUTRON_URL=http://127.0.0.1:9696
OCTAVIA_URL=http://127.0.0.1:9876
SQL=(--no-defaults "--datadir=$STATE/sql" --user=root --innodb-log-file-size=16M
     --innodb-buffer-pool-size=64M --innodb-flush-log-at-trx-commit=0 --debug-no-sync --optimizer-search-depth=1)
# Without its bytecode, each OpenStack program spends most of its start on compiling.
unset PYTHONDONTWRITEBYTECODE
export PATH=$STATE/bin:$PATH:/usr/sbin:/sbin
export OVN_NB_DB=unix:$STATE/central/nb.sock OVN_SB_DB=unix:$STATE/central/sb.sock

# shellcheck source-path=SCRIPTDIR/control-plane
{
    . "$PARTS/processes.sh"
    . "$PARTS/ovn.sh"
    . "$PARTS/config.sh"
    . "$PARTS/install.sh"
    . "$PARTS/releases.sh"
    . "$PARTS/octavia.sh"
}
OCTAVIA=${OCTAVIA:-$NEWEST_OCTAVIA}

sql() { mariadb --no-defaults -S "$STATE/sql.sock" -e "$1"; }

start_sql() {
    spawn mariadb mariadbd "${SQL[@]}" --skip-networking --skip-grant-tables \
        "--socket=$STATE/sql.sock" "--tmpdir=$STATE/tmp"
    await mariadb sql 'select 1'
}

login() {
    # shellcheck source=/dev/null
    . "$STATE/openrc"
}

token() (
    login
    jq -n '{auth: {identity: {methods: ["password"], password: {user:
                {name: "admin", domain: {id: "default"}, password: env.OS_PASSWORD}}},
            scope: {project: {name: "admin", domain: {id: "default"}}}}}' |
        inside curl -fsSm 60 --json @- -o /dev/null -w '%header{x-subject-token}\n' "$OS_AUTH_URL/auth/tokens"
)

api() { inside curl -fsSm 60 -H "X-Auth-Token: $TOKEN" "$@"; }

# serve PROCESS APPLICATION URL [WRAPPER...]
serve() {
    spawn "$1" "${@:4}" "$VENV/bin/gunicorn" --workers 1 --threads 12 --timeout 300 --no-control-socket \
        --pythonpath "$STATE/etc" --bind "${3#http://}" "$2_app:application"
}

start_neutron() {
    local env=(env "OS_NEUTRON_CONFIG_DIR=$STATE/etc" OS_NEUTRON_CONFIG_FILES=neutron.conf ASGI_WORKERS=1)
    serve neutron-api neutron "$NEUTRON_URL" "${env[@]}"
    spawn neutron-maintenance "${env[@]}" "$VENV/bin/neutron-ovn-maintenance-worker" \
        --config-file "$STATE/etc/neutron.conf"
}

# An empty state directory and namespace. Until the trap is reset, an exit removes the latter.
prepare() {
    down
    [ ! -e "$STATE" ] || [ -d "$STATE/cmd" ] || die "$STATE was not made by this script"
    rm -rf "$STATE"
    mkdir -p "$WORK"
    mkdir -m 700 "$STATE"
    mkdir "$STATE"/{bin,cmd,etc,log,pid,tmp,octavia}
    trap down EXIT
    ip netns add "$NS"
    ip -n "$NS" link set lo up
    write_config
}

up() {
    local release
    install_all
    release=$(octavia_environment "$OCTAVIA")
    SECONDS=0
    PASSWORD=$(<"$SEED/password")
    prepare
    cp -a "$SEED"/{sql,keys} "$STATE/"
    ln -s "$release" "$STATE/octavia-release"
    wrap_ovn_programs
    install_provider "${PROVIDER:-ours}"
    start_sql
    start_ovn_central
    start_neutron
    serve keystone keystone "$KEYSTONE_URL"
    migrate_old_octavia
    start_octavia
    start_chassis
    say "$(ovn-northd --version | sed -n 1p) is up"
    await keystone token
    TOKEN=$(token)
    await_octavia
    await neutron-api api "$NEUTRON_URL/v2.0/networks"
    say "Keystone, Neutron and Octavia are up"
    trap - EXIT
}

case $COMMAND in
    install) install_all ;;
    up)      up ;;
    provider) [ $# = 1 ] || usage; swap_provider "$1" ;;
    octavia) [ $# = 1 ] || usage; install_all >&2; octavia_environment "$1" ;;
    down)    down ;;
    token)   token ;;
    status)  status ;;
    stop)    [ $# = 1 ] || usage; stop "$1" ;;
    start)   [ $# = 1 ] || usage; start "$1" ;;
    exec)    [ $# -ge 1 ] || usage; node central; login
             inside "PATH=$VENV/bin:$PATH" "CONTROL_PLANE=$WORK" "$@" ;;
    on)      [ $# -ge 2 ] || usage; node "$1"; shift; inside "$@" ;;
    plug)    [ $# = 3 ] || usage; node "$1"; tap=tap${2:0:11}
             ovs-vsctl -t 60 add-port br-int "$tap" -- set Interface "$tap" \
                 "external_ids:iface-id=$2" "external_ids:attached-mac=\"$3\"" \
                 external_ids:iface-status=active "options:pstream=punix:$STATE/$1/$tap.sock" ;;
    unplug)  [ $# = 2 ] || usage; node "$1"; ovs-vsctl -t 60 del-port br-int "tap${2:0:11}" ;;
    *)       usage ;;
esac
