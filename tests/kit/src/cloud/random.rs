//! Random clouds. All draw on the same few names and addresses, so any two differ as one cloud does over time.

use fastrand::Rng;
use reconcilers::settings::{TenantAdvertisement, TenantNetworks, Tenants};

use super::{Cloud, HERE, THERE, ip};

const MAPPINGS: [&str; 5] = [
    "physnet1:br-ex,physnet2:br-provider-a,physnet3:br-provider-b",
    "physnet3:br-provider-b, physnet2:br-provider-a, physnet1:br-ex",
    "physnet1:br-provider-a,physnet2:br-ex",
    "physnet1:br-ex,physnet2:br-ex",
    "physnet1:br-ex",
];

const ANNOTATIONS: [&str; 9] = [
    "",
    "",
    "type=l3 vni=1001",
    "type=l3 vni=1001",
    "type=l3 vni=1002 rt=1:2 rd=1:3",
    "type=l3 vni=1002 it=1:4",
    "type=l2 vni=2001",
    "type=l2 vni=1002 rt=1:2",
    "type=l3 vni=many",
];

/// Picks a chassis, which is [`HERE`] two times in three.
pub(super) fn chassis(rng: &mut Rng) -> &'static str {
    if rng.u8(..3) > 0 { HERE } else { THERE }
}

/// Returns the IPv4 address with this host number on a network, and half the time the IPv6 one too.
pub(super) fn addresses(rng: &mut Rng, cloud: &Cloud, network: &str, host: usize) -> Vec<String> {
    let subnets = &cloud.find_network(network).subnets;
    let address = |subnet: &ipnet::IpNet| subnet.hosts().nth(host).unwrap().to_string();
    subnets.iter().take(rng.usize(1..=2)).map(address).collect()
}

pub(super) fn texts(addresses: &[String]) -> Vec<&str> {
    addresses.iter().map(String::as_str).collect()
}

impl Cloud {
    /// Generates a cloud. With `overlapping`, several routers may have the same tenant subnet.
    pub fn random(rng: &mut Rng, overlapping: bool) -> Self {
        let mut cloud = Self { mappings: rng.choice(MAPPINGS).unwrap().into(), ..Self::default() };
        for n in 0..4 {
            let subnets = [format!("100.64.{n}.1/24"), format!("2001:db8:{n}::1/64")];
            // The last two can have one tag, on bridges whose names start alike.
            let tag = [None, Some(rng.u16(101..=102)), Some(rng.u16(300..=301)), Some(300)][n];
            let network = cloud.provider(
                &format!("provider{n}"),
                &texts(&subnets),
                &format!("physnet{}", n.max(1)),
                tag,
            );
            (network.vpn, network.dhcp) = (rng.choice(ANNOTATIONS).unwrap().into(), rng.bool());
            network.ofport = (rng.u8(..10) > 0).then(|| 2 * n as i64 + rng.i64(1..=2));
        }
        for n in 0..3 {
            let range = if overlapping { rng.usize(..3) } else { n };
            let subnets = [
                format!("10.0.{range}.1/{}", rng.u8(24..=25)),
                format!("{}:{range}::1/64", ["2a00", "fd00"][n % 2]),
            ];
            cloud.network(&format!("tenant{n}"), &texts(&subnets)).scope =
                rng.choice([None, Some("a"), Some("b")]).unwrap().map(Into::into);
            if rng.u8(..5) > 0 {
                cloud.add_random_router(rng, n);
            }
        }
        for n in 0..10 {
            let network = cloud.networks[rng.usize(..7)].name.clone();
            let ips = addresses(rng, &cloud, &network, 20 + n);
            let (name, place) = (format!("vm{n}"), chassis(rng));
            let port = cloud.vm(&name, &network, &texts(&ips), place);
            port.is_virtual = rng.u8(..5) == 0;
            if rng.u8(..6) == 0 {
                (port.chassis, port.up) = (None, false);
            }
            let router = cloud.routers.iter().find(|router| router.networks.contains(&network)).cloned();
            if let Some(router) = router.filter(|_| rng.bool()) {
                let floating = addresses(rng, &cloud, &router.gateway.network, 100 + n);
                cloud.floating_ip(&floating[0], &router.name, &name, rng.bool());
            }
        }
        cloud.add_random_topologies(rng);
        cloud
    }

    fn add_random_router(&mut self, rng: &mut Rng, n: usize) {
        let (name, inside, outside) =
            (format!("router{n}"), format!("tenant{n}"), format!("provider{}", rng.u8(..4)));
        let ips = addresses(rng, self, &outside, 2 + n);
        let router = self.router(&name, &outside, &texts(&ips), chassis(rng));
        (router.snat, router.networks) = (rng.bool(), vec![inside.clone()]);
        router.vpn =
            rng.choice(["", "vni=1001 as=64999", "vni=1001 as=64999", "vni=1002 as=65010"]).unwrap().into();
        if rng.bool() {
            let network = if rng.bool() { &inside } else { &outside };
            let vips = addresses(rng, self, network, 60 + n);
            let floating = addresses(rng, self, &outside, 150 + n).swap_remove(0);
            let balancer = self.balancer(&format!("lb{n}"), &name, network, &texts(&vips));
            if *network == inside && rng.bool() {
                balancer.floating = Some(ip(&floating));
                self.floating_ip(&floating, &name, &format!("lb{n}-vip0"), false);
            }
        }
        let forwarded = addresses(rng, self, &outside, 200 + n);
        for protocol in &["tcp", "udp"][..rng.usize(..=2)] {
            self.forward(&forwarded[0], &name, protocol);
        }
    }

    pub fn random_tenants(rng: &mut Rng) -> Tenants {
        let exposures =
            [TenantNetworks::None, TenantNetworks::GlobalIpv6, TenantNetworks::All, TenantNetworks::All];
        Tenants {
            expose: rng.choice(exposures).unwrap(),
            advertisement: if rng.u8(..3) == 0 {
                TenantAdvertisement::Subnet
            } else {
                TenantAdvertisement::Host
            },
            require_snat_disabled: rng.u8(..4) == 0,
            address_scopes: if rng.u8(..4) == 0 { vec!["a".into()] } else { Vec::new() },
        }
    }
}
