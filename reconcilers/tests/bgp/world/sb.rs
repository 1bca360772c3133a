//! The Southbound rows of a cloud, as northd and ovn-controller write them.

use reconcilers::db::{Datum, Dump, Row};

use super::rows::{id, insert, map, named, refs, set};
use super::{Cloud, HERE, Port, Router, THERE, mac};

fn binding(name: &str, kind: &str, datapath: &str) -> Row {
    Row::default().with("logical_port", name).with("type", kind).with("datapath", id(datapath))
}

fn bound(row: Row, port: &Port) -> Row {
    row.with("chassis", port.chassis.map_or(Datum::Empty, |chassis| id(chassis).into())).with("up", port.up)
}

fn add(db: &mut Dump, row: Row) {
    let name = row.text("logical_port").unwrap().clone();
    insert(db, "Port_Binding", &name, row);
}

impl Cloud {
    pub fn southbound(&self) -> Dump {
        let mut db = Dump::default();
        for chassis in [HERE, THERE] {
            insert(&mut db, "Chassis", chassis, named(chassis));
        }
        for network in &self.networks {
            let Some(physnet) = &network.physnet else { continue };
            let row = binding(&format!("provnet-{}", network.name), "localnet", &network.name)
                .with("tag", network.tag.map_or(Datum::Empty, |tag| i64::from(tag).into()))
                .with("options", map([("network_name", physnet)]));
            add(&mut db, row.with("mac", "unknown"));
        }
        for port in &self.ports {
            let row = binding(&port.name, if port.is_virtual { "virtual" } else { "" }, &port.network);
            add(
                &mut db,
                bound(row, port).with("mac", port.addresses()).with("external_ids", self.notes(port, &[])),
            );
        }
        self.routers.iter().for_each(|router| self.sb_router(router, &mut db));
        for balancer in &self.balancers {
            for (n, port) in balancer.vips.iter().enumerate() {
                let row = binding(&port.name, "", &port.network).with("mac", port.addresses());
                add(&mut db, row.with("external_ids", self.vip_notes(balancer, n)));
            }
            let members =
                Row::default().with("datapaths", refs(balancer.routers.iter().map(|router| id(router))));
            let group = insert(&mut db, "Logical_DP_Group", &balancer.routers.join(","), members);
            let row =
                named(&balancer.name).with("vips", balancer.vips_column()).with("lr_datapath_group", group);
            insert(&mut db, "Load_Balancer", &balancer.name, row);
        }
        db
    }

    fn sb_router(&self, router: &Router, db: &mut Dump) {
        let redirect = format!("cr-lrp-{}", router.gateway.name);
        let entry = |owner: &str, ip, resident: &str| {
            format!("{} {ip} is_chassis_resident(\"{resident}\")", mac(owner))
        };
        let mut nat: Vec<_> = router
            .gateway
            .ips
            .iter()
            .filter(|ip| ip.is_ipv4())
            .map(|ip| entry(&router.gateway.name, ip, &redirect))
            .collect();
        for floating in self.floating.iter().filter(|floating| floating.router == router.name) {
            nat.push(if floating.distributed {
                entry(&floating.ip.to_string(), &floating.ip, &floating.port)
            } else {
                entry(&router.gateway.name, &floating.ip, &redirect)
            });
        }

        for port in self.interfaces(router).iter().chain([&router.gateway]) {
            let inner = format!("lrp-{}", port.name);
            let addresses = set([format!("{} {}", mac(&port.name), self.cidrs(port).join(" "))]);
            let mut options = vec![("peer", &port.name)];
            let mut outer = binding(&port.name, "patch", &port.network)
                .with("mac", "router")
                .with("options", map([("peer", &inner)]))
                .with("external_ids", self.notes(port, &[]));
            if port.name == router.gateway.name {
                options.push(("chassis-redirect-port", &redirect));
                outer.set("nat_addresses", set(&nat));
                add(
                    db,
                    bound(binding(&redirect, "chassisredirect", &router.name), port)
                        .with("mac", addresses.clone()),
                );
            }
            add(db, outer);
            add(
                db,
                binding(&inner, "patch", &router.name).with("mac", addresses).with("options", map(options)),
            );
        }
    }
}
