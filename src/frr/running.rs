//! FRR's running configuration, parsed from what its daemons print.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use reconcilers::net::{Family, IfName};
use reconcilers::state::{Block, Instance, MapName, MgmtdLock, RouterAdvertisement, Statement};
use reconcilers::vpn::Vni;

use super::route_maps::{self, RouteMaps};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunningConfig {
    /// The statements are in the order of their keys.
    pub statements: Vec<Statement>,
    /// The default BGP instance uses this router id, configured or not.
    pub router_id: Option<Ipv4Addr>,
    /// zebra has the devices of these VRFs, with these indexes.
    pub vrfs: BTreeMap<IfName, u32>,
    /// These are the default BGP instance's neighbours that are given by address.
    pub peers: BTreeSet<IpAddr>,
    /// FRR is older than 10.
    pub is_old: bool,
    /// This says who keeps mgmtd locked. Only the writer's connection to mgmtd can tell.
    pub lock: Option<MgmtdLock>,
}

impl RunningConfig {
    /// Returns the statements, and a `KnownVrf` for each VRF whose present device zebra has. `index` gives the
    /// kernel's index of a VRF's device.
    pub(crate) fn with_known_vrfs(
        &self,
        index: impl Fn(IfName) -> Option<u32>,
    ) -> impl Iterator<Item = Statement> {
        let known = self.vrfs.iter().filter(move |(vrf, known)| index(**vrf) == Some(**known));
        self.statements.iter().cloned().chain(known.map(|(vrf, _)| Statement::KnownVrf { vrf: *vrf }))
    }
}

/// Picks the statements out of `show running-config`. Indentation tells which blocks hold a line.
pub fn statements(text: &str) -> Vec<Statement> {
    let (mut statements, mut maps) = (Vec::new(), RouteMaps::default());
    let mut open: Vec<(usize, Vec<&str>)> = Vec::new();
    for line in text.lines() {
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        // Separators are not always indented like the block that they are in.
        if words.first().is_none_or(|word| word.starts_with('!')) {
            continue;
        }
        let depth = line.bytes().take_while(|&byte| byte == b' ').count();
        open.retain(|(outer, _)| *outer < depth);
        open.push((depth, words));
        let path: Vec<_> = open.iter().map(|(_, words)| words.as_slice()).collect();
        statements.extend(statement(&path).or_else(|| other(&path)));
        maps.note(&path);
    }
    for statement in &mut statements {
        if let Statement::Redistribute { options, .. } | Statement::ImportMap { options, .. } = statement {
            maps.describe(options);
        }
    }
    statements.extend(maps.our_entries());
    statements.sort_by_key(Statement::key);
    statements.dedup();
    statements
}

/// Parses one line. `path` holds the words of the lines that open its blocks, and then its own.
fn statement(path: &[&[&str]]) -> Option<Statement> {
    match path {
        [["router", "bgp", router @ ..], inner @ ..] => bgp(instance(router)?, inner),
        [["vrf", name]] => Some(Statement::Vrf { vrf: IfName::observed(name)? }),
        [["vrf", name], ["vni", vni, ..]] => Some(Statement::RoutedVni {
            vrf: IfName::observed(name)?,
            vni: vni.parse().ok()?,
            recreate: false,
        }),
        [["interface", name, ..]] => Some(Statement::Interface { device: IfName::observed(name)? }),
        [["interface", name, ..], line] => {
            Some(Statement::RouterAdvertisement { device: IfName::observed(name)?, advert: advert(line)? })
        }
        [line] => route_maps::prefix_list_entry(line),
        _ => None,
    }
}

/// Notes that a block has a line of no known kind, which would be lost if the block were removed.
fn other(path: &[&[&str]]) -> Option<Statement> {
    let block = match path {
        [.., line] if is_printed_by_default(line) => return None,
        [["router", "bgp", ..], ["address-family", "l2vpn", "evpn"], ["vni", vni], _] => {
            Block::BridgedVni(vni.parse().ok()?)
        }
        [["router", "bgp", router @ ..], _, ..] => Block::Router(instance(router)?.vrf?),
        [["vrf", name], _, ..] => Block::Vrf(IfName::observed(name)?),
        [["interface", name, ..], _, ..] => Block::Interface(IfName::observed(name)?),
        _ => return None,
    };
    Some(Statement::Other { block })
}

/// Returns whether FRR prints this line in a block although nobody has configured it.
fn is_printed_by_default(line: &[&str]) -> bool {
    match line {
        ["address-family" | "exit-address-family" | "exit-vni" | "exit-vrf" | "exit", ..] => true,
        // From FRR 10.7 on, each VRF's instance shows this default.
        ["advertise-pip"] => true,
        // An instance shows the defaults that it was made with, if those of `frr version` or `frr defaults` differ.
        ["no", "bgp", ..]
        | ["bgp", "log-neighbor-changes" | "deterministic-med" | "ebgp-requires-policy"]
        | ["bgp", "default", "show-hostname" | "show-nexthop-hostname"]
        | ["bgp", "default", "dynamic-capability" | "software-version-capability"]
        | ["timers", "bgp", "60", "180"]
        | ["timers", "bgp", "3", "9"] => true,
        _ => false,
    }
}

