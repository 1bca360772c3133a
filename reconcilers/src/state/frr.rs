//! A statement of FRR's running configuration. Statements of other kinds are not observed.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use derive_more::Display;
use ipnet::{IpNet, Ipv6Net};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::EnumString;

use super::route_map::{MapEntry, MapName, RedistributeOptions, keyword};
use crate::net::{Asn, Family, IfName};
use crate::plan::Comparison;
use crate::vpn::{RouteTag, Vni};

/// One `router bgp` block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub asn: Asn,
    /// `None` is the default VRF.
    pub vrf: Option<IfName>,
}

#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RouteSource {
    Connected,
    Kernel,
}

#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    Import,
    Export,
}

/// A part of an interface's router advertisements.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RouterAdvertisement {
    #[display("ipv6 nd managed-config-flag")]
    ManagedFlag,
    #[display("ipv6 nd other-config-flag")]
    OtherFlag,
    #[display("ipv6 nd prefix {prefix}{}", if *autoconfig { "" } else { " no-autoconfig" })]
    Prefix { prefix: Ipv6Net, autoconfig: bool },
    #[display("ipv6 nd rdnss {_0}")]
    Resolver(Ipv6Addr),
    #[display("no ipv6 nd suppress-ra")]
    Send,
    /// Desired only: it has the key of `Send`, and takes that line back.
    #[display("ipv6 nd suppress-ra")]
    Suppress,
}

/// A block of the configuration whose removal takes all its lines with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    /// The `router bgp` block of this VRF.
    Router(IfName),
    BridgedVni(Vni),
    Vrf(IfName),
    Interface(IfName),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "statement", rename_all = "snake_case")]
pub enum Statement {
    Router {
        instance: Instance,
    },
    RouterId {
        instance: Instance,
        id: Ipv4Addr,
    },
    Redistribute {
        instance: Instance,
        family: Family,
        source: RouteSource,
        #[serde(flatten)]
        options: RedistributeOptions,
    },
    /// An entry of our prefix list. It denies one prefix, or else permits every host.
    PrefixListEntry {
        family: Family,
        sequence: u32,
        denied: Option<IpNet>,
    },
    RouteMapEntry(MapEntry),
    /// The route map for all that the default instance imports from VRFs.
    ImportMap {
        instance: Instance,
        family: Family,
        #[serde(flatten)]
        options: RedistributeOptions,
    },
    /// Observed only: a `network` line that has stood in for a redistributed route, and that a crash has left behind.
    StandIn {
        instance: Instance,
        prefix: IpNet,
    },
    ImportVrf {
        instance: Instance,
        family: Family,
        vrf: IfName,
    },
    /// Observed only: the operator's `advertise-all-vni`.
    AllVnis {
        instance: Instance,
    },
    BridgedVni {
        instance: Instance,
        vni: Vni,
    },
    /// The route distinguisher of the instance's VRF or, with `vni`, of a bridged VNI.
    Distinguisher {
        instance: Instance,
        vni: Option<Vni>,
        value: RouteTag,
    },
    /// A route target of the instance's VRF or, with `vni`, of a bridged VNI.
    Target {
        instance: Instance,
        vni: Option<Vni>,
        direction: Direction,
        value: RouteTag,
    },
    /// Sends the VRF's routes as EVPN type 5.
    Advertise {
        instance: Instance,
        family: Family,
    },
    /// Observed only, like `Interface`: an empty block does not show in every FRR.
    Vrf {
        vrf: IfName,
    },
    RoutedVni {
        vrf: IfName,
        vni: Vni,
        /// Desired only: if FRR has the line, it is taken back first.
        #[serde(rename = "anew", default, skip_serializing_if = "std::ops::Not::not")]
        recreate: bool,
    },
    /// This is no line of the configuration. It says that zebra has heard of the VRF's present device, and adding it
    /// means waiting for that.
    KnownVrf {
        vrf: IfName,
    },
    Interface {
        device: IfName,
    },
    #[serde(rename = "advert")]
    RouterAdvertisement {
        device: IfName,
        advert: RouterAdvertisement,
    },
    /// Observed only: the block has lines of other kinds.
    Other {
        block: Block,
    },
}

