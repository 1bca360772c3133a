//! What users do to a cloud, and what Neutron and Octavia write for it.

use std::net::IpAddr;

use ipnet::IpNet;
use reconcilers::db::Uuid;
use reconcilers::lb::UNCLAIMED;
use serde_json::{Value, json};

use super::{World, id, pairs, uuids};
use crate::neutron;

pub(super) fn map(pairs: &[(&str, &str)]) -> Value {
    json!(["map", pairs])
}

fn extend(object: &mut Value, fields: Value) {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
}

impl World {
    /// Returns a small cloud. `web` (10.0.1.0/24 and fd00:1::/64) and `near` (10.0.2.0/24) are on router
    /// `main`, whose gateway is on the provider network `public`. `far` (10.0.3.0/24) is on router `other`.
    /// Machines have the addresses 11 and 12 of each tenant subnet.
    pub fn example() -> Self {
        Self::default().with_example()
    }

    pub(super) fn with_example(self) -> Self {
        let mut world = self;
        world.insert("NB_Global", json!({"external_ids": map(&[("neutron:fip-distributed", "True")])}));
        world.network("public", &["203.0.113.0/24"]);
        world.set_entry(world.named("public"), "neutron:provnet-physical-network", Some("physnet1"));
        world.network("web", &["10.0.1.0/24", "fd00:1::/64"]);
        world.network("near", &["10.0.2.0/24"]);
        world.network("far", &["10.0.3.0/24"]);
        for name in ["main", "other"] {
            world.router(name);
            let gateway = world.interface(name, "203.0.113.1");
            world.schedule(gateway);
        }
        for (router, prefix) in
            [("main", "10.0.1."), ("main", "fd00:1::"), ("main", "10.0.2."), ("other", "10.0.3.")]
        {
            world.interface(router, &format!("{prefix}1"));
            world.machine(&format!("{prefix}11"));
            world.machine(&format!("{prefix}12"));
        }
        world
    }

    pub fn insert(&mut self, table: &str, mut row: Value) -> Uuid {
        let id = self.fresh_id();
        if table.starts_with(char::is_lowercase) {
            row["id"] = json!(id);
        }
        self.table(table).insert(id, row);
        id
    }

    /// Changes one key of a row's `external_ids`.
    pub fn set_entry(&mut self, row: Uuid, key: &str, value: Option<&str>) {
        let mut ids = pairs(&self.at(row)["external_ids"]);
        ids.remove(key);
        ids.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        self.at(row)["external_ids"] = json!(["map", Vec::from_iter(ids)]);
    }

    /// Returns the switch or router that users know by this name.
    pub fn named(&self, name: &str) -> Uuid {
        self.datapaths().find(|(_, row)| pairs(&row["external_ids"]).values().any(|v| v == name)).unwrap().0
    }

    pub fn network(&mut self, name: &str, cidrs: &[&str]) -> Vec<Uuid> {
        let network = self.insert("networks", json!({}));
        let row = neutron::datapath(network, neutron::map([("neutron:network_name", name)]));
        self.insert("Logical_Switch", json!(row));
        cidrs
            .iter()
            .map(|cidr| self.insert("subnets", json!({"network_id": network, "cidr": cidr})))
            .collect()
    }

    fn cidr(&self, subnet: Uuid) -> IpNet {
        self.get(subnet).unwrap()["cidr"].as_str().unwrap().parse().unwrap()
    }

    /// Returns the subnet that holds an address. Where subnets overlap, it is the newest.
    pub fn subnet_of(&self, address: &str) -> Uuid {
        let holds = |subnet: &Uuid| self.cidr(*subnet).contains(&address.parse::<IpAddr>().unwrap());
        self.rows("subnets").map(|(id, _)| id).filter(holds).max_by_key(|id| id.as_u64_pair().1).unwrap()
    }

    pub fn create_port(&mut self, mut port: Value) -> Uuid {
        let subnet = id(&port["fixed_ips"][0]["subnet_id"]);
        if port["fixed_ips"][0]["ip_address"].is_null() {
            let is_free =
                |ip: &IpAddr| self.rows("ports").all(|(_, p)| p["fixed_ips"][0]["ip_address"] != json!(ip));
            port["fixed_ips"][0]["ip_address"] = json!(self.cidr(subnet).hosts().skip(100).find(is_free));
        }
        port["network_id"] = self.get(subnet).unwrap()["network_id"].clone();
        port["created_at"] = json!("2020-01-01T00:00:00Z");
        let address = port["fixed_ips"][0]["ip_address"].as_str().unwrap().to_owned();
        let cidr = format!("{address}/{}", self.cidr(subnet).prefix_len());
        let owner = port["device_owner"].as_str().unwrap();
        let network = neutron::row_name(id(&port["network_id"]));
        let ids = neutron::map([
            ("neutron:network_name", &*network),
            ("neutron:cidrs", &cidr),
            ("neutron:device_owner", owner),
            ("neutron:project_id", "tenant"),
        ]);
        // A switch of one segment holds only the ports that are bound.
        let segment =
            self.find("segments", "network_id", &port["network_id"]).filter(|_| owner == "compute:nova");
        let switch = self.find("Logical_Switch", "name", segment.map_or(network, neutron::row_name));
        let port = self.insert("ports", port);
        if let Some(switch) = switch {
            let row = json!(neutron::switch_port(port, &format!("fa:16:3e:00:00:01 {address}"), ids));
            let row = self.insert("Logical_Switch_Port", row);
            self.link(switch, "ports", row, true);
        }
        port
    }

