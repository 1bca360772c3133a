//! What an overview finds wrong, as types. Only their `Display` and [`Finding::fix`] make sentences.

use std::fmt;
use std::sync::Arc;

use derive_more::Display;
use ipnet::IpNet;
use itertools::Itertools;

use crate::bgp::desired::AddressKey;
use crate::bgp::select::{Exclusion, Purpose};
use crate::drain::Unfit;
use crate::text::{count, some_of};
use crate::vpn::Vni;

/// The names of the variants are the values of `kind` in JSON.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Finding {
    Duplicate {
        key: AddressKey,
        holders: Vec<Holder>,
        /// If this is false, it is a subnet on several chassis, of which only the hosts are announced.
        collides: bool,
    },
    Unannounced {
        prefix: IpNet,
        owner: String,
        /// The chassis that has its port or gateway.
        chassis: Option<Arc<str>>,
        gap: Gap,
    },
    Missing {
        key: AddressKey,
        holders: Vec<Holder>,
        cover: Option<Cover>,
    },
    Unexpected {
        key: AddressKey,
        /// The chassis that the route comes from, if the table shows that.
        chassis: Option<Arc<str>>,
        /// The words for all that the route comes from. A list of prefixes has none.
        sources: Vec<String>,
        surplus: Surplus,
    },
    NoStandby {
        gateway: String,
        address: Option<IpNet>,
        active: Option<Arc<str>>,
        others: Vec<(Arc<str>, Unfit)>,
    },
    StaleChassis {
        chassis: Arc<str>,
        trace: Trace,
    },
    Drained {
        chassis: Arc<str>,
    },
}

/// An owner of an address, with the chassis that has it.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
#[display("{owner}{}", chassis.as_ref().map(|name| format!(" on {name}")).unwrap_or_default())]
pub struct Holder {
    /// There is none if every chassis announces the address.
    pub chassis: Option<Arc<str>>,
    pub owner: String,
}

/// Why no chassis announces an address.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Gap {
    #[display("its gateway is active on no chassis")]
    NoActiveGateway,
    #[display("before OVN 23.09 the Northbound database does not say where its gateway is active")]
    OldNorthbound,
    #[display("its gateway is on {_0}, which has not brought it up")]
    GatewayDown(Arc<str>),
    #[display("its gateway is on {_0}, which is not registered")]
    Unregistered(Arc<str>),
    #[display("its port is up, but Neutron names no host for it")]
    NoHost,
    #[display("its port is on host {_0}, which is neither the name nor the host name of a chassis")]
    UnknownHost(Arc<str>),
    #[display("{_0} has no bridge mapping for {_1}")]
    Unmapped(Arc<str>, Arc<str>),
    #[display("{_0} cannot serve its router beside another of the same VNI")]
    Crowded(Arc<str>),
    LeftOut(Exclusion),
}

/// Why the most specific route that covers a missing prefix cannot stand in for it.
#[derive(Clone, Debug, PartialEq)]
pub enum Cover {
    /// No path of it shows a chassis.
    Unknown(IpNet),
    /// It comes from these chassis, which should not announce the prefix, and perhaps from the right one too.
    Astray(IpNet, Vec<String>),
}

/// Why the fabric should not have a route.
#[derive(Clone, Debug, PartialEq)]
pub enum Surplus {
    /// It comes from another chassis than these, which should announce it or its subnet.
    Misplaced(Vec<Holder>),
    /// It has more origins than these, and the table does not show which is wrong.
    TooManyOrigins(Vec<Holder>),
    /// It is a host of this subnet, which is announced as a whole.
    InsideAnnounced(IpNet),
    /// It is this owner's address or subnet, which is left out.
    LeftOut(String, Exclusion),
    /// It lies in this subnet of the cloud, where no port that is up has it.
    Unused(IpNet),
}

/// What is left of a chassis that is gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trace {
    /// It is registered, but `lag` steps of `nb_cfg` behind the others.
    Silent {
        lag: i64,
        prefixes: usize,
        active_gateways: usize,
    },
    Unregistered {
        gateways: usize,
        has_private_row: bool,
    },
}

impl Finding {
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// Tells whether packets for an address that is in use are known to go astray now.
    pub fn loses_traffic(&self) -> bool {
        match self {
            Self::Duplicate { collides, .. } => *collides,
            Self::Unannounced { .. } | Self::Missing { .. } => true,
            Self::Unexpected { surplus, .. } => matches!(
                surplus,
                Surplus::Misplaced(_)
                    | Surplus::TooManyOrigins(_)
                    | Surplus::LeftOut(_, Exclusion::ExternalPort)
            ),
            Self::NoStandby { .. } | Self::StaleChassis { .. } | Self::Drained { .. } => false,
        }
    }

