//! Laws 9 and 10 of `docs/architecture.md`: the drivers agree, and nothing is dropped in silence.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use fastrand::Rng;
use ipnet::IpNet;
use reconcilers::bgp::explain::{Evidence, explain};
use reconcilers::settings::{Driver, TenantNetworks, Tenants};
use testkit::cases::for_seeds;
use testkit::cloud::{Cloud, HERE, Port, Router};
use testkit::simulator::{DRIVERS, Mode, Node};

#[test]
fn the_drivers_announce_the_same_but_for_the_listed_differences() {
    for_seeds(|rng| {
        let cloud = Cloud::random(rng, true);
        // Only the Northbound driver has the SNAT filter.
        let tenants = Tenants { require_snat_disabled: false, ..Cloud::random_tenants(rng) };
        let [sb, nb] = DRIVERS.map(|driver| {
            let mut node = Node::new(driver);
            node.settings.tenants = tenants.clone();
            node.desire(&cloud.snapshot(driver))
        });
        assert_eq!(cloud.disagreements(&sb, &nb, &tenants), [""; 0]);
    });
}

// Each cause is given by words that its report must have.
const ELSEWHERE: &str = "another chassis";
const DOWN: &str = "not up";
const UNMAPPED: &str = "no bridge mapping";
const DISABLED: &str = "disabled";
const NO_ROUTER: &str = "no router with an active gateway";
const NESTED: &str = "not on a provider network";
const EXTERNAL: &str = "SR-IOV or bare metal";
const MIGRATING: &str = "migrating";
const TENANTS_OFF: &str = "expose_tenant_networks is off";
const SCOPE: &str = "address_scopes";
const FAMILY: &str = "no address of this family";

type Causes = BTreeSet<&'static str>;

