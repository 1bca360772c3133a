//! The rows that a drain reads. The command is short-lived, so they are kept as they come, without indexes.

use uuid::Uuid;

use crate::db::{Clause, Clauses, Conditions, Layout, Replica, Row, table};
use crate::neutron::key;
use crate::snapshot::ovs::BRIDGE_MAPPINGS;

/// On a group of external ports that follows a router, and on the router's own group: the router's id.
pub(super) const ROUTER_ID: &str = "neutron:router_id";
/// On a VM's port: the instance's id.
pub(super) const INSTANCE_ID: &str = "neutron:device_id";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tables(im::OrdMap<(&'static str, Uuid), Row>);

impl Tables {
    fn set(&mut self, layout: &Layout, table: &str, uuid: Uuid, row: Option<&Row>) {
        let Some(table) = layout.tables.iter().find(|it| it.name == table) else { return };
        match row {
            Some(row) => self.0.insert((table.name, uuid), row.clone()),
            None => self.0.remove(&(table.name, uuid)),
        };
    }

    pub fn get(&self, table: &'static str, uuid: Uuid) -> Option<&Row> {
        self.0.get(&(table, uuid))
    }

    pub fn rows(&self, table: &'static str) -> impl Iterator<Item = (Uuid, &Row)> {
        self.0.range((table, Uuid::nil())..=(table, Uuid::max())).map(|((_, uuid), row)| (*uuid, row))
    }

    /// Returns the `nb_cfg` of a global table's row, with that row's UUID.
    pub fn sequence_number(&self, global: &'static str) -> Option<(Uuid, i64)> {
        self.rows(global).next().map(|(uuid, row)| (uuid, row.integer("nb_cfg").unwrap_or(0)))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Northbound(pub(super) Tables);

impl Replica for Northbound {
    // The maps that hold a record are read whole, because a transaction's guard compares them whole.
    const LAYOUT: &'static Layout = &Layout {
        database: "OVN_Northbound",
        global: "NB_Global",
        tables: &[
            table!("NB_Global" => "nb_cfg"),
            table!("HA_Chassis_Group" => "name", "ha_chassis", "external_ids"),
            table!("HA_Chassis" => "chassis_name", "priority"),
            table!("Gateway_Chassis" => "chassis_name", "priority", "external_ids"),
            table!("Logical_Router" => "name", "ports", "options"["chassis"], "external_ids"[key::ROUTER_NAME]),
            table!("Logical_Router_Port" =>
                "name", "networks", "ha_chassis_group", "gateway_chassis", "status"["hosting-chassis"]
            ),
            table!("Logical_Switch_Port" => "name", "type", "ha_chassis_group"),
        ],
    };

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        self.0.set(Self::LAYOUT, table, uuid, row);
    }
}

impl Northbound {
    /// Asks for no switch ports but the external ones.
    pub fn conditions() -> Conditions {
        Conditions([("Logical_Switch_Port", Clauses::unit(Clause::equals("type", "external")))].into())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Southbound(pub(super) Tables);

impl Replica for Southbound {
    const LAYOUT: &'static Layout = &Layout {
        database: "OVN_Southbound",
        global: "SB_Global",
        tables: &[
            table!("SB_Global" => "nb_cfg"),
            table!("Chassis" => "name", "hostname", "other_config"[BRIDGE_MAPPINGS]),
            table!("Chassis_Private" => "name", "nb_cfg"),
            table!("Port_Binding" =>
                "logical_port", "type", "chassis", "additional_chassis", "datapath",
                "options"["peer", "network_name"], "external_ids"[INSTANCE_ID]
            ),
        ],
    };

    fn set(&mut self, table: &str, uuid: Uuid, row: Option<&Row>) {
        self.0.set(Self::LAYOUT, table, uuid, row);
    }
}

impl Southbound {
    /// Asks for the ports that can move, for those that lead to their provider networks, and for all that the
    /// chassis has, which may include any `localport`. A chassis gets a new row whenever it registers, so the result
    /// changes with these rows.
    pub fn conditions(&self, chassis: &str) -> Conditions {
        let by_type = ["chassisredirect", "external", "localnet", "patch", "localport"]
            .map(|it| Clause::equals("type", it));
        let own =
            self.0.rows("Chassis").filter(|(_, row)| row.text("name").is_some_and(|it| **it == *chassis));
        let bound =
            own.flat_map(|(uuid, _)| ["chassis", "additional_chassis"].map(|it| Clause::equals(it, uuid)));
        Conditions([("Port_Binding", by_type.into_iter().chain(bound).collect())].into())
    }
}
