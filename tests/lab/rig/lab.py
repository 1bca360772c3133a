"""A whole rig: makes the hosts, reports on them, and takes them down."""

import functools
import itertools
import re
import subprocess
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar, Self

from . import NATIVE, state
from .agent import Agent, Peer
from .central import Central
from .cloud import Cloud, Port
from .host import Host
from .leaf import Leaf
from .node import Node
from .vm import Vm
from .wait import until

MODULES = ("openvswitch", "geneve", "vrf", "dummy", "8021q", "veth", "nlmon", "vxlan", "bridge")
AGENTS = (Agent.daemon, Peer.daemon)
# This leaves out what Open vSwitch, OVN and FRR log in the normal course of things.
NOTABLE = re.compile(r"(?!.*(\|INFO\||\|DBG\||OFPT_|vty\[|libyang|MGMTD|Read in Took))\S")


@functools.cache
def _prepare_guest() -> None:
    subprocess.run(["modprobe", "-a", *MODULES], check=True)
    # By default, the kernel holds each proxy answer to ARP or NDP back for up to 0.8 s.
    for family in "ipv4", "ipv6":
        Path(f"/proc/sys/net/{family}/neigh/default/proxy_delay").write_text("0")


class Lab:
    """OVN central, a leaf and any number of nodes. A `frozen` cloud has no leaf or controllers."""

    #: The rigs that a failing test reports on.
    open: ClassVar[list["Lab"]] = []

    def __init__(
        self, frozen: Path | None = None, leaf_frr: str = "", central: type[Central] = Central
    ) -> None:
        if not NATIVE:
            _prepare_guest()
        self.directory = Path(tempfile.mkdtemp(dir="/dev/shm"))
        self.directory.chmod(0o755)
        self.nodes: list[Node] = []
        self._hosts: list[Host] = []
        self._vms = itertools.count(1)
        self._leaf: Leaf | None = None
        Lab.open.append(self)
        self.central = central(self.add_host("central"), frozen)
        self.cloud = Cloud(self.central)
        if not frozen:
            self._leaf = Leaf(self.add_host("leaf"), leaf_frr)

    @property
    def leaf(self) -> Leaf:
        if not self._leaf:
            raise RuntimeError("a frozen cloud has no leaf")
        return self._leaf

    def add_host(self, name: str) -> Host:
        self._hosts.append(Host(name, self.directory))
        return self._hosts[-1]

    def add_node(self, name: str, mappings: str = "physnet1:br-ex", frr: str = "") -> Node:
        number = len(self.nodes) + 1
        node = Node(self.add_host(name), number, self.central, self._leaf, mappings, frr)
        self.nodes.append(node)
        if self._leaf:
            node.start_controller()
        return node

    def paused_vm(self, port: Port, node: Node) -> Vm:
        return Vm(self.add_host(f"vm-{next(self._vms)}"), port, node)

    def boot(self, port: Port, node: Node) -> Vm:
        """Bind the port, start a VM on it, and wait until OVN has it up."""
        self.cloud.bind(port, node)
        vm = self.paused_vm(port, node)
        vm.resume()
        until(f"{port.ips[0]} to be up on {node.name}", lambda: node.holds(port.id))
        return vm

    def report(self) -> Iterator[tuple[str, str]]:
        """Yield titled sections that say what state everything is in."""

        def attempt(read: Callable[[], object]) -> str:
            try:
                return str(read())
            except (OSError, RuntimeError, ValueError):
                return traceback.format_exc(limit=0)

        if self._leaf:
            yield "leaf: routes", attempt(self._leaf.learnt)
        for node in self.nodes:
            yield f"{node.name}: state", attempt(functools.partial(_describe, node))
        for host in self._hosts:
            for daemon, lines in host.logs().items():
                shown = lines[-30:] if daemon in AGENTS else list(filter(NOTABLE.match, lines))[-8:]
                # The first frames of a crash say most.
                shown = [line for line in lines if line.startswith("ZEBRA: ")] or shown
                if shown:
                    yield f"{host.name}: {daemon} log", "\n".join(shown)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        Lab.open.remove(self)
        for host in reversed(self._hosts):
            host.close()


def _describe(node: Node) -> str:
    return f"{state.render(state.read(node))}in the BGP table: {' '.join(node.frr.paths())}"
