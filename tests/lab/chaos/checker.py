"""Judges the nodes by the model: each change as the kernel reports it, and the state at rest."""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from rig import NATIVE, ping, state
from rig.node import Node
from rig.state import Item
from rig.wait import TIMEOUT, until

from .churn import World
from .kernel_monitor import Event, KernelMonitor
from .model import ANNOUNCING_TABLE, flows
from .site import BRIDGES, NODES

#: The operator's objects, each like one of the daemon's but for the detail that makes it foreign.
FOREIGN = """
    address 10.99.{number}.1/24 dev bgp-nic scope 0
    route 10.98.0.0/24 dev br-ex table 200 proto 4 scope 253
    route 2001:db8:98::/64 dev br-ex table 200 proto 4 metric 1024
    route 10.98.1.1/32 dev br-ex table 77 proto 3 scope 253
    route 10.98.2.2/32 dev br-ex table 254 proto 3 metric 16777216 scope 253
    rule 10.98.0.0/24 pref 31000 table 200
    rule 10.98.1.1/32 pref 32000 table 77
    neighbour 10.98.0.9 dev br-ex lladdr 02:00:00:00:98:09 nud permanent
    neighbour 2001:db8:98::9 dev br-ex proxy
    flow br-ex cookie=0x7,priority=5,udp,tp_dst=9 actions=drop
"""
ANNOUNCEMENT = re.compile(r"(?!169\.254\.|fd53:|10\.98\.).*(\.\d+/32|/128)")
PINGS_BEFORE_RECOMPUTE = 35 if NATIVE else 20
SECONDS_BEFORE_RECOMPUTE = 6 if NATIVE else 45
OUR_LINKS = re.compile("|".join(("bgp-", *BRIDGES)))


class Violation(Exception):
    """The product has broken a promise. Any other exception is the rig's own failure."""


@dataclass
class Damage:
    """What the present fault itself does to a node, and so is not held against the daemon."""

    #: It adds or removes these announcements.
    addresses: set[str] = field(default_factory=set)
    #: It removes rules or routes.
    wiring: bool = False
    #: It keeps the node's routes from the leaf.
    session: bool = False
    #: The operator's objects of these kinds go with it, and are put back.
    foreign: set[str] = field(default_factory=set)
    #: It is a switch to routes, in which each address may once be without an announcement.
    gaps: bool = False


@functools.cache
def _covers(kind: str, to: str, address: str) -> bool:
    """A table's rule serves all addresses, but its default route serves none."""
    wider = ipaddress.ip_network(to, strict=False)
    return (kind == "rule" or wider.prefixlen > 0) and ipaddress.ip_interface(address).ip in wider


def _lacks(wiring: Iterable[Event], address: str) -> set[str]:
    return {"route", "rule"} - {kind for kind, to, *_ in wiring if _covers(kind, to, address)}


