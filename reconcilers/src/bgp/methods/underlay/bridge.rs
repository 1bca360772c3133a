//! What each mapped bridge needs whether or not it has addresses: its table, VLAN devices, proxies and flows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::external_ports::{bypass_flow, has_physical_port, macs_by_switch};
use crate::bgp::desired::{Desired, ManagedDevices, bridge_subject};
use crate::bgp::markers::markers;
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::bgp::select::{Provider, Providers};
use crate::net::{Family, IfName, Mac};
use crate::plan::{Object, Subject, Wanted};
use crate::settings::Steering;
use crate::state::{
    Address, Flow, FlowAction, FlowMatch, HostObject, Key, Link, LinkKind, Route, RouteKind, Rule, Sysctl,
    SysctlKey, TableName,
};

/// How packets get from the kernel into one provider network, and back.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProviderIngress {
    pub device: IfName,
    pub table: u32,
    /// The table's IPv4 and IPv6 default routes, unless the operator's route has the place. They are added before its
    /// other routes, since they show whose the table is.
    pub defaults: [Option<Key>; 2],
    /// The rule for the whole table, for each family that is steered by table.
    pub rules: [Option<Key>; 2],
    /// The shared objects that an IPv4 and an IPv6 announcement need. It is `None` while there is no patch port.
    pub needs: Option<[Vec<Key>; 2]>,
}

/// The way into each provider network, by its localnet port.
pub(crate) type Ingresses = BTreeMap<Uuid, ProviderIngress>;

/// Adds the objects of every mapped bridge. `declined` is `None` if the underlay serves every network. Otherwise it
/// has the localnet ports of those that are served in another way.
pub(super) fn want_all(
    node: &Node,
    providers: &Providers,
    declined: Option<&BTreeSet<Uuid>>,
    desired: &mut Desired,
) -> Ingresses {
    let Node { snapshot, settings, host, mappings, .. } = *node;
    let ovs = &snapshot.ovs.rows;
    let Desired { objects, devices, notices, .. } = desired;
    let (mut ingresses, machines) = (BTreeMap::new(), macs_by_switch(node));
    for (&bridge, &table) in &devices.tables.in_use {
        let subject = bridge_subject(bridge);
        let link = [objects.add(Link::up(bridge, LinkKind::Provided), &subject, &[])];
        if devices.tables.unnamed.contains(&bridge) {
            objects.add(TableName { table, name: bridge.to_string() }, &subject, &[]);
        }
        let defaults = Family::BOTH.map(|family| {
            let default = HostObject::from(Route::new(table, family.everything(), bridge, None));
            let is_ours = |found: &HostObject| matches!(found, HostObject::Route(route) if devices.is_plain_through(route, bridge));
            host.objects.get(&default.key()).iter().all(is_ours).then(|| objects.add(default, &subject, &link))
        });
        let rules = [0, 1].map(|at| {
            let family = Some(Family::BOTH[at]).filter(|_| settings.steering == Steering::Table)?;
            // The rule would not pass over a default route that rejects packets. One with a high metric counts too,
            // as it takes effect when the bridge goes down.
            let mut found = host.routes_to(table, family.everything());
            if let Some(route) = found.find(|route| route.kind != RouteKind::Unicast) {
                notices.push(Notice::Input(format!(
                    "{bridge} keeps a rule for each address: a rule for its whole table would apply \
                     \"{route}\" to all of this node's traffic; remove that route to steer by table"
                )));
                return None;
            }
            Some(objects.add(Rule::for_table(family, table), &subject, defaults[at].as_slice()))
        });
        for mapping in mappings.iter().filter(|mapping| mapping.bridge == bridge) {
            want_proxying(objects, &subject, bridge, mapping.position, None);
        }

        // While the device is missing its MAC is unknown, and the flows wait for it.
        let mac = host.link(bridge).and_then(|link| link.mac).or_else(|| ovs.interface(bridge.as_str())?.mac);
        let want_flows = |objects: &mut Wanted<HostObject>, ofport| {
            Family::BOTH
                .map(|family| objects.add(redirect_flow(bridge, ofport, family, mac), &subject, &link))
        };
        let mut patches = BTreeMap::new();
        for interface in ovs.interfaces_of(bridge) {
            let (Some(rest), Some(ofport)) = (interface.name.strip_prefix("patch-"), interface.ofport) else {
                continue;
            };
            patches.insert(rest, ofport);
            // Where networks have a choice, one that OVN has yet to tell us of may not be the underlay's.
            if rest.starts_with("provnet-") && declined.is_none() {
                want_flows(objects, ofport);
            }
        }

        let is_physical = has_physical_port(ovs, bridge);
        let is_served = |provider: &Provider| declined.is_none_or(|it| !it.contains(&provider.localnet_uuid));
        for provider in providers.all.iter().filter(|it| it.bridge == bridge && is_served(it)) {
            let (device, mut needs) = want_device(objects, devices, provider);
            let needs = patch_port(&patches, provider).map(|ofport| {
                needs.iter_mut().zip(want_flows(objects, ofport)).for_each(|(needs, flow)| needs.push(flow));
                for &machine in machines.get(&provider.switch).filter(|_| is_physical).into_iter().flatten() {
                    objects.add(bypass_flow(bridge, ofport, machine), &subject, &link);
                }
                needs
            });
            let ingress =
                ProviderIngress { device, table, defaults: defaults.clone(), rules: rules.clone(), needs };
            ingresses.insert(provider.localnet_uuid, ingress);
        }
    }
    ingresses
}

