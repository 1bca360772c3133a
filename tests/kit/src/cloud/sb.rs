//! The Southbound rows of a cloud, as northd and ovn-controller write them.

use reconcilers::db::{Datum, Dump, Row};

use super::rows::{id, insert, named, refs};
use super::{Cloud, HERE, Port, Router, THERE, mac, map, set};

fn binding(name: &str, kind: &str, datapath: &str) -> Row {
    Row::default().with("logical_port", name).with("type", kind).with("datapath", id(datapath))
}

fn add(db: &mut Dump, row: Row) {
    let name = row.text("logical_port").unwrap().clone();
    insert(db, "Port_Binding", &name, row);
}

impl Cloud {
    fn bound(&self, row: Row, port: &Port) -> Row {
        row.with("chassis", refs(self.claimer(port).map(id))).with("up", self.is_up(port))
    }

    pub fn southbound(&self) -> Dump {
        let mut db = Dump::default();
        for chassis in [HERE, THERE].into_iter().skip(self.is_unregistered.into()) {
            insert(&mut db, "Chassis", chassis, named(chassis));
        }
        let member = |name| Row::default().with("external_ids", map([("chassis-name", name)]));
        let members: Vec<_> = self
            .group()
            .map(|it| insert(&mut db, "HA_Chassis", &format!("member {it}"), member(it)))
            .collect();
        insert(&mut db, "HA_Chassis_Group", "group", Row::default().with("ha_chassis", refs(members)));
        for network in &self.networks {
            let Some(physnet) = &network.physnet else { continue };
            let row = binding(&format!("provnet-{}", network.name), "localnet", &network.name)
                .with("tag", network.tag.map_or(Datum::Empty, |tag| i64::from(tag).into()))
                .with("options", map([("network_name", physnet)]));
            add(&mut db, row.with("mac", "unknown"));
        }
        for port in &self.ports {
            let row = binding(&port.name, port.kind(), &port.network)
                .with("options", port.options(self))
                .with("parent_port", set(&port.parent));
            add(
                &mut db,
                self.bound(row, port)
                    .with("mac", &*port.addresses())
                    .with("external_ids", self.notes(port, &[])),
            );
        }
        self.routers.iter().for_each(|router| self.sb_router(router, &mut db));
        for balancer in &self.balancers {
            for (n, port) in balancer.vips.iter().enumerate() {
                let row = binding(&port.name, "", &port.network).with("mac", &*port.addresses());
                add(&mut db, row.with("external_ids", self.vip_notes(balancer, n)));
            }
            let routers = balancer.routers.iter().filter(|router| !self.find_router(router).disabled);
            let members = Row::default().with("datapaths", refs(routers.map(|router| id(router))));
            let group = insert(&mut db, "Logical_DP_Group", &balancer.routers.join(","), members);
            let row =
                named(&balancer.name).with("vips", balancer.vips_column()).with("lr_datapath_group", group);
            insert(&mut db, "Load_Balancer", &balancer.name, row);
        }
        db
    }

    /// Returns the `nat_addresses` that northd puts on the switch's end of a gateway port.
    fn nat_addresses(&self, router: &Router, gateway: &Port) -> Vec<String> {
        let entry = |owner: &str, ip, resident: &str| match router.pinned {
            true => format!("{} {ip}", mac(&gateway.name)),
            false => format!("{} {ip} is_chassis_resident(\"{resident}\")", mac(owner)),
        };
        let at_gateway = |ip| entry(&gateway.name, ip, &format!("cr-lrp-{}", gateway.name));
        let is_listed =
            |ip| router.pinned || self.gateways_for(router, ip).iter().any(|it| it.name == gateway.name);
        // The addresses of the other gateways come from their SNAT rows.
        let sources = router.gateways().filter(|other| router.snat || other.name == gateway.name);
        let own = sources.flat_map(|port| &port.ips).filter(|ip| ip.is_ipv4() && is_listed(**ip));
        let mut nat: Vec<_> = own.map(|ip| at_gateway(*ip)).collect();
        for floating in self.floating.iter().filter(|it| it.router == router.name && is_listed(it.ip)) {
            if !floating.distributed || router.pinned {
                nat.push(at_gateway(floating.ip));
            } else if self.gateways_for(router, floating.ip)[0].name == gateway.name {
                nat.push(entry(&floating.ip.to_string(), floating.ip, &floating.port));
            }
        }
        nat
    }

    fn sb_router(&self, router: &Router, db: &mut Dump) {
        let interfaces = self.interfaces(router);
        for (port, is_gateway) in
            interfaces.iter().map(|it| (it, false)).chain(router.gateways().map(|it| (it, true)))
        {
            let (inner, redirect) = (format!("lrp-{}", port.name), format!("cr-lrp-{}", port.name));
            let end = |name: &str, datapath: &str| match router.pinned && !router.disabled {
                true => self.bound(binding(name, "l3gateway", datapath), &router.gateway),
                false => binding(name, "patch", datapath),
            };
            let outer = end(&port.name, &port.network)
                .with("mac", "router")
                .with("options", map([("peer", &inner)]))
                .with("external_ids", self.router_port_notes(router, port));
            if router.disabled {
                add(db, outer);
                continue;
            }
            let nat = if is_gateway { self.nat_addresses(router, port) } else { Vec::new() };
            add(db, outer.with("nat_addresses", set(nat)));
            let addresses = set([format!("{} {}", mac(&port.name), self.cidrs(port).join(" "))]);
            let mut options = vec![("peer", &port.name)];
            let pin = router.gateway.chassis.filter(|_| router.pinned).map(str::to_owned);
            options.extend(pin.as_ref().map(|chassis| ("l3gateway-chassis", chassis)));
            if is_gateway && !router.pinned {
                options.push(("chassis-redirect-port", &redirect));
                let row = binding(&redirect, "chassisredirect", &router.name);
                add(
                    db,
                    self.bound(row, port)
                        .with("ha_chassis_group", id("group"))
                        .with("mac", addresses.clone()),
                );
            }
            add(db, end(&inner, &router.name).with("mac", addresses).with("options", map(options)));
        }
    }
}
