//! OVN's health checks: what it probes, and where it then sends new connections.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use reconcilers::db::Uuid;
use serde_json::{Value, json};

use super::{World, pairs, uuids};

impl World {
    /// Sets the result of OVN's health check of TCP port 8080 at this address.
    pub fn probe(&mut self, address: &str, status: &str) {
        self.probe_port(address, 8080, status);
    }

    pub fn probe_port(&mut self, address: &str, port: u16, status: &str) {
        let is_other = |row: &Value| row["ip"] != address || row["port"] != port || row["protocol"] != "tcp";
        self.table("Service_Monitor").retain(|_, row| is_other(row));
        let name = self.port_at(address).unwrap();
        let row =
            json!({"logical_port": name, "ip": address, "port": port, "protocol": "tcp", "status": status});
        self.insert("Service_Monitor", row);
    }

    fn is_checked(&self, row: &Value, front: &str) -> bool {
        let mut checks = uuids(&row["health_check"]).into_iter();
        row["protocol"] != "sctp" && checks.any(|check| self.get(check).unwrap()["vip"] == front)
    }

    /// Returns the `Service_Monitor` row that ovn-northd keeps for a backend of a checked key, less its status.
    fn monitor_of(&self, row: &Value, backend: &str) -> Option<Value> {
        let at: SocketAddr = backend.parse().ok()?;
        let mapping = pairs(&row["ip_port_mappings"]).remove(backend.rsplit_once(':')?.0)?;
        let name = mapping.split_once(':')?.0;
        self.find("Logical_Switch_Port", "name", name)
            .filter(|it| self.get(*it).unwrap()["enabled"] != false)?;
        Some(json!({"logical_port": name, "ip": at.ip(), "port": at.port(), "protocol": row["protocol"]}))
    }

    fn status_of(&self, monitor: &Value) -> Option<&str> {
        let is_same =
            |row: &&Value| monitor.as_object().unwrap().iter().all(|(key, value)| row[key] == *value);
        self.rows("Service_Monitor")
            .map(|(_, row)| row)
            .filter(is_same)
            .find_map(|row| row["status"].as_str())
    }

    /// Lets each backend that is probed and has no result pass, unless its address is `silent`. Like
    /// ovn-controller, it probes only the fixed addresses of a port.
    pub fn answer_probes(&mut self) {
        let mut monitors = Vec::new();
        for (_, row) in self.rows("Load_Balancer").filter(|(_, row)| !uuids(&row["health_check"]).is_empty())
        {
            for (_, list) in pairs(&row["vips"]).iter().filter(|(front, _)| self.is_checked(row, front)) {
                monitors.extend(list.split(',').filter_map(|backend| self.monitor_of(row, backend)));
            }
        }
        for mut monitor in monitors {
            let (address, name) = (monitor["ip"].as_str().unwrap(), &monitor["logical_port"]);
            let port = self.get(self.find("Logical_Switch_Port", "name", name).unwrap()).unwrap();
            let is_fixed = format!("{}{}", port["addresses"], port["external_ids"]).contains(address);
            if is_fixed && self.status_of(&monitor).is_none() && self.silent.iter().all(|it| *it != address) {
                monitor["status"] = json!("online");
                self.insert("Service_Monitor", monitor);
            }
        }
    }

    /// Returns the entries of one key of `vips` to which OVN sends new connections.
    pub fn live_backends(&self, row: &Value, front: &str) -> Vec<String> {
        let is_live = |backend: &&str| {
            let is_passing =
                |monitor: Value| self.status_of(&monitor).is_none_or(|status| status == "online");
            !self.is_checked(row, front) || self.monitor_of(row, backend).is_some_and(is_passing)
        };
        let list = pairs(&row["vips"]).remove(front).unwrap_or_default();
        list.split(',').filter(|it| !it.is_empty()).filter(is_live).map(str::to_owned).collect()
    }

    /// Returns how many entries each backend has among those that get new connections to this address and port.
    pub fn shares(&self, lb: Uuid, front: &str) -> Vec<(String, usize)> {
        let mut shares = BTreeMap::<_, usize>::new();
        for (_, row) in self.all_rows_of(lb) {
            self.live_backends(row, front).into_iter().for_each(|it| *shares.entry(it).or_default() += 1);
        }
        Vec::from_iter(shares)
    }
}