/// Adds only what makes the kernel answer ARP and NDP, on each mapped bridge and on the `used` networks. Returns each
/// network's device, by localnet port.
pub(crate) fn build_proxies<'a>(
    node: &Node,
    providers: &Providers,
    used: impl Iterator<Item = &'a Arc<Provider>>,
    desired: &mut Desired,
) -> BTreeMap<Uuid, IfName> {
    let Desired { objects, devices, notices, .. } = desired;
    devices.survey(node, providers, notices);
    for mapping in node.mappings.iter().filter(|mapping| devices.mapped.contains(&mapping.bridge)) {
        let subject = bridge_subject(mapping.bridge);
        objects.add(Link::up(mapping.bridge, LinkKind::Provided), &subject, &[]);
        want_proxying(objects, &subject, mapping.bridge, mapping.position, None);
    }
    let usable = used.filter(|provider| devices.mapped.contains(&provider.bridge));
    usable.map(|provider| (provider.localnet_uuid, want_device(objects, devices, provider).0)).collect()
}

/// Adds the kernel's device on a provider network, and what makes it answer ARP and NDP. Returns the device, and the
/// objects that IPv4 and IPv6 need.
fn want_device(
    objects: &mut Wanted<HostObject>,
    devices: &ManagedDevices,
    provider: &Provider,
) -> (IfName, [Vec<Key>; 2]) {
    let (bridge, subject) = (provider.bridge, bridge_subject(provider.bridge));
    let device = provider.tag.map_or(bridge, |tag| devices.vlan_name(bridge, tag));
    if let Some(tag) = provider.tag {
        objects.add(Link::up(device, LinkKind::Vlan { parent: bridge, tag }), &subject, &[Key::Link(bridge)]);
    }
    (device, want_proxying(objects, &subject, device, provider.mapping, provider.tag))
}

/// Finds the number of a network's patch port. ovn-controller names it `patch-LOCALNET-to-INTEGRATION_BRIDGE`, and
/// `patches` has the names without `patch-`.
fn patch_port(patches: &BTreeMap<&str, u32>, provider: &Provider) -> Option<u32> {
    let start = format!("{}-to-", provider.localnet);
    let (name, ofport) = patches.range(start.as_str()..).next()?;
    name.starts_with(&start).then_some(*ofport)
}

/// Makes the kernel answer ARP and NDP on a device, so that VMs can reach beyond their network.
fn want_proxying(
    objects: &mut Wanted<HostObject>,
    subject: &Subject,
    device: IfName,
    position: u8,
    tag: Option<u16>,
) -> [Vec<Key>; 2] {
    let link = [Key::Link(device)];
    let [ipv4, ipv6] = markers(position, tag);
    [(ipv4, SysctlKey::ProxyArp(device)), (ipv6, SysctlKey::ProxyNdp(device))].map(|(address, key)| {
        let marker = objects.add(Address { device, address }, subject, &link);
        vec![marker, objects.add(Sysctl { key, value: 1 }, subject, &link)]
    })
}

/// Returns the flow that hands what leaves OVN to the kernel, whatever MAC it was sent to.
pub(crate) fn redirect_flow(bridge: IfName, ofport: u32, family: Family, mac: Option<Mac>) -> Flow {
    let matches = FlowMatch { family: Some(family), in_port: Some(ofport), ..FlowMatch::default() };
    let actions = vec![FlowAction::SetEthDst(mac.unwrap_or(Mac::UNKNOWN)), FlowAction::Normal];
    Flow::new(bridge, 900, matches, actions)
}