    pub fn port(&mut self, address: &str, name: &str, owner: &str, device: &str) -> Uuid {
        let ips = json!([{"subnet_id": self.subnet_of(address), "ip_address": address}]);
        self.create_port(json!({"name": name, "project_id": "tenant", "device_owner": owner, "device_id": device, "fixed_ips": ips}))
    }

    pub fn port_at(&self, address: &str) -> Option<Uuid> {
        self.rows("ports").find(|(_, port)| port["fixed_ips"][0]["ip_address"] == address).map(|(id, _)| id)
    }

    pub fn switch_port(&self, port: Uuid) -> Option<Uuid> {
        self.find("Logical_Switch_Port", "name", port)
    }

    pub fn delete_port(&mut self, port: Uuid) {
        self.remove(port);
        let rows = [
            self.switch_port(port),
            self.find("Logical_Router_Port", "name", neutron::router_port_name(port)),
        ];
        for row in rows.into_iter().flatten() {
            self.remove(row);
            let owner =
                self.datapaths().find(|(_, owner)| uuids(&owner["ports"]).contains(&row)).map(|(at, _)| at);
            owner.into_iter().for_each(|owner| self.link(owner, "ports", row, false));
        }
    }

    pub fn machine(&mut self, address: &str) -> Uuid {
        self.port(address, "", "compute:nova", "server")
    }

    /// Gives a router a port with this address, and returns its row. On `public`, the port is a gateway.
    pub fn interface(&mut self, router: &str, address: &str) -> Uuid {
        self.router_port(router, address, address.starts_with("203."))
    }

    pub fn router_port(&mut self, router: &str, address: &str, is_gateway: bool) -> Uuid {
        let port = self.port(address, "", neutron::router_port_owner(is_gateway), router);
        let (network, peer) = (id(&self.at(port)["network_id"]), self.switch_port(port).unwrap());
        extend(self.at(peer), json!(neutron::router_peer(port, is_gateway)));
        let cidr = pairs(&self.at(peer)["external_ids"])["neutron:cidrs"].clone();
        let subnet = self.subnet_of(address).to_string();
        let ids = [
            ("neutron:is_ext_gw", if is_gateway { "True" } else { "False" }),
            ("neutron:subnet_ids", &subnet),
        ];
        let row =
            self.insert("Logical_Router_Port", json!(neutron::router_port(port, network, &[cidr], &ids)));
        self.link(self.named(router), "ports", row, true);
        row
    }

    /// Adds a floating IP to the port that has the address `inside`, and returns its NAT row.
    pub fn floating_ip(&mut self, address: &str, inside: &str) -> Uuid {
        let port = self.port_at(inside).unwrap();
        self.set_entry(self.switch_port(port).unwrap(), "neutron:port_fip", Some(address));
        let fip = self.insert("floatingips", json!({"description": "mine"}));
        let ids =
            neutron::map([("neutron:fip_id", fip.to_string()), ("neutron:fip_port_id", port.to_string())]);
        // Neutron gives the row a MAC only while its port is up, which a VIP port never is.
        let mac = (self.at(port)["device_owner"] == "compute:nova").then_some("fa:16:3e:00:00:02");
        let row = self.insert("NAT", json!(neutron::floating_ip(address, inside, port, mac, ids)));
        self.link(self.named("main"), "nat", row, true);
        row
    }

    pub fn remove_floating_ip(&mut self, address: &str) {
        let row = self.find("NAT", "external_ip", address).unwrap();
        let port = pairs(&self.at(row)["external_ids"])["neutron:fip_port_id"].parse().unwrap();
        self.set_entry(self.switch_port(port).unwrap(), "neutron:port_fip", None);
        self.link(self.named("main"), "nat", row, false);
        self.remove(row);
    }

    fn create(&mut self, table: &str, parent: Option<Uuid>, mut fields: Value) -> Uuid {
        let common = json!({
            "admin_state_up": true, "provisioning_status": "PENDING_CREATE", "operating_status": "OFFLINE",
            "created_at": format!("2020-01-01T00:00:00.{:06}", self.count), "parent": parent,
        });
        extend(&mut fields, common);
        let child = self.insert(table, fields);
        if let Some(parent) = parent {
            match self.at(parent)[table].as_array_mut() {
                Some(children) => children.push(json!({"id": child})),
                None => self.at(parent)["healthmonitor_id"] = json!(child),
            }
            self.update(parent, json!({}));
        }
        child
    }

