//! Finds the values that are well formed, but would hurt the host or cannot work together.

use std::net::IpAddr;

use reconcilers::net::IfName;
use reconcilers::settings::{Driver, ExposingMethod};

use super::options::{Config, LOCAL_OVN, spec};
use crate::config::ini::DEFAULT;
use crate::config::table::Spec;

/// The kernel's tables unspec, compat, default, main and local.
const RESERVED_TABLES: [u32; 5] = [0, 252, 253, 254, 255];

/// Returns each option that must not be used as it is, with the cause.
pub(super) fn validate(config: &Config) -> Vec<(&'static Spec<Config>, String)> {
    let Config { driver, exposing_method, bgp_nic, bgp_vrf, bgp_vrf_table_id: table, .. } = *config;
    let is_taken = |name: IfName| matches!(name.as_str(), "lo" | "all" | "default" | "br-int" | "ovs-system");
    let taken =
        |name| format!("the name {name} belongs to the kernel, FRR or OVN; name a device for this use alone");
    let unreachable = |ip: &IpAddr| ip.is_unspecified() || ip.is_multicast() || ip.is_loopback();

    let mut found = Vec::new();
    let mut refuse =
        |section, key, cause: &str| found.extend(spec(section, key).map(|spec| (spec, cause.to_owned())));
    if driver == Driver::Southbound && exposing_method != ExposingMethod::Underlay {
        let cause = "driver ovn_bgp_driver works only with underlay; \
                     vrf, ovn, l2vni and dynamic need driver = nb_ovn_bgp_driver";
        refuse(DEFAULT, "exposing_method", cause);
    }
    if RESERVED_TABLES.contains(&table) {
        let cause =
            format!("table {table} is reserved by the kernel; choose a number other than 0 and 252 to 255");
        refuse(DEFAULT, "bgp_vrf_table_id", &cause);
    }
    if bgp_nic == bgp_vrf {
        let cause = format!("bgp_vrf is {bgp_vrf} too, but they are two devices; give each its own name");
        refuse(DEFAULT, "bgp_nic", &cause);
    }
    for (key, name) in [("bgp_nic", bgp_nic), ("bgp_vrf", bgp_vrf)] {
        if is_taken(name) {
            refuse(DEFAULT, key, &taken(name));
        }
    }
    if config.bgp_router_id.is_some_and(|id| id.is_unspecified()) {
        refuse(DEFAULT, "bgp_router_id", "0.0.0.0 is not a router id; remove the line to use FRR's");
    }
    if config.evpn_local_ip.as_ref().is_some_and(unreachable) {
        let cause = "other nodes cannot reach this address; give this node's tunnel endpoint";
        refuse(DEFAULT, "evpn_local_ip", cause);
    }
    if config.peer_ips.iter().any(unreachable) {
        refuse(LOCAL_OVN, "peer_ips", "a next hop must be another machine's unicast address");
    }
    if driver == Driver::Northbound && exposing_method == ExposingMethod::Ovn && config.peer_ips.is_empty() {
        let cause = "exposing_method = ovn needs at least one next hop; list the BGP peers' addresses here";
        refuse(LOCAL_OVN, "peer_ips", cause);
    }
    found
}
