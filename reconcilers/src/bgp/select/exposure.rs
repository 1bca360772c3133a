//! What a reader finds in OVN: the addresses that this node should attract, and how each is reached.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::Serialize;
use uuid::Uuid;

use super::reason::Exclusion;
use crate::db::Clause;
use crate::net::{IfName, Invalid, Mac};
use crate::snapshot::PortDetails;
use crate::snapshot::ovs::Mapping;
use crate::vpn::Vni;

/// A network with a localnet port whose physical network is mapped on this node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Provider {
    pub localnet: Arc<str>,
    pub localnet_uuid: Uuid,
    /// The switch (Northbound) or its datapath (Southbound).
    pub switch: Uuid,
    pub physnet: Arc<str>,
    pub bridge: IfName,
    pub mapping: u8,
    pub tag: Option<u16>,
    /// Set by the EVPN modes.
    pub vni: Option<Vni>,
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.physnet)?;
        self.tag.iter().try_for_each(|tag| write!(f, " VLAN {tag}"))?;
        self.vni.iter().try_for_each(|vni| write!(f, " in VNI {vni}"))
    }
}

/// A localnet port, as either database describes it.
pub(crate) struct Localnet<'a> {
    pub name: &'a Arc<str>,
    pub uuid: Uuid,
    pub switch: Uuid,
    pub physnet: Option<&'a Arc<str>>,
    pub tag: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Providers {
    /// One for each mapped localnet port, by name.
    pub all: Vec<Arc<Provider>>,
    by_switch: BTreeMap<Uuid, Arc<Provider>>,
    /// The physical networks of each switch that has a localnet port, mapped or not.
    physnets: BTreeMap<Uuid, BTreeSet<Arc<str>>>,
}

impl Providers {
    pub(crate) fn new<'a>(localnets: impl Iterator<Item = Localnet<'a>>, mappings: &[Mapping]) -> Self {
        let mut physnets = BTreeMap::<_, BTreeSet<_>>::new();
        let provider = |port: Localnet| {
            physnets.entry(port.switch).or_default().extend(port.physnet.cloned());
            let mapping = mappings.iter().find(|mapping| Some(&mapping.physnet) == port.physnet)?;
            Some(Arc::new(Provider {
                localnet: port.name.clone(),
                localnet_uuid: port.uuid,
                switch: port.switch,
                physnet: mapping.physnet.clone(),
                bridge: mapping.bridge,
                mapping: mapping.position,
                tag: port.tag,
                vni: None,
            }))
        };
        let mut all: Vec<_> = localnets.filter_map(provider).collect();
        all.sort();
        // Of a switch's localnet ports, the one with the lowest name is inserted last.
        let by_switch = all.iter().rev().map(|provider| (provider.switch, provider.clone())).collect();
        Self { all, by_switch, physnets }
    }

    pub fn of(&self, switch: Uuid) -> Option<&Arc<Provider>> {
        self.by_switch.get(&switch)
    }

    /// For a switch that is not [`Self::of`] this node: the cause, or `None` if it is a tenant network.
    fn unmapped(&self, switch: Uuid) -> Option<Exclusion> {
        let physnets = self.physnets.get(&switch)?.iter().map(|physnet| &**physnet);
        Some(Exclusion::NoBridgeMapping(Vec::from_iter(physnets).join(" or ").into()))
    }

    /// Tells whether a switch has a localnet port, mapped on this node or not.
    pub(crate) fn has_localnet(&self, switch: Uuid) -> bool {
        self.of(switch).is_some() || self.physnets.contains_key(&switch)
    }

    /// The provider network through which packets reach a router's gateway on this switch.
    pub(crate) fn of_gateway(&self, switch: Uuid) -> Result<Arc<Provider>, Exclusion> {
        self.of(switch)
            .cloned()
            .ok_or_else(|| self.unmapped(switch).unwrap_or(Exclusion::GatewayNotOnProvider))
    }
}

/// What an address is. Where it is several things at once, the first of them describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Vm,
    VirtualPort,
    Gateway,
    DistributedFloatingIp,
    CentralisedFloatingIp,
    BalancerFloatingIp,
    PortForwarding,
    ProviderVip,
    TenantSubnet,
    TenantHost,
    TenantVip,
    /// The subnet of a gateway port, which `ovn_stretched_l2_bgp_driver` announces for its next hops.
    ProviderSubnet,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub role: Role,
    /// The port or load balancer that has the address.
    pub name: Arc<str>,
    /// The Neutron id of the gateway port that brings it to this node.
    pub gateway: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Path {
    /// An address on the provider network itself.
    Direct {
        /// The MAC that answers for it, where OVN says which.
        mac: Option<Mac>,
        /// The port's subnet, for a port's or a gateway's own address.
        subnet: Option<IpNet>,
    },
    /// A tenant subnet, behind its router's gateway address.
    Subnet { via: IpAddr },
    /// An address inside such a subnet.
    Inside { subnet: IpNet, via: IpAddr },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub prefix: IpNet,
    pub origin: Origin,
    pub provider: Arc<Provider>,
    pub path: Path,
}

/// An address that is tied to this node but kept out by a rule.
pub type Excluded = (IpNet, Origin, Exclusion);

