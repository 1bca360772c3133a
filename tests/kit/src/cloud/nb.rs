//! The Northbound rows of a cloud, as Neutron 29 and the Octavia provider write them.

use std::collections::BTreeMap;

use reconcilers::db::{Datum, Dump, Row, Uuid};

use super::rows::{id, insert, named, refs};
use super::{Balancer, Cloud, Port, Router, mac, vpn_keys};
use crate::neutron::{self, map, set};

/// The switch ports, by network.
type Members = BTreeMap<String, Vec<Uuid>>;

fn add_port(db: &mut Dump, members: &mut Members, network: &str, row: Row) {
    let name = row.text("name").unwrap().clone();
    let uuid = insert(db, "Logical_Switch_Port", &name, row);
    members.entry(network.to_owned()).or_default().push(uuid);
}

impl Cloud {
    pub fn northbound(&self) -> Dump {
        let (mut db, mut members) = (Dump::default(), Members::new());
        for port in &self.ports {
            let row = neutron::switch_port(&port.name, &port.addresses(), self.notes(port, &[]))
                .with("type", port.kind())
                .with("parent_name", set(&port.parent))
                .with(
                    "tag",
                    port.parent.as_ref().map_or(Datum::Empty, |_| i64::from(port.ips.len() as u8).into()),
                )
                .with("up", self.is_up(port))
                .with("options", port.options(self));
            add_port(&mut db, &mut members, &port.network, row);
        }
        self.routers.iter().for_each(|router| self.nb_router(router, &mut db, &mut members));
        self.balancers.iter().for_each(|balancer| self.nb_balancer(balancer, &mut db, &mut members));
        for network in &self.networks {
            if let Some(physnet) = &network.physnet {
                let row = neutron::localnet_port(&network.name, physnet, network.tag);
                add_port(&mut db, &mut members, &network.name, row);
            }
            let segment = if network.by_segment { "segment-of-" } else { "" };
            let ports = refs(members.remove(&network.name).unwrap_or_default());
            let row = neutron::datapath(format!("{segment}{}", network.name), map(vpn_keys(&network.vpn)));
            insert(&mut db, "Logical_Switch", &network.name, row.with("ports", ports));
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
            let peer = neutron::router_peer(&port.name, is_gateway);
            add_port(
                db,
                members,
                &port.network,
                peer.with("external_ids", self.router_port_notes(router, port)),
            );
            let name = neutron::router_port_name(&port.name);
            let owner = [("neutron:router_name", &*neutron::row_name(&router.name))];
            let is_distributed = is_gateway && !router.pinned;
            let hosting =
                self.claimer(port).filter(|_| is_distributed).map(|chassis| ("hosting-chassis", chassis));
            let member = |chassis| {
                let row =
                    named(&format!("{name}_{chassis}")).with("chassis_name", chassis).with("priority", 1);
                insert(db, "Gateway_Chassis", &format!("{name}_{chassis}"), row)
            };
            let group = is_distributed.then(|| self.group().map(member).collect::<Vec<_>>());
            let row = neutron::router_port(&port.name, &port.network, &self.cidrs(port), &owner)
                .with("mac", &*mac(&port.name).to_string())
                .with("status", map(hosting))
                .with("gateway_chassis", refs(group.into_iter().flatten()));
            insert(db, "Logical_Router_Port", &name, row)
        };
        let mut ports: Vec<_> = router.gateways().map(|port| join(port, true)).collect();
        ports.extend(self.interfaces(router).iter().map(|port| join(port, false)));

        let mut nat = Vec::new();
        for gateway in router.gateways().filter(|_| router.snat) {
            let Some(own) = gateway.ips.iter().find(|ip| ip.is_ipv4()) else { continue };
            nat.push(insert(db, "NAT", &format!("snat-{}", gateway.name), neutron::snat(own)));
        }
        for floating in self.floating.iter().filter(|floating| floating.router == router.name) {
            let name = floating.ip.to_string();
            let gateway = self.gateways_for(router, floating.ip)[0];
            let fixed =
                self.ports.iter().find(|port| port.name == floating.port).and_then(|port| port.ips.first());
            let fixed = fixed.map_or("10.0.0.250".to_owned(), ToString::to_string);
            let own_mac = floating.distributed.then(|| mac(&name).to_string());
            let notes = map([("neutron:fip_network_id", &gateway.network)]);
            let gateway_port = (floating.distributed && !router.pinned)
                .then(|| id(&neutron::router_port_name(&gateway.name)));
            let row = neutron::floating_ip(&name, &fixed, &floating.port, own_mac.as_deref(), notes)
                .with("gateway_port", refs(gateway_port));
            nat.push(insert(db, "NAT", &name, row));
        }
        let balancers = self.balancers.iter().filter(|balancer| balancer.routers.contains(&router.name));
        let row = neutron::datapath(&router.name, Datum::Empty)
            .with("enabled", !router.disabled)
            .with("options", map(router.gateway.chassis.filter(|_| router.pinned).map(|it| ("chassis", it))))
            .with("ports", refs(ports))
            .with("nat", refs(nat))
            .with("load_balancer", refs(balancers.map(|balancer| id(&balancer.name))));
        insert(db, "Logical_Router", &router.name, row);
    }

    fn nb_balancer(&self, balancer: &Balancer, db: &mut Dump, members: &mut Members) {
        for (n, port) in balancer.vips.iter().enumerate() {
            let row = neutron::switch_port(&port.name, &port.addresses(), self.vip_notes(balancer, n));
            add_port(db, members, &port.network, row);
        }
        let routers: Vec<_> = balancer.routers.iter().map(neutron::row_name).collect();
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
