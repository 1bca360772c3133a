//! Joins the segment of a provider network of type `l2` to its VNI. No address is handled on its own.

use super::fabric::{Fabric, ObjectGroup, ovs_port};
use super::services::Network;
use crate::bgp::desired::Desired;
use crate::bgp::select::Provider;
use crate::bgp::vni_names::{Device, Veth, network_subject, vni_subject};
use crate::state::{Observed, OvsPort, SysctlKey};

/// Says why bridging the network could make a loop, if another port of its bridge carries the segment already.
pub(super) fn obstacle(provider: &Provider, host: &Observed) -> Option<String> {
    // A bond has no device of its own name.
    let is_live = |port: &OvsPort| port.ofport.is_some() && host.link(port.name).is_none_or(|link| link.up);
    let is_uplink = |port: &&OvsPort| {
        port.bridge == provider.bridge
            && port.carries(provider.tag)
            && Veth::named(port.name).is_none()
            && is_live(port)
    };
    let OvsPort { name, bridge, .. } = host.ovs_ports().find(is_uplink)?;
    Some(format!("{name} on {bridge} carries its segment too, so frames could loop"))
}

pub(super) fn want(fabric: &Fabric, network: &Network, desired: &mut Desired) {
    let Network { provider, switch, annotation, record } = network;
    let vni = annotation.vni;
    let mut group = ObjectGroup::new(desired, vni_subject(vni), &format!("bridged, for {}", switch.name));
    let ready = fabric.bridged(&mut group, vni, &annotation.policy, switch.mtu);

    let pair = Veth::of_network(provider.localnet_uuid);
    let reason = format!("the segment of {}, on {provider}", switch.name);
    let mut group = ObjectGroup::new(desired, network_subject(pair), &reason);
    let inside = fabric.inside(pair, Device::Bridge.of(vni), None, switch.mtu);
    // A port without a tag would carry every VLAN of the bridge.
    let trunks = if provider.tag.is_none() { vec![0] } else { Vec::new() };
    fabric.plug(&mut group, inside, OvsPort { trunks, ..ovs_port(provider, pair, record) }, &ready);
    group.sysctl(SysctlKey::DisableIpv6(pair.inside), 1);
}
