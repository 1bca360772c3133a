//! The chassis that the readers answer for.

use std::sync::Arc;

use crate::snapshot::TunnelEndpoints;
use crate::snapshot::ovs::{BRIDGE_MAPPINGS, Mapping};
use crate::snapshot::{ChassisRegistry, Ovs};

/// What has to be known of a chassis to find its addresses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chassis {
    /// It is empty if Open vSwitch has no `system-id`.
    pub(in crate::bgp) name: Arc<str>,
    /// The host name, by which Neutron binds ports. It is empty if it is not known.
    pub(in crate::bgp) host: Arc<str>,
    /// The valid entries of `ovn-bridge-mappings`.
    pub(in crate::bgp) mappings: Vec<Mapping>,
    /// The endpoints of the cloud's tunnels, which no tenant subnet may cover.
    pub(in crate::bgp) tunnels: TunnelEndpoints,
}

impl Chassis {
    /// Describes a node from its own Open vSwitch. The kernel's host name counts if that has none.
    pub(in crate::bgp) fn local(ovs: &Ovs, kernel_host_name: Option<&str>) -> Self {
        Self {
            name: ovs.chassis().cloned().unwrap_or_default(),
            host: ovs.setting("hostname").cloned().or(kernel_host_name.map(Arc::from)).unwrap_or_default(),
            mappings: ovs.mappings(BRIDGE_MAPPINGS).0,
            tunnels: ovs.tunnel_endpoints(),
        }
    }

    /// Describes any chassis from what its ovn-controller has written to the Southbound database.
    pub fn registered(registry: &ChassisRegistry, name: &str) -> Option<Self> {
        let row = registry.all().find(|row| *row.name == *name)?;
        Some(Self {
            name: row.name.clone(),
            host: row.host.clone(),
            mappings: row.mappings.clone(),
            tunnels: registry.tunnel_endpoints(),
        })
    }

    /// Tells whether a port's binding names this chassis, which it may do by either of its names.
    pub(super) fn is_called(&self, name: &Arc<str>) -> bool {
        *name == self.host || *name == self.name
    }
}