    fn key(&self) -> Option<AddressKey> {
        match self {
            Self::Duplicate { key, .. } | Self::Missing { key, .. } | Self::Unexpected { key, .. } => {
                Some(*key)
            }
            Self::Unannounced { prefix, .. } => Some((*prefix, None)),
            Self::NoStandby { address, .. } => Some(((*address)?, None)),
            Self::StaleChassis { .. } | Self::Drained { .. } => None,
        }
    }

    pub fn prefix(&self) -> Option<IpNet> {
        Some(self.key()?.0)
    }

    pub fn vni(&self) -> Option<Vni> {
        self.key()?.1
    }

    /// Returns the chassis to look at, if there is just one.
    pub fn chassis(&self) -> Option<&Arc<str>> {
        match self {
            Self::Duplicate { holders, .. } | Self::Missing { holders, .. } => {
                holders.iter().map(|it| it.chassis.as_ref()).all_equal_value().ok()?
            }
            Self::Unannounced { chassis, .. } | Self::Unexpected { chassis, .. } => chassis.as_ref(),
            Self::NoStandby { active, .. } => active.as_ref(),
            Self::StaleChassis { chassis, .. } | Self::Drained { chassis } => Some(chassis),
        }
    }

    /// Identifies a finding and orders it, with those that lose traffic first.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        (!self.loses_traffic(), self.kind(), self.key(), self.chassis().cloned())
    }

    /// Says what to do about it.
    pub fn fix(&self) -> String {
        let on_node = self.chassis().map_or("on each of these nodes".to_owned(), |name| format!("on {name}"));
        match self {
            Self::Duplicate { .. } => {
                "give one of them another range, or keep it out with address_scopes or a rule".into()
            }
            Self::Unannounced { gap, .. } => gap.fix(),
            Self::Missing { key: (prefix, _), cover, .. } => {
                let mend = format!(
                    "{on_node}, start the daemon if it is stopped, and run \"ovn-reconciler explain {prefix}\"; \
                     if FRR advertises it there, check the fabric's filters"
                );
                match cover {
                    None => mend,
                    Some(Cover::Unknown(range)) => format!(
                        "a covering route of unknown origin exists, {range}, so give the table of a leaf that \
                         peers with the nodes; if this is one, then {mend}"
                    ),
                    Some(Cover::Astray(range, _)) => {
                        format!("if the nodes aggregate {range}, remove summary-only there; otherwise, {mend}")
                    }
                }
            }
            Self::Unexpected { chassis: Some(_), key: (prefix, _), .. } => format!(
                "{on_node}, start the daemon if it is stopped; otherwise \"ovn-reconciler explain {prefix}\" \
                 there says why it stays"
            ),
            Self::Unexpected { key: (prefix, _), .. } => format!(
                "follow the paths of {prefix} back to their nodes, and start the daemon where it is stopped"
            ),
            Self::NoStandby { others, .. } if others.is_empty() => {
                "give a second chassis enable-chassis-as-gw, this network's bridge mapping and, if the router has \
                 availability zones, one of those in ovn-cms-options; then have Neutron reschedule the gateway".into()
            }
            Self::NoStandby { .. } => "mend one of these chassis, or add another gateway chassis".into(),
            Self::StaleChassis { chassis, trace: Trace::Silent { .. } } => format!(
                "start its ovn-controller or, if the node is retired, run \"ovn-sbctl chassis-del {chassis}\""
            ),
            Self::StaleChassis { .. } => {
                "start its ovn-controller or, if the node is retired, delete its agent in Neutron and the rows \
                 that name it"
                    .into()
            }
            Self::Drained { chassis } => {
                format!("when its maintenance is over, run \"ovn-reconciler undrain {chassis}\"")
            }
        }
    }
}