class NodeChecker:
    def __init__(self, node: Node, world: World) -> None:
        self.node, self._world = node, world
        self.damage = Damage()
        #: Each announced address, with the kinds of object that announce it.
        self._forms: dict[str, set[str]] = {}
        #: The addresses that have had their gap in the present switch.
        self.gaps: set[str] = set()
        self.foreign: set[Item] = set()
        self._monitor = KernelMonitor(node.host, state.DERIVED_PROTOCOLS)
        self._wiring: set[Event] = set()
        # A fault may take wiring away just as the daemon announces.
        self._recent_wiring: set[Event] = set()
        self._untouched = {item for item in self._read() if item.kind != "link"}

    @property
    def announced(self) -> set[str]:
        return {address for address, forms in self._forms.items() if forms}

    def begin(self) -> None:
        self.damage, self._recent_wiring, self.gaps = Damage(), set(self._wiring), set()

    def add_foreign_objects(self) -> None:
        self.foreign = state.items(FOREIGN.format(number=NODES.index(self.node.name)))
        state.add(self.node, self.foreign)

    def review(self) -> None:
        tables = {segment.table for segment in self._world.model.segments.values()}
        for event in self._monitor.events():
            kind, to, added, table = event
            if kind == "link":
                # The kernel drops a device's IPv4 routes with it, and does not say so.
                if to == "bgp-nic" and not added:
                    for address in [each for each in self._forms if ":" not in each]:
                        self._review_form(address, "route", added=False)
            elif kind == "address" or (kind, table) == ("route", ANNOUNCING_TABLE):
                if ANNOUNCEMENT.fullmatch(to):
                    self._review_form(to, kind, added)
            elif table in tables:
                self._review_wiring(event)

    def _review_form(self, address: str, form: str, added: bool) -> None:
        """An address is announced while it has either form."""
        forms = self._forms.setdefault(address, set())
        if not added and form not in forms:
            return
        (forms.add if added else forms.discard)(form)
        if address in self.damage.addresses or (forms and not added):
            return
        if self.damage.gaps and not added and address not in self.gaps:
            self.gaps.add(address)
        else:
            self._review_announcement(address, added)

    def _review_announcement(self, address: str, added: bool) -> None:
        name, history = self.node.name, self._world.history
        if not added:
            if address in history.always[name]:
                raise Violation(f"{name} withdrew {address}, which stayed valid")
            return
        if name in self._world.model.held:
            raise Violation(f"{name} began to announce {address} during a hold")
        if address not in history.ever[name]:
            raise Violation(f"{name} announced {address}, which was never valid there")
        if missing := _lacks(self._recent_wiring, address):
            raise Violation(f"{name} announced {address} before its {min(missing)}")

    def _review_wiring(self, event: Event) -> None:
        kind, to, added, _ = event
        if added:
            self._wiring.add(event)
            self._recent_wiring.add(event)
            return
        self._wiring.discard(event._replace(added=True))
        served = (address for address in self.announced if _covers(kind, to, address))
        if not self.damage.wiring and any(kind in _lacks(self._wiring, each) for each in served):
            raise Violation(f"{self.node.name} removed the {kind} to {to} before withdrawing")

    def _read(self) -> set[Item]:
        """Read the node. Links are compared without their types, as some are stand-ins."""
        return {
            item._replace(detail=re.sub(r" link \S+| type .*", "", item.detail))
            if item.kind == "link"
            else item
            for item in state.read(self.node)
            if item.kind != "link" or OUR_LINKS.match(item.subject)
        }

    def ours(self) -> set[Item]:
        items = self._world.model.objects(self.node.name, self.node.loopback)
        rows = self.node.switch.db.select("Interface", "name", "ofport", "mac_in_use")
        interfaces = {row["name"]: row for row in rows}
        for network, (bridge, _) in self._world.model.segments.items():
            if patch := interfaces.get(network.patch_port):
                items.update(flows(bridge, interfaces[bridge]["mac_in_use"], patch["ofport"]))
        return items

    def wrong_addresses(self) -> list[str]:
        name, model = self.node.name, self._world.model
        return [
            *(f"{name} does not announce {to}" for to in model.announced(name) - self.announced),
            *(f"{name} still announces {to}" for to in self.announced - model.tolerated(name)),
        ]

    def wrong_objects(self) -> list[str]:
        name, found = self.node.name, self._read()
        for item in self.foreign - found:
            if item.kind not in self.damage.foreign:
                raise Violation(f"{name} lost the operator's {item}")
            # Its device may not be back yet.
            with contextlib.suppress(RuntimeError):
                state.add(self.node, [item])
        wanted = self.ours() | self.foreign | self._untouched
        return [
            *(f"{name} lacks {item}" for item in wanted - found),
            *(f"{name} should not have {item}" for item in found - wanted),
        ]