/// Identifies a statement. The keys of a BGP instance's statements start with its VRF, which is `None` for the
/// default one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatementKey {
    Router(Option<IfName>),
    RouterId(Option<IfName>),
    PrefixListEntry(Family, u32),
    RouteMapEntry(MapName, u16),
    Redistribute(Option<IfName>, Family, RouteSource),
    ImportVrf(Option<IfName>, Family, IfName),
    ImportMap(Family),
    StandIn(Option<IfName>, IpNet),
    AllVnis(Option<IfName>),
    BridgedVni(Option<IfName>, Vni),
    Distinguisher(Option<IfName>, Option<Vni>),
    Target(Option<IfName>, Option<Vni>, Direction, RouteTag),
    Advertise(Option<IfName>, Family),
    Vrf(IfName),
    KnownVrf(IfName),
    RoutedVni(IfName),
    Interface(IfName),
    /// A prefix is keyed with `autoconfig` on.
    RouterAdvertisement(IfName, RouterAdvertisement),
    Other(Block),
}

impl StatementKey {
    /// Tells whether the statement is in zebra's configuration, and not in bgpd's.
    pub fn belongs_to_zebra(&self) -> bool {
        match self {
            Self::Vrf(_) | Self::KnownVrf(_) | Self::RoutedVni(_) => true,
            Self::Interface(_) | Self::RouterAdvertisement(..) => true,
            Self::Other(block) => matches!(block, Block::Vrf(_) | Block::Interface(_)),
            _ => false,
        }
    }
}

impl Statement {
    pub fn key(&self) -> StatementKey {
        match *self {
            Self::Router { instance } => StatementKey::Router(instance.vrf),
            Self::RouterId { instance, .. } => StatementKey::RouterId(instance.vrf),
            Self::Redistribute { instance, family, source, .. } => {
                StatementKey::Redistribute(instance.vrf, family, source)
            }
            Self::PrefixListEntry { family, sequence, .. } => StatementKey::PrefixListEntry(family, sequence),
            Self::RouteMapEntry(MapEntry { map, sequence, .. }) => StatementKey::RouteMapEntry(map, sequence),
            Self::ImportMap { family, .. } => StatementKey::ImportMap(family),
            Self::StandIn { instance, prefix } => StatementKey::StandIn(instance.vrf, prefix),
            Self::ImportVrf { instance, family, vrf } => StatementKey::ImportVrf(instance.vrf, family, vrf),
            Self::AllVnis { instance } => StatementKey::AllVnis(instance.vrf),
            Self::BridgedVni { instance, vni } => StatementKey::BridgedVni(instance.vrf, vni),
            Self::Distinguisher { instance, vni, .. } => StatementKey::Distinguisher(instance.vrf, vni),
            Self::Target { instance, vni, direction, value } => {
                StatementKey::Target(instance.vrf, vni, direction, value)
            }
            Self::Advertise { instance, family } => StatementKey::Advertise(instance.vrf, family),
            Self::Vrf { vrf } => StatementKey::Vrf(vrf),
            Self::KnownVrf { vrf } => StatementKey::KnownVrf(vrf),
            Self::RoutedVni { vrf, .. } => StatementKey::RoutedVni(vrf),
            Self::Interface { device } => StatementKey::Interface(device),
            Self::RouterAdvertisement { device, mut advert } => {
                match &mut advert {
                    RouterAdvertisement::Prefix { autoconfig, .. } => *autoconfig = true,
                    RouterAdvertisement::Suppress => advert = RouterAdvertisement::Send,
                    _ => {}
                }
                StatementKey::RouterAdvertisement(device, advert)
            }
            Self::Other { block } => StatementKey::Other(block),
        }
    }

