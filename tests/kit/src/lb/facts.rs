//! What a provider has made of a world, in forms that can be compared and read.

use std::collections::{BTreeMap, BTreeSet};

use reconcilers::db::Uuid;
use serde_json::Value;

use super::{OCTAVIA, World, pairs, set, uuids};

pub type Facts = BTreeMap<String, String>;

fn text(value: &Value) -> String {
    let mut words: Vec<_> = set(value).iter().map(|word| word.as_str().unwrap().to_owned()).collect();
    words.sort();
    words.join(",")
}

impl World {
    pub fn rows_of(&self, lb: Uuid) -> Vec<Uuid> {
        self.rows("Load_Balancer")
            .filter(|(_, row)| row["name"] == lb.to_string())
            .map(|(uuid, _)| uuid)
            .collect()
    }

    /// Returns the main rows of a load balancer and its helper rows.
    pub fn all_rows_of(&self, lb: Uuid) -> impl Iterator<Item = (Uuid, &Value)> {
        self.rows("Load_Balancer").filter(move |(_, row)| text(&row["name"]).starts_with(&lb.to_string()))
    }

    /// Returns the values of `vips` in the helper rows whose name ends in `role`.
    pub fn helper_backends(&self, lb: Uuid, role: &str) -> Vec<String> {
        let rows = self.all_rows_of(lb).filter(|(_, row)| text(&row["name"]).ends_with(role));
        rows.flat_map(|(_, row)| pairs(&row["vips"]).into_values()).collect()
    }

    /// Returns a map column of the only row of this load balancer and protocol.
    pub fn column(&self, lb: Uuid, protocol: &str, column: &str) -> Facts {
        pairs(&self.row(lb, protocol)[column])
    }

    pub fn row(&self, lb: Uuid, protocol: &str) -> &Value {
        let rows = self.rows_of(lb).into_iter().map(|uuid| self.get(uuid).unwrap());
        let rows: Vec<_> = rows.filter(|row| text(&row["protocol"]) == protocol).collect();
        assert_eq!(rows.len(), 1, "rows for {protocol:?}");
        rows[0]
    }

    /// Returns the row's `vips`, each as `FRONT=BACKENDS`.
    pub fn vips(&self, lb: Uuid, protocol: &str) -> Vec<String> {
        self.column(lb, protocol, "vips")
            .iter()
            .map(|(front, backends)| format!("{front}={backends}"))
            .collect()
    }

    /// Returns the `vip` of each health check of the TCP row.
    pub fn checks(&self, lb: Uuid) -> Vec<String> {
        let checks = uuids(&self.row(lb, "tcp")["health_check"]).into_iter();
        let mut vips: Vec<_> = checks.map(|check| text(&self.get(check).unwrap()["vip"])).collect();
        vips.sort();
        vips
    }

    /// Returns the switches and routers that have this row, by the names that users gave them.
    pub fn attachments(&self, row: Uuid) -> Vec<String> {
        let attached = self.datapaths().filter(|(_, at)| uuids(&at["load_balancer"]).contains(&row));
        let mut names: Vec<_> = attached.map(|(_, at)| Self::name_of(at)).collect();
        names.sort();
        names
    }

    pub fn name_of(datapath: &Value) -> String {
        let mut ids = pairs(&datapath["external_ids"]);
        ids.remove("neutron:router_name").or(ids.remove("neutron:network_name")).unwrap()
    }

