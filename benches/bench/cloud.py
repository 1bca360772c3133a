"""Grows a cloud of any size by copying rows that Neutron and northd wrote for the cloud alpha."""

import json
import random
import re
import uuid
from dataclasses import dataclass, field
from ipaddress import IPv4Address, ip_address, ip_network
from pathlib import Path
from typing import Any

from rig.ovsdb import Row

from .database_file import DatabaseFile, references

ALPHA = Path(__file__).resolve().parents[2] / "fixtures/clouds/alpha"
CHASSIS = "node-0"
PORTS = {"sb": ("OVN_Southbound", "Port_Binding"), "nb": ("OVN_Northbound", "Logical_Switch_Port")}
PORTS_PER_CHASSIS = 200
GATEWAY_NODES = 50
# With its router's address, a project whose ports all have floating IPs has 100 addresses.
PORTS_PER_PROJECT = 99
# Alpha's rows that stand for a project: r-snat, its gateway, and its interface on "unscoped".
GATEWAY = "5c11b864-e6c9-4fd2-972e-31698cdb8b7c"
INTERFACE = "6c4fd503-5697-459c-8e2f-08b1051e70fc"
ROUTER = "f0d29fa5-56dc-462b-b4a4-9cf0c26f1b1f"
TENANT_NETWORK = "6c45e564-e39f-481f-a5a2-45771fc7c34e"


def host_name(chassis: str) -> str:
    return f"{chassis}.example.org"


@dataclass
class Move:
    """Per driver, the transaction that brings addresses to the node, and its reverse."""

    addresses: list[str]
    come: dict[str, list[Any]]
    go: dict[str, list[Any]] = field(default_factory=dict)
    # The routes that lead to them in the bridge's table, each with its next hop if it has one.
    routes: dict[str, str] = field(default_factory=dict)


@dataclass
class Cloud:
    """nb.db and sb.db in a folder, and what the node CHASSIS should make of them."""

    folder: Path
    localnet: str
    local: list[str]
    new_port: Move
    failover: Move
    # Per driver: the database, the table and the rows of some tenant ports on other nodes.
    remote: dict[str, tuple[str, str, list[str]]]


def compute_cloud(folder: Path, ports: int, local: int) -> Cloud:
    """A tenth of the other nodes' ports are on the provider network. The rest are in projects,
    where every tenth has a distributed floating IP."""
    provider = (ports - local) // 10
    return Builder(centralized=False).build(folder, local, provider, ports - local - provider)


