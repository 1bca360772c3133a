//! Changes hit their object and nothing else, and are observed by the time that `apply` returns.

use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;

use ovn_reconciler::kernel::check_privileges;
use reconcilers::net::Family;
use reconcilers::plan::{Change, Object};
use reconcilers::state::{Address, HostObject, Link, LinkKind, NdpProxy, Neighbour, Route, Rule};
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{Socket, SocketAddr};
use testkit::process::sh;

use crate::host::{DEVICE, Host, on_private_host, parse};

const RTM_DELADDR: u8 = 21;

fn exposure(ip: IpAddr) -> [HostObject; 4] {
    [
        Route::new(300, ip.into(), DEVICE, None).into(),
        Rule::new(ip.into(), 300).into(),
        Neighbour { device: DEVICE, ip, mac: parse("02:00:00:00:00:01") }.into(),
        Address { device: DEVICE, address: ip.into() }.into(),
    ]
}

async fn apply_all(host: &Host, objects: &[HostObject], change: fn(HostObject) -> Change<HostObject>) {
    let changes: Vec<_> = objects.iter().cloned().map(change).collect();
    assert_eq!(host.kernel.apply(&Vec::from_iter(&changes)).await, vec![Ok(()); objects.len()]);
    let observed = host.kernel.observed().objects;
    for change in changes {
        let expected = (!change.is_removal()).then(|| change.object().clone());
        assert_eq!(observed.get(&change.object().key()), expected.as_slice());
    }
}