    pub fn port_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.rows("ports").map(|(_, port)| text(&port["name"])).collect();
        names.retain(|name| name.starts_with("ovn-lb-"));
        names.sort();
        names
    }

    /// Describes the whole world. It leaves out the UUIDs of rows, the order of lists, keys that hold an empty list,
    /// and the rows that only probe or drain, to which no client connects.
    pub fn facts(&self) -> Facts {
        self.describe(|row, front| pairs(&row["vips"])[front].clone())
    }

    /// Returns the [`Self::facts`] with only the backends that get new connections. Whether one that fails is in
    /// `vips` depends on whether it has ever passed.
    pub fn live_facts(&self) -> Facts {
        self.describe(|row, front| {
            let backends = self.live_backends(row, front);
            let count = |backend| backends.iter().filter(|other| *other == backend).count();
            let share = |backend| format!("{backend} {:.3}", count(backend) as f64 / backends.len() as f64);
            Vec::from_iter(BTreeSet::from_iter(backends.iter().map(share))).join(",")
        })
    }

    fn describe(&self, backends: impl Fn(&Value, &str) -> String) -> Facts {
        let mut facts = Facts::new();
        let mut add = |key: String, value: String| {
            let mut entries: Vec<_> = value.split(',').chain(facts.get(&key).map(String::as_str)).collect();
            entries.sort();
            let value = entries.join(",");
            facts.insert(key, value);
        };
        for (_, group) in self.rows("Port_Group") {
            let name = format!("group {}", text(&group["name"]));
            let is_on =
                |switch: &Value| uuids(&switch["ports"]).iter().any(|it| uuids(&group["ports"]).contains(it));
            self.datapaths()
                .filter(|(_, at)| is_on(at))
                .for_each(|(_, at)| add(name.clone(), Self::name_of(at)));
            for acl in uuids(&group["acls"]).into_iter().map(|acl| self.get(acl).unwrap()) {
                add(format!("{name} {} {}", acl["direction"], acl["match"]), text(&acl["action"]));
            }
        }
        let serves =
            |row: &Value| !["-probes", "-draining"].iter().any(|role| text(&row["name"]).ends_with(role));
        for (uuid, row) in self.rows("Load_Balancer").filter(|(_, row)| serves(row)) {
            let name = format!("row {}/{}", text(&row["name"]), text(&row["protocol"]));
            add(format!("{name} selection_fields"), text(&row["selection_fields"]));
            add(format!("{name} attached"), self.attachments(uuid).join(","));
            for column in ["vips", "options", "external_ids", "ip_port_mappings"] {
                for (key, value) in pairs(&row[column]) {
                    let value = match serde_json::from_str(&value) {
                        _ if column == "vips" => backends(row, &key),
                        Ok(Value::Object(entries)) => {
                            entries.iter().for_each(|(entry, value)| {
                                add(format!("{name} {key} {entry}"), value.to_string().replace('"', ""))
                            });
                            continue;
                        }
                        Ok(Value::Array(list)) => Vec::from_iter(list.iter().map(text)).join(","),
                        _ => value,
                    };
                    if !value.is_empty() || key.starts_with("pool_") {
                        add(format!("{name} {} {key}", column).replace(" external_ids", ""), value);
                    }
                }
            }
            for check in uuids(&row["health_check"]).into_iter().map(|check| self.get(check).unwrap()) {
                let mut ids = pairs(&check["external_ids"]);
                let (front, monitor) = (
                    ids.remove("octavia:vip").unwrap_or_default(),
                    ids.remove("octavia:healthmonitor").unwrap(),
                );
                let words: Vec<_> = ids.into_values().chain(pairs(&check["options"]).into_values()).collect();
                add(format!("{name} check {monitor} {front} vip={}", text(&check["vip"])), words.join(" "));
            }
        }
        for (_, nat) in self.rows("NAT").filter(|(_, nat)| nat["type"] == "dnat_and_snat") {
            let mode = if set(&nat["logical_port"]).is_empty() { "centralised" } else { "distributed" };
            add(format!("NAT {}", text(&nat["external_ip"])), mode.to_owned());
        }
        for (_, port) in self.rows("ports").filter(|(_, port)| !text(&port["name"]).is_empty()) {
            let fields =
                ["device_owner", "device_id", "project_id", "network_id"].map(|field| text(&port[field]));
            add(format!("port {}", text(&port["name"])), fields.join(" "));
        }
        for (id, _) in OCTAVIA.iter().flat_map(|table| self.rows(table)) {
            add(format!("status {id}"), self.status(id));
        }
        facts
    }
}