def gateway_cloud(folder: Path, addresses: int, family: str) -> Cloud:
    """Every router is on another gateway, and has the node as its standby.

    With IPv4, every port has a centralized floating IP. Neutron has none for IPv6, so there the
    addresses are the ports' own, on tenant networks that are to be exposed. `ipv6-nat` has floating
    IPs all the same, which OVN serves.
    """
    projects = -(-addresses // (PORTS_PER_PROJECT + 1))
    builder = Builder(centralized=True, family=family)
    return builder.build(folder, 0, 0, addresses - projects)


def update(table: str, row_id: str, **columns: Any) -> dict[str, Any]:
    where = [["_uuid", "==", ["uuid", row_id]]]
    return {"op": "update", "table": table, "where": where, "row": columns}


def copy(row: Row, words: dict[str, str], **columns: Any) -> Row:
    """Return the row with other words and columns. A column of None is left out."""
    text = re.sub("|".join(map(re.escape, words)), lambda word: words[word[0]], json.dumps(row))
    return {
        name: value for name, value in (json.loads(text) | columns).items() if value is not None
    }


class Builder:
    """With `spread`, each project has a range of its own, and its gateway on two of many nodes."""

    def __init__(self, centralized: bool, family: str = "ipv4", spread: bool = False) -> None:
        self.spread, self.projects = spread, 0
        self.centralized, self.ipv6, self.has_nat = centralized, family != "ipv4", family != "ipv6"
        self.public_length = 64 if self.ipv6 else 10
        self.random = random.Random(0)
        self.sb, self.nb = DatabaseFile(ALPHA / "sb.db"), DatabaseFile(ALPHA / "nb.db")
        self.serial = 0
        self.public_addresses = 0
        self.chassis: list[str] = []
        self.tenant_vms: list[tuple[str, str]] = []
        come, go = ({driver: [PORTS[driver][0]] for driver in PORTS} for _ in range(2))
        self.failover = Move([], come, go)
        if centralized:
            top = self.nb.find("NB_Global")[1]
            top |= copy(top, {'fip-distributed", "True': 'fip-distributed", "False'})
        self.public_switch = self.nb.find("Logical_Switch", '"public"')[1]
        self.vms = {
            name: (
                self.sb.find("Port_Binding", name)[1],
                self.nb.find("Logical_Switch_Port", name)[1],
            )
            for name in ("vm-flat-2", "vm-web-2")
        }

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def new_mac(self) -> str:
        self.serial += 1
        return "fa:16:3f:" + self.serial.to_bytes(3).hex(":")

    def new_public_address(self) -> tuple[str, int]:
        """Return an address on the provider network, and a tunnel key to go with it."""
        self.public_addresses += 1
        first = ip_address("2001:db8:64::" if self.ipv6 else "100.64.0.0")
        return str(first + self.public_addresses), 100 + self.public_addresses

    def insert(self, database: DatabaseFile, table: str, row: Row, row_id: str = "") -> str:
        row_id = row_id or self.new_id()
        database.tables[table][row_id] = row
        return row_id

    def build(self, folder: Path, local: int, provider: int, tenant: int) -> Cloud:
        # VLAN devices need a kernel module that a benchmark host may lack. A spread cloud is
        # only read from files.
        for database, table in (self.sb, "Port_Binding"), (self.nb, "Logical_Switch_Port"):
            vlan = database.find(table, '"localnet"', '"tag": 101')[1]
            vlan |= copy(vlan, {"physnet1": "physnet1" if self.spread else "physnet2"})
        for number in range(2 + (provider + tenant) // PORTS_PER_CHASSIS):
            self.add_chassis(number)
        addresses = [self.add_provider_vm(0)[0] for _ in range(local)]
        for _ in range(provider):
            self.add_provider_vm(self.elsewhere())
        for done in range(0, tenant, PORTS_PER_PROJECT):
            self.add_project(min(PORTS_PER_PROJECT, tenant - done))
        new_port = self.add_unbound_vm()
        folder.mkdir()
        self.sb.write(folder / "sb.db")
        self.nb.write(folder / "nb.db")
        localnet = self.sb.find("Port_Binding", '"localnet"', "physnet1")[1]["logical_port"]
        some = self.tenant_vms[:1000]
        remote = {
            "sb": (*PORTS["sb"], [binding for binding, _ in some]),
            "nb": (*PORTS["nb"], [port for _, port in some]),
        }
        return Cloud(folder, localnet, addresses, new_port, self.failover, remote)

    def elsewhere(self) -> int:
        return self.random.randrange(1, len(self.chassis))

    def add_chassis(self, number: int) -> None:
        model_id, model = self.sb.find("Chassis", '"cmp-2"')
        encap = self.sb.tables["Encap"][model["encaps"][1]]
        words = {
            "cmp-2": f"node-{number}",
            model_id: self.new_id(),
            model["encaps"][1]: self.new_id(),
            encap["ip"]: str(IPv4Address("198.18.0.1") + number),
        }
        self.insert(self.sb, "Encap", copy(encap, words), words[model["encaps"][1]])
        private = self.sb.find("Chassis_Private", '"cmp-2"')[1]
        self.insert(self.sb, "Chassis_Private", copy(private, words))
        self.chassis.append(self.insert(self.sb, "Chassis", copy(model, words), words[model_id]))

    def add_vm(
        self, model: str, chassis: int, cidr: str, key: int, network: dict[str, str]
    ) -> tuple[str, str]:
        """Add a VM, and return the ids of its rows in SB and NB."""
        binding, port = self.vms[model]
        mac, ip = binding["mac"].split()
        words = network | {
            port["name"]: self.new_id(),
            mac: self.new_mac(),
            dict(port["external_ids"][1])["neutron:cidrs"]: cidr,
            ip: cidr.partition("/")[0],
            "cmp-2": f"node-{chassis}",
            binding["chassis"][1]: self.chassis[chassis],
        }
        return (
            self.insert(self.sb, "Port_Binding", copy(binding, words, tunnel_key=key)),
            self.insert(self.nb, "Logical_Switch_Port", copy(port, words)),
        )

    def add_provider_vm(self, chassis: int) -> tuple[str, str, str]:
        address, key = self.new_public_address()
        binding, port = self.add_vm(
            "vm-flat-2", chassis, f"{address}/{self.public_length}", key, {}
        )
        self.public_switch["ports"][1].append(["uuid", port])
        return address, binding, port

    def add_unbound_vm(self) -> Move:
        """Add a VM that is scheduled to the node and has not started."""
        address, binding, port = self.add_provider_vm(0)
        self.sb.tables["Port_Binding"][binding] |= {"chassis": references(), "up": False}
        self.nb.tables["Logical_Switch_Port"][port]["up"] = False

        def transactions(*chassis: str) -> dict[str, list[Any]]:
            bind = update("Port_Binding", binding, chassis=references(*chassis), up=bool(chassis))
            report = update("Logical_Switch_Port", port, up=bool(chassis))
            return {"sb": ["OVN_Southbound", bind], "nb": ["OVN_Northbound", report]}

        return Move([address], transactions(self.chassis[0]), transactions())

    def add_project(self, ports: int) -> None:
        """Add a router with a gateway, a tenant network, and VMs on it."""
        address, key = self.new_public_address()
        mac = self.new_mac()
        words = {name: self.new_id() for name in (GATEWAY, INTERFACE, ROUTER, TENANT_NETWORK)}
        words |= {"203.0.113.2/24": f"{address}/{self.public_length}", "203.0.113.2": address}
        subnet = ip_network(f"3fff:0:0:{key:x}::/64" if self.ipv6 else "10.0.0.0/24")
        self.projects += 1
        if self.spread:
            subnet = ip_network((int(subnet[0]) + 256 * self.projects, 24))
        words |= {" 2001:db8:1::2/64": "", "2001:db8:1::2/64 ": ""}
        words["192.0.2.65/26"] = f"{subnet[1]}/{subnet.prefixlen}"
        words["fa:16:3e:0b:69:43"] = mac
        for name in ROUTER, TENANT_NETWORK:
            model_id, model = self.sb.find("Datapath_Binding", f"neutron-{name}")
            tunnel_key = 100 + len(self.sb.tables["Datapath_Binding"])
            datapath = copy(model, words, tunnel_key=tunnel_key)
            words[model_id] = self.insert(self.sb, "Datapath_Binding", datapath)

        def binding(name: str, **columns: Any) -> str:
            model = self.sb.find("Port_Binding", f'"logical_port": "{name}"')[1]
            return self.insert(self.sb, "Port_Binding", copy(model, words, **columns))

        def northbound(table: str, text: str, **columns: Any) -> str:
            return self.insert(self.nb, table, copy(self.nb.find(table, text)[1], words, **columns))

        gateway = northbound(
            "Logical_Router_Port", f"lrp-{GATEWAY}", networks=f"{address}/{self.public_length}"
        )
        resident = f'is_chassis_resident("cr-lrp-{words[GATEWAY]}")'
        nat_addresses = [f"{mac} {address} {resident}"]
        nats = [northbound("NAT", '"external_ip": "203.0.113.2"')] if self.has_nat else []
        switch_ports = [northbound("Logical_Switch_Port", f'"name": "{INTERFACE}"')]
        self.failover.addresses.append(address)
        self.failover.routes |= {address: ""} | ({} if self.has_nat else {str(subnet): address})
        for number in range(ports):
            ip = str(subnet[10 + number])
            self.tenant_vms.append(
                self.add_vm(
                    "vm-web-2", self.elsewhere(), f"{ip}/{subnet.prefixlen}", 10 + number, words
                )
            )
            port = self.tenant_vms[-1][1]
            switch_ports.append(port)
            self.failover.addresses += [] if self.has_nat else [ip]
            if not self.has_nat or (not self.centralized and number % 10):
                continue
            name = self.nb.tables["Logical_Switch_Port"][port]["name"]
            floating, _ = self.new_public_address()
            own_mac = None if self.centralized else self.new_mac()
            columns = {"external_ip": floating, "external_mac": own_mac, "logical_ip": ip}
            nat = northbound(
                "NAT", "203.0.113.101", logical_port=name, gateway_port=["uuid", gateway], **columns
            )
            nats.append(nat)
            if self.centralized:
                nat_addresses.append(f"{mac} {floating} {resident}")
                self.failover.addresses.append(floating)
                self.failover.routes[floating] = ""
            else:
                nat_addresses.append(f'{own_mac} {floating} is_chassis_resident("{name}")')

        for name in INTERFACE, f"lrp-{INTERFACE}", f"lrp-{GATEWAY}":
            binding(name)
        binding(GATEWAY, tunnel_key=key, nat_addresses=["set", nat_addresses])
        redirect = binding(f"cr-lrp-{GATEWAY}")
        outside = northbound("Logical_Switch_Port", f'"name": "{GATEWAY}"')
        self.public_switch["ports"][1].append(["uuid", outside])
        router_ports = references(gateway, northbound("Logical_Router_Port", f"lrp-{INTERFACE}"))
        northbound(
            "Logical_Router", ROUTER, ports=router_ports, nat=references(*nats), load_balancer=None
        )
        northbound(
            "Logical_Switch", TENANT_NETWORK, ports=references(*switch_ports), load_balancer=None
        )
        if self.centralized:
            self.add_standby(redirect, gateway, active=1, standby=0)
        elif self.spread:
            nodes = min(GATEWAY_NODES, len(self.chassis) - 1)
            active, standby = (1 + (self.projects + step) % nodes for step in (0, 1))
            self.add_standby(redirect, gateway, active, standby)

    def add_standby(self, redirect: str, gateway: str, active: int, standby: int) -> None:
        """Schedule a gateway on two chassis, and note how it moves."""
        for database, port in (self.sb, redirect), (self.nb, gateway):
            members = []
            for priority, number in enumerate((standby, active), 1):
                chassis: Row = (
                    {
                        "chassis": ["uuid", self.chassis[number]],
                        "external_ids": ["map", [["chassis-name", f"node-{number}"]]],
                    }
                    if database is self.sb
                    else {"chassis_name": f"node-{number}"}
                )
                members.append(
                    self.insert(database, "HA_Chassis", chassis | {"priority": priority})
                )
            group = self.insert(
                database,
                "HA_Chassis_Group",
                {"name": f"neutron-{self.new_id()}", "ha_chassis": references(*members)},
            )
            table = "Port_Binding" if database is self.sb else "Logical_Router_Port"
            database.tables[table][port]["ha_chassis_group"] = ["uuid", group]
        for transactions, number in (self.failover.come, standby), (self.failover.go, active):
            claimed = {"chassis": references(self.chassis[number])}
            reported = {"status": ["map", [["hosting-chassis", f"node-{number}"]]]}
            transactions["sb"].append(update("Port_Binding", redirect, **claimed))
            transactions["nb"].append(update("Logical_Router_Port", gateway, **reported))
        self.sb.tables["Port_Binding"][redirect] |= claimed
        self.nb.tables["Logical_Router_Port"][gateway] |= reported