fn causes<const N: usize>(conditions: [(bool, &'static str); N]) -> Causes {
    conditions.into_iter().filter(|(holds, _)| *holds).map(|(_, cause)| cause).collect()
}

/// Joins the causes for an address that can come in several ways. It is announced if any way is open.
fn any_of(ways: impl Iterator<Item = Causes>) -> Causes {
    let ways: Vec<_> = ways.collect();
    if ways.iter().any(Causes::is_empty) { Causes::new() } else { ways.into_iter().flatten().collect() }
}

/// Works out, from the cloud as its operator thinks of it, all that keeps an address from this node.
struct Oracle<'a> {
    cloud: &'a Cloud,
    driver: Driver,
    tenants: &'a Tenants,
}

impl Oracle<'_> {
    fn is_provider(&self, network: &str) -> bool {
        self.cloud.find_network(network).physnet.is_some()
    }

    fn network(&self, name: &str) -> Causes {
        match &self.cloud.find_network(name).physnet {
            Some(physnet) => causes([(!self.cloud.mappings.contains(physnet), UNMAPPED)]),
            None => [NESTED].into(),
        }
    }

    fn gateway(&self, router: &Router, gateway: &Port) -> Causes {
        let own =
            causes([(router.disabled, DISABLED), (router.chassis_of(gateway) != Some(HERE), ELSEWHERE)]);
        &own | &self.network(&gateway.network)
    }

    fn tenant(&self, network: &str, ip: IpAddr) -> Causes {
        let scope = self.cloud.find_network(network).scope.as_ref();
        let scopes = &self.tenants.address_scopes;
        let filters = causes([
            (self.tenants.expose == TenantNetworks::None, TENANTS_OFF),
            (!scopes.is_empty() && !scope.is_some_and(|scope| scopes.contains(scope)), SCOPE),
        ]);
        let router = self.cloud.routers.iter().find(|router| router.networks.iter().any(|it| it == network));
        // The Southbound database has nothing of a disabled router.
        let Some(router) = router.filter(|router| !router.disabled || self.driver == Driver::Northbound)
        else {
            return &filters | &[NO_ROUTER].into();
        };
        let way = |gateway: &Port| {
            let lacks_family = gateway.ips.iter().all(|own| own.is_ipv4() != ip.is_ipv4());
            &self.gateway(router, gateway) | &causes([(lacks_family, FAMILY)])
        };
        &filters | &any_of(router.gateways().map(way))
    }

    /// Returns the causes for an address that a gateway itself answers for.
    fn at_gateway(&self, router: &Router, gateway: &Port, ip: IpAddr) -> Causes {
        if self.is_provider(&gateway.network) {
            return self.gateway(router, gateway);
        }
        let outer = &self.tenant(&gateway.network, ip) | &causes([(router.disabled, DISABLED)]);
        &outer | &causes([(!outer.is_empty(), NESTED)])
    }

    fn at_gateways(&self, router: &Router, ip: IpAddr) -> Causes {
        any_of(self.cloud.gateways_for(router, ip).into_iter().map(|it| self.at_gateway(router, it, ip)))
    }

    fn port(&self, port: &Port, ip: IpAddr) -> Causes {
        let down = causes([(!port.up, DOWN)]);
        if !self.is_provider(&port.network) {
            return &down | &self.tenant(&port.network, ip);
        }
        let is_arriving = self.driver == Driver::Northbound && port.migrating_to == Some(HERE);
        let own =
            causes([(port.is_external, EXTERNAL), (port.chassis != Some(HERE) && !is_arriving, ELSEWHERE)]);
        &(&own | &down) | &self.network(&port.network)
    }

    fn distributed(&self, router: &Router, port: &Port, network: &str) -> Causes {
        let own = causes([
            (router.disabled, DISABLED),
            (port.is_external && self.driver == Driver::Northbound, EXTERNAL),
            (port.chassis != Some(HERE), ELSEWHERE),
            (port.migrating_to == Some(HERE), MIGRATING),
            (!port.up, DOWN),
        ]);
        &own | &self.network(network)
    }

    /// Returns every address of the cloud, but for routers' interfaces. A load balancer of a disabled router
    /// is left out under the Southbound driver, where nothing ties the two together.
    fn addresses(&self) -> Vec<(IpAddr, Causes)> {
        let (cloud, mut all) = (self.cloud, Vec::new());
        for port in &cloud.ports {
            all.extend(port.ips.iter().map(|&ip| (ip, self.port(port, ip))));
        }
        for (router, gateway) in cloud.routers.iter().flat_map(|it| it.gateways().map(move |port| (it, port)))
        {
            all.extend(gateway.ips.iter().map(|&ip| (ip, self.at_gateway(router, gateway, ip))));
        }
        for floating in &cloud.floating {
            let router = cloud.find_router(&floating.router);
            let network = &cloud.gateways_for(router, floating.ip)[0].network;
            let is_distributed = floating.distributed && !router.pinned && self.is_provider(network);
            all.push(match cloud.find_port(&floating.port).filter(|_| is_distributed) {
                Some(port) => (floating.ip, self.distributed(router, port, network)),
                None => (floating.ip, self.at_gateways(router, floating.ip)),
            });
        }
        for balancer in &cloud.balancers {
            let router = cloud.find_router(&balancer.routers[0]);
            if router.disabled && self.driver == Driver::Southbound {
                continue;
            }
            let forwarded = balancer.floating.filter(|_| balancer.vips.is_empty());
            all.extend(forwarded.map(|ip| (ip, self.at_gateways(router, ip))));
            for Port { network, ips, .. } in &balancer.vips {
                let on_it = router.gateways().filter(|gateway| gateway.network == *network);
                all.push(match self.is_provider(network) {
                    true => (ips[0], any_of(on_it.map(|gateway| self.gateway(router, gateway)))),
                    false => (ips[0], self.tenant(network, ips[0])),
                });
            }
        }
        all
    }
}

/// Returns a cloud in which no address waits for a patch port, or loses to another router's subnet.
fn settled_cloud(rng: &mut Rng) -> Cloud {
    let mut cloud = Cloud::random(rng, false);
    (1..).zip(&mut cloud.networks).for_each(|(n, network)| network.ofport = Some(n));
    cloud
}

fn tenants_by_host(rng: &mut Rng) -> Tenants {
    Tenants {
        expose: if rng.u8(..5) == 0 { TenantNetworks::None } else { TenantNetworks::All },
        address_scopes: Vec::from_iter((rng.u8(..5) == 0).then(|| "a".into())),
        ..Tenants::default()
    }
}

