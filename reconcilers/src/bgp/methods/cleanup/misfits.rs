//! Finds the signs that the node was served with another configuration than the one that a cleanup is given.

use std::collections::BTreeSet;
use std::iter::successors;

use ipnet::IpNet;

use super::owner::Owners;
use crate::bgp::classes::is_nic;
use crate::bgp::desired::ManagedDevices;
use crate::bgp::markers::is_marker_address;
use crate::bgp::node::Node;
use crate::net::{IfName, is_host, is_link_local};
use crate::settings::Settings;
use crate::state::{Backend, HostObject, Statement, StatementKey};

impl Owners<'_> {
    /// Returns the VRF that a device is in, if FRR imports from it or cannot be asked.
    fn imported_vrf_of(&self, device: IfName) -> Option<IfName> {
        let host = self.node.host;
        let vrf = host.link(device)?.master?;
        let imports = |it: &Statement| matches!(it, Statement::ImportVrf { vrf: from, .. } if *from == vrf);
        // A marked VRF is a VNI's, and has an address space of its own.
        let may_import =
            host.why_unreadable(Backend::Frr).is_some() && host.link(vrf).is_some_and(|it| !it.is_marked());
        (may_import || host.statements().any(imports)).then_some(vrf)
    }

    /// Lists the prefixes whose packets lose their way to OVN in this cleanup.
    fn unwired(&self) -> BTreeSet<IpNet> {
        let mut prefixes = BTreeSet::new();
        for object in self.node.host.objects.iter().filter(|it| self.goes(it)) {
            match object {
                HostObject::Rule(rule) => prefixes.extend([rule.to]),
                HostObject::Route(route) if self.devices.tables.ours.contains_key(&route.table) => {
                    prefixes.extend([route.to]);
                }
                HostObject::Flow(flow) => prefixes.extend(self.rules.steered_by(flow)),
                HostObject::LocalRow(_) => prefixes.extend(&self.node.profile.provider_ranges),
                _ => {}
            }
        }
        prefixes.retain(|prefix| prefix.prefix_len() > 0);
        prefixes
    }

    /// Says why nothing may be removed, if the node would go on announcing what it could no longer deliver.
    pub(super) fn stranded_announcement(&self) -> Option<String> {
        let (host, &Settings { nic, vrf, .. }) = (self.node.host, self.node.settings);
        let unwired = self.unwired();
        host.objects.iter().find_map(|object| {
            let prefix = match object {
                HostObject::Address(it) if is_host(it.address) => it.address,
                HostObject::Route(it) if it.is_made_for_a_vrf() || it.is_announcing() => it.to,
                _ => return None,
            };
            let is_unwired = || successors(Some(prefix), IpNet::supernet).any(|it| unwired.contains(&it));
            if is_link_local(prefix.addr()) || self.goes(object) || !is_unwired() {
                return None;
            }
            let device = object.device()?;
            let master = self.imported_vrf_of(device)?;
            let remedy = if is_nic(device, nic) && master == vrf {
                "this mode does not withdraw it: give the configuration that the daemon ran with".to_owned()
            } else {
                format!(
                    "this configuration has bgp_nic = {nic} and bgp_vrf = {vrf}: give the one that the daemon ran with"
                )
            };
            Some(format!(
                "nothing is removed, since {prefix} would lose its way to OVN and still be announced from {device} in \
                 {master}; {remedy}, or remove \"{object}\" if it is yours"
            ))
        })
    }

    /// Returns a warning if FRR's statements for `bgp_vrf` stay only because `bgp_AS` is not their AS.
    pub(super) fn other_as(&self) -> Option<String> {
        let Settings { vrf, asn, .. } = *self.node.settings;
        let Statement::Router { instance } = self.node.host.statement(StatementKey::Router(Some(vrf)))?
        else {
            return None;
        };
        let found = instance.asn;
        (found != asn).then(|| {
            format!(
                "FRR's instance of {vrf} and the import from it stay, since its AS is {found} and bgp_AS is {asn}; \
                 unless that instance is yours, run cleanup again with bgp_AS = {found}"
            )
        })
    }
}

/// Returns a warning for each bridge that another mode has set up, if the configured one never touches a bridge.
pub(super) fn bridges_of_another_mode(node: &Node) -> Vec<String> {
    if node.profile.carries_packets() {
        return Vec::new();
    }
    let (host, mut devices) = (node.host, ManagedDevices::default());
    devices.survey_remains(&Node { mappings: &[], ..*node });
    // An IPv4 marker proves nothing by itself, since a finished cleanup leaves one for the operator's routes.
    let is_set_up = |bridge: &&IfName| {
        let is_wiring = |route: &_| devices.is_plain_through(route, **bridge);
        let mut routes = host.routes_from(0).filter(|it| devices.tables.ours.get(&it.table) == Some(*bridge));
        host.addresses_on(**bridge).any(|address| is_marker_address(address.addr())) || routes.any(is_wiring)
    };
    let warning = |bridge| {
        format!(
            "{bridge} has the markers of another mode, whose rules, routes and flows {} leaves alone; run cleanup \
             with that mode's configuration",
            node.profile.name
        )
    };
    devices.bridges.iter().filter(is_set_up).map(warning).collect()
}
