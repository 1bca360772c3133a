//! The `vips` column as a function of `external_ids`.

use std::net::SocketAddr;

use crate::lb::read::{
    DISABLED_SUFFIX, ENABLED_KEY, LISTENER_PREFIX, StringMap, frontend_addresses, json_at, pool_members,
};
use crate::neutron::key;

/// Computes the `vips` column. Members in `ERROR` stay: OVN itself keeps traffic from a backend that fails its
/// check, and probes only those that are listed.
pub fn vips(ids: &StringMap) -> StringMap {
    let mut vips = StringMap::new();
    if ids.get(ENABLED_KEY).is_some_and(|enabled| enabled == "False") {
        return vips;
    }
    let statuses = json_at(ids, key::MEMBER_STATUS).unwrap_or_default();
    let frontends = frontend_addresses(ids);
    for (key, value) in ids {
        if !key.starts_with(LISTENER_PREFIX) || key.ends_with(DISABLED_SUFFIX) {
            continue;
        }
        let Some((port, pool)) = value.split_once(':').filter(|(_, pool)| !pool.contains(':')) else {
            continue;
        };
        let Ok(port) = port.parse() else { continue };
        let backends: Vec<_> = pool_members(ids, pool)
            .filter(|member| statuses[member.id] != "OFFLINE")
            .filter_map(|member| {
                Some(SocketAddr::new(member.address.parse().ok()?, member.port.parse().ok()?))
            })
            .collect();
        for frontend in &frontends {
            let same_family = backends.iter().filter(|backend| backend.is_ipv4() == frontend.is_ipv4());
            let listed: Vec<_> = same_family.map(ToString::to_string).collect();
            if !listed.is_empty() {
                vips.insert(SocketAddr::new(*frontend, port).to_string(), listed.join(","));
            }
        }
    }
    vips
}
