//! What is observed follows what others do to the kernel.

use std::process::Command;

use reconcilers::state::{Sysctl, SysctlKey};
use testkit::process::sh;

use crate::host::{DEVICE, Host, on_private_host, parse};

#[test]
fn notifications_and_dumps_show_the_same_objects() {
    on_private_host(async |host| {
        sh("ip link add br0 address 02:00:00:00:00:01 type bridge
            ip link set peer0 address 02:00:00:00:00:02 master br0
            ip address add 10.0.0.1/24 dev eth0
            ip address add 10.0.1.1 peer 10.0.1.2 dev eth0
            ip address add 2001:db8::1/64 dev eth0
            ip route add 10.1.0.0/16 via 10.0.0.2 table 1000 metric 5 proto static
            ip route add 10.2.0.0/16 table 7 nexthop via 10.0.0.2 nexthop via 10.0.0.3
            ip -6 route add unreachable default table 7
            ip neighbour add 10.0.0.2 lladdr 02:00:00:00:00:03 dev eth0
            ip neighbour add 10.0.0.3 lladdr 02:00:00:00:00:04 dev eth0 nud stale
            ip neighbour add proxy 2001:db8:: dev eth0");
        host.until_seen("ndp", &["ndp proxy 2001:db8:: dev eth0"]).await;
        assert_eq!(
            host.seen("link peer0"),
            ["link peer0 (veth device) master br0 address 02:00:00:00:00:02 up"]
        );
        assert_eq!(host.seen("neighbour"), ["neighbour 10.0.0.2 lladdr 02:00:00:00:00:03 dev eth0"]);
        assert_eq!(host.seen("address 10"), ["address 10.0.0.1/24 dev eth0", "address 10.0.1.1/32 dev eth0"]);
        let routes = [
            "route (special) 10.2.0.0/16 table 7",
            "route unreachable ::/0 table 7",
            "route 10.1.0.0/16 via 10.0.0.2 dev eth0 table 1000 metric 5 proto 4",
        ];
        assert_eq!(host.seen("route"), routes);
        host.assert_agrees_with_a_fresh_dump().await;

        sh("ip link set peer0 nomaster; ip neighbour change 10.0.0.2 dev eth0 nud stale");
        host.until_seen("neighbour", &[]).await;
        assert_eq!(host.seen("link peer0"), ["link peer0 (veth device) address 02:00:00:00:00:02 up"]);
    });
}

#[test]
fn a_rule_with_anything_but_a_destination_and_a_table_is_special() {
    on_private_host(async |host| {
        let extras =
            ["not", "from 10.9.0.0/16", "fwmark 1", "iif eth0", "tos 0x10", "suppress_prefixlength 0"];
        for extra in extras {
            sh(&format!("ip rule add pref 9 to 10.0.0.1 {extra} lookup 7"));
        }
        sh("ip rule add pref 9 to 10.0.0.1 lookup 7 prohibit; ip rule add pref 8 to 10.0.0.1/24 lookup 300");
        host.until_seen("rule 8", &["rule 8 to 10.0.0.1/24 lookup 300"]).await;
        assert_eq!(host.seen("rule 9"), ["rule 9 to 10.0.0.1/32 (and other selectors) lookup 7"; 7]);
    });
}

#[test]
fn routes_that_the_kernel_drops_silently_are_noticed() {
    on_private_host(async |host| {
        let events = [
            "ip link set eth0 down; ip link set eth0 up",
            "ip address add 10.0.0.1/32 dev eth0; ip address del 10.0.0.1/32 dev eth0",
            "ip link del eth0",
        ];
        for event in events {
            sh("ip route add default dev eth0 table 7");
            host.until_seen("route", &["route 0.0.0.0/0 dev eth0 table 7"]).await;
            sh(event);
            host.until_seen("route", &[]).await;
        }
        host.assert_agrees_with_a_fresh_dump().await;
    });
}

#[test]
fn a_renamed_device_takes_its_objects_along() {
    on_private_host(async |host| {
        sh("ip link set eth0 down; ip address add 10.0.0.1/32 dev eth0; ip link set eth0 name uplink");
        host.until_seen("address 10", &["address 10.0.0.1/32 dev uplink"]).await;
        host.assert_agrees_with_a_fresh_dump().await;
    });
}

#[test]
fn routes_that_share_a_key_are_followed() {
    on_private_host(async |host| {
        host.give_address("2001:db8::1/64", "eth0").await;
        host.was_woken().await;
        for step in [
            "ip route add 10.0.0.1 dev eth0 table 7",
            "ip route prepend 10.0.0.1 dev peer0 table 7",
            "ip route replace 10.0.0.1 dev lo table 7",
            "ip route del 10.0.0.1 dev eth0 table 7",
            "ip route add 2001:db8:1::/64 via 2001:db8::2 table 7",
            "ip route append 2001:db8:1::/64 via 2001:db8::3 table 7",
            "ip route del 2001:db8:1::/64 via 2001:db8::2 table 7",
        ] {
            sh(step);
            assert!(host.was_woken().await, "{step}");
            host.assert_agrees_with_a_fresh_dump().await;
        }
    });
}

#[test]
fn bgp_routes_and_learnt_neighbours_wake_nobody() {
    on_private_host(async |host| {
        sh("ip route add 10.0.0.1 dev eth0 table 7 proto 186 metric 20");
        assert!(host.was_woken().await);
        sh("ip route add 10.0.0.2 dev eth0 table 7 proto 186 metric 20
            ip route del 10.0.0.1 table 7
            ip route add 10.0.0.3 dev eth0 proto 186
            ip route add 10.0.0.3 dev eth0 table default proto 186
            ip neighbour add 10.0.0.3 lladdr 02:00:00:00:00:04 dev eth0 nud stale
            ip link set eth0 mtu 1400");
        assert!(!host.was_woken().await);
        for host in [&host, &Host::connect().await] {
            assert!(matches!(&host.seen("route")[..], [one] if one.contains("table 7")));
        }
        sh("ip route flush table 7");
        host.kernel.audit().await;
        assert!(host.was_woken().await && host.seen("route").is_empty());
        host.kernel.audit().await;
        assert!(!host.was_woken().await);
    });
}

#[test]
fn a_burst_that_overruns_the_socket_is_caught_up_with() {
    on_private_host(async |host| {
        // Nothing reads the socket while the shell runs.
        let script =
            "for i in $(seq 0 59999); do echo route add 10.0.$((i / 256)).$((i % 256)) dev eth0 table 7
            done | ip -batch -; ip route flush table 7; ip address add 10.1.0.1/32 dev eth0";
        sh(script);
        let sockets = std::fs::read_to_string("/proc/net/netlink").unwrap();
        let drops = |line: &str| line.split_whitespace().nth(8).map(parse::<u64>);
        assert!(sockets.lines().skip(1).any(|line| drops(line) > Some(0)), "no overrun: {sockets}");
        host.until_seen("address 10", &["address 10.1.0.1/32 dev eth0"]).await;
        host.assert_agrees_with_a_fresh_dump().await;
    });
}

#[test]
fn audits_during_churn_never_count_a_rule_twice() {
    on_private_host(async |host| {
        let script = "for i in $(seq 0 1999); do ip=10.0.$((i / 256)).$((i % 256))
            echo rule add pref 9 to $ip lookup 7; echo address add $ip/32 dev eth0; done | ip -batch -";
        let mut churn = Command::new("sh").args(["-ec", script]).spawn().unwrap();
        while churn.try_wait().unwrap().is_none() {
            host.kernel.audit().await;
            assert!(host.kernel.observed().objects.slots().all(|(_, slot)| slot.len() == 1));
        }
        host.was_woken().await;
        assert_eq!((host.seen("rule 9").len(), host.seen("address 10").len()), (2000, 2000));
    });
}

#[test]
fn sysctls_are_followed_as_they_change_and_as_devices_come_and_go() {
    on_private_host(async |host| {
        let sysctl_keys =
            [SysctlKey::ProxyArp(DEVICE), SysctlKey::ProxyNdp(DEVICE), SysctlKey::ProxyArp(parse("br0.1"))];
        let values =
            || host.kernel.sysctls(sysctl_keys.into_iter()).iter().map(|s| s.value).collect::<Vec<_>>();
        assert_eq!(values(), [0, 0]);
        host.add(Sysctl { key: sysctl_keys[0], value: 1 }).await.unwrap();
        assert_eq!(values(), [1, 0]);
        for (step, expected) in [
            ("echo 1 >/proc/sys/net/ipv6/conf/eth0/proxy_ndp", &[1, 1][..]),
            ("echo 0 >/proc/sys/net/ipv4/conf/eth0/proxy_arp", &[0, 1]),
            ("ip link add br0.1 type bridge", &[0, 1, 0]),
            ("ip link del eth0", &[0]),
        ] {
            host.was_woken().await;
            sh(step);
            assert!(host.was_woken().await, "{step}");
            assert_eq!(values(), expected);
        }
    });
}
