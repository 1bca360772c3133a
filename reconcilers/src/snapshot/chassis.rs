//! What the Southbound database knows of every chassis. Only commands that answer for another chassis read it.

use std::net::IpAddr;
use std::sync::Arc;

use uuid::Uuid;

use super::endpoints::TunnelEndpoints;
use super::ovs::{BRIDGE_MAPPINGS, Mapping};
use super::port::{self, name};
use crate::db::{Column, Index, Layout, Replica, Row, Rows, Table};

const LAYOUT: Layout = Layout {
    database: "OVN_Southbound",
    global: "SB_Global",
    tables: &[
        Table { name: "SB_Global", columns: &[] },
        Table { name: "Encap", columns: &[Column::whole("ip")] },
        Table {
            name: "Chassis",
            columns: &[
                Column::whole("name"),
                Column::whole("hostname"),
                Column::keys("other_config", &[BRIDGE_MAPPINGS]),
            ],
        },
    ],
};

/// The settings that a chassis's ovn-controller has copied from its Open vSwitch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChassisRow {
    pub name: Arc<str>,
    pub host: Arc<str>,
    pub mappings: Vec<Mapping>,
}

#[derive(Clone, Default)]
pub struct ChassisRegistry {
    chassis: Rows<ChassisRow>,
    encaps: Rows<IpAddr>,
    encaps_by_ip: Index<IpAddr>,
}

impl Replica for ChassisRegistry {
    const LAYOUT: &'static Layout = &LAYOUT;

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        match table {
            "Chassis" => {
                let parse = |row: &Row| ChassisRow {
                    name: name(row, "name"),
                    host: name(row, "hostname"),
                    mappings: Mapping::parse_list(
                        BRIDGE_MAPPINGS,
                        row.entry("other_config", BRIDGE_MAPPINGS),
                    )
                    .0,
                };
                self.chassis.set(uuid, row.map(parse));
            }
            "Encap" => {
                let ip = row.and_then(|row| port::ip(row.text("ip")?).ok());
                self.encaps.set(uuid, ip).index(&mut self.encaps_by_ip, |ip| [*ip]);
            }
            _ => {}
        }
    }
}

impl ChassisRegistry {
    pub(crate) fn all(&self) -> impl Iterator<Item = &ChassisRow> {
        self.chassis.iter()
    }

    /// Lists the name and the host name of each chassis.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all().map(|row| (&*row.name, &*row.host))
    }

    pub(crate) fn tunnel_endpoints(&self) -> TunnelEndpoints {
        TunnelEndpoints(self.encaps_by_ip.clone())
    }
}
