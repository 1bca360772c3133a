//! Lets packets for SR-IOV and bare-metal machines leave a provider bridge for the physical network.
//!
//! The flows of a patch port hand all that leaves OVN to the kernel. Such a machine is not behind the kernel but on
//! the bridge's own segment, so without a flow of its own a router could not deliver to it.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::bgp::node::Node;
use crate::db::Clause;
use crate::net::{IfName, Mac};
use crate::snapshot::{Ovn, Ovs};
use crate::state::{Flow, FlowAction, FlowMatch};

/// Tells whether a bridge has a port besides its own and those of OVN, such as a NIC or a bond.
pub(crate) fn has_physical_port(ovs: &Ovs, bridge: IfName) -> bool {
    ovs.port_names(bridge).any(|port| **port != *bridge.as_str() && !port.starts_with("patch-provnet-"))
}

fn has_any_physical_port(node: &Node) -> bool {
    node.mappings.iter().any(|mapping| has_physical_port(&node.snapshot.ovs.rows, mapping.bridge))
}

/// Returns the condition for the ports that [`macs_by_switch`] reads.
pub(super) fn external_port_rows(node: &Node) -> Option<Clause> {
    has_any_physical_port(node).then(|| Clause::equals("type", "external"))
}

/// Returns the MACs of each switch's external ports. A node without a physical port reads none.
pub(super) fn macs_by_switch(node: &Node) -> BTreeMap<Uuid, BTreeSet<Mac>> {
    let mut macs = BTreeMap::<_, BTreeSet<_>>::new();
    match &node.snapshot.ovn {
        _ if !has_any_physical_port(node) => {}
        Ovn::Southbound(view) => {
            for port in view.rows.external_ports() {
                macs.entry(port.datapath).or_default().extend(port.details.mac);
            }
        }
        Ovn::Northbound(view) => {
            for port in view.rows.external_ports() {
                let Some(switch) = view.rows.switch_of(port) else { continue };
                macs.entry(switch.uuid).or_default().extend(port.details.mac);
            }
        }
    }
    macs
}

/// Returns the flow that switches what OVN sends to one machine as any bridge would.
pub(super) fn bypass_flow(bridge: IfName, patch_port: u32, machine: Mac) -> Flow {
    let matches = FlowMatch { in_port: Some(patch_port), eth_dst: Some(machine), ..FlowMatch::default() };
    Flow::new(bridge, 910, matches, vec![FlowAction::Normal])
}
