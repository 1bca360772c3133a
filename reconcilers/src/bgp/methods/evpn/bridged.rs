//! Joins the segment of a provider network of type `l2` to its VNI. No address is handled on its own.

use super::claims::Network;
use super::fabric::{Fabric, ovs_port};
use super::served::HostIndex;
use crate::bgp::select::Provider;
use crate::bgp::vni_names::{Device, Veth};
use crate::state::{Link, OvsPort, SysctlKey};

/// Says why bridging the network could make a loop, if another port of its bridge carries the segment already.
pub(super) fn obstacle(provider: &Provider, host: &HostIndex) -> Option<String> {
    let carries_it = |port: &&OvsPort| port.bridge == provider.bridge && port.carries(provider.tag);
    let OvsPort { name, bridge, .. } = host.other_ports().find(carries_it)?;
    Some(format!("{name} on {bridge} carries its segment too, so frames could loop"))
}

pub(super) fn want(fabric: &mut Fabric, Network { provider, switch, annotation, record }: &Network) {
    fabric.describe(&format!("bridged, for {}", switch.name));
    let ready = fabric.bridged(&annotation.policy, switch.mtu);

    let pair = Veth::of_network(provider.localnet_uuid);
    let mut side = fabric.for_network(pair, &format!("the segment of {}, on {provider}", switch.name));
    // The MACs are announced for as long as the bridge remembers them, and it forgets those of a port that goes down.
    let inside =
        Link { up: !side.node.snapshot.expired, ..side.inside(pair, Device::Bridge, None, switch.mtu) };
    // A port without a tag would carry every VLAN of the bridge.
    let trunks = if provider.tag.is_none() { vec![0] } else { Vec::new() };
    side.plug(inside, OvsPort { trunks, ..ovs_port(provider, pair, record) }, &ready);
    side.sysctl(SysctlKey::DisableIpv6(pair.inside), 1);
}
