//! Finds the values that are well formed, but would hurt the host or cannot work together.

use std::net::IpAddr;

use reconcilers::settings::{Driver, ExposingMethod};

use super::options::{Config, LOCAL_OVN, spec};
use crate::config::ini::DEFAULT;
use crate::config::table::Spec;

/// The kernel's tables unspec, compat, default, main and local.
const RESERVED_TABLES: [u32; 5] = [0, 252, 253, 254, 255];

/// Returns each option that must not be used as it is, with the cause.
pub(super) fn validate(config: &Config) -> Vec<(&'static Spec<Config>, String)> {
    let mut found = Vec::new();
    let mut refuse = |wrong: bool, section, key, cause: &str| {
        found.extend(spec(section, key).filter(|_| wrong).map(|spec| (spec, cause.to_owned())));
    };
    refuse(
        config.driver == Driver::Southbound && config.exposing_method != ExposingMethod::Underlay,
        DEFAULT,
        "exposing_method",
        "driver ovn_bgp_driver works only with underlay; \
         vrf, ovn, l2vni and dynamic need driver = nb_ovn_bgp_driver",
    );
    let table = config.bgp_vrf_table_id;
    refuse(
        RESERVED_TABLES.contains(&table),
        DEFAULT,
        "bgp_vrf_table_id",
        &format!("table {table} is reserved by the kernel; choose a number other than 0 and 252 to 255"),
    );
    refuse(
        config.bgp_nic == config.bgp_vrf,
        DEFAULT,
        "bgp_nic",
        &format!("bgp_vrf is {} too, but they are two devices; give each its own name", config.bgp_vrf),
    );
    for (key, name) in [("bgp_nic", config.bgp_nic), ("bgp_vrf", config.bgp_vrf)] {
        refuse(
            matches!(name.as_str(), "lo" | "all" | "default" | "br-int" | "ovs-system"),
            DEFAULT,
            key,
            &format!("the name {name} belongs to the kernel, FRR or OVN; name a device for this use alone"),
        );
    }
    refuse(
        config.bgp_router_id.is_some_and(|id| id.is_unspecified()),
        DEFAULT,
        "bgp_router_id",
        "0.0.0.0 is not a router id; remove the line to use FRR's",
    );
    let unreachable = |ip: &IpAddr| ip.is_unspecified() || ip.is_multicast() || ip.is_loopback();
    refuse(
        config.evpn_local_ip.as_ref().is_some_and(unreachable),
        DEFAULT,
        "evpn_local_ip",
        "other nodes cannot reach this address; give this node's tunnel endpoint",
    );
    refuse(
        config.peer_ips.iter().any(unreachable),
        LOCAL_OVN,
        "peer_ips",
        "a next hop must be another machine's unicast address",
    );
    refuse(
        config.driver == Driver::Northbound
            && config.exposing_method == ExposingMethod::Ovn
            && config.peer_ips.is_empty(),
        LOCAL_OVN,
        "peer_ips",
        "exposing_method = ovn needs at least one next hop; list the BGP peers' addresses here",
    );
    found
}
