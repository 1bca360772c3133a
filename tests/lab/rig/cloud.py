"""Northbound rows, with the names and keys that Neutron 29 writes."""

import ipaddress
import itertools
import uuid
from dataclasses import dataclass

from .central import Central
from .node import Node
from .ovsdb import Ref, Row, encode, insert, mutate, set_keys, update

PORT = "Logical_Switch_Port"


def _id(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def _neutron(**keys: str) -> dict[str, str]:
    return {f"neutron:{key}": value for key, value in keys.items()}


def _bgpvpn(keys: dict[str, object]) -> dict[str, str]:
    return {f"neutron_bgpvpn:{key}": str(value) for key, value in keys.items()}


def host_prefix(address: str) -> str:
    return str(ipaddress.ip_network(address))


@dataclass(frozen=True)
class Network:
    id: str
    cidrs: tuple[str, ...]
    #: The MAC address of its IPv6 router. On a provider network, nothing has that address.
    router_mac: str

    @property
    def switch(self) -> str:
        return f"neutron-{self.id}"

    @property
    def localnet(self) -> str:
        return f"provnet-{self.id}"

    @property
    def patch_port(self) -> str:
        """Return the name of the patch port's end on the provider bridge."""
        return f"patch-{self.localnet}-to-br-int"

    @property
    def gateways(self) -> list[str]:
        """Return Neutron's defaults: host one of an IPv4 subnet, and host zero of an IPv6 one."""
        subnets = map(ipaddress.ip_network, self.cidrs)
        return [str(subnet[1 if subnet.version == 4 else 0]) for subnet in subnets]

    def with_length(self, address: str) -> str:
        subnets = map(ipaddress.ip_network, self.cidrs)
        [subnet] = [subnet for subnet in subnets if ipaddress.ip_address(address) in subnet]
        return f"{address}/{subnet.prefixlen}"


@dataclass(frozen=True)
class Port:
    id: str
    network: Network
    mac: str
    ips: tuple[str, ...]

    @property
    def cidrs(self) -> list[str]:
        return [self.network.with_length(ip) for ip in self.ips]


@dataclass(frozen=True)
class Router:
    id: str
    gateway: Port
    #: The whole router is on one chassis, and it has no distributed gateway port.
    pinned: bool = False

    @property
    def name(self) -> str:
        return f"neutron-{self.id}"

    @property
    def redirect_port(self) -> str:
        return f"cr-lrp-{self.gateway.id}"


class Cloud:
    def __init__(self, central: Central) -> None:
        self.nb = central.nb
        self._serial = itertools.count(1)

    def _mac(self) -> str:
        return "fa:16:3e:00:{:02x}:{:02x}".format(*divmod(next(self._serial), 256))

    def network(
        self, name: str, *cidrs: str, physnet: str | None = None, tag: int | None = None
    ) -> Network:
        """Add a tenant network or, with `physnet`, a flat or VLAN provider network."""
        network = Network(_id(name), cidrs, self._mac())
        localnet = insert(
            PORT,
            "localnet",
            name=network.localnet,
            type="localnet",
            addresses="unknown",
            tag_request=[tag] if tag else [],
            options={"network_name": physnet, "mcast_flood_reports": "true"},
        )
        self.nb.transact(
            *([localnet] if physnet else []),
            insert(
                "Logical_Switch",
                "switch",
                name=network.switch,
                ports=[Ref("localnet")] if physnet else [],
                external_ids=_neutron(network_name=name),
            ),
        )
        return network

    def delete_network(self, network: Network) -> None:
        where = [["name", "==", network.switch]]
        self.nb.transact({"op": "delete", "table": "Logical_Switch", "where": where})

    def annotate(self, network: Network, **keys: object) -> None:
        """Replace the switch's `neutron_bgpvpn:` keys."""
        old = [f"neutron_bgpvpn:{key}" for key in ("type", "vni", "rt", "it", "et", "rd")]
        changes = ("delete", old), ("insert", _bgpvpn(keys))
        self.nb.transact(mutate("Logical_Switch", network.switch, "external_ids", *changes))

    def annotate_router(self, router: Router, keys: dict[str, object]) -> None:
        """Give each of the router's switch ports these `neutron_bgpvpn:` keys."""
        where = [["external_ids", "includes", encode(_neutron(device_id=router.id))]]
        self.nb.transact(
            mutate(PORT, None, "external_ids", ("insert", _bgpvpn(keys))) | {"where": where}
        )

    def enable_dhcp(self, network: Network, **ipv6_options: str) -> None:
        for cidr, gateway in zip(network.cidrs, network.gateways, strict=True):
            options = (
                ipv6_options | {"server_id": network.router_mac}
                if ":" in cidr
                else {"router": gateway}
            )
            keys = _neutron(network_id=network.id) | {"subnet_id": _id(f"{network.id} {cidr}")}
            self.nb.transact(
                insert("DHCP_Options", "row", cidr=cidr, options=options, external_ids=keys)
            )

    def clear(self) -> None:
        """Delete every network and router."""
        tables = (
            "Logical_Router",
            "Logical_Switch",
            "HA_Chassis_Group",
            "Load_Balancer",
            "DHCP_Options",
        )
        for table in tables:
            self.nb.transact({"op": "delete", "table": table, "where": []})

    def _add(self, port: Port, keys: dict[str, str], **columns: object) -> list[Row]:
        keys = keys | _neutron(cidrs=" ".join(port.cidrs), network_name=port.network.switch)
        return [
            insert(PORT, "port", name=port.id, enabled=True, external_ids=keys, **columns),
            mutate("Logical_Switch", port.network.switch, "ports", ("insert", Ref("port"))),
        ]

    def port(self, name: str, network: Network, *ips: str, pairs: tuple[str, ...] = ()) -> Port:
        """Add a VM's port, not yet bound. `pairs` are its allowed address pairs."""
        port = Port(_id(name), network, self._mac(), ips)
        keys = _neutron(port_name=name, device_owner="compute:nova", device_id=_id(f"vm {name}"))
        self.nb.transact(
            *self._add(
                port,
                keys,
                addresses=" ".join([port.mac, *ips]),
                port_security=" ".join([port.mac, *ips, *pairs]),
            )
        )
        return port

    def subport(self, name: str, network: Network, *ips: str, parent: Port, tag: int) -> Port:
        """Add a trunk's subport. Neutron gives it no host."""
        port = self.port(name, network, *ips)
        self.nb.transact(
            update(PORT, port.id, parent_name=parent.id, tag_request=tag),
            set_keys(PORT, port.id, "external_ids", _neutron(device_owner="trunk:subport")),
        )
        return port

    def external_port(self, name: str, network: Network, *ips: str, claimer: Node) -> Port:
        """Add an SR-IOV or bare-metal port, in a chassis group of its network's."""
        port = self.port(name, network, *ips)
        self.nb.transact(
            insert("HA_Chassis", "member", chassis_name=claimer.name, priority=100),
            insert("HA_Chassis_Group", "group", name=network.switch, ha_chassis=Ref("member")),
            update(PORT, port.id, type="external", ha_chassis_group=Ref("group")),
        )
        return port

    def delete_external_port(self, port: Port) -> None:
        self.delete_port(port)
        where = [["name", "==", port.network.switch]]
        self.nb.transact({"op": "delete", "table": "HA_Chassis_Group", "where": where})

    def delete_port(self, port: Port) -> None:
        row = self.nb.get(PORT, "_uuid", name=port.id)
        self.nb.transact(mutate("Logical_Switch", port.network.switch, "ports", ("delete", row)))

    def bind(self, port: Port, node: Node, migrating_to: Node | None = None) -> None:
        hosts = ",".join(each.hostname for each in (node, migrating_to) if each)
        self.nb.transact(
            update(PORT, port.id, options={"requested-chassis": hosts}),
            set_keys(PORT, port.id, "external_ids", _neutron(host_id=node.hostname)),
        )

    def virtual_port(self, name: str, network: Network, ip: str, *parents: Port) -> Port:
        port = Port(_id(name), network, self._mac(), (ip,))
        options = {"virtual-ip": ip, "virtual-parents": ",".join(parent.id for parent in parents)}
        self.nb.transact(
            *self._add(
                port,
                _neutron(port_name=name),
                type="virtual",
                addresses=f"{port.mac} {ip}",
                port_security=f"{port.mac} {ip}",
                options=options,
            )
        )
        return port

    def note_holder(self, virtual: Port, node: Node) -> None:
        """Write what Neutron writes once OVN has bound a virtual port."""
        keys = _neutron(parent_hostname=node.hostname)
        self.nb.transact(set_keys(PORT, virtual.id, "external_ids", keys))

    def router(
        self, name: str, network: Network, *ips: str, snat: bool = False, pinned: bool = False
    ) -> Router:
        """Add a router with these gateway addresses. `schedule` gives it a chassis."""
        router = Router(_id(name), Port(_id(f"{name} gateway"), network, self._mac(), ips), pinned)
        routes = [
            insert(
                "Logical_Router_Static_Route",
                f"route{index}",
                ip_prefix="::/0" if ":" in hop else "0.0.0.0/0",
                nexthop=hop,
            )
            for index, hop in enumerate(network.gateways)
        ]
        nat = [insert("NAT", "snat", type="snat", external_ip=ips[0], logical_ip="0.0.0.0/0")]
        self.nb.transact(
            *routes,
            *(nat if snat else []),
            insert("HA_Chassis_Group", "group", name=router.name),
            insert(
                "Logical_Router",
                "router",
                name=router.name,
                static_routes=[Ref(route["uuid-name"]) for route in routes],
                nat=[Ref("snat")] if snat else [],
                options={"always_learn_from_arp_request": "false", "dynamic_neigh_routers": "true"},
                external_ids=_neutron(router_name=name),
            ),
            *self._connect(router, router.gateway, ha_chassis_group=[] if pinned else Ref("group")),
        )
        return router

    def delete_router(self, router: Router) -> None:
        """Delete it with its gateway port. Its interfaces go with their networks."""
        self.delete_port(router.gateway)
        for table in "Logical_Router", "HA_Chassis_Group":
            self.nb.transact(
                {"op": "delete", "table": table, "where": [["name", "==", router.name]]}
            )

    def set_enabled(self, router: Router, enabled: bool) -> None:
        self.nb.transact(update("Logical_Router", router.name, enabled=enabled))

    def _connect(self, router: Router, port: Port, **columns: object) -> list[Row]:
        external = port == router.gateway
        options = {"router-port": f"lrp-{port.id}"}
        if external:
            options |= {"nat-addresses": "router", "exclude-lb-vips-from-garp": "true"}
        owner = "network:router_gateway" if external else "network:router_interface"
        keys = _neutron(device_id=router.id, device_owner=owner)
        return [
            *self._add(port, keys, type="router", addresses="router", options=options),
            insert(
                "Logical_Router_Port",
                "lrp",
                name=f"lrp-{port.id}",
                mac=port.mac,
                networks=port.cidrs,
                external_ids=_neutron(
                    is_ext_gw=str(external),
                    network_name=port.network.switch,
                    router_name=router.name,
                ),
                **columns,
            ),
            mutate("Logical_Router", router.name, "ports", ("insert", Ref("lrp"))),
        ]

    def attach(self, router: Router, network: Network) -> None:
        """Give the router an interface on each of the network's subnets."""
        for address in network.gateways:
            mac = network.router_mac if ":" in address else self._mac()
            port = Port(_id(f"{router.id} {address}"), network, mac, (address,))
            self.nb.transact(*self._connect(router, port))

    def detach(self, router: Router, network: Network) -> None:
        """Delete the router's ends of its interfaces. The others go with the network."""
        for address in network.gateways:
            name = "lrp-" + _id(f"{router.id} {address}")
            row = self.nb.get("Logical_Router_Port", "_uuid", name=name)
            self.nb.transact(mutate("Logical_Router", router.name, "ports", ("delete", row)))

    def schedule(self, router: Router, *nodes: Node) -> None:
        """Name the gateway's chassis, the preferred one first."""
        members = [
            insert("HA_Chassis", f"member{rank}", chassis_name=node.name, priority=100 - rank)
            for rank, node in enumerate(nodes)
        ]
        refs = [Ref(member["uuid-name"]) for member in members]
        self.nb.transact(*members, update("HA_Chassis_Group", router.name, ha_chassis=refs))
        if router.pinned:
            pin = {"chassis": nodes[0].name}
            self.nb.transact(set_keys("Logical_Router", router.name, "options", pin))

    def floating_ip(self, router: Router, address: str, port: Port, *, distributed: bool) -> None:
        mac = self._mac()
        gateway = self.nb.get("Logical_Router_Port", "_uuid", name=f"lrp-{router.gateway.id}")
        self.nb.transact(
            insert(
                "NAT",
                "nat",
                type="dnat_and_snat",
                external_ip=address,
                external_mac=[mac] if distributed else [],
                logical_ip=port.ips[0],
                logical_port=port.id,
                gateway_port=[] if router.pinned else gateway,
                external_ids=_neutron(
                    fip_id=_id(address),
                    fip_external_mac=mac,
                    fip_network_id=router.gateway.network.id,
                    fip_port_id=port.id,
                    router_name=router.name,
                ),
            ),
            mutate("Logical_Router", router.name, "nat", ("insert", Ref("nat"))),
            set_keys(PORT, port.id, "external_ids", _neutron(port_fip=address)),
        )

    def delete_floating_ip(self, router: Router, address: str) -> None:
        [row] = self.nb.select("NAT", "_uuid", "logical_port", external_ip=address)
        self.nb.transact(
            mutate("Logical_Router", router.name, "nat", ("delete", row["_uuid"])),
            mutate(PORT, row["logical_port"], "external_ids", ("delete", ["neutron:port_fip"])),
        )
