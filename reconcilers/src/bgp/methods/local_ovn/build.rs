//! Builds the rows and flows that carry each address, and announces it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use uuid::Uuid;

use super::bridges::LocalBridges;
use super::flows::UplinkPorts;
use super::rows;
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::methods::layout::{Demand, Layout, Others, Wiring};
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::select::{Announcement, Candidate, Exclusion, Outcome, Path, Purpose, Role, Selection, Wait};
use crate::net::{Family, Mac};
use crate::plan::Subject;
use crate::state::{Flow, Key};

pub(super) fn lay_out(node: &Node, found: &Selection, mut demand: Demand, desired: &mut Desired) -> Layout {
    underlay::find_leftovers(node, found, desired);
    underlay::build_leak(node, underlay::sources(node.settings), desired);
    let bridges = LocalBridges::survey(node, &mut desired.notices);
    let settings = &node.settings.local_ovn;

    let heading = "the node's own OVN, between the provider bridge and the fabric";
    desired.headings.insert(rows::subject(), heading.to_owned());
    let mut shared = rows::want(node, &bridges, &mut desired.objects);
    let (mut uplinks, mut wait) = (Vec::new(), None);
    for uplink in &bridges.uplinks {
        let subject = bridge_subject(uplink.bridge);
        desired.headings.insert(subject.clone(), "an uplink of the node's own OVN".to_owned());
        match UplinkPorts::find(node, uplink) {
            Ok(ports) => {
                let flows = ports.shared_flows(settings).into_iter();
                let keys: Vec<_> = flows.map(|flow| desired.objects.add(flow, &subject, &[])).collect();
                shared.iter_mut().for_each(|needs| needs.extend_from_slice(&keys));
                uplinks.push(ports);
            }
            Err(why) => {
                desired.notices.push(format!("the uplink {} is not used: {why}", uplink.bridge).into());
                wait = Some(why);
            }
        }
    }

    let (mut patch_ports, mut own_patch_port) = (BTreeMap::new(), None);
    if let Some(own) = &bridges.provider {
        for provider in found.providers.all.iter().filter(|it| it.bridge == own.bridge && it.tag.is_none()) {
            patch_ports.insert(provider.localnet_uuid, node.patch_port(own.bridge, &provider.localnet));
            if demand.claims.is_used((provider.localnet_uuid, None)) {
                let heading = || "the provider bridge".to_owned();
                desired.headings.entry(bridge_subject(own.bridge)).or_insert_with(heading);
            }
        }
        own_patch_port = node.patch_port(own.bridge, &format!("{}-localnet", own.physnet)).err();
    }
    let (pool, wait) = (settings.pool.clone(), wait.filter(|_| uplinks.is_empty()));
    let protected = desired.protected.clone().with(pool.iter().copied(), Purpose::ProviderSubnet);
    let router = Router { bridges, pool, shared, uplinks, wait, patch_ports, own_patch_port };
    demand.all_in_underlay(node, protected, router)
}

/// The router in the node's own OVN, and the ways to it.
#[derive(PartialEq)]
struct Router {
    bridges: LocalBridges,
    pool: Vec<IpNet>,
    shared: [Vec<Key>; 2],
    uplinks: Vec<UplinkPorts>,
    /// Why no uplink works.
    wait: Option<Wait>,
    /// The patch port of each network that can be served, by localnet port.
    patch_ports: BTreeMap<Uuid, Result<u32, Wait>>,
    /// Why the router is not on the provider bridge yet.
    own_patch_port: Option<Wait>,
}

impl Wiring for Router {
    /// Says why packets could not reach an address through the node's own OVN, or could not return.
    fn obstacle(&self, candidate: &Candidate) -> Option<Exclusion> {
        let on_link = match candidate.path {
            Path::Direct { .. } => candidate.prefix.addr(),
            Path::Subnet { via } | Path::Inside { via, .. } => via,
        };
        let why = if self.bridges.provider.as_ref().is_none_or(|own| own.bridge != candidate.provider.bridge)
        {
            "the node's own OVN is not on its bridge"
        } else if candidate.provider.tag.is_some() {
            "exposing_method = ovn serves no VLAN network"
        } else if !self.pool.iter().any(|prefix| prefix.contains(&on_link)) {
            "its subnet is outside provider_networks_pool_prefixes"
        } else if self.bridges.peers(Family::of(on_link)).next().is_none() {
            "no uplink has a peer of this address family"
        } else {
            return None;
        };
        Some(Exclusion::NetworkNotServed(why.into()))
    }

    fn wire(&self, node: &Node, announcement: &Announcement, others: &dyn Others, desired: &mut Desired) {
        let wait = self.want(node, announcement, others, desired).err();
        desired.note(announcement, wait);
    }
}

/// Returns the MAC of a gateway port, if the announcement is of one of its own addresses.
fn gateway_mac(Announcement { origin, path, .. }: &Announcement) -> Option<Mac> {
    let Path::Direct { mac, .. } = *path else { return None };
    mac.filter(|_| origin.role == Role::Gateway)
}

impl Router {
    fn want(
        &self,
        node: &Node,
        announcement: &Announcement,
        others: &dyn Others,
        desired: &mut Desired,
    ) -> Result<(), Wait> {
        let Announcement { prefix, origin, provider, path, verdict, .. } = announcement;
        let (bridge, family) = (provider.bridge, Family::of(prefix.addr()));
        let (objects, port) = (&mut desired.objects, [rows::port_key(rows::PROVIDER_PORT)]);
        let mut needs = self.shared[usize::from(family == Family::Ipv6)].clone();
        let (neighbour, mac) = match *path {
            Path::Direct { mac, .. } => {
                let of_gateway =
                    || others.of_gateway(origin.gateway.as_ref()?).iter().rev().find_map(gateway_mac);
                (prefix.addr(), mac.or_else(of_gateway))
            }
            Path::Subnet { via } | Path::Inside { via, .. } => {
                let subnet = if let Path::Inside { subnet, .. } = *path { subnet } else { *prefix };
                let subject = Subject::Prefix(subnet);
                needs.push(objects.add(rows::tenant_route(subnet, via), &subject, &port));
                for ports in &self.uplinks {
                    needs.push(objects.add(ports.ingress(subnet), &subject, &[]));
                }
                (via, others.at(via.into()).as_ref().and_then(gateway_mac))
            }
        };
        if let Some(mac) = mac {
            needs.push(objects.add(rows::binding(neighbour, mac), &Subject::Prefix(neighbour.into()), &port));
        }

        let patch =
            self.patch_ports.get(&provider.localnet_uuid).cloned().unwrap_or(Err(Wait::Bridge(bridge)))?;
        let egress = underlay::redirect_flow(bridge, patch, family, Some(rows::PROVIDER_MAC));
        let egress = Flow::new(bridge, 1000, egress.key.matches, egress.actions);
        needs.push(objects.add(egress, &bridge_subject(bridge), &[]));
        self.own_patch_port.clone().map_or(Ok(()), Err)?;
        match (verdict, &self.wait) {
            (Outcome::LeftOut(_), _) | (Outcome::Waiting(_), None) => {}
            (_, Some(wait)) => return Err(wait.clone()),
            (Outcome::Announced, None) => underlay::announce(node, announcement, needs, desired),
        }
        Ok(())
    }
}
