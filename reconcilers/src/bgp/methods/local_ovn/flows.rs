//! The flows of an uplink's bridge. The kernel and the router share one MAC there, so learning it would give
//! all traffic to whichever spoke last: each frame for that MAC is steered instead.

use ipnet::IpNet;

use super::bridges::Uplink;
use crate::bgp::node::Node;
use crate::bgp::select::Wait;
use crate::net::Family;
use crate::settings::LocalOvnSettings;
use crate::state::{Flow, FlowAction, FlowMatch};

const BFD_PORT: u16 = 3784;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

#[derive(PartialEq)]
pub(super) struct UplinkPorts {
    uplink: Uplink,
    nic: u32,
    patch: u32,
}

impl UplinkPorts {
    pub fn find(node: &Node, uplink: &Uplink) -> Result<Self, Wait> {
        let (ovs, bridge) = (&node.snapshot.ovs.rows, uplink.bridge);
        let is_nic =
            |name: &str| node.settings.local_ovn.external_nics.iter().any(|nic| nic.as_str() == name);
        let nic = ovs.interfaces_of(bridge).filter(|port| is_nic(&port.name)).find_map(|port| port.ofport);
        let nic = nic.ok_or_else(|| Wait::Port(format!("one of external_nics on {bridge}").into()))?;
        let patch = node.patch_port(bridge, &format!("{}-localnet", uplink.network))?;
        Ok(Self { uplink: uplink.clone(), nic, patch })
    }

    fn arriving(&self, family: Option<Family>) -> FlowMatch {
        FlowMatch { family, in_port: Some(self.nic), ..FlowMatch::default() }
    }

    /// Returns the flow that hands the router what the fabric sends to a prefix of the cloud.
    pub fn ingress(&self, prefix: IpNet) -> Flow {
        let arriving = self.arriving(Some(Family::of(prefix.addr())));
        let actions = vec![FlowAction::SetEthDst(self.uplink.mac), FlowAction::Output(self.patch)];
        Flow::new(self.uplink.bridge, 1000, FlowMatch { ip_dst: Some(prefix.trunc()), ..arriving }, actions)
    }

    /// Returns the flows that let the kernel and the router share the link. The kernel gets its own traffic, and the
    /// router gets that of the pool and BFD, and learns its peers' MACs.
    pub fn shared_flows(&self, settings: &LocalOvnSettings) -> Vec<Flow> {
        let Uplink { bridge, mac, addresses, peers, .. } = &self.uplink;
        let flow = |priority, matches, ports: &[u32]| {
            Flow::new(*bridge, priority, matches, ports.iter().copied().map(FlowAction::Output).collect())
        };
        let unicast = |family| FlowMatch { eth_dst: Some(*mac), ..self.arriving(family) };
        let both = [Flow::LOCAL, self.patch];
        let advert = FlowMatch { icmp6_type: Some(NEIGHBOUR_ADVERTISEMENT), ..unicast(Some(Family::Ipv6)) };
        let mut flows = vec![
            flow(1000, FlowMatch { in_port: Some(self.patch), ..FlowMatch::default() }, &[self.nic]),
            flow(998, unicast(None), &both),
            flow(1001, advert, &both),
        ];
        flows.extend(Family::BOTH.map(|family| flow(999, unicast(Some(family)), &[Flow::LOCAL])));
        for address in addresses {
            for &peer in peers.iter().filter(|peer| settings.bfd && address.contains(*peer)) {
                let (ip_src, ip_dst) = (Some(peer.into()), Some(address.addr().into()));
                let arriving = self.arriving(Some(Family::of(peer)));
                let bfd = FlowMatch { ip_src, ip_dst, udp_dst: Some(BFD_PORT), ..arriving };
                flows.push(flow(1001, bfd, &[self.patch]));
            }
        }
        flows.extend(settings.pool.iter().map(|prefix| self.ingress(*prefix)));
        flows
    }
}