#[test]
fn an_address_is_announced_where_ovn_serves_it_or_is_reported_with_a_true_cause() {
    let reported = RefCell::new(Causes::new());
    for_seeds(|rng| {
        let (cloud, mut node) = (settled_cloud(rng), Node::new(rng.choice(DRIVERS).unwrap()));
        node.settings.tenants = tenants_by_host(rng);
        let (settings, snapshot) = (&node.settings, &cloud.snapshot(node.settings.driver));
        let desired = &node.desire(snapshot);
        let announced: BTreeSet<_> = desired.announced().map(|prefix| prefix.addr()).collect();
        let oracle = Oracle { cloud: &cloud, driver: settings.driver, tenants: &settings.tenants };
        for (ip, causes) in oracle.addresses() {
            let listed = desired.addresses.get(&IpNet::from(ip));
            let case =
                format!("{ip} with {:?}, kept out by {causes:?}, listed as {listed:?}", settings.driver);
            assert_eq!(announced.contains(&ip), causes.is_empty(), "{case}");

            // What is on this node and on a provider network is listed without anyone asking for it.
            let is_on_provider =
                cloud.networks[..4].iter().flat_map(|it| &it.subnets).any(|it| it.contains(&ip));
            let is_vip = cloud.balancers.iter().flat_map(|it| &it.vips).any(|port| port.ips.contains(&ip));
            if is_on_provider && !is_vip && causes == [UNMAPPED].into() {
                assert!(listed.is_some(), "{case}");
            }
            // A search costs the whole cloud, so addresses with common causes are only sometimes explained.
            let is_rare = causes.contains(MIGRATING) || causes.contains(EXTERNAL);
            if causes.is_empty() || !is_rare && rng.u8(..4) > 0 {
                continue;
            }
            let evidence =
                Evidence { snapshot, settings, desired, host: &node.host, plan: None, is_live: false };
            let reasons = explain(&ip.to_string(), evidence).remove(0).reasons;
            for reason in &reasons {
                let named = Vec::from_iter(causes.iter().filter(|cause| reason.contains(**cause)));
                assert!(!named.is_empty(), "{case}, is explained by {reasons:?}");
                reported.borrow_mut().extend(named);
            }
            assert!(!reasons.is_empty(), "{case}");
        }
    });
    let all = [
        ELSEWHERE,
        DOWN,
        UNMAPPED,
        DISABLED,
        NO_ROUTER,
        NESTED,
        EXTERNAL,
        MIGRATING,
        TENANTS_OFF,
        SCOPE,
        FAMILY,
    ];
    assert_eq!(reported.into_inner(), all.into(), "the clouds lack some causes");
}

#[test]
fn a_floating_ip_that_only_the_southbound_driver_can_place_is_a_warning_at_its_gateway() {
    let count = RefCell::new(0);
    for_seeds(|rng| {
        let cloud = settled_cloud(rng);
        let oracle = Oracle { cloud: &cloud, driver: Driver::Northbound, tenants: &Tenants::default() };
        let is_unplaced = |floating: &&testkit::cloud::Floating| {
            let router = cloud.find_router(&floating.router);
            let is_external = cloud.find_port(&floating.port).is_some_and(|port| port.is_external);
            let is_gateway_here =
                oracle.gateway(router, cloud.gateways_for(router, floating.ip)[0]).is_empty();
            floating.distributed && !router.pinned && is_external && is_gateway_here
        };
        for floating in cloud.floating.iter().filter(is_unplaced) {
            let warnings = Node::new(Driver::Northbound)
                .desire(&cloud.snapshot(Driver::Northbound))
                .notices
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>();
            let start = format!("{},", floating.ip);
            assert!(
                warnings.iter().any(|it| it.starts_with(&start) && it.contains(EXTERNAL)),
                "{warnings:?}"
            );
            *count.borrow_mut() += 1;
        }
    });
    assert!(count.into_inner() > 0, "no cloud had one");
}

#[test]
fn each_method_announces_or_lists_all_that_the_underlay_announces() {
    for_seeds(|rng| {
        let (cloud, tenants) = (settled_cloud(rng), tenants_by_host(rng));
        let method = rng.choice([Mode::Vrf, Mode::L2vni, Mode::Dynamic, Mode::LocalOvn]).unwrap();
        let snapshot = cloud.snapshot(Driver::Northbound);
        let [underlay, other] = [Mode::Underlay, method].map(|mode| {
            let mut node = Node::in_mode(mode);
            node.settings.tenants = tenants.clone();
            node.desire(&snapshot)
        });
        let dropped: Vec<_> = underlay.announced().filter(|it| !other.addresses.contains_key(it)).collect();
        assert_eq!(dropped, [], "{method:?}");
    });
}
