//! The inputs of one pass.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::classes::is_nic;
use super::profile::Profile;
use super::select::{Chassis, OwnEvidence, Policy, Protected, Wait};
use super::vni_names::Device;
use crate::net::IfName;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::snapshot::ovs::Mapping;
use crate::state::{Link, LinkKind, Observed};

/// Everything that a method may decide from.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub profile: &'a Profile,
    pub host: &'a Observed,
    pub chassis: &'a Chassis,
    /// The valid entries of `ovn-bridge-mappings`. A method may narrow or widen those of `chassis`.
    pub mappings: &'a [Mapping],
    pub evidence: &'a Arc<OwnEvidence>,
}

impl Node<'_> {
    /// Returns the policy for an address space in which these ranges are protected.
    pub fn policy(&self, protected: Protected) -> Policy {
        let (advertisement, evidence) = (self.settings.tenants.advertisement, self.evidence.clone());
        Policy {
            protected,
            reader: self.profile.reader,
            advertisement,
            expired: self.snapshot.expired,
            evidence,
        }
    }

    /// Tells whether a device is one whose addresses are announcements.
    pub fn is_announcer(&self, device: IfName) -> bool {
        is_nic(device, self.settings.nic) || Device::Announcer.vni_in(device).is_some()
    }

    pub fn nic_is_in_vrf(&self) -> bool {
        self.host.link(self.settings.nic).is_some_and(|nic| nic.master == Some(self.settings.vrf))
    }

    /// Tells whether `bgp_nic` is under a master that is no VRF. zebra then sees it in the default VRF.
    pub fn lacks_vrf(&self) -> bool {
        let is_vrf = |link: &Link| matches!(link.device, LinkKind::Vrf { .. });
        self.nic_is_in_vrf() && !self.host.link(self.settings.vrf).is_some_and(is_vrf)
    }

    /// Returns the table of `bgp_vrf`. A VRF that is in use keeps its own, even if the configuration names another.
    pub fn vrf_table(&self) -> u32 {
        match self.host.link(self.settings.vrf).map(|link| &link.device) {
            Some(LinkKind::Vrf { table }) if self.nic_is_in_vrf() => *table,
            _ => self.settings.vrf_table,
        }
    }

    /// Returns the number of a localnet port's patch port, or says that it is awaited.
    pub fn patch_port(&self, bridge: IfName, localnet: &str) -> Result<u32, Wait> {
        let number = self.snapshot.ovs.rows.patch_port(bridge, localnet);
        number.ok_or_else(|| Wait::PatchPort { bridge, localnet: localnet.into() })
    }

    pub fn is_mapped(&self, bridge: IfName) -> bool {
        self.mappings.iter().any(|mapping| mapping.bridge == bridge)
    }

    /// Returns the bridges of Open vSwitch that are mapped, or that have a port which passes the test.
    pub fn bridges_mapped_or_with(&self, is_port: impl Fn(IfName) -> bool) -> BTreeSet<IfName> {
        let ovs = &self.snapshot.ovs.rows;
        let has_port =
            |bridge| ovs.port_names(bridge).filter_map(|name| IfName::observed(name)).any(&is_port);
        ovs.bridge_names().filter(|&bridge| self.is_mapped(bridge) || has_port(bridge)).collect()
    }
}
