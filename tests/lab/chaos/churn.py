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
from rig.ovsdb import mutate, request, set_keys, update
from rig.vm import Vm

from .model import Floating, History, Model, Segment
from .site import NODES, Site, other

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
        fixed, self.roaming = (self._router(number) for number in (1, 2))
        home = next(network for network, router in model.routers.items() if router == fixed)

        self.anchors: dict[str, Port] = {}
        self._canary_ports: dict[str, Port] = {}
        for number, name in enumerate(NODES, 5):
            for ports, network in ((self.anchors, public), (self._canary_ports, home)):
                ports[name] = port = self._port(network, number)
                self._start(site.add_host(f"vm-{len(model.node_of)}"), port, name)
            self._associate(f"203.0.113.{number + 200}", self._canary_ports[name], distributed=True)
        self._has_standby = False
        #: The interfaces that live migrations have left behind.
        self._leftovers: list[Vm] = []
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

    def canary(self, node: str) -> str:
        return str(self._floating_ip(self._canary_ports[node]))

    def swap_canaries(self) -> None:
        """Give one VM of each node a new floating IP, called its canary.

        A daemon that announces the canary has also seen every earlier change.
        """
        turn, changes = next(self._canaries) % 10, []
        for number, node in enumerate(NODES):
            old, new = self.canary(node), f"203.0.113.{220 + 10 * number + turn}"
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
        if not (only_rows or self._has_standby or self.roaming in self._touched):
            yield self.roaming, self._move_gateway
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
        self._schedule(self.roaming, other(self.model.gateways[self.roaming]))
        return f"move the gateway to {self.model.gateways[self.roaming]}"

    def place_gateway(self, node: str, *, with_standby: bool) -> None:
        """Put the roaming gateway on a node. With a standby, the churn leaves it alone."""
        self._has_standby = with_standby
        standbys = [self.site.node(other(node)), self.site.witness] if with_standby else []
        self.cloud.schedule(self.roaming, self.site.node(node), *standbys)
        self.note_gateway(node)

    def note_gateway(self, node: str) -> None:
        """Note that OVN is about to make the roaming gateway active on this node."""
        self.model.gateways[self.roaming] = node
        self.history.note()

    def _boot(self, slot: Slot, random: Random) -> str:
        network = random.choice([*self.model.segments, *self.model.routers])
        vm = self._fill(slot, network, random.choice(NODES))
        return f"boot {vm.port.ips[0]} on {vm.node.name}"

    def _fill(self, slot: Slot, network: Network, node: str) -> Vm:
        taken = {_number(each.vm.port.ips[0]) for each in self._slots if each.vm}
        port = self._port(network, self._fresh(range(10, 120), taken))
        if network in self.model.segments:
            # The nodes may still have learnt entries for the address's last owner.
            for each in self.site.nodes:
                each.host.ip(*(f"neighbour flush to {address}" for address in port.ips))
        slot.vm = self._start(slot.host, port, node)
        return slot.vm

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
        slot.vm = self._start(slot.host, vm.port, other(vm.node.name))
        return f"migrate {vm.port.ips[0]}"

    def _migrate_live(self, slot: Slot, vm: Vm) -> str:
        """The old interface stays plugged, so only the database tells of the move."""
        slot.host.ip("link set eth0 down", "address flush dev eth0", "link set eth0 name old up")
        self._leftovers.append(vm)
        del self.model.node_of[vm.port]
        self.history.note()
        slot.vm = self._start(slot.host, vm.port, other(vm.node.name))
        return f"migrate {vm.port.ips[0]} live"

    def remove_leftovers(self) -> None:
        while self._leftovers:
            self._leftovers.pop().destroy()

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
        address, distributed = self._free_floating_ip(), random.random() < 0.5
        self._associate(address, port, distributed=distributed)
        return f"give {port.ips[0]} the {'distributed' if distributed else 'central'} {address}"

    def _free_floating_ip(self) -> str:
        return f"203.0.113.{self._fresh(FLOATING_RANGE, set(map(_number, self.model.floating)))}"

    def gather(self, node: str, random: Random) -> None:
        """Give a node what a hold can lose: a provider VM and two distributed floating IPs.

        The last slot gets the heir of one of these, on either node.
        """
        for slot in self._slots:
            if slot.vm:
                self._delete(slot, slot.vm)
                self.history.note()
        first, *tenants, last = self._slots
        self._fill(first, random.choice([*self.model.segments]), node)
        network = random.choice([*self.model.routers])
        for slot in tenants:
            port = self._fill(slot, network, node).port
            self._associate(self._free_floating_ip(), port, distributed=True)
        self._fill(last, network, random.choice(NODES))
        self.history.note()

    def pass_floating_ip_on(self) -> None:
        """Give a gathered floating IP to its heir. It keeps its MAC address, as with Neutron."""
        old, new = (slot.vm for slot in self._slots[-2:])
        if not (old and new):
            raise RuntimeError("the VMs were not gathered")
        address, key = str(self._floating_ip(old.port)), "neutron:port_fip"
        where = {"where": [["external_ip", "==", address]]}
        self.cloud.nb.transact(
            update("NAT", None, logical_ip=new.port.ips[0], logical_port=new.port.id) | where,
            set_keys("NAT", None, "external_ids", {"neutron:fip_port_id": new.port.id}) | where,
            mutate(PORT, old.port.id, "external_ids", ("delete", [key])),
            set_keys(PORT, new.port.id, "external_ids", {key: address}),
        )
        self.model.floating[address] = self.model.floating[address]._replace(port=new.port)
        self._touched.update(self._slots[-2:])
        self.done.append(f"pass {address} on to {new.port.ips[0]} on {new.node.name}")
        self.history.note()

    def scatter(self, random: Random) -> None:
        """Take the addresses of the other gathered VMs from their node, each in some way."""
        for slot in self._slots[:-2]:
            if not (vm := slot.vm):
                raise RuntimeError("the VMs were not gathered")
            fates = [functools.partial(fate, slot, vm) for fate in (self._delete, self._migrate)]
            # A held gateway cannot tell a tenant's stopped VM from one whose chassis is late, and
            # keeps its address for `max_hold_age`.
            ways = (way for held in self.model.held.values() for way in held)
            if not any(way.router and way.port == vm.port for way in ways):
                fates.append(functools.partial(self._toggle_power, vm))
            if other(vm.node.name) not in self.model.held:
                fates += [functools.partial(self._migrate_live, slot, vm)] * 2
            if self._floating_ip(vm.port):
                fates.append(functools.partial(self._toggle_floating_ip, vm.port, random))
            self._touched.add(slot)
            self.done.append(random.choice(fates)())
            self.history.note()

    def is_bound(self) -> bool:
        """Return true if OVN has each port and gateway where the model has it, and no other."""
        nb, sb = self.site.central.nb, self.site.central.sb
        names = {row["_uuid"]: row["name"] for row in sb.select("Chassis", "_uuid", "name")}
        rows = sb.select("Port_Binding", "logical_port", "chassis", "up", "type")
        rows = [row for row in rows if row["chassis"] and row["type"] != "external"]
        bound = {row["logical_port"]: (names.get(row["chassis"]), row["up"]) for row in rows}
        ports = {port.id: (node, True) for port, node in self.model.node_of.items()}
        gateways = {each.redirect_port: (node, True) for each, node in self.model.gateways.items()}
        if bound != ports | gateways:
            return False
        return {row["name"] for row in nb.select(PORT, "name", type="", up=True)} == set(ports)


def _number(ipv4: str) -> int:
    return int(ipv4.rpartition(".")[2])