    pub fn update(&mut self, object: Uuid, fields: Value) {
        let found = self.at(object);
        extend(found, fields);
        if !found["provisioning_status"].as_str().unwrap().starts_with("PENDING") {
            found["provisioning_status"] = json!("PENDING_UPDATE");
        }
        if let Some(parent) = found["parent"].as_str().map(|parent| parent.parse().unwrap()) {
            self.update(parent, json!({}));
        }
    }

    pub fn enable(&mut self, object: Uuid, enabled: bool) {
        self.update(object, json!({"admin_state_up": enabled}));
    }

    pub fn delete(&mut self, object: Uuid) {
        self.update(object, json!({"provisioning_status": "PENDING_DELETE"}));
    }

    /// Creates a load balancer. If a port has its address, it uses that port as if the user had given it.
    pub fn balancer(&mut self, vip: &str) -> Uuid {
        let lb = self.create(
            "loadbalancers",
            None,
            json!({"provider": "ovn", "listeners": [], "pools": [], "additional_vips": []}),
        );
        let port = self.port_at(vip);
        let port = port.unwrap_or_else(|| {
            self.port(vip, &neutron::vip_port_name(lb, 0), neutron::VIP_OWNER, &format!("lb-{lb}"))
        });
        let (subnet, network) = (self.subnet_of(vip), self.at(port)["network_id"].clone());
        self.update(lb, json!({"vip_address": vip, "vip_port_id": port, "vip_subnet_id": subnet, "vip_network_id": network}));
        lb
    }

    /// Marks the VIP port at this address as the plug-in does, and returns the port.
    pub fn mark_unclaimed(&mut self, vip: &str) -> Uuid {
        let port = self.port_at(vip).unwrap();
        self.at(port)["description"] = json!(UNCLAIMED);
        port
    }

    /// Leaves a VIP port behind, as when Octavia rolls a create back, and returns that port.
    pub fn failed_create(&mut self, vip: &str) -> Uuid {
        let lb = self.balancer(vip);
        self.remove(lb);
        self.mark_unclaimed(vip)
    }

    pub fn additional_vip(&mut self, lb: Uuid, vip: &str) {
        let number = self.at(lb)["additional_vips"].as_array().unwrap().len() + 1;
        let port =
            self.port(vip, &neutron::vip_port_name(lb, number), neutron::VIP_OWNER, &format!("lb-{lb}"));
        let entry = json!({"subnet_id": self.subnet_of(vip), "ip_address": vip, "port_id": port});
        self.at(lb)["additional_vips"].as_array_mut().unwrap().push(entry);
    }

    pub fn listener(&mut self, lb: Uuid, protocol: &str, port: u16, pool: Option<Uuid>) -> Uuid {
        let fields = json!({"protocol": protocol, "protocol_port": port, "default_pool_id": pool});
        self.create("listeners", Some(lb), fields)
    }

    pub fn pool(&mut self, lb: Uuid, protocol: &str) -> Uuid {
        self.create(
            "pools",
            Some(lb),
            json!({"protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT", "members": []}),
        )
    }

    pub fn member(&mut self, pool: Uuid, address: &str) -> Uuid {
        let fields = json!({"address": address, "protocol_port": 8080, "subnet_id": self.subnet_of(address)});
        self.create("members", Some(pool), fields)
    }

    pub fn monitor(&mut self, pool: Uuid) -> Uuid {
        self.create(
            "healthmonitors",
            Some(pool),
            json!({"delay": 5, "timeout": 3, "max_retries": 2, "max_retries_down": 4}),
        )
    }

    /// Creates a load balancer with TCP port 80 in front of 10.0.1.11 and 10.0.1.12, and does not reconcile
    /// it.
    pub fn service(&mut self, vip: &str) -> Service {
        let lb = self.balancer(vip);
        let pool = self.pool(lb, "TCP");
        let listener = self.listener(lb, "TCP", 80, Some(pool));
        Service {
            lb,
            listener,
            pool,
            members: ["10.0.1.11", "10.0.1.12"].map(|address| self.member(pool, address)),
        }
    }

    /// Returns the example cloud with one reconciled service at 10.0.1.50.
    pub fn serving() -> (Self, Service) {
        let mut world = Self::example();
        let service = world.service("10.0.1.50");
        world.settle();
        (world, service)
    }

    /// Returns what [`Self::serving`] does, with a health monitor on the pool.
    pub fn monitoring() -> (Self, Service, Uuid) {
        let (mut world, service) = Self::serving();
        let monitor = world.monitor(service.pool);
        world.settle();
        (world, service, monitor)
    }
}

/// Something that is done to a service or around it.
pub type Edit = fn(&mut World, Service);

#[derive(Clone, Copy)]
pub struct Service {
    pub lb: Uuid,
    pub listener: Uuid,
    pub pool: Uuid,
    pub members: [Uuid; 2],
}
