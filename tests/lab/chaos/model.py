"""What each node should announce and hold for a cloud, by the rules of docs/bgp.md.

It has no rule for fencing: when OVN fails a gateway over, the gateway has moved, and its addresses
belong to the new node alone, whether or not the old one can hear of it.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rig import NATIVE
from rig.cloud import Network, Port, Router
from rig.leaf import NODE_AS
from rig.state import LINK_LOCAL, POLICY, Item, announcement

from .site import BRIDGES

DEFAULTS = ("0.0.0.0/0", "::/0")
#: The routes that announce are in the VRF's table, or in the main one if that is a stand-in.
ANNOUNCING_TABLE = 254 if NATIVE else 10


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


class Way(NamedTuple):
    """What the packets for an address need on the node that announces it."""

    address: str
    #: The VM that they are meant for, unless the address is a gateway's own.
    port: Port | None = None
    #: The router whose gateway must be active there. Without one, the VM must be there.
    router: Router | None = None


class Exposure(NamedTuple):
    way: Way
    #: The provider network that its packets enter.
    network: Network
    #: The MAC address of its permanent neighbour entry, if it has one.
    mac: str | None = None
    #: For a tenant's address, its subnet and the gateway's address.
    behind: tuple[str, str] | None = None
    answers: bool = True

    @property
    def address(self) -> str:
        return self.way.address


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


def _shared_by_routes() -> Iterator[Item]:
    yield Item("address", LINK_LOCAL, "dev bgp-nic scope 0")
    for family, word, hosts in ("ipv4", "ip", "0.0.0.0/0 ge 32"), ("ipv6", "ipv6", "::/0 ge 128"):
        name = f"ovn-reconciler-{family}"
        entry, unicast = f"route-map {name} permit 10", f"address-family {family} unicast"
        yield Item("frr", POLICY, f"{word} prefix-list {name} seq 4294967295 permit {hosts}")
        yield Item("frr", POLICY, entry)
        yield Item("frr", POLICY, f"{entry} / match interface bgp-nic")
        yield Item("frr", POLICY, f"{entry} / match {word} address prefix-list {name}")
        yield Item("frr", "bgp-vrf", f"{unicast} / redistribute kernel route-map {name}")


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
    #: The nodes that OVN has no chassis for, each with the ways that its old flows still serve.
    held: dict[str, frozenset[Way]] = field(default_factory=dict)
    #: Those of them whose daemon cannot know which VM an address is for.
    unaware: set[str] = field(default_factory=set)
    #: The nodes that have gone without OVN for longer than their operator allows.
    expired: set[str] = field(default_factory=set)
    #: The nodes with `steering = table`.
    by_table: set[str] = field(default_factory=set)
    #: The nodes with `announce_with = route`.
    by_route: set[str] = field(default_factory=set)

    def copy(self) -> "Model":
        return Model(**{name: copy.copy(value) for name, value in vars(self).items()})

    def form(self, node: str) -> str:
        """Return the kind of object that the node announces with."""
        return "route" if node in self.by_route else "address"

    def _placed(self, node: str) -> Iterator[Exposure]:
        """Yield what the node serves when every ovn-controller is at work."""
        northbound = self.drivers[node] == "nb"
        knows_gateways = self.northbound_has_gateways or not northbound
        active = [router for router, at in self.gateways.items() if at == node and knows_gateways]
        for router in active:
            for address in router.gateway.ips:
                way = Way(address, router=router)
                yield Exposure(way, router.gateway.network, router.gateway.mac)
        translated = {floating.port.ips[0] for floating in self.floating.values()}
        for port, at in self.node_of.items():
            owner = self.routers.get(port.network)
            for address in port.ips:
                way = Way(address, port, owner)
                if not owner and at == node:
                    yield Exposure(way, port.network, port.mac if northbound else None)
                elif owner and owner in active:
                    subnet = _of_family(port.network.cidrs, address)
                    behind = subnet, _of_family(owner.gateway.ips, address)
                    answers = address not in translated
                    yield Exposure(way, owner.gateway.network, None, behind, answers)
        for address, (port, mac) in self.floating.items():
            router = self.routers[port.network]
            if self.node_of.get(port) == node if mac else router in active:
                way = Way(address, port, None if mac else router)
                pinned = (mac or router.gateway.mac) if northbound else None
                yield Exposure(way, router.gateway.network, pinned, answers=port in self.node_of)

    def hold(self, *nodes: str, with_gateways: bool = False) -> None:
        """OVN forgets these nodes. Their flows stay as they are, so no new way opens there.

        A gateway works only while its tunnels do, and a clean stop takes those away.
        """
        for node in nodes:
            ways = (exposure.way for exposure in self._placed(node))
            self.held[node] = frozenset(way for way in ways if with_gateways or not way.router)

    def ways(self) -> set[Way]:
        """Return every way of the cloud, whatever a node's driver can see of it."""
        everything = replace(self, northbound_has_gateways=True)
        return {exposure.way for node in self.drivers for exposure in everything._placed(node)}

    def end_holds(self) -> None:
        self.held.clear()
        self.unaware.clear()

    def exposures(self, node: str) -> Iterator[Exposure]:
        if node in self.expired:
            return
        # No tunnel leads to a chassis that has left.
        stranded = {port for port, at in self.node_of.items() if at in self.held}
        for exposure in self._placed(node):
            if node in self.held:
                if exposure.way in self.held[node]:
                    yield exposure
            elif not (exposure.behind and exposure.way.port in stranded):
                yield exposure

    def announced(self, node: str) -> set[str]:
        return {prefix(exposure.address) for exposure in self.exposures(node)}

    def tolerated(self, node: str) -> set[str]:
        """Return what the node may announce: also held addresses that are now nobody's.

        A database that has forgotten the node is no evidence that such an address has gone.
        """

        def may_linger(way: Way) -> bool:
            if way.router or node in self.unaware:
                return True
            return way.address not in self.floating and way.port in plugged

        plugged = {port for port, at in self.node_of.items() if at == node}
        held = frozenset() if node in self.expired else self.held.get(node, frozenset())
        return self.announced(node) | {prefix(way.address) for way in held if may_linger(way)}

    def objects(self, node: str, router_id: str) -> set[Item]:
        """Return all that the daemon makes, but for its flows, which depend on Open vSwitch."""
        items = {*self._base_objects(router_id)}

        def steer(to: str, segment: Segment, via: str | None = None) -> None:
            items.add(_route(to, segment, via))
            if node not in self.by_table:
                items.add(_rule(to, segment))

        if node in self.by_table:
            items.update(_rule(to, each) for each in self.segments.values() for to in DEFAULTS)

        if node in self.by_route:
            items.update(_shared_by_routes())

        exposures = list(self.exposures(node))
        for (address, _, _), network, mac, behind, _ in exposures:
            segment = self.segments[network]
            items.add(announcement(prefix(address), self.form(node), ANNOUNCING_TABLE))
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
