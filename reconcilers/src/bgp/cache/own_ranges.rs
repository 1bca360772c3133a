//! Keeps the ranges that the node itself needs until something that they come from has changed.

use crate::bgp::node::Node;
use crate::bgp::own_ranges::own_ranges;
use crate::bgp::select::Protected;
use crate::settings::Settings;
use crate::snapshot::Ovs;
use crate::state::{Key, Observed};

#[derive(Default)]
pub(super) struct OwnRanges {
    inputs: Option<(Settings, Ovs, Observed)>,
    ranges: Protected,
}

impl OwnRanges {
    /// Returns the same as [`own_ranges`].
    pub fn get(&mut self, node: &Node) -> Protected {
        let Node { snapshot, settings, host, .. } = *node;
        let is_current = self.inputs.as_ref().is_some_and(|(old_settings, old_ovs, old_host)| {
            old_settings == settings
                && snapshot.ovs.rows.has_settings_of(old_ovs)
                && has_same_networks(host, old_host, settings)
        });
        if !is_current {
            self.ranges = own_ranges(node);
        }
        self.inputs = Some((settings.clone(), snapshot.ovs.rows.clone(), host.clone()));
        self.ranges.clone()
    }
}

/// Tells whether the host has the same devices, addresses and neighbours, whatever it announces.
fn has_same_networks(new: &Observed, old: &Observed, settings: &Settings) -> bool {
    let matters = |key: &Key| match key {
        Key::Address(device, _) => *device != settings.nic,
        other => matches!(other, Key::Link(_)),
    };
    (&new.ovn_servers, &new.dns_servers, &new.bgp_peers, &new.dependents)
        == (&old.ovn_servers, &old.dns_servers, &old.bgp_peers, &old.dependents)
        && !new.objects.changes_since(&old.objects).any(matters)
}
