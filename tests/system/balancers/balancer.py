"""One load balancer in the stand-in for Octavia, changed as Octavia's API would change it."""

from ipaddress import ip_address, ip_network

from rig.traffic import SERVICE_PORT

from .site import FIP, MEMBERS, VIP, VIP6

TCP, UDP = (80, "TCP"), (53, "UDP")
NEW = {
    "admin_state_up": True,
    "provisioning_status": "PENDING_CREATE",
    "operating_status": "OFFLINE",
}
CHILDREN = ("listeners", "pools", "members")


class Balancer:
    """It has a VIP of each family and a floating IP, and serves TCP and UDP from both members."""

    def __init__(self, site):
        self.site, self.objects = site, site.openstack.objects
        self.ports = first, second = self._vip_port(VIP), self._vip_port(VIP6)
        site.lab.cloud.floating_ip(site.router, FIP, first, distributed=False)
        self.fields = site.openstack.add(
            "loadbalancers",
            **NEW,
            provider="ovn",
            vip_address=VIP,
            vip_port_id=first.id,
            vip_subnet_id=self._subnet_of(VIP),
            vip_network_id=site.front.id,
            additional_vips=[self._fixed_ip(VIP6) | {"port_id": second.id}],
        )
        for port, protocol in (TCP, UDP):
            self._serve(port, protocol)
        self._apply()

    def _subnet_of(self, address):
        subnets = self.objects["subnets"].values()
        return next(s["id"] for s in subnets if ip_address(address) in ip_network(s["cidr"]))

    def _fixed_ip(self, address):
        return {"subnet_id": self._subnet_of(address), "ip_address": address}

    def _vip_port(self, address):
        """Add a port as a user would supply it, so that the program leaves it alone."""
        port = self.site.lab.cloud.port(address, self.site.front, address)
        blank = dict.fromkeys(("name", "project_id", "device_owner", "device_id"), "")
        place = {"network_id": port.network.id, "fixed_ips": [self._fixed_ip(address)]}
        self.site.openstack.add("ports", id=port.id, **blank, **place)
        return port

    def _serve(self, port, protocol):
        add = self.site.openstack.add
        child = NEW | {"loadbalancer_id": self.fields["id"], "protocol": protocol}
        pool = add("pools", **child, lb_algorithm="SOURCE_IP_PORT")["id"]
        add("listeners", **child, protocol_port=port, default_pool_id=pool)
        for name, addresses in MEMBERS.items():
            for address in addresses:
                place = {"address": address, "subnet_id": self._subnet_of(address)}
                add("members", **NEW, **place, name=name, pool_id=pool, protocol_port=SERVICE_PORT)

    def _apply(self):
        """Have the pending request carried out. It must leave every object ACTIVE or gone."""
        self.site.apply()
        left = (item for c in ("loadbalancers", *CHILDREN) for item in self.objects[c].values())
        assert {item["provisioning_status"] for item in left} <= {"ACTIVE"}

    def children(self, collection, name=None):
        return [item for item in self.objects[collection].values() if item.get("name") == name]

    def update(self, collection, name=None, **fields):
        """Change every listener or pool, or the members that have this name."""
        for item in self.children(collection, name):
            item.update({"provisioning_status": "PENDING_UPDATE"} | fields)
        self.fields["provisioning_status"] = "PENDING_UPDATE"
        self._apply()

    def delete(self):
        self.fields["provisioning_status"] = "PENDING_DELETE"
        self.site.apply()
        for collection in (*CHILDREN, "ports"):
            self.objects[collection].clear()
        cloud = self.site.lab.cloud
        cloud.delete_floating_ip(self.site.router, FIP)
        for port in self.ports:
            cloud.delete_port(port)
