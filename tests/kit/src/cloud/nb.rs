//! The Northbound rows of a cloud, as Neutron 29 and the Octavia provider write them.

use std::collections::BTreeMap;

use reconcilers::db::{Datum, Dump, Row, Uuid};

use super::rows::{id, insert, map, named, refs, set};
use super::{Balancer, Cloud, Port, Router, hostname, mac, vpn_keys};

/// The switch ports, by network.
type Members = BTreeMap<String, Vec<Uuid>>;

fn add_port(db: &mut Dump, members: &mut Members, network: &str, name: &str, row: Row) {
    let uuid = insert(db, "Logical_Switch_Port", name, row.with("name", name));
    members.entry(network.to_owned()).or_default().push(uuid);
}

impl Cloud {
    pub fn northbound(&self) -> Dump {
        let (mut db, mut members) = (Dump::default(), Members::new());
        for port in &self.ports {
            let hosts: Vec<_> = port.chassis.into_iter().chain(port.migrating_to).map(hostname).collect();
            let is_requested = !hosts.is_empty() && port.kind().is_empty() && port.parent.is_none();
            let requested = is_requested.then(|| ("requested-chassis", hosts.join(",")));
            let row = Row::default()
                .with("type", port.kind())
                .with("parent_name", set(&port.parent))
                .with(
                    "tag",
                    port.parent.as_ref().map_or(Datum::Empty, |_| i64::from(port.ips.len() as u8).into()),
                )
                .with("addresses", port.addresses())
                .with("up", port.up)
                .with("options", map(requested))
                .with("external_ids", self.notes(port, &[]));
            add_port(&mut db, &mut members, &port.network, &port.name, row);
        }
        self.routers.iter().for_each(|router| self.nb_router(router, &mut db, &mut members));
        self.balancers.iter().for_each(|balancer| self.nb_balancer(balancer, &mut db, &mut members));
        for network in &self.networks {
            if let Some(physnet) = &network.physnet {
                let row = Row::default()
                    .with("type", "localnet")
                    .with("addresses", "unknown")
                    .with("tag", network.tag.map_or(Datum::Empty, |tag| i64::from(tag).into()))
                    .with("options", map([("network_name", physnet)]));
                add_port(&mut db, &mut members, &network.name, &format!("provnet-{}", network.name), row);
            }
            let segment = if network.by_segment { "segment-of-" } else { "" };
            let ports = refs(members.remove(&network.name).unwrap_or_default());
            let row = named(&format!("neutron-{segment}{}", network.name)).with("ports", ports);
            insert(
                &mut db,
                "Logical_Switch",
                &network.name,
                row.with("external_ids", map(vpn_keys(&network.vpn))),
            );
            for subnet in network.subnets.iter().filter(|_| network.dhcp) {
                let (name, router) =
                    (format!("{} {}", network.name, subnet.trunc()), subnet.addr().to_string());
                let option = if subnet.addr().is_ipv4() {
                    ("router", &*router)
                } else {
                    ("dns_server", "{2001:db8::53}")
                };
                let notes = [("neutron:network_id", &network.name), ("subnet_id", &name)];
                let row =
                    Row::default().with("cidr", &*subnet.trunc().to_string()).with("options", map([option]));
                insert(&mut db, "DHCP_Options", &name, row.with("external_ids", map(notes)));
            }
        }
        db
    }

