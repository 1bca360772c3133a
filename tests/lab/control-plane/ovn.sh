# shellcheck shell=bash
# OVN's databases, northd and the chassis.

# Programs of a foreign root run through that root's loader: no chroot, no mounts.
wrap_ovn_programs() {
    local p real lib loader=
    lib=$OVN_ROOT/usr/lib/$(uname -m)-linux-gnu
    [ "$OVN_ROOT" = / ] || loader="$(echo "$lib"/ld-linux-*.so.?) --library-path $lib"
    for p in ovsdb-{server,tool,client} ovs-{vswitchd,vsctl,ofctl,appctl} \
             ovn-{northd,controller,nbctl,sbctl,appctl,trace}; do
        for real in "$OVN_ROOT"/usr/{lib/openvswitch-switch,bin,sbin}/$p ''; do
            [ -f "$real" ] && break
        done
        [ -n "$real" ] || die "$p not found under $OVN_ROOT"
        printf '#!/bin/sh\nexec %s %s "$@"\n' "$loader" "$real" >"$STATE/bin/$p"
        chmod +x "$STATE/bin/$p"
    done
}

start_ovn_central() {
    local db
    node central
    for db in nb sb; do
        ovsdb-tool create "$STATE/central/$db.db" "$OVN_ROOT/usr/share/ovn/ovn-$db.ovsschema"
        spawn "ovsdb-$db" ovsdb-server "--remote=punix:$STATE/central/$db.sock" \
            "--unixctl=$STATE/central/$db.ctl" "$STATE/central/$db.db"
        await "ovsdb-$db" "ovn-${db}ctl" init
    done
    spawn ovn-northd ovn-northd --pidfile "--ovnnb-db=$OVN_NB_DB" "--ovnsb-db=$OVN_SB_DB"
}

start_ovs() {
    node "$1"
    ovsdb-tool create "$STATE/$1/conf.db" "$OVN_ROOT/usr/share/openvswitch/vswitch.ovsschema"
    spawn "$1-ovsdb" ovsdb-server --pidfile "--remote=punix:$STATE/$1/db.sock" "$STATE/$1/conf.db"
    await "$1-ovsdb" ovs-vsctl --no-wait init
    spawn "$1-vswitchd" ovs-vswitchd --pidfile --enable-dummy=system --disable-system-route
}

# Each chassis is a real ovn-controller and ovs-vswitchd on the dummy datapath.
# One more switch joins them over Unix sockets, so Geneve and BFD really work.
start_chassis() {
    local name n=0 ip cms
    [ -n "$CHASSIS" ] || return 0
    start_ovs fabric
    ovs-vsctl -t 60 add-br underlay
    for name in $CHASSIS; do
        n=$((n + 1)); ip=198.19.255.$n; cms=()
        [[ $name != gw-* ]] || cms=(external_ids:ovn-cms-options=enable-chassis-as-gw)
        node fabric
        ovs-vsctl -t 60 add-port underlay "$name" -- \
            set Interface "$name" "options:pstream=punix:$STATE/fabric/$name.sock"
        start_ovs "$name"
        ovs-vsctl -t 60 add-br br-ex \
            -- add-br br-int -- set Bridge br-int fail_mode=secure other_config:disable-in-band=true \
            -- add-br br-phys -- set Bridge br-phys "other_config:hwaddr=02:00:00:00:ff:$(printf %02x $n)" \
            -- add-port br-phys uplink -- set Interface uplink "options:stream=unix:$STATE/fabric/$name.sock" \
            -- set Open_vSwitch . "external_ids:system-id=$name" "external_ids:hostname=$name.example.org" \
               "external_ids:ovn-remote=$OVN_SB_DB" external_ids:ovn-encap-type=geneve \
               "external_ids:ovn-encap-ip=$ip" external_ids:ovn-bridge-mappings=physnet1:br-ex "${cms[@]}"
        ovs-appctl netdev-dummy/ip4addr br-phys "$ip/24" >/dev/null
        ovs-appctl ovs/route/add "$ip/24" br-phys >/dev/null
        spawn "$name-controller" ovn-controller --pidfile "unix:$STATE/$name/db.sock"
    done
    for name in $CHASSIS; do
        await "$name-controller" ovn-sbctl get Chassis_Private "$name" chassis
    done
    node central
}
