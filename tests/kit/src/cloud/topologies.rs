//! Gives a random cloud the less common kinds of port and router.

use fastrand::Rng;

use super::random::{addresses, chassis, texts};
use super::{Cloud, HERE, THERE};

/// The device owners of the interfaces of routers that came from ML2/OVS, and the empty owner.
const OTHER_OWNERS: [&str; 5] = [
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
    "network:router_ha_interface",
    "network:router_centralized_snat",
    "",
];

impl Cloud {
    pub(super) fn add_random_topologies(&mut self, rng: &mut Rng) {
        self.networks.iter_mut().for_each(|network| network.by_segment = rng.u8(..6) == 0);
        self.has_nic = rng.bool();
        for port in self.ports.iter_mut().filter(|port| !port.is_virtual) {
            match rng.u8(..8) {
                0 => port.is_external = true,
                1 => port.migrating_to = port.chassis.map(|source| if source == HERE { THERE } else { HERE }),
                _ => {}
            }
        }
        (0..self.routers.len()).for_each(|n| self.vary_router(rng, n));
        if rng.bool() {
            self.add_nested_router(rng);
        }
        (0..2).for_each(|n| self.add_random_subport(rng, n));
        self.balancers.iter_mut().for_each(|balancer| balancer.has_users_ports = rng.u8(..3) == 0);
    }

    fn vary_router(&mut self, rng: &mut Rng, n: usize) {
        let router = &mut self.routers[n];
        (router.pinned, router.disabled) = (rng.u8(..4) == 0, rng.u8(..8) == 0);
        router.shares_interfaces = rng.u8(..3) == 0;
        router.interface_owner = rng.choice(OTHER_OWNERS).filter(|_| rng.bool());
        if rng.u8(..4) > 0 {
            return;
        }
        let (name, inside) = (router.name.clone(), router.networks[0].clone());
        let outside = format!("provider{}", rng.u8(..4));
        let ips = addresses(rng, self, &outside, 8 + n);
        self.second_gateway(&name, &outside, &texts(&ips), chassis(rng));
        self.add_vm_behind(rng, &name, (&inside, 40 + n), (&outside, 120 + n));
    }

    /// Adds a router whose gateway is on a tenant network. Neutron pins such a router, which its older
    /// releases did not do.
    fn add_nested_router(&mut self, rng: &mut Rng) {
        let outside = format!("tenant{}", rng.u8(..3));
        self.network("nested", &["10.1.0.1/24", "2a00:9::1/64"]);
        let ips = addresses(rng, self, &outside, 10);
        let router = self.router("inner", &outside, &texts(&ips), chassis(rng));
        (router.networks, router.pinned, router.disabled) =
            (vec!["nested".into()], rng.bool(), rng.u8(..8) == 0);
        self.add_vm_behind(rng, "inner", ("nested", 45), (&outside, 11));
        if rng.bool() {
            let forwarded = addresses(rng, self, &outside, 12);
            self.forward(&forwarded[0], "inner", "tcp");
        }
    }

    /// Adds a VM and its floating IP, each on a network and at a host number.
    fn add_vm_behind(&mut self, rng: &mut Rng, router: &str, fixed: (&str, usize), floating: (&str, usize)) {
        let (name, ips) = (format!("behind-{router}"), addresses(rng, self, fixed.0, fixed.1));
        self.vm(&name, fixed.0, &texts(&ips), chassis(rng));
        let floating = addresses(rng, self, floating.0, floating.1);
        self.floating_ip(&floating[0], router, &name, rng.bool());
    }

    fn add_random_subport(&mut self, rng: &mut Rng, n: usize) {
        let parent = rng.choice(&self.ports).unwrap().clone();
        if !parent.kind().is_empty() || parent.parent.is_some() {
            return;
        }
        let (name, network) = (format!("subport{n}"), self.networks[rng.usize(..7)].name.clone());
        let ips = addresses(rng, self, &network, 50 + n);
        self.subport(&name, &network, &texts(&ips), &parent.name);
        if let Some(router) = self.routers.iter().find(|router| router.networks.contains(&network)).cloned() {
            let floating = addresses(rng, self, &router.gateway.network, 130 + n);
            self.floating_ip(&floating[0], &router.name, &name, rng.bool());
        }
    }
}
