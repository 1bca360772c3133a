//! FRR's running configuration, parsed from what its daemons print.

use std::net::Ipv4Addr;

use reconcilers::net::{Family, IfName};
use reconcilers::state::{Instance, RouteSource, Statement};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Running {
    /// In the order of their keys.
    pub statements: Vec<Statement>,
    /// The one that the default BGP instance uses, configured or not.
    pub router_id: Option<Ipv4Addr>,
}

/// Picks the statements out of `show running-config`. Indentation tells which blocks hold a line.
pub fn statements(text: &str) -> Vec<Statement> {
    let mut statements = Vec::new();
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
        statements.extend(statement(&path));
    }
    statements.sort_by_key(Statement::key);
    statements
}

/// `path` is the words of a line, after those of the lines that open its blocks.
fn statement(path: &[&[&str]]) -> Option<Statement> {
    let [["router", "bgp", router @ ..], inner @ ..] = path else { return None };
    let instance = instance(router)?;
    match inner {
        [] => Some(Statement::Router { instance }),
        [["bgp", "router-id", id]] => Some(Statement::RouterId { instance, id: id.parse().ok()? }),
        [["address-family", "ipv4", "unicast"], line] => unicast(instance, Family::Ipv4, line),
        [["address-family", "ipv6", "unicast"], line] => unicast(instance, Family::Ipv6, line),
        _ => None,
    }
}

/// A view is not an instance here, and neither is one whose VRF no device can be named after.
fn instance(words: &[&str]) -> Option<Instance> {
    let (asn, vrf) = match words {
        [asn] | [asn, "as-notation", _] | [asn, "vrf", "default", ..] => (asn, None),
        [asn, "vrf", name, ..] => (asn, Some(IfName::observed(name)?)),
        _ => return None,
    };
    Some(Instance { asn: asn.parse().ok()?, vrf })
}

fn unicast(instance: Instance, family: Family, line: &[&str]) -> Option<Statement> {
    let redistribute = |source, options: &[&str]| {
        Some(Statement::Redistribute { instance, family, source, customised: !options.is_empty() })
    };
    match line {
        ["redistribute", "connected", options @ ..] => redistribute(RouteSource::Connected, options),
        ["redistribute", "kernel", options @ ..] => redistribute(RouteSource::Kernel, options),
        ["import", "vrf", name] => {
            Some(Statement::ImportVrf { instance, family, vrf: IfName::observed(name)? })
        }
        _ => None,
    }
}

/// Picks the default instance's router id out of `show bgp vrfs json`.
pub fn router_id(instances: &serde_json::Value) -> Option<Ipv4Addr> {
    let default = instances["vrfs"].as_object()?.values().find(|instance| instance["type"] == "DFLT")?;
    default["routerId"].as_str()?.parse().ok().filter(|id: &Ipv4Addr| !id.is_unspecified())
}
