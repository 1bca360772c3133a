"""A cloud that changes at random. Each change is made in OVN and on the nodes, and in the model."""

import functools
import ipaddress
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from rig import NATIVE
from rig.cloud import PORT, Network, Port, Router
from rig.host import Host
from rig.ovsdb import request, update
from rig.vm import Vm

from .model import Floating, History, Model, Segment
from .site import NODES, Site

SLOTS = 4
FLOATING_RANGE = range(130, 200)


@dataclass(eq=False)
class Slot:
    """A place for one VM after another."""

    host: Host
    vm: Vm | None = None


class World:
    """Each node keeps two VMs: an anchor that is pinged throughout, and one for the canary."""

    def __init__(self, site: Site) -> None:
        self.site, self.cloud = site, site.cloud
        schema = request(site.central.nb.leader().path, "get_schema", site.central.nb.name)
        self.model = model = Model(
            {name: daemon.driver for name, daemon in site.daemons.items()},
            "status" in schema["tables"]["Logical_Router_Port"]["columns"],
        )
        self._serial, self._canaries = itertools.count(), itertools.count()
        self._slots = [Slot(site.add_host(f"slot-{n}")) for n in range(SLOTS)]

        self._public = public = self._provider(Segment("br-ex"), "203.0.113.0/24", 1)
        self._provider(Segment("br-two"), "198.51.100.0/24", 2)
        if not NATIVE:
            self._provider(Segment("br-ex", 101), "198.18.0.0/24", 3)
        fixed, self._roaming = (self._router(number) for number in (1, 2))
        home = next(network for network, router in model.routers.items() if router == fixed)

        self.anchors: dict[str, Port] = {}
        self._canary_ports: dict[str, Port] = {}
        for number, name in enumerate(NODES, 5):
            for ports, network in ((self.anchors, public), (self._canary_ports, home)):
                ports[name] = port = self._port(network, number)
                self._start(site.add_host(f"vm-{len(model.node_of)}"), port, name)
            self._associate(f"203.0.113.{number + 200}", self._canary_ports[name], distributed=True)
        #: What the present fault and the churn have done, in words.
        self.done: list[str] = []
        self.begin()

    def begin(self) -> None:
        """Start a new history. Call it when all is settled."""
        self.history = History(self.model)
        self._touched: set[Slot | Router] = set()

    def _provider(self, segment: Segment, ipv4: str, number: int) -> Network:
        physnet, ipv6 = f"physnet{segment.table - 199}", f"2001:db8:{number}::/64"
        network = self.cloud.network(segment.device, ipv4, ipv6, physnet=physnet, tag=segment.tag)
        self.model.segments[network] = segment
        return network

    def _router(self, number: int) -> Router:
        ips = f"203.0.113.{number + 1}", f"2001:db8:1::{number + 1}"
        router = self.cloud.router(f"router-{number}", self._public, *ips)
        # Without a VRF, IPv6 takes the gateway's address for the node's, and refuses it as a hop.
        cidrs = [f"10.{number}.0.0/24", f"3fff:1000:0:{number}::/64"][: 1 if NATIVE else 2]
        network = self.cloud.network(f"private-{number}", *cidrs)
        self.cloud.attach(router, network)
        self.model.routers[network] = router
        self._schedule(router, NODES[number - 1])
        return router

    def _schedule(self, router: Router, node: str) -> None:
        self.cloud.schedule(router, self.site.node(node))
        self.model.gateways[router] = node

    def _port(self, network: Network, number: int) -> Port:
        ips = (str(ipaddress.ip_network(cidr)[number]) for cidr in network.cidrs)
        return self.cloud.port(f"port-{next(self._serial)}", network, *ips)

    def _start(self, host: Host, port: Port, node: str) -> Vm:
        self.cloud.bind(port, self.site.node(node))
        vm = Vm(host, port, self.site.node(node))
        vm.resume()
        self.model.node_of[port] = node
        return vm

    def _associate(self, address: str, port: Port, *, distributed: bool) -> None:
        router = self.model.routers[port.network]
        self.cloud.floating_ip(router, address, port, distributed=distributed)
        mac = self.cloud.nb.get("NAT", "external_mac", external_ip=address)
        self.model.floating[address] = Floating(port, mac or None)

    def _floating_ip(self, port: Port) -> str | None:
        return next((ip for ip, of in self.model.floating.items() if of.port == port), None)

    def _fresh(self, numbers: range, taken: set[int]) -> int:
        """Return the next free number. Going round gives old neighbour entries time to expire."""
        candidates = (numbers[serial % len(numbers)] for serial in self._serial)
        return next(number for number in candidates if number not in taken)

    def swap_canaries(self) -> None:
        """Give one VM of each node a new floating IP, called its canary.

        A daemon that announces the canary has also seen every earlier change.
        """
        turn, changes = next(self._canaries) % 10, []
        for number, port in enumerate(self._canary_ports.values()):
            old, new = str(self._floating_ip(port)), f"203.0.113.{220 + 10 * number + turn}"
            where = [["external_ip", "==", old]]
            changes.append(update("NAT", None, external_ip=new) | {"where": where})
            self.model.floating[new] = self.model.floating.pop(old)
        self.cloud.nb.transact(*changes)
        self.history.note()

    def churn(self, random: Random, count: int, *, only_rows: bool = False) -> None:
        """Make random changes. Nothing changes twice before all has settled, so each one shows."""
        for _ in range(count):
            if choices := list(self._choices(random, only_rows)):
                subject, change = random.choice(choices)
                self._touched.add(subject)
                self.done.append(change())
                self.history.note()

    def _choices(
        self, random: Random, only_rows: bool
    ) -> Iterator[tuple[Slot | Router, Callable[[], str]]]:
        if not only_rows and self._roaming not in self._touched:
            yield self._roaming, self._move_gateway
        for slot in (slot for slot in self._slots if slot not in self._touched):
            if slot.vm and slot.vm.port.network in self.model.routers:
                yield from [
                    (slot, functools.partial(self._toggle_floating_ip, slot.vm.port, random))
                ] * 2
            if only_rows:
                continue
            if not slot.vm:
                yield from [(slot, functools.partial(self._boot, slot, random))] * 3
                continue
            yield slot, functools.partial(self._toggle_power, slot.vm)
            yield slot, functools.partial(self._delete, slot, slot.vm)
            if slot.vm.port in self.model.node_of:
                yield slot, functools.partial(self._migrate, slot, slot.vm)

    def _move_gateway(self) -> str:
        self._schedule(self._roaming, _other(self.model.gateways[self._roaming]))
        return f"move the gateway to {self.model.gateways[self._roaming]}"

    def _boot(self, slot: Slot, random: Random) -> str:
        network = random.choice([*self.model.segments, *self.model.routers])
        taken = {_number(each.vm.port.ips[0]) for each in self._slots if each.vm}
        port = self._port(network, self._fresh(range(10, 120), taken))
        slot.vm = self._start(slot.host, port, random.choice(NODES))
        return f"boot {port.ips[0]} on {slot.vm.node.name}"

    def _toggle_power(self, vm: Vm) -> str:
        if self.model.node_of.pop(vm.port, None):
            vm.unplug()
            return f"stop {vm.port.ips[0]}"
        vm.plug()
        self.model.node_of[vm.port] = vm.node.name
        return f"start {vm.port.ips[0]}"

    def _destroy(self, vm: Vm) -> None:
        if self.model.node_of.pop(vm.port, None):
            vm.unplug()
        vm.node.host.ip(f"link del {vm.tap}")
        self.history.note()

    def _migrate(self, slot: Slot, vm: Vm) -> str:
        self._destroy(vm)
        slot.vm = self._start(slot.host, vm.port, _other(vm.node.name))
        return f"migrate {vm.port.ips[0]}"

    def _delete(self, slot: Slot, vm: Vm) -> str:
        if address := self._floating_ip(vm.port):
            self._release(address)
        self._destroy(vm)
        self.cloud.delete_port(vm.port)
        slot.vm = None
        return f"delete {vm.port.ips[0]}"

    def _release(self, address: str) -> None:
        port = self.model.floating.pop(address).port
        self.cloud.delete_floating_ip(self.model.routers[port.network], address)

    def _toggle_floating_ip(self, port: Port, random: Random) -> str:
        if address := self._floating_ip(port):
            self._release(address)
            return f"release {address}"
        number = self._fresh(FLOATING_RANGE, set(map(_number, self.model.floating)))
        address, distributed = f"203.0.113.{number}", random.random() < 0.5
        self._associate(address, port, distributed=distributed)
        return f"give {port.ips[0]} the {'distributed' if distributed else 'central'} {address}"

    def is_bound(self) -> bool:
        """Return true if OVN has each port and gateway where the model has it, and no other."""
        nb, sb = self.site.central.nb, self.site.central.sb
        names = {row["_uuid"]: row["name"] for row in sb.select("Chassis", "_uuid", "name")}
        rows = sb.select("Port_Binding", "logical_port", "chassis", "up")
        bound = {
            r["logical_port"]: (names.get(r["chassis"]), r["up"]) for r in rows if r["chassis"]
        }
        ports = {port.id: (node, True) for port, node in self.model.node_of.items()}
        gateways = {each.redirect_port: (node, True) for each, node in self.model.gateways.items()}
        if bound != ports | gateways:
            return False
        return {row["name"] for row in nb.select(PORT, "name", type="", up=True)} == set(ports)


def _other(node: str) -> str:
    return NODES[1 - NODES.index(node)]


def _number(ipv4: str) -> int:
    return int(ipv4.rpartition(".")[2])