    /// Returns the innermost [`Block`] that the statement opens or is in.
    pub fn block(&self) -> Option<Block> {
        match *self {
            Self::BridgedVni { vni, .. }
            | Self::Distinguisher { vni: Some(vni), .. }
            | Self::Target { vni: Some(vni), .. } => Some(Block::BridgedVni(vni)),
            Self::Router { instance }
            | Self::RouterId { instance, .. }
            | Self::Redistribute { instance, .. }
            | Self::ImportVrf { instance, .. }
            | Self::ImportMap { instance, .. }
            | Self::StandIn { instance, .. }
            | Self::AllVnis { instance }
            | Self::Distinguisher { instance, .. }
            | Self::Target { instance, .. }
            | Self::Advertise { instance, .. } => instance.vrf.map(Block::Router),
            Self::Vrf { vrf } | Self::KnownVrf { vrf } | Self::RoutedVni { vrf, .. } => Some(Block::Vrf(vrf)),
            Self::Interface { device } | Self::RouterAdvertisement { device, .. } => {
                Some(Block::Interface(device))
            }
            Self::Other { block } => Some(block),
            Self::PrefixListEntry { .. } | Self::RouteMapEntry(_) => None,
        }
    }

    /// Tells whether the statement is a part of our route maps or prefix lists.
    pub fn is_policy(&self) -> bool {
        matches!(self, Self::PrefixListEntry { .. } | Self::RouteMapEntry(_))
    }

    /// Tells whether this is a line that we would write too, but to which the operator has given options.
    pub fn is_customised(&self) -> bool {
        matches!(self, Self::Redistribute { options, .. } | Self::ImportMap { options, .. } if options.customised)
    }

    pub(super) fn compare(&self, found: &Self) -> Comparison {
        match (self, found) {
            (Self::Router { instance: wanted }, Self::Router { instance }) if wanted != instance => {
                let advice = format!("FRR has \"{instance}\", whose AS cannot change: make the two agree");
                Comparison::Conflict(advice)
            }
            (Self::RouterId { id: wanted, .. }, Self::RouterId { id, .. }) => {
                Comparison::update_unless(wanted == id)
            }
            _ if found.is_customised() => Comparison::Satisfied,
            (Self::RouteMapEntry(_), _) => Comparison::update_unless(self == found),
            (
                Self::Distinguisher { .. }
                | Self::RouterAdvertisement { .. }
                | Self::Redistribute { .. }
                | Self::PrefixListEntry { .. }
                | Self::ImportMap { .. },
                _,
            ) => Comparison::update_unless(self.line() == found.line()),
            (Self::RoutedVni { vrf, vni: wanted, .. }, Self::RoutedVni { vni, .. }) if wanted != vni => {
                Comparison::Conflict(format!("FRR gives {vrf} VNI {vni}: remove that line"))
            }
            (Self::RoutedVni { recreate: true, .. }, _) => Comparison::Recreate,
            _ => Comparison::Satisfied,
        }
    }

    /// Returns the lines that open and close each block around the statement, outermost first.
    pub fn blocks(&self) -> Vec<(String, &'static str)> {
        let router = |instance: &Instance| (instance.to_string(), "exit");
        let family_block = |name: &str| (format!("address-family {name}"), "exit-address-family");
        let evpn = |instance, vni: Option<Vni>| {
            let mut blocks = vec![router(instance), family_block("l2vpn evpn")];
            blocks.extend(vni.map(|vni| (format!("vni {vni}"), "exit-vni")));
            blocks
        };
        match self {
            Self::Router { .. }
            | Self::Vrf { .. }
            | Self::KnownVrf { .. }
            | Self::Interface { .. }
            | Self::PrefixListEntry { .. }
            | Self::RouteMapEntry(_)
            | Self::Other { .. } => Vec::new(),
            Self::AllVnis { instance }
            | Self::BridgedVni { instance, .. }
            | Self::Advertise { instance, .. } => evpn(instance, None),
            Self::Distinguisher { instance, vni, .. } | Self::Target { instance, vni, .. } => {
                evpn(instance, *vni)
            }
            Self::RoutedVni { vrf, .. } => vec![(format!("vrf {vrf}"), "exit-vrf")],
            Self::RouterAdvertisement { device, .. } => vec![(format!("interface {device}"), "exit")],
            Self::RouterId { instance, .. } => vec![router(instance)],
            Self::StandIn { instance, prefix } => {
                vec![router(instance), family_block(&format!("{} unicast", Family::of(prefix.addr())))]
            }
            Self::Redistribute { instance, family, .. }
            | Self::ImportVrf { instance, family, .. }
            | Self::ImportMap { instance, family, .. } => {
                vec![router(instance), family_block(&format!("{family} unicast"))]
            }
        }
    }

