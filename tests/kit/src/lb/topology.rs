//! Networks and routers beyond the plain ones, as Neutron writes them, and sources that go back in time.

use reconcilers::db::Uuid;
use serde_json::json;

use super::build::map;
use super::{OCTAVIA, World, id, uuids};
use crate::neutron;

impl World {
    pub fn router(&mut self, name: &str) -> Uuid {
        let row = json!(neutron::datapath(self.fresh_id(), neutron::map([("neutron:router_name", name)])));
        self.insert("Logical_Router", row)
    }

    /// Gives a gateway port a chassis group of its own.
    pub fn schedule(&mut self, gateway: Uuid) {
        let group = self.insert("HA_Chassis_Group", json!({"name": gateway}));
        self.at(gateway)["ha_chassis_group"] = json!(["uuid", group]);
    }

    /// Binds the whole router to one chassis. Its gateway then has no chassis group.
    pub fn pin(&mut self, router: &str) {
        let router = self.named(router);
        self.at(router)["options"] = map(&[("chassis", "gw-1")]);
        for port in uuids(&self.at(router)["ports"]) {
            self.at(port)["ha_chassis_group"] = json!(["set", []]);
        }
    }

    pub fn enable_router(&mut self, router: &str, enabled: bool) {
        self.at(self.named(router))["enabled"] = json!(enabled);
    }

    /// Sets or removes the device owner that OVN shows for the port with this address.
    pub fn relabel(&mut self, address: &str, owner: Option<&str>) {
        let row = self.switch_port(self.port_at(address).unwrap()).unwrap();
        self.set_entry(row, "neutron:device_owner", owner);
    }

    /// Adds a VLAN network, and returns its subnet.
    pub fn vlan(&mut self, name: &str, cidr: &str) -> Uuid {
        let subnet = self.network(name, &[cidr])[0];
        let port =
            self.insert("Logical_Switch_Port", json!(neutron::localnet_port(subnet, "physnet1", Some(101))));
        self.link(self.named(name), "ports", port, true);
        subnet
    }

    /// Adds a VLAN network whose switch is named after its segment.
    pub fn segmented_vlan(&mut self, name: &str, cidr: &str) {
        let subnet = self.vlan(name, cidr);
        let network = self.at(subnet)["network_id"].clone();
        let segment = self.insert("segments", json!({"network_id": network}));
        self.at(self.named(name))["name"] = json!(neutron::row_name(segment));
    }

    /// Deletes a network in Neutron and in OVN.
    pub fn delete_network(&mut self, name: &str) {
        let switch = self.named(name);
        let network: Uuid = self.at(switch)["name"].as_str().unwrap()["neutron-".len()..].parse().unwrap();
        self.table("subnets").retain(|_, subnet| id(&subnet["network_id"]) != network);
        [switch, network].into_iter().for_each(|it| self.remove(it));
    }

    fn restore(&mut self, backup: &Self, is_restored: impl Fn(&str) -> bool) {
        self.tables.retain(|table, _| !is_restored(table));
        self.tables.extend(backup.tables.clone().into_iter().filter(|(table, _)| is_restored(table)));
    }

    pub fn restore_octavia(&mut self, backup: &Self) {
        self.restore(backup, |table| OCTAVIA.contains(&table));
    }

    pub fn restore_neutron(&mut self, backup: &Self) {
        self.restore(backup, |table| table.starts_with(char::is_lowercase) && !OCTAVIA.contains(&table));
    }

    pub fn restore_northbound(&mut self, backup: &Self) {
        self.restore(backup, |table| table.starts_with(char::is_uppercase) && table != "Service_Monitor");
    }

    /// Returns the example cloud with other ids.
    pub fn another_cloud() -> Self {
        Self { count: 1 << 32, ..Self::default() }.with_example()
    }
}
