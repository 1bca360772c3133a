//! The router of the node's own OVN, between the provider bridge and the uplinks.

use std::net::IpAddr;

use ipnet::IpNet;

use super::bridges::{LocalBridges, Uplink};
use crate::bgp::node::Node;
use crate::net::{Family, Mac};
use crate::plan::{Subject, Wanted};
use crate::state::{HostObject, Key, LocalRow, LocalTable};

const ROUTER: &str = "bgp-router";
pub(crate) const PROVIDER_PORT: &str = "bgp-router-openstack";
pub(super) const PROVIDER_MAC: Mac = Mac([0x40, 0x44, 0, 0, 0, 6]);

pub(super) fn subject() -> Subject {
    Subject::named("router", ROUTER)
}

fn row(table: LocalTable, parent: Option<&str>) -> LocalRow {
    LocalRow::new(table, parent).with(LocalRow::MARK, "true")
}

fn named(table: LocalTable, parent: Option<&str>, name: &str) -> LocalRow {
    row(table, parent).with("name", name)
}

pub(super) fn binding(ip: IpAddr, mac: Mac) -> LocalRow {
    let row = LocalRow::new(LocalTable::MacBinding, None).with("logical_port", PROVIDER_PORT);
    row.with("ip", ip).with("mac", mac).with("override_dynamic_mac", true)
}

fn route(prefix: IpNet, via: IpAddr) -> LocalRow {
    let route = row(LocalTable::StaticRoute, Some(ROUTER)).with("policy", "dst-ip");
    route.with("ip_prefix", prefix).with("nexthop", via)
}

pub(super) fn tenant_route(subnet: IpNet, via: IpAddr) -> LocalRow {
    route(subnet, via).with("output_port", PROVIDER_PORT)
}

/// Returns the address or tenant subnet that a row is for.
pub(super) fn prefix_of(row: &LocalRow) -> Option<IpNet> {
    match row.table {
        LocalTable::MacBinding => row.values("ip").next()?.parse::<IpAddr>().ok().map(IpNet::from),
        LocalTable::StaticRoute => {
            row.values("ip_prefix").next()?.parse().ok().filter(|prefix: &IpNet| prefix.prefix_len() > 0)
        }
        _ => None,
    }
}

/// Returns the key of one of the router's ports.
pub(super) fn port_key(name: &str) -> Key {
    Key::LocalRow(named(LocalTable::RouterPort, Some(ROUTER), name).key().into())
}

/// Adds the rows that all traffic needs, and returns their keys for IPv4 and for IPv6.
pub(super) fn want(node: &Node, bridges: &LocalBridges, objects: &mut Wanted<HostObject>) -> [Vec<Key>; 2] {
    let settings = &node.settings.local_ovn;
    let router = objects.add(named(LocalTable::Router, None, ROUTER), &subject(), &[]);
    let mut rows = Rows { node, objects, router, shared: Vec::new() };
    if let Some(provider) = &bridges.provider {
        let pool: Vec<_> = settings.pool.iter().map(IpNet::to_string).collect();
        let proxied = if pool.is_empty() { "0.0.0.0/0".to_owned() } else { pool.join(" ") };
        let port =
            switch_port(&provider.physnet, "openstack", PROVIDER_PORT).with("options:arp_proxy", proxied);
        rows.network(&provider.physnet, PROVIDER_PORT, PROVIDER_MAC, &settings.pool, port);
    }
    for uplink @ Uplink { network, mac, addresses, .. } in &bridges.uplinks {
        rows.network(network, &uplink.port(), *mac, addresses, switch_port(network, network, &uplink.port()));
    }
    Family::BOTH.map(|family| [rows.egress(bridges, family), rows.shared.clone()].concat())
}

fn switch_port(switch: &str, stem: &str, router_port: &str) -> LocalRow {
    let port = named(LocalTable::SwitchPort, Some(switch), &format!("{stem}-{ROUTER}"));
    port.with("type", "router").with("addresses", "router").with("options:router-port", router_port)
}

struct Rows<'a> {
    node: &'a Node<'a>,
    objects: &'a mut Wanted<HostObject>,
    router: Key,
    shared: Vec<Key>,
}

impl Rows<'_> {
    fn add(&mut self, row: LocalRow, needs: &[&Key]) -> Key {
        self.objects.add(row, &subject(), &needs.iter().copied().cloned().collect::<Vec<_>>())
    }

    fn network(&mut self, name: &str, port: &str, mac: Mac, networks: &[IpNet], link: LocalRow) {
        let (chassis, router) = (&self.node.settings.local_ovn.chassis_id, self.router.clone());
        let switch = self.add(named(LocalTable::Switch, None, name), &[]);
        let localnet = named(LocalTable::SwitchPort, Some(name), &format!("{name}-localnet"));
        let localnet = localnet.with("type", "localnet").with("addresses", "unknown");
        let localnet = self.add(localnet.with("options:network_name", name), &[&switch]);
        let own = named(LocalTable::RouterPort, Some(ROUTER), port);
        let own = self.add(own.with("mac", mac).with_all("networks", networks), &[&router]);
        let pin = named(LocalTable::GatewayChassis, Some(port), &format!("{port}_{chassis}"));
        let pin = self.add(pin.with("chassis_name", chassis).with("priority", 1), &[&own]);
        let link = self.add(link, &[&switch, &own, &pin]);
        self.shared.extend([localnet, own, pin, link]);
    }

    /// Adds the routes and the policy that send all that leaves the cloud to the peers, even if it is for another
    /// address of the pool.
    fn egress(&mut self, bridges: &LocalBridges, family: Family) -> Vec<Key> {
        let (host, router) = (self.node.host, self.router.clone());
        let (mut keys, mut sessions, mut peers, mut alive) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (uplink, peer) in bridges.peers(family) {
            let port = port_key(&uplink.port());
            let session = row(LocalTable::Bfd, None).with("logical_port", uplink.port()).with("dst_ip", peer);
            let session = Some(session).filter(|_| self.node.settings.local_ovn.bfd);
            let id = session.as_ref().map(LocalRow::id);
            let session = session.map(|session| self.add(session, &[&port]));
            let needs: Vec<_> = [&router, &port].into_iter().chain(&session).collect();
            keys.push(self.add(route(family.everything(), peer).with_all("bfd", &id), &needs));
            let is_up = |found: &HostObject| matches!(found, HostObject::LocalRow(row) if row.values("status").eq(["up"]));
            alive.extend(session.iter().any(|key| host.objects.get(key).iter().any(is_up)).then_some(peer));
            keys.extend(session);
            sessions.extend(id);
            peers.push(peer);
        }
        if peers.is_empty() {
            return keys;
        }
        let only = match family {
            Family::Ipv4 if bridges.peers(Family::Ipv6).next().is_none() => "",
            Family::Ipv4 => " && ip4",
            Family::Ipv6 => " && ip6",
        };
        let policy = row(LocalTable::Policy, Some(ROUTER)).with("priority", 10).with("action", "reroute");
        let policy = policy.with("match", format!("inport==\"{PROVIDER_PORT}\"{only}"));
        let policy = if host.policies_lack_bfd {
            policy.with_all("nexthops", if alive.is_empty() { peers } else { alive })
        } else {
            policy.with_all("nexthops", peers).with_all("bfd_sessions", sessions)
        };
        let policy = self.add(policy, &keys.iter().collect::<Vec<_>>());
        keys.push(policy);
        keys
    }
}
