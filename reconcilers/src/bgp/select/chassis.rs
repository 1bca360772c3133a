//! The chassis that the readers answer for.

use std::net::IpAddr;
use std::sync::Arc;

use crate::db::{Dump, Index, Layout, Row, Table, table};
use crate::snapshot::ovs::{BRIDGE_MAPPINGS, Mapping};
use crate::snapshot::{Ovs, Southbound};

/// What has to be known of a chassis to find its addresses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chassis {
    /// It is empty if Open vSwitch has no `system-id`.
    pub name: Arc<str>,
    /// The host name, by which Neutron binds ports. It is empty if it is not known.
    pub host: Arc<str>,
    /// The valid entries of `ovn-bridge-mappings`.
    pub(crate) mappings: Vec<Mapping>,
    /// The endpoints of the cloud's tunnels, which no tenant subnet may cover.
    pub(crate) tunnels: Index<IpAddr>,
}

impl Chassis {
    /// The part of the Southbound database that [`Self::all_in`] reads. No pass needs it.
    pub const LAYOUT: &Layout = &Layout {
        database: "OVN_Southbound",
        global: "SB_Global",
        tables: &[
            Table { name: "SB_Global", columns: &[] },
            table!("Encap" => "ip"),
            table!("Chassis" => "name", "hostname", "other_config"[BRIDGE_MAPPINGS]),
        ],
    };

    /// Describes a node from its own Open vSwitch. The kernel's host name counts if that has none.
    pub(crate) fn local(ovs: &Ovs, kernel_host_name: Option<&str>) -> Self {
        Self {
            name: ovs.chassis().cloned().unwrap_or_default(),
            host: ovs.setting("hostname").cloned().or(kernel_host_name.map(Arc::from)).unwrap_or_default(),
            mappings: ovs.mappings(BRIDGE_MAPPINGS).0,
            tunnels: ovs.tunnels_by_remote.clone(),
        }
    }

    /// Describes every chassis from what its ovn-controller has written to the Southbound database.
    pub fn all_in(southbound: &Dump) -> Vec<Self> {
        let tunnels = southbound.view::<Southbound>().rows.encaps_by_ip;
        let describe = |row: &Row| Self {
            name: row.text("name").cloned().unwrap_or_default(),
            host: row.text("hostname").cloned().unwrap_or_default(),
            mappings: Mapping::parse_list(BRIDGE_MAPPINGS, row.entry("other_config", BRIDGE_MAPPINGS)).0,
            tunnels: tunnels.clone(),
        };
        southbound.tables.get("Chassis").into_iter().flat_map(|rows| rows.values()).map(describe).collect()
    }

    /// Tells whether a port's binding names this chassis, which it may do by either of its names.
    pub(super) fn is_called(&self, name: &Arc<str>) -> bool {
        *name == self.host || *name == self.name
    }
}