#[test]
fn objects_are_those_that_iproute2_makes_and_repeating_a_change_succeeds() {
    on_private_host(async |host| {
        let state = || {
            sh("ip -o address show eth0; ip neighbour show nud permanent; ip neighbour show proxy
                for f in -4 -6; do ip -d $f rule; 
                ip -d $f route show table all proto boot; done")
            .replace("tentative ", "")
        };
        let empty = state();
        let mut objects = [exposure(parse("10.0.0.1")), exposure(parse("2001:db8::1"))].concat();
        objects.push(NdpProxy { device: DEVICE, ip: parse("2001:db8::") }.into());
        objects.push(Route::new(300, parse("0.0.0.0/0"), DEVICE, None).into());
        objects.push(Route::new(300, parse("::/0"), DEVICE, None).into());
        apply_all(&host, &objects, Change::Add).await;
        apply_all(&host, &objects, Change::Add).await;
        let ours = state();
        host.assert_agrees_with_a_fresh_dump().await;
        apply_all(&host, &objects, Change::Remove).await;
        apply_all(&host, &objects, Change::Remove).await;
        assert_eq!(state(), empty);

        sh("for each in '-4 10.0.0.1' '-6 2001:db8::1'; do set -- $each
                ip route add $2 dev eth0 table 300; ip $1 route add default dev eth0 table 300
                ip $1 rule add pref 32000 to $2 lookup 300; ip address add $2 dev eth0
                ip neighbour add $2 lladdr 02:00:00:00:00:01 dev eth0
            done; ip neighbour add proxy 2001:db8:: dev eth0");
        assert_eq!(state(), ours);
    });
}

#[test]
fn ten_thousand_objects_go_in_and_out_in_one_call() {
    on_private_host(async |host| {
        let objects: Vec<_> =
            (1..=2500).flat_map(|n| exposure(Ipv4Addr::from(0x0a00_0000 + n).into())).collect();
        apply_all(&host, &objects, Change::Add).await;
        assert_eq!(sh("ip route show table 300 | wc -l"), "2500");
        apply_all(&host, &objects, Change::Remove).await;
        host.assert_agrees_with_a_fresh_dump().await;
    });
}

#[test]
fn a_refusal_has_the_kernels_words_and_stops_nothing_else() {
    on_private_host(async |host| {
        let changes = [
            Route::new(7, parse("10.1.0.0/24"), DEVICE, Some(parse("10.9.9.9"))),
            Route::new(7, parse("10.2.0.0/24"), parse("absent"), None),
            Route::new(7, parse("10.3.0.0/24"), DEVICE, None),
        ];
        let changes = changes.map(|route| Change::Add(route.into()));
        let results = host.kernel.apply(&changes.each_ref()).await;
        let texts: Vec<_> =
            results.iter().map(|result| result.as_ref().err().map(ToString::to_string)).collect();
        let expected = [
            Some("Network is unreachable: Nexthop has invalid gateway"),
            Some("the device absent does not exist"),
            None,
        ];
        assert_eq!(texts, expected.map(|text| text.map(str::to_owned)));
        assert_eq!(host.seen("route"), ["route 10.3.0.0/24 dev eth0 table 7"]);
    });
}

#[test]
fn a_foreign_route_is_neither_overwritten_nor_removed() {
    on_private_host(async |host| {
        for to in ["10.1.0.0/24", "2001:db8::/64"] {
            let ours = Route::new(7, parse(to), DEVICE, None);
            let moved = Route { device: Some(parse("lo")), ..ours };
            sh(&format!(
                "ip route add {to} dev peer0 table 7 proto static; ip route add {to} dev eth0 table 7 metric 2000"
            ));
            host.was_woken().await;
            let before = host.seen("route");
            assert!(host.add(ours).await.unwrap_err().contains("dev peer0"));
            assert!(host.update(ours, moved).await.unwrap_err().contains("dev peer0"));
            host.remove(ours).await.unwrap();
            assert_eq!(host.seen("route"), before);
        }
    });
}

#[test]
fn a_route_behind_one_that_the_kernel_would_take_for_it_stays() {
    on_private_host(async |host| {
        sh(
            "ip route add 10.1.0.0/24 via 10.0.0.2 dev eth0 onlink table 7; ip route append 10.1.0.0/24 dev eth0 table 7",
        );
        let failure = host.remove(Route::new(7, parse("10.1.0.0/24"), DEVICE, None)).await.unwrap_err();
        assert!(failure.contains("via 10.0.0.2"), "{failure}");
        assert_eq!(host.seen("route").len(), 2);
    });
}

#[test]
fn an_update_replaces_in_place() {
    on_private_host(async |host| {
        for to in ["10.1.0.0/24", "2001:db8::/64"] {
            let old = Route::new(7, parse(to), DEVICE, None);
            host.add(old).await.unwrap();
            host.update(old, Route { device: Some(parse("peer0")), ..old }).await.unwrap();
            assert_eq!(host.seen(&format!("route {to}")), [format!("route {to} dev peer0 table 7")]);
        }
        sh("ip neighbour add 10.0.0.1 lladdr 02:00:00:00:00:09 dev eth0 nud reachable");
        let old = Neighbour { device: DEVICE, ip: parse("10.0.0.1"), mac: parse("02:00:00:00:00:01") };
        let new = Neighbour { mac: parse("02:00:00:00:00:02"), ..old };
        host.add(old).await.unwrap();
        assert!(host.add(new).await.unwrap_err().contains("in its place"));
        host.update(old, new).await.unwrap();
        host.remove(old).await.unwrap();
        assert_eq!(sh("ip -4 neighbour"), "10.0.0.1 dev eth0 lladdr 02:00:00:00:00:02 PERMANENT");
        host.assert_agrees_with_a_fresh_dump().await;
    });
}

#[test]
fn twin_rules_go_one_at_a_time_and_never_take_a_special_one_along() {
    on_private_host(async |host| {
        let add = |more: &str| sh(&format!("ip rule add pref 32000 to 10.0.0.1/24 lookup 7 {more}"));
        let ours = Rule { to: parse("10.0.0.1/24"), ..Rule::new(parse("10.0.0.0/24"), 7) };
        add("");
        add("protocol static");
        add("fwmark 1");
        for left in [2, 1, 1] {
            host.remove(ours).await.unwrap();
            assert_eq!(host.seen("rule 32000").len(), left);
        }
        add("protocol static");
        assert!(host.remove(ours).await.unwrap_err().contains("other selectors"));
        assert_eq!(sh("ip rule show pref 32000 | wc -l"), "2");
    });
}

#[test]
fn a_rule_is_added_beside_one_that_has_more_selectors() {
    on_private_host(async |host| {
        sh("ip rule add pref 32000 from 10.9.0.0/16 to 10.0.0.1 lookup 7");
        for _ in 0..2 {
            host.add(Rule::new(parse("10.0.0.1/32"), 7)).await.unwrap();
            assert_eq!(sh("ip rule show pref 32000 | wc -l"), "2");
        }
    });
}

#[test]
fn a_rule_for_a_whole_table_comes_and_goes_beside_an_operators_that_differ_only_in_protocol() {
    on_private_host(async |host| {
        for (flag, family) in [("-4", Family::Ipv4), ("-6", Family::Ipv6)] {
            sh(&format!("ip {flag} rule add pref 32000 lookup 7 suppress_prefixlength 0"));
            sh(&format!("ip {flag} rule add pref 32000 lookup 7 protocol static"));
            let show = || sh(&format!("ip {flag} rule show pref 32000"));
            let theirs = show();
            host.add(Rule::for_table(family, 7)).await.unwrap();
            assert_eq!(
                show(),
                format!("{theirs}\n32000:\tfrom all lookup 7 suppress_prefixlength 0 proto 209")
            );
            assert!(host.seen("rule 32000").contains(&Rule::for_table(family, 7).to_string()));
            host.remove(Rule::for_table(family, 7)).await.unwrap();
            assert_eq!(show(), theirs);
        }
    });
}

#[test]
fn an_address_is_told_from_the_same_ip_with_another_length() {
    on_private_host(async |host| {
        sh("ip address add 10.0.0.1/24 dev eth0; ip address add 2001:db8::1/64 dev eth0");
        let address = |text| Address { device: DEVICE, address: parse(text) };
        host.add(address("10.0.0.1/32")).await.unwrap();
        host.remove(address("10.0.0.1/32")).await.unwrap();
        assert!(host.add(address("2001:db8::1/128")).await.unwrap_err().contains("File exists"));
        host.remove(address("2001:db8::1/128")).await.unwrap();
        assert_eq!(
            host.seen("address")[..2],
            ["address 10.0.0.1/24 dev eth0", "address 2001:db8::1/64 dev eth0"]
        );
    });
}

#[test]
fn a_link_is_made_joined_and_removed_but_not_one_of_another_kind() {
    on_private_host(async |host| {
        let bridge =
            Link { mac: Some(parse("02:00:00:00:00:01")), ..Link::up(parse("br0"), LinkKind::Bridge) };
        host.add(bridge.clone()).await.unwrap();
        assert_eq!(host.kernel.observed().link(bridge.name), Some(&bridge));

        let port = host.kernel.observed().link(DEVICE).unwrap().clone();
        let joined = Link { master: Some(bridge.name), up: false, ..port.clone() };
        host.update(port, Link { device: LinkKind::Provided, mac: None, ..joined.clone() }).await.unwrap();
        assert_eq!(host.kernel.observed().link(DEVICE), Some(&joined));

        let impostor = Link::up(DEVICE, LinkKind::Bridge);
        assert!(host.add(impostor.clone()).await.unwrap_err().contains("veth"));
        host.remove(impostor).await.unwrap();
        host.remove(bridge).await.unwrap();
        assert_eq!(host.seen("link").len(), 3);
        assert_eq!(host.kernel.observed().link(DEVICE), Some(&Link { master: None, ..joined }));
    });
}

#[test]
fn without_privileges_the_kernel_is_read_and_the_way_out_is_named() {
    const UNPRIVILEGED: &str = "OVN_RECONCILER_TEST_UNPRIVILEGED";
    if std::env::var_os(UNPRIVILEGED).is_some() {
        assert!(check_privileges().unwrap_err().to_string().contains("AmbientCapabilities=CAP_NET_ADMIN"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        return assert_eq!(runtime.block_on(async { Host::connect().await.seen("link eth0").len() }), 1);
    }
    on_private_host(async |_| {
        check_privileges().unwrap();
        let mut again = Command::new("setpriv");
        again.args(["--bounding-set", "-net_admin"]).args(std::env::args()).env(UNPRIVILEGED, "1");
        assert!(again.status().unwrap().success());
    });
}

#[test]
fn of_the_main_table_only_a_route_that_announces_is_an_object() {
    on_private_host(async |host| {
        let routes =
            ["10.0.0.1/32", "2001:db8::1/128"].map(|to| Route::announcing(254, parse(to), DEVICE).into());
        sh("ip route add 10.0.0.2 dev eth0; ip route add 10.0.0.3 dev eth0 metric 16777216 proto static");
        apply_all(&host, &routes, Change::Add).await;
        assert_eq!(host.seen("route"), routes.each_ref().map(HostObject::to_string));
        assert_eq!(host.kernel.observed().dependents.len(), 2);
        host.assert_agrees_with_a_fresh_dump().await;
        apply_all(&host, &routes, Change::Remove).await;
        assert!(host.remove(Route::new(254, parse("10.0.0.2/32"), DEVICE, None)).await.is_err());
        assert_eq!(sh("ip route show dev eth0").lines().count(), 2);
    });
}

#[test]
fn addresses_are_removed_oldest_first_even_those_from_before_the_start() {
    on_private_host(async |_| {
        for form in ["10.0.0.N", "2001:db8::N"] {
            let by_age = ["2", "4", "1", "3"].map(|number| parse::<IpAddr>(&form.replace('N', number)));
            let add = |ips: &[IpAddr]| {
                ips.iter().for_each(|ip| drop(sh(&format!("ip address add {ip} dev eth0 nodad"))))
            };
            add(&by_age[..2]);
            let host = Host::connect().await;
            add(&by_age[2..]);
            host.until(|| host.seen("address").iter().filter(|it| it.ends_with("eth0")).count() == 4).await;

            let mut monitor = Socket::new(NETLINK_ROUTE).unwrap();
            monitor.bind(&SocketAddr::new(0, 0x110)).unwrap();
            let mut addresses =
                by_age.map(|ip| HostObject::from(Address { device: DEVICE, address: ip.into() }));
            addresses.sort_by_key(HostObject::key);
            apply_all(&host, &addresses, Change::Remove).await;
            // The address is the first attribute, after 28 bytes of headers.
            let messages = std::iter::repeat_with(|| monitor.recv_from_full().unwrap().0);
            let removals = messages.filter(|message| message[4] == RTM_DELADDR);
            let last_bytes = removals.map(|it| it[if by_age[0].is_ipv4() { 31 } else { 43 }]);
            assert_eq!(last_bytes.take(4).collect::<Vec<_>>(), [2, 4, 1, 3]);
        }
    });
}