    /// Returns the statement's own line, as FRR prints it.
    pub fn line(&self) -> String {
        match self {
            Self::Router { instance } => instance.to_string(),
            Self::RouterId { id, .. } => format!("bgp router-id {id}"),
            Self::Redistribute { source, options, .. } => match options.our_map() {
                Some(map) => format!("redistribute {source} route-map {map}"),
                None => format!("redistribute {source}"),
            },
            Self::PrefixListEntry { family, sequence, denied } => {
                let all = family.everything();
                let hosts = || format!("permit {all} ge {}", all.max_prefix_len());
                let rule = denied.map_or_else(hosts, |prefix| format!("deny {prefix}"));
                format!("{} prefix-list {} seq {sequence} {rule}", keyword(*family), MapName::Kernel(*family))
            }
            Self::RouteMapEntry(MapEntry { map, sequence, .. }) => {
                format!("route-map {map} permit {sequence}")
            }
            Self::ImportMap { options, .. } => {
                format!("import vrf route-map {}", options.route_map.as_deref().unwrap_or_default())
            }
            Self::StandIn { prefix, .. } => format!("network {prefix} route-map {}", MapName::StandIn),
            Self::ImportVrf { vrf, .. } => format!("import vrf {vrf}"),
            Self::AllVnis { .. } => "advertise-all-vni".to_owned(),
            Self::BridgedVni { vni, .. } | Self::RoutedVni { vni, .. } => format!("vni {vni}"),
            Self::Distinguisher { value, .. } => format!("rd {value}"),
            Self::Target { direction, value, .. } => format!("route-target {direction} {value}"),
            Self::Advertise { family, .. } => format!("advertise {family} unicast"),
            Self::Vrf { vrf } => format!("vrf {vrf}"),
            Self::KnownVrf { vrf } => format!("(zebra has seen {vrf})"),
            Self::Interface { device } => format!("interface {device}"),
            Self::RouterAdvertisement { advert, .. } => advert.to_string(),
            Self::Other { .. } => "(other lines)".to_owned(),
        }
    }

    /// Returns the lines inside the statement's block that are written with it.
    pub fn body(&self) -> Vec<String> {
        let Self::RouteMapEntry(entry) = self else { return Vec::new() };
        entry.clauses.iter().map(ToString::to_string).collect()
    }

    /// Returns the line that removes the statement.
    pub fn negation(&self) -> String {
        match self {
            Self::RouterAdvertisement { advert: RouterAdvertisement::Send, .. } => {
                RouterAdvertisement::Suppress.to_string()
            }
            Self::RouterAdvertisement { advert: RouterAdvertisement::Prefix { prefix, .. }, .. } => {
                format!("no ipv6 nd prefix {prefix}")
            }
            // A map that has lost its last entry would still be defined, and deny every route that calls it.
            Self::RouteMapEntry(entry) if entry.is_whole_map() => format!("no route-map {}", entry.map),
            _ => format!("no {}", self.line()),
        }
    }

    /// Returns the line that closes the block, if the statement opens one.
    pub fn closer(&self) -> Option<&'static str> {
        match self {
            Self::Router { .. } | Self::Interface { .. } | Self::RouteMapEntry(_) => Some("exit"),
            Self::BridgedVni { .. } => Some("exit-vni"),
            Self::Vrf { .. } => Some("exit-vrf"),
            _ => None,
        }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "router bgp {}", self.asn)?;
        self.vrf.map_or(Ok(()), |vrf| write!(f, " vrf {vrf}"))
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("frr ")?;
        self.blocks().iter().try_for_each(|(opener, _)| write!(f, "{opener} > "))?;
        f.write_str(&self.line())?;
        let body = self.body();
        if body.is_empty() { Ok(()) } else { write!(f, " > {}", body.iter().format("; ")) }
    }
}
