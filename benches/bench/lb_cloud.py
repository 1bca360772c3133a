"""A cloud with thousands of load balancers, whose rows the Northbound database has lost."""

import ipaddress
import random
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rig.ovsdb import Ref, Row, encode

from .database_file import DatabaseFile

ALPHA = Path(__file__).resolve().parents[2] / "fixtures/clouds/alpha"
# Every tenant uses this range, so that networks share their addresses.
TENANT = ipaddress.ip_network("10.0.0.0/16")
PUBLIC = ipaddress.ip_network("198.18.0.0/16")
PROBE_SOURCE, MACHINES = str(TENANT[2]), (str(TENANT[3]), str(TENANT[4]))
CREATED = "2024-01-01T00:00:00"
SERVING = {
    "admin_state_up": True,
    "provisioning_status": "ACTIVE",
    "operating_status": "ONLINE",
    "created_at": CREATED,
}


class Shape(NamedTuple):
    #: All are on one network and have the same two members, on ports of their own.
    shared: bool
    monitors: bool = True
    #: Each has a floating IP and allowed_cidrs.
    exposed: bool = False


@dataclass
class Network:
    id: str
    subnet: str
    switch: Row
    router: Row
    #: The ports of the members, by address.
    machines: dict[str, str] = field(default_factory=dict)


class Expected(NamedTuple):
    """What the row of one load balancer must say."""

    network: Network
    frontends: list[str]
    backend_port: int


class Cloud:
    def __init__(self, shape: Shape, size: int) -> None:
        self.shape, self.random = shape, random.Random(size)
        #: The objects of Octavia and Neutron, by collection.
        self.objects: dict[str, list[Row]] = defaultdict(list)
        self.rows: dict[str, dict[str, Row]] = defaultdict(dict)
        self.balancers: dict[str, Expected] = {}
        self.row("NB_Global")
        self.public = self.switch(self.id())
        network = None
        for number in range(size):
            network = network if network and shape.shared else self.network(number)
            self.balancer(network, number)

    def id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def row(self, table: str, **columns: Any) -> Ref:
        self.rows[table][key := self.id()] = columns
        return Ref(key)

    def add(self, collection: str, **fields: Any) -> Row:
        self.objects[collection].append(item := {"id": self.id(), **fields})
        return item

    def switch(self, network: str) -> Row:
        made = self.row("Logical_Switch", name=f"neutron-{network}", ports=[])
        return self.rows["Logical_Switch"][made.id]

    def switch_port(self, switch: Row, address: str, **columns: Any) -> str:
        name, addresses = self.id(), f"fa:16:3e:00:00:01 {address}"
        port = self.row("Logical_Switch_Port", name=name, addresses=addresses, **columns)
        switch["ports"].append(port)
        return name

    def join(self, router: Row, switch: Row, address: str, owner: str, **columns: Any) -> None:
        name = f"lrp-{self.id()}"
        port = self.row("Logical_Router_Port", name=name, networks=f"{address}/16", **columns)
        router["ports"].append(port)
        ids = {"neutron:device_owner": f"network:router_{owner}"}
        options = {"router-port": name}
        self.switch_port(switch, address, type="router", options=options, external_ids=ids)

    def network(self, number: int) -> Network:
        network = self.id()
        subnet = self.add("subnets", network_id=network, cidr=str(TENANT))["id"]
        made = self.row("Logical_Router", name=f"neutron-{self.id()}", ports=[], nat=[])
        router, switch = self.rows["Logical_Router"][made.id], self.switch(network)
        ids = {"neutron:subnet_ids": subnet}
        self.join(router, switch, str(TENANT[1]), "interface", external_ids=ids)
        chassis = self.row("Gateway_Chassis", name=self.id(), chassis_name="gateway")
        self.join(router, self.public, str(PUBLIC[-2 - number]), "gateway", gateway_chassis=chassis)
        tenant = Network(network, subnet, switch, router)
        tenant.machines = {it: self.switch_port(switch, it, up=True) for it in MACHINES}
        if self.shape.monitors:
            name = f"ovn-lb-hm-{subnet}"
            self.port(tenant, PROBE_SOURCE, name, "ovn-lb-hm:distributed", name)
        return tenant

    def port(self, network: Network, address: str, name: str, owner: str, device: str) -> str:
        port = self.switch_port(network.switch, address)
        place = {"subnet_id": network.subnet, "ip_address": address}
        fields = {"name": name, "device_owner": owner, "device_id": device, "project_id": ""}
        self.add("ports", id=port, network_id=network.id, fixed_ips=[place], **fields)
        return port

    def balancer(self, network: Network, number: int) -> None:
        shape, balancer, pool = self.shape, self.id(), self.id()
        offset = number if shape.shared else 0
        vip, backend_port = str(TENANT[10 + offset]), 8000 + offset
        names = f"ovn-lb-vip-{balancer}", "ovn-lb:vip", f"lb-{balancer}"
        port, frontends = self.port(network, vip, *names), [vip]
        if shape.exposed:
            frontends.append(str(PUBLIC[10 + number]))
            ids = {"neutron:fip_id": self.id(), "neutron:fip_port_id": port}
            nat = {"type": "dnat_and_snat", "external_ip": frontends[1], "logical_ip": vip}
            network.router["nat"].append(self.row("NAT", external_ids=ids, **nat))
        self.balancers[balancer] = Expected(network, frontends, backend_port)

        def child(collection: str, **fields: Any) -> dict[str, str]:
            return {"id": self.add(collection, loadbalancer_id=balancer, **SERVING | fields)["id"]}

        backend = {"pool_id": pool, "protocol_port": backend_port, "subnet_id": network.subnet}
        backend |= {} if shape.monitors else {"operating_status": "NO_MONITOR"}
        members = [child("members", address=address, **backend) for address in MACHINES]
        timers = {"delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 3}
        monitor = child("healthmonitors", type="TCP", **timers)["id"] if shape.monitors else None
        forwarding = {"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": members}
        child("pools", id=pool, healthmonitor_id=monitor, **forwarding)
        ranges = ["10.0.0.0/8", "192.0.2.0/24"] if shape.exposed else None
        listening = {"protocol": "TCP", "protocol_port": 80, "allowed_cidrs": ranges}
        self.add(
            "loadbalancers",
            id=balancer,
            provider="ovn",
            vip_address=vip,
            vip_port_id=port,
            vip_subnet_id=network.subnet,
            vip_network_id=network.id,
            listeners=[child("listeners", default_pool_id=pool, **listening)],
            pools=[{"id": pool}],
            **SERVING,
        )

    def write(self, folder: Path) -> None:
        """Write nb.db and sb.db."""
        for name, tables in ("nb.db", self.rows), ("sb.db", {"SB_Global": {self.id(): {}}}):
            file = DatabaseFile(ALPHA / name)
            file.tables = {
                table: {key: {c: encode(v) for c, v in row.items()} for key, row in rows.items()}
                for table, rows in tables.items()
            }
            file.write(folder / name)
