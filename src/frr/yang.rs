//! The statements of VRFs and interfaces, from the copy that zebra and staticd keep of what mgmtd has sent them.
//!
//! From FRR 10 on they can print it only as YANG data, which leaves out every value that is the default.

use reconcilers::net::IfName;
use reconcilers::state::{Block, RouterAdvertisement, Statement};
use reconcilers::vpn::Vni;
use serde_json::Value;

use super::advertised::members;

pub const COMMAND: &str = "show configuration running json";
const ZEBRA: &str = "frr-zebra:zebra";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Lists the VRFs or interfaces of a list, each with all its settings: zebra's, and those that daemons share.
fn blocks(list: &Value) -> impl Iterator<Item = (IfName, impl Iterator<Item = (&String, &Value)>)> {
    items(list).filter_map(|block| {
        let shared = members(block).filter(|(key, _)| !matches!(key.as_str(), "name" | ZEBRA));
        Some((IfName::observed(block["name"].as_str()?)?, shared.chain(members(&block[ZEBRA]))))
    })
}

/// Finds in the daemons' answers what [`super::running::statements`] finds in mgmtd's own configuration.
pub fn statements(documents: &[Value]) -> Vec<Statement> {
    let mut found = Vec::new();
    for document in documents {
        for (vrf, settings) in blocks(&document["frr-vrf:lib"]["vrf"]) {
            found.push(Statement::Vrf { vrf });
            found.extend(settings.filter_map(|(key, value)| vrf_setting(vrf, key, value)));
        }
        for (device, settings) in blocks(&document["frr-interface:lib"]["interface"]) {
            let other = Statement::Other { block: Block::Interface(device) };
            let statement = |advert: Option<RouterAdvertisement>| {
                advert.map_or(other.clone(), |advert| Statement::RouterAdvertisement { device, advert })
            };
            found.push(Statement::Interface { device });
            for (key, value) in settings {
                match key.as_str() {
                    "ipv6-router-advertisements" => {
                        found.extend(members(value).flat_map(adverts).map(statement))
                    }
                    _ => found.push(other.clone()),
                }
            }
        }
        let protocols = &document["frr-routing:routing"]["control-plane-protocols"]["control-plane-protocol"];
        let with_routes = items(protocols).filter(|it| members(&it["frr-staticd:staticd"]).next().is_some());
        let vrfs = with_routes
            .filter_map(|it| IfName::observed(it["vrf"].as_str().filter(|vrf| *vrf != "default")?));
        found.extend(
            vrfs.flat_map(|vrf| [Statement::Vrf { vrf }, Statement::Other { block: Block::Vrf(vrf) }]),
        );
    }
    found.sort_by_key(Statement::key);
    found.dedup();
    found
}

fn vrf_setting(vrf: IfName, key: &str, value: &Value) -> Option<Statement> {
    match key {
        "l3vni-id" => {
            let vni = Vni::try_from(u32::try_from(value.as_u64()?).ok()?).ok()?;
            Some(Statement::RoutedVni { vrf, vni, recreate: false })
        }
        // This is an option of the `vni` line.
        "prefix-only" => None,
        _ => Some(Statement::Other { block: Block::Vrf(vrf) }),
    }
}

/// Parses one setting of router advertisements. `None` stands for a line of another kind.
fn adverts((key, value): (&String, &Value)) -> Vec<Option<RouterAdvertisement>> {
    let prefix = |entry: &Value| {
        let prefix = entry["prefix-spec"].as_str()?.parse().ok()?;
        Some(RouterAdvertisement::Prefix { prefix, autoconfig: entry["autonomous-flag"] != false })
    };
    let resolver = |entry: &Value| entry["address"].as_str()?.parse().ok().map(RouterAdvertisement::Resolver);
    match key.as_str() {
        "send-advertisements" => vec![Some(RouterAdvertisement::Send)],
        "managed-flag" => vec![Some(RouterAdvertisement::ManagedFlag)],
        "other-config-flag" => vec![Some(RouterAdvertisement::OtherFlag)],
        "prefix-list" => items(&value["prefix"]).map(prefix).collect(),
        "rdnss" => items(&value["rdnss-address"]).map(resolver).collect(),
        _ => vec![None],
    }
}
