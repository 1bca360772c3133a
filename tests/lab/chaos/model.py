"""What each node should announce and hold for a cloud, by the rules of docs/bgp.md."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rig.cloud import Network, Port, Router
from rig.leaf import NODE_AS
from rig.state import Item

from .site import BRIDGES

DEFAULTS = ("0.0.0.0/0", "::/0")


class Segment(NamedTuple):
    """Where a provider network meets the kernel."""

    bridge: str
    tag: int | None = None

    @property
    def device(self) -> str:
        return f"{self.bridge}.{self.tag}" if self.tag else self.bridge

    @property
    def table(self) -> int:
        return 200 + BRIDGES.index(self.bridge)


class Floating(NamedTuple):
    port: Port
    #: Only a distributed one has a MAC address of its own.
    mac: str | None


class Exposure(NamedTuple):
    address: str
    #: The provider network that its packets enter.
    network: Network
    #: The MAC address of its permanent neighbour entry, if it has one.
    mac: str | None = None
    #: For a tenant's address, its subnet and the gateway's address.
    behind: tuple[str, str] | None = None
    answers: bool = True


def prefix(address: str) -> str:
    return f"{address}/{128 if ':' in address else 32}"


def _of_family(candidates: tuple[str, ...], address: str) -> str:
    return next(each for each in candidates if (":" in each) == (":" in address))


def _route(to: str, segment: Segment, via: str | None = None) -> Item:
    rest = " metric 1024" if ":" in to else "" if via else " scope 253"
    hop = f"via {via} " if via else ""
    return Item("route", to, f"{hop}dev {segment.device} table {segment.table} proto 3{rest}")


def _rule(to: str, segment: Segment) -> Item:
    return Item("rule", to, f"pref 32000 table {segment.table}")


@dataclass
class Model:
    drivers: dict[str, str]
    #: Whether the Northbound database says where a gateway is active.
    northbound_has_gateways: bool
    segments: dict[Network, Segment] = field(default_factory=dict)
    #: The router of each tenant network.
    routers: dict[Network, Router] = field(default_factory=dict)
    gateways: dict[Router, str] = field(default_factory=dict)
    #: The node of each VM that runs.
    node_of: dict[Port, str] = field(default_factory=dict)
    floating: dict[str, Floating] = field(default_factory=dict)
    #: The nodes that OVN has no chassis for.
    absent: set[str] = field(default_factory=set)
    #: Those of them whose ovn-controller has stopped, and left the VMs' flows in place.
    stopped: set[str] = field(default_factory=set)
    #: The nodes with `steering = table`.
    by_table: set[str] = field(default_factory=set)

    def copy(self) -> "Model":
        return Model(**{name: copy.copy(value) for name, value in vars(self).items()})

    def exposures(self, node: str) -> Iterator[Exposure]:
        northbound = self.drivers[node] == "nb"
        holds = node in self.stopped and not northbound
        if node in self.absent and not holds:
            return
        running = {port: at for port, at in self.node_of.items() if holds or at not in self.absent}
        knows_gateways = (self.northbound_has_gateways or not northbound) and not holds
        active = [router for router, at in self.gateways.items() if at == node and knows_gateways]
        for router in active:
            for address in router.gateway.ips:
                yield Exposure(address, router.gateway.network, router.gateway.mac)
        translated = {floating.port.ips[0] for floating in self.floating.values()}
        for port, at in running.items():
            owner = self.routers.get(port.network)
            for address in port.ips:
                if not owner and at == node:
                    yield Exposure(address, port.network, port.mac if northbound else None)
                elif owner and owner in active:
                    subnet = _of_family(port.network.cidrs, address)
                    behind = subnet, _of_family(owner.gateway.ips, address)
                    answers = address not in translated
                    yield Exposure(address, owner.gateway.network, None, behind, answers)
        for address, (port, mac) in self.floating.items():
            router = self.routers[port.network]
            if running.get(port) == node if mac else router in active:
                pinned = (mac or router.gateway.mac) if northbound else None
                yield Exposure(address, router.gateway.network, pinned, answers=port in running)

    def announced(self, node: str) -> set[str]:
        return {prefix(exposure.address) for exposure in self.exposures(node)}

    def objects(self, node: str, router_id: str) -> set[Item]:
        """Return all that the daemon makes, but for its flows, which depend on Open vSwitch."""
        items = {*self._base_objects(router_id)}

        def steer(to: str, segment: Segment, via: str | None = None) -> None:
            items.add(_route(to, segment, via))
            if node not in self.by_table:
                items.add(_rule(to, segment))

        if node in self.by_table:
            items.update(_rule(to, each) for each in self.segments.values() for to in DEFAULTS)

        exposures = list(self.exposures(node))
        for address, network, mac, behind, _ in exposures:
            segment = self.segments[network]
            items.add(Item("address", prefix(address), "dev bgp-nic scope 0"))
            if behind:
                continue
            steer(prefix(address), segment)
            if mac:
                detail = f"dev {segment.device} lladdr {mac} nud permanent"
                items.add(Item("neighbour", address, detail))
            if ":" in address:
                subnet = _of_family(network.cidrs, address).partition("/")[0]
                items.add(Item("neighbour", subnet, f"dev {segment.device} proxy"))
        for network, router in self.routers.items():
            if any(exposure.address in router.gateway.ips for exposure in exposures):
                for subnet in network.cidrs:
                    via = _of_family(router.gateway.ips, subnet)
                    steer(subnet, self.segments[router.gateway.network], via)
        return items

    def _base_objects(self, router_id: str) -> Iterator[Item]:
        yield Item("link", "bgp-vrf", "up")
        yield Item("link", "bgp-nic", "up master bgp-vrf")
        yield Item("frr", "bgp-vrf", f"router bgp {NODE_AS} vrf bgp-vrf")
        yield Item("frr", "bgp-vrf", f"bgp router-id {router_id}")
        for family in ("address-family ipv4 unicast", "address-family ipv6 unicast"):
            yield Item("frr", "bgp-vrf", f"{family} / redistribute connected")
            yield Item("frr", "default", f"{family} / import vrf bgp-vrf")
        for segment in self.segments.values():
            device, position = segment.device, BRIDGES.index(segment.bridge) + 1
            last = segment.tag or position
            yield Item("link", device, "up")
            for marker in (
                f"169.254.{position}.{last}",
                f"fd53:d91e:400:7f17::{position}:{last:x}",
            ):
                yield Item("address", prefix(marker), f"dev {device} scope 0")
            yield Item("sysctl", f"net/ipv4/conf/{device}/proxy_arp", "1")
            yield Item("sysctl", f"net/ipv6/conf/{device}/proxy_ndp", "1")
            if not segment.tag:
                yield Item("table", str(segment.table), device)
                yield from (_route(to, segment) for to in DEFAULTS)


def flows(bridge: str, mac: str, patch_port: int) -> Iterator[Item]:
    for protocol in ("ip", "ipv6"):
        match = f"cookie=0x3e7,priority=900,{protocol},in_port={patch_port}"
        yield Item("flow", bridge, f"{match} actions=mod_dl_dst:{mac},NORMAL")


class History:
    """The states of the model since all was last settled."""

    def __init__(self, model: Model) -> None:
        self._model, self._start = model, model.copy()
        #: By node, the addresses that have been valid throughout, and at any time.
        self.always = {node: model.announced(node) for node in model.drivers}
        self.ever = copy.deepcopy(self.always)

    def confirm(self, node: str) -> None:
        """Note that the node has caught up, so that it may not go back to an earlier state."""
        self.always[node] = self._model.announced(node)
        self.ever[node] = self._model.announced(node)

    def note(self) -> None:
        """Record the model's state. OVN may show a gateway's move before or after the rest."""
        late, early = self._model.copy(), self._start.copy()
        late.gateways, early.gateways = self._start.gateways, self._model.gateways
        for node in self.always:
            for state in (self._model, late, early):
                valid = state.announced(node)
                self.always[node] &= valid
                self.ever[node] |= valid
