//! The gateways of provider subnets, for which the node answers ARP only while it has a route to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};

use crate::bgp::desired::Desired;
use crate::bgp::methods::has_physical_port;
use crate::bgp::select::Outcome;
use crate::snapshot::{Ovn, Snapshot};
use crate::state::{Blackhole, BlackholeSource, SysctlKey};

/// The gateway of a provider subnet in which this node announces an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProxiedGateway {
    /// OVN does not record a subnet's gateway. This is Neutron's default, the first address.
    pub address: Ipv4Addr,
    pub subnet: Ipv4Net,
    /// The bridge has a NIC, so a real router may answer in the node's place.
    pub may_be_real: bool,
}

impl ProxiedGateway {
    /// Lists those that depend on the main table. IPv6 has none: a multicast solicitation needs no such route.
    pub fn all(snapshot: &Snapshot, desired: &Desired) -> BTreeSet<Self> {
        let proxying: BTreeSet<_> = desired.sysctl_keys().collect();
        let (mut gateways, mut of_routers) = (BTreeSet::new(), BTreeMap::new());
        for (prefix, reason) in desired.reasons() {
            let Some(provider) = reason.provider.as_ref().filter(|it| it.vni.is_none()) else { continue };
            if reason.status != Outcome::Announced
                || reason.origin.role.is_tenants()
                || !prefix.addr().is_ipv4()
                || !proxying.contains(&SysctlKey::ProxyArp(provider.bridge))
            {
                continue;
            }
            let port = match &snapshot.ovn {
                Ovn::Southbound(view) => view.rows.binding(&reason.origin.name).map(|port| &port.details),
                Ovn::Northbound(view) => view.rows.port(&reason.origin.name).map(|port| &port.details),
            };
            // A floating IP has no port that names its subnet, but its router has.
            let routers: &BTreeSet<_> =
                of_routers.entry(provider.switch).or_insert_with(|| match &snapshot.ovn {
                    Ovn::Southbound(view) => view.rows.gateway_subnets(provider.switch).collect(),
                    Ovn::Northbound(view) => view.rows.router_subnets(&provider.localnet).collect(),
                });
            let mut subnets = port.into_iter().flat_map(|port| &port.cidrs).chain(routers);
            let Some(IpNet::V4(subnet)) = subnets.find(|subnet| subnet.contains(prefix)) else { continue };
            let may_be_real = has_physical_port(&snapshot.ovs.rows, provider.bridge);
            let first = subnet.hosts().next().filter(|_| subnet.prefix_len() < 31);
            gateways.extend(first.map(|address| Self { address, subnet: subnet.trunc(), may_be_real }));
        }
        gateways
    }
}

/// A gateway whose packets the kernel discards.
#[derive(Clone, Debug, PartialEq)]
pub struct LostGateway {
    pub gateway: ProxiedGateway,
    /// It is `None` if zebra does not know the route.
    pub route: Option<Blackhole>,
}

impl fmt::Display for LostGateway {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.route {
            Some(Blackhole { prefix, source: BlackholeSource::Aggregate { .. } }) => {
                write!(f, "the blackhole route of FRR's aggregate {prefix}")?;
            }
            Some(Blackhole { prefix, .. }) => write!(f, "the blackhole route {prefix}")?,
            None => f.write_str("a blackhole route")?,
        }
        let ProxiedGateway { address, subnet, may_be_real } = self.gateway;
        let unless = if may_be_real { ", unless a router on the wire answers" } else { "" };
        write!(f, " keeps this node from answering ARP for {address}, so {subnet} loses its gateway{unless}")
    }
}

impl LostGateway {
    /// zebra installs no route whose distance is 255. A `table-map` does not help, as bgpd skips it for an aggregate.
    pub fn fix(&self) -> String {
        match self.route.as_ref().map(|route| &route.source) {
            Some(BlackholeSource::Aggregate { route_map: Some(map), .. }) => {
                format!("add \"set distance 255\" to the aggregate's route map {map}")
            }
            Some(BlackholeSource::Aggregate { line, .. }) => format!(
                "add \"route-map not-installed permit 10\" with \"set distance 255\" to frr.conf, \
                 and change the aggregate to \"{line} route-map not-installed\""
            ),
            Some(BlackholeSource::Other) | None => {
                format!("remove that route, or add one to {}/32 through an uplink", self.gateway.address)
            }
        }
    }
}