fn advert(line: &[&str]) -> Option<RouterAdvertisement> {
    match line {
        ["no", "ipv6", "nd", "suppress-ra"] => Some(RouterAdvertisement::Send),
        ["ipv6", "nd", "managed-config-flag"] => Some(RouterAdvertisement::ManagedFlag),
        ["ipv6", "nd", "other-config-flag"] => Some(RouterAdvertisement::OtherFlag),
        ["ipv6", "nd", "rdnss", address, ..] => address.parse().ok().map(RouterAdvertisement::Resolver),
        ["ipv6", "nd", "prefix", prefix, options @ ..] => Some(RouterAdvertisement::Prefix {
            prefix: prefix.parse().ok()?,
            autoconfig: !options.contains(&"no-autoconfig"),
        }),
        _ => None,
    }
}

/// Parses a line of the EVPN address family, or of a `vni` block in it.
fn evpn(instance: Instance, vni: Option<Vni>, line: &[&str]) -> Option<Statement> {
    match (line, vni) {
        (["rd", value], _) => Some(Statement::Distinguisher { instance, vni, value: value.parse().ok()? }),
        (["route-target", direction, value], _) => {
            let (direction, value) = (direction.parse().ok()?, value.parse().ok()?);
            Some(Statement::Target { instance, vni, direction, value })
        }
        (["advertise-all-vni"], None) => Some(Statement::AllVnis { instance }),
        (["advertise", family, "unicast", ..], None) => {
            Some(Statement::Advertise { instance, family: family.parse().ok()? })
        }
        (["vni", vni], None) => Some(Statement::BridgedVni { instance, vni: vni.parse().ok()? }),
        _ => None,
    }
}

fn bgp(instance: Instance, inner: &[&[&str]]) -> Option<Statement> {
    match inner {
        [["address-family", "l2vpn", "evpn"], line] => evpn(instance, None, line),
        [["address-family", "l2vpn", "evpn"], ["vni", vni], line] => {
            evpn(instance, Some(vni.parse().ok()?), line)
        }
        [] => Some(Statement::Router { instance }),
        [["bgp", "router-id", id]] => Some(Statement::RouterId { instance, id: id.parse().ok()? }),
        [["address-family", family, "unicast"], line] => unicast(instance, family.parse().ok()?, line),
        _ => None,
    }
}

/// Parses the words after `router bgp`. A view is left out, and so is an instance whose VRF no device can be named
/// after.
fn instance(words: &[&str]) -> Option<Instance> {
    let (asn, vrf) = match words {
        [asn] | [asn, "as-notation", _] | [asn, "vrf", "default", ..] => (asn, None),
        [asn, "vrf", name, ..] => (asn, Some(IfName::observed(name)?)),
        _ => return None,
    };
    Some(Instance { asn: asn.parse().ok()?, vrf })
}

fn unicast(instance: Instance, family: Family, line: &[&str]) -> Option<Statement> {
    match line {
        ["redistribute", source, words @ ..] => {
            let options = route_maps::options(words);
            Some(Statement::Redistribute { instance, family, source: source.parse().ok()?, options })
        }
        ["import", "vrf", words @ ..] if matches!(words, ["route-map", _]) && instance.vrf.is_none() => {
            Some(Statement::ImportMap { instance, family, options: route_maps::options(words) })
        }
        ["network", prefix, "route-map", map] if MapName::parse(map) == Some(MapName::StandIn) => {
            Some(Statement::StandIn { instance, prefix: prefix.parse().ok()? })
        }
        ["import", "vrf", name] => {
            Some(Statement::ImportVrf { instance, family, vrf: IfName::observed(name)? })
        }
        _ => None,
    }
}

/// Picks the addresses of the default instance's neighbours out of `show running-config`.
pub fn peers(text: &str) -> BTreeSet<IpAddr> {
    let (mut peers, mut in_default) = (BTreeSet::new(), false);
    for line in text.lines() {
        match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            ["router", "bgp", ref router @ ..] => {
                in_default = instance(router).is_some_and(|it| it.vrf.is_none())
            }
            ["neighbor", peer, ..] if in_default => peers.extend(peer.parse::<IpAddr>()),
            _ => {}
        }
    }
    peers
}

/// Picks the active VRFs out of zebra's `show vrf`.
pub fn vrfs(text: &str) -> BTreeMap<IfName, u32> {
    let active = |line: &str| match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        ["vrf", name, "id", index, "table", ..] => Some((IfName::observed(name)?, index.parse().ok()?)),
        _ => None,
    };
    text.lines().filter_map(active).collect()
}

/// Picks the major version out of `show version`.
pub fn major_version(text: &str) -> Option<u32> {
    text.split_whitespace().nth(1)?.split('.').next()?.parse().ok()
}

/// Picks the default instance's router id out of `show bgp vrfs json`.
pub fn router_id(instances: &serde_json::Value) -> Option<Ipv4Addr> {
    let default = instances["vrfs"].as_object()?.values().find(|instance| instance["type"] == "DFLT")?;
    default["routerId"].as_str()?.parse().ok().filter(|id: &Ipv4Addr| !id.is_unspecified())
}
