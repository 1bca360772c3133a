//! The clouds that are timed. Each comes with the number of prefixes that the node must announce for it.

use testkit::cloud::{Cloud, HERE, THERE};
use testkit::simulator::Mode;

pub const PROVIDER_RANGE: &str = "100.64.0.0/16";
/// A VM on the provider network that has all the addresses, on another node.
pub const ELSEWHERE: &str = "elsewhere";
/// A router has this many addresses or subnets behind it.
const PER_ROUTER: usize = 100;

/// Returns the IPv4 address with this number in a /16.
fn address(network: &str, number: usize) -> String {
    format!("{network}.{}.{}", number / 256, number % 256)
}

fn router_keys(vni: usize) -> String {
    format!("vni={} as=64999", 1001 + vni)
}

/// Returns a cloud with one flat provider network, which has a VNI if `annotation` gives it one.
fn with_provider(annotation: &str) -> Cloud {
    let mut cloud = Cloud { mappings: "physnet1:br-ex".into(), ..Cloud::default() };
    let network = cloud.provider("public", &["100.64.0.1/16"], "physnet1", None);
    (network.vpn, network.dhcp, network.ofport) = (annotation.into(), true, Some(1));
    cloud.vm(ELSEWHERE, "public", &["100.64.0.2"], THERE);
    cloud
}

fn for_mode(mode: Mode) -> Cloud {
    with_provider(if mode == Mode::L2vni { "type=l2 vni=1001" } else { "type=l3 vni=1001" })
}

fn add_router(cloud: &mut Cloud, number: usize, vni: usize, networks: Vec<String>) {
    let router = cloud.router(&format!("router{number}"), "public", &[&address("100.64", 10 + number)], HERE);
    (router.vpn, router.networks) = (router_keys(vni), networks);
}

/// The node has VMs on the provider network.
pub fn vms(mode: Mode, size: usize) -> (Cloud, usize) {
    let mut cloud = for_mode(mode);
    for n in 0..size {
        cloud.vm(&format!("vm{n}"), "public", &[&address("100.64", 10 + n)], HERE);
    }
    (cloud, if mode == Mode::L2vni { 0 } else { size })
}

/// The node has the gateways of routers, whose tenant hosts it announces.
pub fn hosts(mode: Mode, size: usize) -> (Cloud, usize) {
    let (mut cloud, routers) = (for_mode(mode), size / PER_ROUTER);
    for r in 0..routers {
        let (network, range) = (format!("tenant{r}"), address("10", r));
        cloud.network(&network, &[&format!("{range}.1/24")]);
        add_router(&mut cloud, r, 0, vec![network.clone()]);
        for n in 1..PER_ROUTER {
            cloud.vm(&format!("vm{r}-{n}"), &network, &[&format!("{range}.{}", 1 + n)], THERE);
        }
    }
    let per_router = match mode {
        // These announce each router's address on its tenant network too.
        Mode::Vrf | Mode::Dynamic => PER_ROUTER + 1,
        Mode::RouterVrfs => PER_ROUTER - 1,
        _ => PER_ROUTER,
    };
    (cloud, routers * per_router)
}

/// The node has the gateways of routers, whose tenant subnets it announces.
pub fn subnets(mode: Mode, size: usize) -> (Cloud, usize) {
    let (mut cloud, routers) = (for_mode(mode), size / PER_ROUTER);
    for r in 0..routers {
        let numbers = (1..PER_ROUTER).map(|n| r * PER_ROUTER + n);
        let networks = Vec::from_iter(numbers.clone().map(|n| format!("tenant{n}")));
        for (n, network) in numbers.zip(&networks) {
            let range = address("10", n);
            cloud.network(network, &[&format!("{range}.1/24")]);
            if mode == Mode::RouterVrfs {
                cloud.vm(&format!("vm{n}"), network, &[&format!("{range}.9")], THERE);
            }
        }
        add_router(&mut cloud, r, 0, networks);
    }
    let announced = match mode {
        // The stretched driver announces the provider subnet in the place of the gateways.
        Mode::StretchedL2 => routers * (PER_ROUTER - 1) + 1,
        // This driver announces only hosts, so each subnet has one.
        Mode::RouterVrfs => routers * (PER_ROUTER - 1),
        _ => routers * PER_ROUTER,
    };
    (cloud, announced)
}

/// Each network has a VNI of its own, and a VM with an address of each family. `dynamic` gets both types in turn.
pub fn networks(mode: Mode, count: usize) -> (Cloud, usize) {
    let (mut cloud, mut announced) = (with_provider(""), 0);
    for n in 0..count {
        let (name, ipv4, ipv6) = (format!("network{n}"), address("10", n), format!("2001:db8:{n:x}:"));
        let (subnets, ips) =
            ([format!("{ipv4}.1/24"), format!("{ipv6}:1/64")], [format!("{ipv4}.9"), format!("{ipv6}:9")]);
        let subnets = subnets.each_ref().map(String::as_str);
        if mode == Mode::RouterVrfs {
            cloud.network(&name, &subnets);
            add_router(&mut cloud, n, n, vec![name.clone()]);
            // Its gateway has no IPv6 address.
            announced += 1;
        } else {
            let is_routed = mode == Mode::Vrf || mode == Mode::Dynamic && n % 2 == 0;
            let network = cloud.provider(&name, &subnets, "physnet1", u16::try_from(2 + n).ok());
            let layer = if is_routed { "l3" } else { "l2" };
            (network.vpn, network.dhcp) = (format!("type={layer} vni={} rt=1:{n}", 1001 + n), true);
            announced += if is_routed { 2 } else { 0 };
        }
        cloud.vm(&format!("vm{n}"), &name, &ips.each_ref().map(String::as_str), HERE);
    }
    (cloud, announced)
}