class Checker:
    """Make it before the daemons start."""

    def __init__(self, world: World) -> None:
        self._world, self._site = world, world.site
        self.nodes = {node.name: NodeChecker(node, world) for node in self._site.nodes}
        self._leaf = KernelMonitor(self._site.leaf.host, {"2"})
        self._heard_before: set[str] = set()

    def _steadily_heard(self) -> set[str]:
        steady: set[str] = set()
        for name, node in self.nodes.items():
            if not node.damage.session:
                steady |= self._world.history.always[name] - node.damage.addresses - node.gaps
        return steady

    def review(self) -> None:
        """Judge what has happened since the last call."""
        # The leaf comes first, so that the cause of each loss is known when that is judged.
        lost = {to for kind, to, added, _ in self._leaf.events() if kind == "route" and not added}
        for node in self.nodes.values():
            node.review()
        # The leaf may hear of one fault's doing after the next has begun.
        if lost := lost & self._heard_before & self._steadily_heard():
            raise Violation(f"the leaf lost its route to {min(lost)}, which stayed valid")

    def expect(self, *checks: Callable[[], list[str]]) -> None:
        """Wait until each check in turn finds nothing wrong."""
        wrong: list[str] = []

        def passes(check: Callable[[], list[str]]) -> bool:
            self.review()
            wrong[:] = check()
            return not wrong

        for check in checks:
            try:
                until("the model's state", functools.partial(passes, check))
            except TimeoutError:
                if not wrong:
                    raise
                raise Violation(f"after {TIMEOUT:.0f} s, {'; '.join(sorted(wrong))}") from None

    def _wrong_addresses(self) -> list[str]:
        for name, daemon in self._site.daemons.items():
            if not daemon.running():
                raise Violation(f"the daemon of {name} has ended")
        return [line for node in self.nodes.values() for line in node.wrong_addresses()]

    def _wrong_routes(self) -> list[str]:
        wanted = {(to, name) for name in NODES for to in self._world.model.announced(name)}
        tolerated = {(to, name) for name in NODES for to in self._world.model.tolerated(name)}
        learnt = self._site.leaf.learnt()
        # Whether FRR picks up the operator's address on bgp-nic is none of the daemon's business.
        found = {(to, name) for to in learnt if not to.startswith("10.99.") for name in learnt[to]}
        return [
            *(f"the leaf lacks {to} from {name}" for to, name in wanted - found),
            *(f"the leaf still has {to} from {name}" for to, name in found - tolerated),
        ]

    def _recompute(self) -> None:
        self._world.done.append("(OVN was told to recompute)")
        for node in self._site.nodes:
            node.control_controller("inc-engine/recompute")

    def _purge_datapath(self) -> None:
        self._world.done.append("(the datapath's flows were purged)")
        for node in self._site.nodes:
            node.switch.control("revalidator/purge")

    def _expect_answers(self) -> None:
        exposures = (each for name in NODES for each in self._world.model.exposures(name))
        pings = [ping.Ping(self._site.leaf.host, e.address) for e in exposures if e.answers]

        def silent() -> list[str]:
            waiting = [each for each in pings if not each.collect()]
            # ovn-controller can miss a change to br-int's flows, which are none of the daemon's.
            if any(each.sent == PINGS_BEFORE_RECOMPUTE for each in waiting):
                self._recompute()
            # The userspace datapath of Open vSwitch 3.1.0 can keep a drop that OpenFlow has lost.
            if any(each.sent == 2 * PINGS_BEFORE_RECOMPUTE for each in waiting):
                self._purge_datapath()
            for each in waiting:
                each.send()
            return [f"{each.address} answers no ping" for each in waiting]

        self.expect(silent)
        for each in pings:
            each.close()

    def expect_announcements(self) -> None:
        """Wait until both nodes and the leaf have the model's addresses, even during a fault."""
        self.expect(self._wrong_addresses, self._wrong_routes)

    def expect_objects(self) -> None:
        try:
            until("OVN to bind each port", self._world.is_bound, SECONDS_BEFORE_RECOMPUTE)
        except TimeoutError:
            # An ovn-controller that has registered again can fail to claim a gateway.
            self._recompute()
            until("OVN to bind each port", self._world.is_bound)
        self.expect(self._wrong_addresses, *(node.wrong_objects for node in self.nodes.values()))

    def settle(self) -> None:
        """Wait until all is as the model says, and give the verdict on the time before.

        The canaries come after the objects, so that a change in OVN cannot be what sets off a
        repair. They show that each daemon follows OVN, and has nothing older left to act on.
        """
        self.expect_objects()
        self._world.swap_canaries()
        self.expect_announcements()
        self._expect_answers()
        self.review()
        self._heard_before = self._steadily_heard()
        self._world.begin()
        for node in self.nodes.values():
            node.begin()

    @contextlib.contextmanager
    def lossless(
        self, nodes: Iterable[str], *, with_canaries: bool = False, but: int = 0
    ) -> Iterator[None]:
        """The anchors of these nodes must answer every ping of the block, `but` for so many."""
        addresses: list[str] = []
        for name in nodes:
            addresses += self._world.anchors[name].ips
            addresses += [self._world.canary(name)] * with_canaries
        try:
            with ping.lossless(self._site.leaf.host, *addresses, but=but):
                yield
        except AssertionError as loss:
            raise Violation(f"pings: {loss}") from None
