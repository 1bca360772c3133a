//! Builds the rows and flows that carry each address, and announces it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::bridges::LocalBridges;
use super::flows::UplinkPorts;
use super::rows;
use crate::bgp::desired::{Desired, bridge_subject};
use crate::bgp::methods::underlay;
use crate::bgp::node::Node;
use crate::bgp::read;
use crate::bgp::select::{Announcement, Candidate, Exclusion, Outcome, Path, Purpose, Role, Selection, Wait};
use crate::net::{Family, Mac};
use crate::plan::Subject;
use crate::state::{Flow, Key};

pub(super) fn build(node: &Node, desired: &mut Desired) -> Selection {
    let mut found = read::ports_and_gateways(node, desired, |reader| reader.read_all()).unwrap_or_default();
    underlay::find_leftovers(node, &found, desired);
    underlay::build_leak(node, underlay::sources(node.settings), desired);
    let bridges = LocalBridges::survey(node, &mut desired.notices);
    let settings = &node.settings.local_ovn;

    found.decline(|candidate| obstacle(candidate, &bridges, &settings.pool));
    let protected = desired.protected.clone().with(settings.pool.iter().copied(), Purpose::ProviderSubnet);
    let announcements = node.decide(&mut found, protected, |_| true);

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

    let (mut by_address, mut by_port) = (BTreeMap::new(), BTreeMap::new());
    for own in announcements.iter().filter(|it| it.origin.role == Role::Gateway) {
        if let Path::Direct { mac: Some(mac), .. } = own.path {
            by_address.insert(own.prefix.addr(), mac);
            by_port.insert(&*own.origin.name, mac);
        }
    }
    let wait = wait.filter(|_| uplinks.is_empty());
    let wiring = Wiring { node, bridges: &bridges, shared, uplinks, wait, by_address, by_port };
    for announcement in &announcements {
        let wait = wiring.want(announcement, desired).err();
        desired.note(announcement, wait);
    }
    found
}

/// Says why packets could not reach an address through the node's own OVN, or could not return.
fn obstacle(candidate: &Candidate, bridges: &LocalBridges, pool: &[IpNet]) -> Option<Exclusion> {
    let on_link = match candidate.path {
        Path::Direct { .. } => candidate.prefix.addr(),
        Path::Subnet { via } | Path::Inside { via, .. } => via,
    };
    let why = if bridges.provider.as_ref().is_none_or(|own| own.bridge != candidate.provider.bridge) {
        "the node's own OVN is not on its bridge"
    } else if candidate.provider.tag.is_some() {
        "exposing_method = ovn serves no VLAN network"
    } else if !pool.iter().any(|prefix| prefix.contains(&on_link)) {
        "its subnet is outside provider_networks_pool_prefixes"
    } else if bridges.peers(Family::of(on_link)).next().is_none() {
        "no uplink has a peer of this address family"
    } else {
        return None;
    };
    Some(Exclusion::NetworkNotServed(why.into()))
}

struct Wiring<'a> {
    node: &'a Node<'a>,
    bridges: &'a LocalBridges,
    shared: [Vec<Key>; 2],
    uplinks: Vec<UplinkPorts<'a>>,
    /// Why no uplink works.
    wait: Option<Wait>,
    /// The MACs of the gateway ports, by address and by port name.
    by_address: BTreeMap<IpAddr, Mac>,
    by_port: BTreeMap<&'a str, Mac>,
}

impl Wiring<'_> {
    fn want(&self, announcement: &Announcement, desired: &mut Desired) -> Result<(), Wait> {
        let Announcement { prefix, origin, provider, path, verdict } = announcement;
        let (bridge, family) = (provider.bridge, Family::of(prefix.addr()));
        let (objects, port) = (&mut desired.objects, [rows::port_key(rows::PROVIDER_PORT)]);
        let mut needs = self.shared[usize::from(family == Family::Ipv6)].clone();
        let (neighbour, mac) = match *path {
            Path::Direct { mac, .. } => {
                (prefix.addr(), mac.or_else(|| self.by_port.get(origin.gateway.as_deref()?).copied()))
            }
            Path::Subnet { via } | Path::Inside { via, .. } => {
                let subnet = if let Path::Inside { subnet, .. } = *path { subnet } else { *prefix };
                let subject = Subject::Prefix(subnet);
                needs.push(objects.add(rows::tenant_route(subnet, via), &subject, &port));
                for ports in &self.uplinks {
                    needs.push(objects.add(ports.ingress(subnet), &subject, &[]));
                }
                (via, self.by_address.get(&via).copied())
            }
        };
        if let Some(mac) = mac {
            needs.push(objects.add(rows::binding(neighbour, mac), &Subject::Prefix(neighbour.into()), &port));
        }

        let patch = |localnet: &str| self.node.patch_port(bridge, localnet);
        let subject = bridge_subject(bridge);
        desired.headings.entry(subject.clone()).or_insert_with(|| "the provider bridge".to_owned());
        let egress =
            underlay::redirect_flow(bridge, patch(&provider.localnet)?, family, Some(rows::PROVIDER_MAC));
        needs.push(objects.add(Flow::new(bridge, 1000, egress.key.matches, egress.actions), &subject, &[]));
        if let Some(local) = &self.bridges.provider {
            patch(&format!("{}-localnet", local.physnet))?;
        }
        match (verdict, &self.wait) {
            (Outcome::LeftOut(_), _) | (Outcome::Waiting(_), None) => {}
            (_, Some(wait)) => return Err(wait.clone()),
            (Outcome::Announced, None) => underlay::announce(self.node, announcement, needs, desired),
        }
        Ok(())
    }
}
