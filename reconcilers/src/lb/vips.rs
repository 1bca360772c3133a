//! The `vips` column as a function of `external_ids`.

use std::net::{IpAddr, SocketAddr};

use super::{Map, layout};

/// The addresses that clients use: the VIPs and their floating IPs.
pub(super) fn fronts(ids: &Map) -> Vec<IpAddr> {
    let addresses =
        |keys: [_; 2]| keys.into_iter().flat_map(|key| layout::list(ids, key)).filter_map(layout::address);
    let floating = addresses([layout::VIP_FIP, layout::ADDITIONAL_FIPS]).filter(IpAddr::is_ipv4);
    addresses([layout::VIP, layout::ADDITIONAL_VIPS]).chain(floating).collect()
}

/// Members in ERROR stay: OVN itself keeps traffic from a backend that fails its check, and probes
/// only those that are listed.
pub fn vips(ids: &Map) -> Map {
    let mut vips = Map::new();
    if ids.get(layout::ENABLED).is_some_and(|enabled| enabled == "False") {
        return vips;
    }
    let statuses = layout::json(ids, layout::MEMBER_STATUS).unwrap_or_default();
    let fronts = fronts(ids);
    for (key, value) in ids {
        if !key.starts_with(layout::LISTENER) || key.ends_with(layout::DISABLED) {
            continue;
        }
        let Some((port, pool)) = value.split_once(':').filter(|(_, pool)| !pool.contains(':')) else {
            continue;
        };
        let Ok(port) = port.parse() else { continue };
        let backends: Vec<_> = layout::members(ids, pool)
            .filter(|member| statuses[member.id] != "OFFLINE")
            .filter_map(|member| {
                Some(SocketAddr::new(member.address.parse().ok()?, member.port.parse().ok()?))
            })
            .collect();
        for front in &fronts {
            let same_family = backends.iter().filter(|backend| backend.is_ipv4() == front.is_ipv4());
            let listed: Vec<_> = same_family.map(ToString::to_string).collect();
            if !listed.is_empty() {
                vips.insert(SocketAddr::new(*front, port).to_string(), listed.join(","));
            }
        }
    }
    vips
}
