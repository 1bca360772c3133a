//! What the kernel would delete along with a device.

use reconcilers::state::{Link, LinkKind};
use testkit::process::sh;

use crate::host::{DEVICE, Host, on_private_host};

async fn give_addresses(host: &Host) {
    for (number, device) in ["eth0", "peer0"].into_iter().enumerate() {
        host.give_address(&format!("10.0.{number}.1/24"), device).await;
        host.give_address(&format!("fd0{number}::1/64"), device).await;
    }
}

fn on_eth0(host: &Host) -> Vec<String> {
    let all = host.kernel.observed().dependents;
    all.iter().filter(|it| it.device == DEVICE).map(ToString::to_string).collect()
}

#[test]
fn each_kind_is_seen_as_it_comes_and_goes_and_by_a_later_start() {
    let both = "nexthop via 10.0.1.2 nexthop via 10.0.0.2";
    let both6 = "nexthop via fd01::2 nexthop via fd00::2";
    let cases = [
        ("route add default via 10.0.0.2 proto dhcp", "route del default", "route 0.0.0.0/0 via 10.0.0.2"),
        (
            "route add 10.9.0.0/16 dev eth0 table default",
            "route flush table 253",
            "route 10.9.0.0/16 table 253",
        ),
        ("route add 10.9.0.0/16 via inet6 fd00::2", "route del 10.9.0.0/16", "route 10.9.0.0/16 via fd00::2"),
        (
            &format!("route add 10.9.0.0/16 {both}"),
            "route replace 10.9.0.0/16 dev peer0 proto static",
            "route 10.9.0.0/16 via 10.0.0.2",
        ),
        (
            &format!("route add 10.9.0.0/16 table 1000 {both}"),
            "route replace 10.9.0.0/16 table 1000 dev peer0",
            "route 10.9.0.0/16 table 1000 via 10.0.0.2",
        ),
        (
            &format!("route add fd09::/64 table 7 proto static {both6}"),
            "route del fd09::/64 table 7 via fd00::2",
            "route fd09::/64 table 7 via fd00::2",
        ),
        ("nexthop add id 5 via 10.0.0.2 dev eth0", "nexthop del id 5", "nexthop id 5 via 10.0.0.2"),
        ("link add upper link eth0 type macvlan", "link del upper", "link upper"),
        ("link add upper type vxlan id 5 dev eth0 dstport 4789", "link del upper", "link upper"),
    ];
    on_private_host(async |host| {
        give_addresses(&host).await;
        for (add, remove, text) in cases {
            let expected = [format!("{text} dev eth0")];
            sh(&format!("ip {add}"));
            host.until(|| on_eth0(&host) == expected).await;
            assert_eq!(on_eth0(&Host::connect().await), expected);
            sh(&format!("ip {remove}"));
            host.until(|| on_eth0(&host).is_empty()).await;
            sh("ip route flush to 10.9.0.0/16 table all");
        }
    });
}

#[test]
fn routes_that_the_kernel_drops_in_silence_are_forgotten() {
    on_private_host(async |host| {
        give_addresses(&host).await;
        sh("ip route add default via 10.0.0.2; ip nexthop add id 5 dev eth0");
        host.until(|| on_eth0(&host).len() == 2).await;
        assert_eq!(Vec::from_iter(host.kernel.observed().next_hops().map(|ip| ip.to_string())), ["10.0.0.2"]);
        sh("ip link set eth0 down");
        host.until(|| on_eth0(&host).is_empty()).await;
    });
}

#[test]
fn the_routes_of_routing_daemons_are_not_seen_and_wake_nobody() {
    on_private_host(async |host| {
        give_addresses(&host).await;
        host.was_woken().await;
        sh("for protocol in 9 11 12 186 196; do ip route add 10.9.$protocol.0/24 via 10.0.0.2 proto $protocol; done
            ip nexthop add id 5 dev eth0 proto zebra");
        assert!(!host.was_woken().await);
        assert_eq!(on_eth0(&Host::connect().await), [""; 0]);
    });
}

#[test]
fn a_vlan_device_is_not_deleted_under_a_route_that_is_newer_than_the_plan() {
    on_private_host(async |host| {
        give_addresses(&host).await;
        sh("ip route add 10.9.0.0/16 nexthop via 10.0.1.2 nexthop via 10.0.0.2");
        let planned = Link::up(DEVICE, LinkKind::Vlan { parent: DEVICE, tag: 7 });
        let refusal = host.remove(planned).await.unwrap_err();
        assert!(refusal.starts_with("route 10.9.0.0/16 via 10.0.0.2 dev eth0 would go"), "{refusal}");
    });
}

#[test]
fn a_removal_that_is_planned_again_with_the_dependent_in_sight_is_made() {
    on_private_host(async |host| {
        sh("ip link add upper link eth0 type macvlan");
        let planned = Link::up(DEVICE, LinkKind::Provided);
        let refusal = host.remove(planned.clone()).await.unwrap_err();
        assert!(refusal.starts_with("link upper dev eth0 would go"), "{refusal}");
        assert_eq!(on_eth0(&host), ["link upper dev eth0"]);
        assert_eq!(host.remove(planned).await, Ok(()));
        assert_eq!(host.seen("link eth0"), [""; 0]);
    });
}
