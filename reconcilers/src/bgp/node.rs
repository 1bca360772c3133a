//! The inputs of one pass.

use std::collections::BTreeSet;

use super::profile::Profile;
use crate::net::IfName;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::snapshot::ovs::Mapping;
use crate::state::Observed;

/// The key of Open vSwitch's `external_ids` that maps physical networks to bridges.
pub(super) const MAPPINGS: &str = "ovn-bridge-mappings";

/// Everything that a method may decide from.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub profile: &'a Profile,
    pub host: &'a Observed,
    /// The valid entries of [`MAPPINGS`].
    pub mappings: &'a [Mapping],
}

impl Node<'_> {
    /// Returns the bridges of Open vSwitch that are mapped, or that have a port which passes the test.
    pub fn bridges_mapped_or_with(&self, is_port: impl Fn(IfName) -> bool) -> BTreeSet<IfName> {
        let ovs = &self.snapshot.ovs.rows;
        let is_mapped = |bridge| self.mappings.iter().any(|mapping| mapping.bridge == bridge);
        let has_port =
            |bridge| ovs.port_names(bridge).filter_map(|name| IfName::observed(name)).any(&is_port);
        ovs.bridge_names().filter(|&bridge| is_mapped(bridge) || has_port(bridge)).collect()
    }
}