impl Gap {
    fn fix(&self) -> String {
        match self {
            Self::NoActiveGateway => {
                "start ovn-controller on a chassis of its group, or add a gateway chassis for its network"
                    .into()
            }
            Self::OldNorthbound => "upgrade OVN, or set driver = ovn_bgp_driver".into(),
            Self::GatewayDown(chassis) | Self::Unregistered(chassis) => {
                format!("check ovn-controller on {chassis}, or move the gateway")
            }
            Self::NoHost => "bind the port to its host in Neutron, or set driver = ovn_bgp_driver".into(),
            Self::UnknownHost(host) => {
                format!(
                    "on that node, set external_ids:hostname to {host} in Open vSwitch, and start ovn-controller"
                )
            }
            Self::Unmapped(chassis, physnet) => format!("add {physnet} to ovn-bridge-mappings on {chassis}"),
            Self::Crowded(_) => {
                "give the routers of a VNI one AS, and at most one flat and one VLAN network".into()
            }
            Self::LeftOut(Exclusion::NoGatewayForNat) => "correct gateway_port in its NAT row".into(),
            Self::LeftOut(Exclusion::ExternalPortUnplaced) => {
                "set driver = ovn_bgp_driver, or centralise the floating IP".into()
            }
            Self::LeftOut(Exclusion::VipOffGateway) => {
                "give the load balancer's router a gateway on that network, or set driver = nb_ovn_bgp_driver"
                    .into()
            }
            Self::LeftOut(Exclusion::NetworkNotServed(_)) => "correct the network's external_ids".into(),
            Self::LeftOut(Exclusion::AddressInUse(Purpose::FloatingIp)) => {
                "give the port another address".into()
            }
            Self::LeftOut(_) => "give its network another range, or keep it out with address_scopes".into(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = self.prefix().map(|it| it.to_string()).unwrap_or_default()
            + &self.vni().map(|vni| format!(" in VNI {vni}")).unwrap_or_default();
        match self {
            Self::Duplicate { holders, collides: true, .. } => {
                write!(f, "{what} has several owners: {}", some_of(holders))
            }
            Self::Duplicate { holders, .. } => write!(
                f,
                "{what} has several owners, which lose traffic once they share a host address or a chassis: {}",
                some_of(holders)
            ),
            Self::Unannounced { owner, gap, .. } => {
                write!(f, "no chassis announces {what}, the {owner}: {gap}")
            }
            Self::Missing { holders, cover: Some(Cover::Astray(range, others)), .. } => write!(
                f,
                "the fabric has no route to {what}, the {}, and {range} draws its packets to {}",
                some_of(holders),
                some_of(others)
            ),
            Self::Missing { holders, .. } => {
                write!(f, "the fabric has no route to {what}, the {}", some_of(holders))
            }
            Self::Unexpected { sources, surplus, .. } => {
                write!(f, "the fabric has {what}")?;
                if !sources.is_empty() {
                    write!(f, " from {}", some_of(sources))?;
                }
                match surplus {
                    Surplus::Misplaced(holders) => write!(f, ", but it belongs to the {}", some_of(holders)),
                    Surplus::TooManyOrigins(holders) => {
                        write!(f, ", which are too many origins for the {}", some_of(holders))
                    }
                    Surplus::InsideAnnounced(subnet) => write!(f, ", but only {subnet} is to be announced"),
                    Surplus::LeftOut(owner, cause) => {
                        write!(f, ", but the {owner} is not to be announced: {cause}")
                    }
                    Surplus::Unused(subnet) => {
                        write!(f, ", but no port that is up in {subnet} has that address")
                    }
                }
            }
            Self::NoStandby { gateway, active, others, .. } => {
                write!(f, "{gateway}")?;
                active.iter().try_for_each(|name| write!(f, " on {name}"))?;
                match others.iter().map(|(name, unfit)| format!("{name} {unfit}")).join(", ") {
                    none if none.is_empty() => write!(f, " has no standby: no other chassis is in its group"),
                    reasons => write!(f, " has no standby: {reasons}"),
                }
            }
            Self::StaleChassis { chassis, trace: Trace::Silent { lag, prefixes, active_gateways } } => {
                write!(
                    f,
                    "chassis {chassis} does not answer: its nb_cfg is {lag} behind that of the others; it carries {} and {}",
                    count(*prefixes, "prefix", "prefixes"),
                    count(*active_gateways, "active gateway", "active gateways")
                )
            }
            Self::StaleChassis { chassis, trace: Trace::Unregistered { gateways, has_private_row } } => {
                let gateways = (*gateways > 0).then(|| count(*gateways, "gateway", "gateways"));
                let private = has_private_row.then(|| "a row of Chassis_Private".to_owned());
                let rows = gateways.into_iter().chain(private).join(" and ");
                write!(f, "chassis {chassis} is not registered, but is still named by {rows}")
            }
            Self::Drained { chassis } => {
                write!(f, "chassis {chassis} was drained, and has not been undrained")
            }
        }
    }
}