    fn nb_router(&self, router: &Router, db: &mut Dump, members: &mut Members) {
        let mut join = |port: &Port, is_gateway: bool| {
            let name = format!("lrp-{}", port.name);
            let mut options = vec![("router-port", &*name)];
            if is_gateway {
                options.extend([("nat-addresses", "router"), ("exclude-lb-vips-from-garp", "true")]);
            }
            let row = Row::default()
                .with("type", "router")
                .with("addresses", "router")
                .with("up", true)
                .with("options", map(options))
                .with("external_ids", self.router_port_notes(router, port));
            add_port(db, members, &port.network, &port.name, row);
            let notes = [("neutron:network_name", &port.network), ("neutron:router_name", &router.name)];
            let is_distributed = is_gateway && !router.pinned;
            let hosting = port.chassis.filter(|_| is_distributed).map(|chassis| ("hosting-chassis", chassis));
            let row = named(&name)
                .with("mac", &*mac(&port.name).to_string())
                .with("networks", set(self.cidrs(port)))
                .with("status", map(hosting))
                .with("gateway_chassis", refs(is_distributed.then(|| id(&format!("{name} chassis")))))
                .with("external_ids", map(notes.map(|(key, name)| (key, format!("neutron-{name}")))));
            insert(db, "Logical_Router_Port", &name, row)
        };
        let mut ports: Vec<_> = router.gateways().map(|port| join(port, true)).collect();
        ports.extend(self.interfaces(router).iter().map(|port| join(port, false)));

        let mut nat = Vec::new();
        for gateway in router.gateways().filter(|_| router.snat) {
            let Some(own) = gateway.ips.iter().find(|ip| ip.is_ipv4()) else { continue };
            let row = Row::default().with("type", "snat").with("external_ip", &*own.to_string());
            nat.push(insert(
                db,
                "NAT",
                &format!("snat-{}", gateway.name),
                row.with("logical_ip", "0.0.0.0/0"),
            ));
        }
        for floating in self.floating.iter().filter(|floating| floating.router == router.name) {
            let name = floating.ip.to_string();
            let gateway = self.gateways_for(router, floating.ip)[0];
            let fixed =
                self.ports.iter().find(|port| port.name == floating.port).and_then(|port| port.ips.first());
            let mut row = Row::default()
                .with("type", "dnat_and_snat")
                .with("external_ip", &*name)
                .with("logical_ip", &*fixed.map_or("10.0.0.250".to_owned(), ToString::to_string))
                .with("logical_port", &*floating.port)
                .with("external_ids", map([("neutron:fip_network_id", &gateway.network)]));
            if floating.distributed {
                let named = (!router.pinned).then(|| id(&format!("lrp-{}", gateway.name)));
                row = row.with("external_mac", &*mac(&name).to_string()).with("gateway_port", refs(named));
            }
            nat.push(insert(db, "NAT", &name, row));
        }
        let balancers = self.balancers.iter().filter(|balancer| balancer.routers.contains(&router.name));
        let row = named(&format!("neutron-{}", router.name))
            .with("enabled", !router.disabled)
            .with("options", map(router.gateway.chassis.filter(|_| router.pinned).map(|it| ("chassis", it))))
            .with("ports", refs(ports))
            .with("nat", refs(nat))
            .with("load_balancer", refs(balancers.map(|balancer| id(&balancer.name))));
        insert(db, "Logical_Router", &router.name, row);
    }

    fn nb_balancer(&self, balancer: &Balancer, db: &mut Dump, members: &mut Members) {
        for (n, port) in balancer.vips.iter().enumerate() {
            let row = Row::default()
                .with("addresses", port.addresses())
                .with("external_ids", self.vip_notes(balancer, n));
            add_port(db, members, &port.network, &port.name, row);
        }
        let routers: Vec<_> = balancer.routers.iter().map(|router| format!("neutron-{router}")).collect();
        let notes = match balancer.vips.split_first() {
            None => vec![("neutron:router_name", routers.join(","))],
            Some((first, more)) => {
                let list = |field: fn(&Port) -> String| more.iter().map(field).collect::<Vec<_>>().join(",");
                vec![
                    ("lr_ref", routers.join(",")),
                    ("neutron:vip", first.ips[0].to_string()),
                    ("neutron:vip_port_id", first.name.clone()),
                    ("neutron:vip_fip", balancer.floating.map(|ip| ip.to_string()).unwrap_or_default()),
                    ("neutron:additional_vips", list(|port| port.ips[0].to_string())),
                    ("neutron:additional_vip_port_ids", list(|port| port.name.clone())),
                ]
            }
        };
        let row = named(&balancer.name).with("vips", balancer.vips_column()).with("external_ids", map(notes));
        insert(db, "Load_Balancer", &balancer.name, row);
    }
}