/// All that a reader returns. Several exposures may claim one prefix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub providers: Providers,
    pub candidates: Vec<Candidate>,
    pub left_out: Vec<Excluded>,
    pub problems: BTreeSet<String>,
    /// For the Southbound driver, the `Port_Binding` rows that all this was read from.
    pub clauses: BTreeSet<Clause>,
}

/// How a database knows this node.
#[derive(Clone, PartialEq)]
pub(crate) enum Placement {
    Southbound { chassis: Option<Uuid> },
    Northbound { chassis: Arc<str>, host: Arc<str> },
}

/// Finds a node's exposures, one port or gateway at a time. What a row yields depends only on the database, the
/// settings, the placement and the providers.
pub(crate) trait Reader {
    fn placement(&self) -> Placement;

    /// The ports and gateways that are on this node.
    fn rows(&self) -> Vec<Uuid>;

    /// Says whether `row` is among [`Self::rows`], and if so adds what it yields to [`Self::found`].
    fn read(&mut self, row: Uuid) -> bool;

    /// At first it has the providers, and no addresses.
    fn found(&mut self) -> &mut Selection;

    fn read_all(&mut self) -> Selection {
        for row in self.rows() {
            self.read(row);
        }
        std::mem::take(self.found())
    }
}

impl Selection {
    pub(crate) fn expose(&mut self, prefix: IpNet, origin: Origin, provider: &Arc<Provider>, path: Path) {
        if is_routable(prefix) {
            self.candidates.push(Candidate { prefix, origin, provider: provider.clone(), path });
        } else {
            self.left_out.push((prefix, origin, Exclusion::Unroutable));
        }
    }

    /// Exposes an address on the provider network that is not a port's own.
    pub(crate) fn expose_ip(
        &mut self,
        ip: IpAddr,
        origin: Origin,
        provider: &Arc<Provider>,
        mac: Option<Mac>,
    ) {
        self.expose(ip.into(), origin, provider, Path::Direct { mac, subnet: None });
    }

    pub(crate) fn exclude(
        &mut self,
        ips: impl IntoIterator<Item = IpAddr>,
        origin: &Origin,
        cause: &Exclusion,
    ) {
        self.left_out.extend(ips.into_iter().map(|ip| (ip.into(), origin.clone(), cause.clone())));
    }

    /// Leaves out an address that its owner expects to work, with a warning.
    pub(crate) fn exclude_and_warn(&mut self, ip: IpAddr, origin: &Origin, cause: &Exclusion) {
        self.problems.insert(format!("{ip}, the {origin}, is not announced: {cause}"));
        self.exclude([ip], origin, cause);
    }

    /// Exposes the addresses that a port of this node has on a provider network, unless there is an `obstacle`.
    pub(crate) fn expose_port(
        &mut self,
        origin: &Origin,
        port: &PortDetails,
        switch: Uuid,
        obstacle: Option<Exclusion>,
    ) {
        self.report("port", &origin.name, &port.problems);
        let Some(provider) = self.providers.of(switch).cloned() else {
            return self
                .providers
                .unmapped(switch)
                .iter()
                .for_each(|it| self.exclude(port.ips(), origin, it));
        };
        if let Some(cause) = obstacle {
            return self.exclude(port.ips(), origin, &cause);
        }
        // No VM has a virtual port's MAC: the parent that holds the address answers with its own.
        let mac = port.mac.filter(|_| origin.role != Role::VirtualPort);
        for ip in port.ips() {
            let subnet = port.cidrs.iter().find(|cidr| cidr.contains(&ip)).map(IpNet::trunc);
            self.expose(ip.into(), origin.clone(), &provider, Path::Direct { mac, subnet });
        }
    }

    /// Exposes a distributed floating IP on its gateway's switch, unless there is an `obstacle`.
    pub(crate) fn expose_distributed(
        &mut self,
        (ip, mac): (IpAddr, Option<Mac>),
        port: &Arc<str>,
        switch: Uuid,
        obstacle: Option<Exclusion>,
    ) {
        let origin = Origin { role: Role::DistributedFloatingIp, name: port.clone(), gateway: None };
        match self.providers.of_gateway(switch).and_then(|provider| obstacle.map_or(Ok(provider), Err)) {
            Ok(provider) => self.expose_ip(ip, origin, &provider, mac),
            Err(cause) => self.exclude([ip], &origin, &cause),
        }
    }

    /// Takes over what another part of the findings has left out or found wrong.
    pub(crate) fn absorb_remarks(&mut self, part: &mut Self) {
        self.left_out.append(&mut part.left_out);
        self.problems.append(&mut part.problems);
    }

    pub(crate) fn report<'a>(
        &mut self,
        kind: &str,
        name: &str,
        problems: impl IntoIterator<Item = &'a Invalid>,
    ) {
        let line = |problem| format!("{kind} {name}: {problem}, and is skipped; correct the row in OVN");
        self.problems.extend(problems.into_iter().map(line));
    }
}

/// Whether a node may attract this prefix without harm to itself.
pub(crate) fn is_routable(prefix: IpNet) -> bool {
    let special = |ip: IpAddr| {
        let link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.to_ipv4_mapped().is_some(),
        };
        link_local || ip.is_unspecified() || ip.is_loopback() || ip.is_multicast()
    };
    !special(prefix.network()) && !special(prefix.broadcast())
}
