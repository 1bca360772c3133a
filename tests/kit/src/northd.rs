//! Puts a modelled cloud into real database servers, and has a real northd write its Southbound rows.
//!
//! `OVN_ROOT` names a root directory to take northd and the schemas from, in place of this machine's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use reconcilers::db::Datum;
use serde_json::{Value, json};

use crate::cloud::{Cloud, HERE, Router, THERE, hostname, id};
use crate::ovsdb::Server;
use crate::process::{Process, run};

/// Starts a Northbound server, and says whether northd fills `Logical_Router_Port.status`. Before OVN 23.09 there
/// is no such column, and the Northbound driver would rightly announce no gateway, so it is added.
fn northbound(schema: &Path) -> (Server, bool) {
    let mut schema: Value = serde_json::from_slice(&fs::read(schema).unwrap()).unwrap();
    let status = &mut schema["tables"]["Logical_Router_Port"]["columns"]["status"];
    let is_filled = !status.is_null();
    *status = json!({"type": {"key": "string", "value": "string", "min": 0, "max": "unlimited"}});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, schema.to_string()).unwrap();
    (Server::empty(&file), is_filled)
}

/// OVN's central services: both databases and northd.
pub struct Central {
    _northd: Process,
    pub nb: Server,
    pub sb: Server,
    fills_status: bool,
}

impl Central {
    /// Starts the services, and returns once northd has caught up with the cloud.
    pub fn serving(cloud: &Cloud) -> Self {
        let central = Self::start();
        central.create(cloud);
        central.bind(cloud);
        central.note_hosting_chassis(cloud);
        central
    }

    fn start() -> Self {
        let root = PathBuf::from(std::env::var_os("OVN_ROOT").unwrap_or("/".into()));
        let (nb, fills_status) = northbound(&root.join("usr/share/ovn/ovn-nb.ovsschema"));
        let sb = Server::empty(root.join("usr/share/ovn/ovn-sb.ovsschema"));
        let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let files = std::fs::read_dir(&libraries).unwrap().map(|entry| entry.unwrap().path());
        let loader = files
            .into_iter()
            .find(|path| path.file_name().unwrap().to_string_lossy().starts_with("ld-linux"));
        let mut northd = Command::new(loader.unwrap());
        northd
            .arg("--library-path")
            .arg(libraries)
            .arg(root.join("usr/bin/ovn-northd"))
            .env("OVN_RUNDIR", nb.dir());
        northd.args([format!("--ovnnb-db={}", nb.remote()), format!("--ovnsb-db={}", sb.remote())]);
        nb.transact(json!(["OVN_Northbound", {"op": "insert", "table": "NB_Global", "row": {}}]));
        Self { _northd: Process::start(&mut northd), nb, sb, fills_status }
    }

    /// Runs `ovn-nbctl`, and waits until northd has acted on it.
    pub fn nbctl(&self, command: &str) {
        let options = format!("--db={} --timeout=60 --wait=sb", self.nb.remote());
        let words: Vec<_> = options.split(' ').chain(command.split(' ')).collect();
        run(self.nb.dir(), "ovn-nbctl", &words);
    }

    /// Writes what Neutron and Octavia would, and leaves the rest to northd.
    fn create(&self, cloud: &Cloud) {
        let mut ops = vec![json!("OVN_Northbound")];
        for (table, rows) in cloud.northbound().tables {
            for (uuid, mut row) in rows {
                row.set("tag_request", row.get("tag").clone());
                ["tag", "up", "status"].into_iter().for_each(|column| row.set(column, Datum::Empty));
                ops.push(json!({"op": "insert", "table": table, "uuid": uuid, "row": row}));
            }
        }
        for router in &cloud.routers {
            for balancer in cloud.balancers.iter().filter(|balancer| balancer.routers.contains(&router.name))
            {
                let place = json!([["_uuid", "==", ["uuid", id(&router.networks[0])]]]);
                let mutations = json!([["load_balancer", "insert", ["uuid", id(&balancer.name)]]]);
                ops.push(json!({"op": "mutate", "table": "Logical_Switch", "where": place, "mutations": mutations}));
            }
        }
        self.nb.transact(ops.into());
        self.nbctl("sync");
    }

    /// Does ovn-controller's part: registers the chassis and claims their ports.
    fn bind(&self, cloud: &Cloud) {
        let mut ops = vec![json!("OVN_Southbound")];
        for (n, chassis) in [HERE, THERE].into_iter().enumerate() {
            let encap =
                json!({"type": "geneve", "ip": format!("192.0.2.{}", n + 1), "chassis_name": chassis});
            // The server takes a reference to a row's own UUID for none, and would collect the Encap.
            let encap_id = id(&format!("encap of {chassis}"));
            ops.push(json!({"op": "insert", "table": "Encap", "uuid": encap_id, "row": encap}));
            let row = json!({"name": chassis, "hostname": hostname(chassis), "encaps": ["uuid", encap_id]});
            ops.push(json!({"op": "insert", "table": "Chassis", "uuid": id(chassis), "row": row}));
        }
        let mut claims: Vec<_> = cloud.ports.iter().map(|port| (port.name.clone(), port.chassis)).collect();
        for router in cloud.routers.iter().filter(|router| !router.disabled) {
            if router.pinned {
                let ports = cloud.interfaces(router).into_iter().chain(router.gateways().cloned());
                let ends = ports.flat_map(|port| [format!("lrp-{}", port.name), port.name]);
                claims.extend(ends.map(|name| (name, router.gateway.chassis)));
            } else {
                claims.extend(router.gateways().map(|port| (format!("cr-lrp-{}", port.name), port.chassis)));
            }
        }
        for (name, chassis) in claims {
            let Some(chassis) = chassis else { continue };
            let row = json!({"chassis": ["uuid", id(chassis)], "up": true});
            ops.push(json!({"op": "update", "table": "Port_Binding", "where": [["logical_port", "==", name]], "row": row}));
        }
        self.sb.transact(ops.into());
        // northd reports on bindings in the round after the one in which it sees them.
        self.nbctl("sync");
        self.nbctl("sync");
    }

    /// Does what a newer northd does. It leaves the status of a router that has since been disabled.
    fn note_hosting_chassis(&self, cloud: &Cloud) {
        let routers = cloud.routers.iter().filter(|it| !it.pinned && (it.disabled || !self.fills_status));
        routers.flat_map(Router::gateways).for_each(|port| self.set_status(&port.name, port.chassis));
    }

    /// Sets the `hosting-chassis` of a gateway port. An old `ovn-nbctl` does not know the column.
    pub fn set_status(&self, gateway: &str, chassis: Option<&str>) {
        let row = json!({"status": ["map", Vec::from_iter(chassis.map(|name| ["hosting-chassis", name]))]});
        let place = json!([["name", "==", format!("lrp-{gateway}")]]);
        let update = json!({"op": "update", "table": "Logical_Router_Port", "where": place, "row": row});
        self.nb.transact(json!(["OVN_Northbound", update]));
    }
}
