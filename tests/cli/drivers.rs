//! The two drivers agree on random clouds whose Southbound database a real northd has written.
//!
//! `OVN_ROOT` names a root directory to take northd and the schemas from, in place of this machine's.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;
use ovn_reconciler::ovsdb::read_file;
use reconcilers::bgp::{self, Desired};
use reconcilers::db::{Datum, Dump, Replica};
use reconcilers::settings::{Driver, Settings, Tenants};
use reconcilers::snapshot::{Northbound, Southbound};
use serde_json::json;

use crate::node::Process;
use crate::ovsdb::{Server, run};
use crate::world::{Cloud, HERE, Router, THERE, edit, id, map};

const NO_STATUS: &str = "Logical_Router_Port.status";

struct Central {
    _northd: Process,
    nb: Server,
    sb: Server,
}

impl Central {
    fn start() -> Self {
        let root = PathBuf::from(std::env::var_os("OVN_ROOT").unwrap_or("/".into()));
        let [nb, sb] =
            ["nb", "sb"].map(|db| Server::empty(root.join(format!("usr/share/ovn/ovn-{db}.ovsschema"))));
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
        Self { _northd: Process::start(&mut northd), nb, sb }
    }

    fn sync(&self) {
        run(
            self.nb.dir(),
            "ovn-nbctl",
            &[&format!("--db={}", self.nb.remote()), "--timeout=60", "--wait=sb", "sync"],
        );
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
            for gateway in router.gateways().filter(|_| !router.pinned) {
                let row = json!({"name": gateway.name, "chassis_name": gateway.chassis, "priority": 1});
                let uuid = id(&format!("lrp-{} chassis", gateway.name));
                ops.push(json!({"op": "insert", "table": "Gateway_Chassis", "uuid": uuid, "row": row}));
            }
        }
        self.nb.transact(ops.into());
        self.sync();
    }

    /// Does ovn-controller's part: registers the chassis and claims their ports.
    fn bind(&self, cloud: &Cloud) {
        let mut ops = vec![json!("OVN_Southbound")];
        for (n, chassis) in [HERE, THERE].into_iter().enumerate() {
            let encap =
                json!({"type": "geneve", "ip": format!("192.0.2.{}", n + 1), "chassis_name": chassis});
            ops.push(json!({"op": "insert", "table": "Encap", "uuid": id(chassis), "row": encap}));
            let row = json!({"name": chassis, "hostname": crate::world::hostname(chassis), "encaps": ["uuid", id(chassis)]});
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
        self.sync();
        self.sync();
    }

    /// Both databases, from the servers' own files.
    fn dumps(&self, cloud: &Cloud) -> (Dump, Dump) {
        let mut nb = read_file(self.nb.file(), Northbound::LAYOUT).unwrap();
        // Before OVN 23.09 there is no such column, and the driver would rightly announce no gateway.
        let is_old = nb.missing.contains(NO_STATUS);
        for gateway in
            cloud.routers.iter().filter(|router| is_old && !router.pinned).flat_map(Router::gateways)
        {
            let status = map(gateway.chassis.map(|chassis| ("hosting-chassis", chassis)));
            edit(&mut nb, "Logical_Router_Port", &format!("lrp-{}", gateway.name), "status", status);
        }
        (read_file(self.sb.file(), Southbound::LAYOUT).unwrap(), nb)
    }
}

fn desire(cloud: &Cloud, driver: Driver, rows: &Dump, tenants: &Tenants) -> Desired {
    let snapshot = cloud.snapshot_of(driver, rows);
    let settings = Settings { driver, tenants: tenants.clone(), ..Settings::default() };
    bgp::desire(&snapshot, &settings, &bgp::blank_host(&snapshot))
}

#[test]
fn the_southbound_and_northbound_drivers_announce_the_same_addresses() {
    let mut roles = BTreeSet::new();
    for seed in 0..std::env::var("SEEDS").map_or(20, |count| count.parse().unwrap()) {
        let rng = &mut Rng::with_seed(seed);
        let (cloud, central) = (Cloud::random(rng, true), Central::start());
        central.create(&cloud);
        central.bind(&cloud);
        let (sb_rows, nb_rows) = central.dumps(&cloud);
        for _ in 0..8 {
            // Only the Northbound driver has the SNAT filter.
            let tenants = Tenants { require_snat_disabled: false, ..Cloud::random_tenants(rng) };
            let sb = desire(&cloud, Driver::Southbound, &sb_rows, &tenants);
            let nb = desire(&cloud, Driver::Northbound, &nb_rows, &tenants);
            assert_eq!(cloud.disagreements(&sb, &nb, &tenants), [""; 0], "seed {seed}, {tenants:?}");
            roles.extend(
                nb.announced().map(|prefix| sb.addresses.get(&prefix)).filter_map(|it| Some(it?.origin.role)),
            );

            // The other tests rest on modelled rows, which must mean what the real ones do.
            let modelled = desire(&cloud, Driver::Southbound, &cloud.southbound(), &tenants);
            assert_eq!(modelled.objects, sb.objects, "seed {seed}, {tenants:?}");
            let modelled = desire(&cloud, Driver::Northbound, &cloud.northbound(), &tenants);
            assert_eq!(modelled.objects, nb.objects, "seed {seed}, {tenants:?}");
        }
    }
    assert_eq!(roles.len(), 10, "the clouds had only {roles:?}");
}
