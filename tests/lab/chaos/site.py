"""The machines of a run: two clusters, a leaf, and two nodes with a daemon each."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path

from rig import NATIVE
from rig.agent import DRIVERS, Agent
from rig.host import Host, mount_tmpfs
from rig.lab import Lab
from rig.node import Node
from rig.relay import Relay
from rig.wait import until

from . import standins
from .cluster import Cluster, Clustered

NODES = ("node-1", "node-2")
BRIDGES = ("br-ex", "br-two")


class Daemon(Agent):
    """Reaches OVN through a relay. Audits are an hour apart, so they hide nothing."""

    def __init__(self, node: Node, central: Clustered, driver: str) -> None:
        self._central = central
        #: A small file system, with the node's rt_tables and a copy of the daemon's log.
        self.disk = node.host.path("/etc")
        super().__init__(
            node,
            driver,
            expose_tenant_networks=True,
            frr_reconcile_interval=1,
            ovsdb_connection_timeout=2 if NATIVE else 15,
            use_stderr=True,
            log_file=self.disk / "daemon.log",
        )
        self.driver = driver
        count = len(self.cluster.members)
        self.relay = Relay([node.host.directory / f"relay-{n}.sock" for n in range(count)], [])
        self.reconnect()

    @property
    def cluster(self) -> Cluster:
        return self._central.nb if self.driver == "nb" else self._central.sb

    def arguments(self, *arguments: str) -> list[str]:
        remote = ",".join(f"unix:{path}" for path in self.relay.paths)
        return super().arguments(*arguments, f"--{self.driver}", remote)

    def use_driver(self, driver: str) -> None:
        old, new = (f"driver = {DRIVERS[name]}" for name in (self.driver, driver))
        self.config.write_text(self.config.read_text().replace(old, new))
        self.driver = driver
        self.reconnect()

    def reconnect(self) -> None:
        self.relay.targets = [member.path for member in self.cluster.members]

    def reports(self, text: str) -> bool:
        """Return true if its status has this text. Unlike the log, that hides no repeats."""
        return text in self.command("status", "--format", "json", check=False).stdout

    def signal(self, number: int) -> None:
        self.node.host.send(self.daemon, number)

    @contextlib.contextmanager
    def expect_log(self, text: str) -> Iterator[None]:
        """Wait after the block until the daemon has logged this since the block began."""
        known = len(self.log())
        yield
        until(f"{self.node.name} to log {text!r}", lambda: text in self.log()[known:])

    @contextlib.contextmanager
    def dead(self) -> Iterator[None]:
        self.stop(signal.SIGKILL)
        yield
        self.start()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        with frozen(self.node.host, self.daemon):
            yield

    @contextlib.contextmanager
    def diverted(self, *targets: Path | None) -> Iterator[None]:
        """Divert its connections, for the block and until it has tried each twice."""
        enough = self.relay.ended + 2 * len(targets) + 1
        self.relay.targets = targets
        self.relay.disconnect_clients()
        yield
        until(f"{self.node.name} to try each server twice", lambda: self.relay.ended >= enough)
        self.reconnect()

    def cut_off(self) -> contextlib.AbstractContextManager[None]:
        return self.diverted(None, None, None)


@contextlib.contextmanager
def frozen(host: Host, daemon: str) -> Iterator[None]:
    host.send(daemon, signal.SIGSTOP)
    yield
    host.send(daemon, signal.SIGCONT)


class Site(Lab):
    central: Clustered

    def __init__(self) -> None:
        super().__init__(central=Clustered)
        self.daemons: dict[str, Daemon] = {}

    def build(self, drivers: dict[str, str]) -> None:
        mappings = ",".join(f"physnet{n}:{bridge}" for n, bridge in enumerate(BRIDGES, 1))
        for name in NODES:
            mount_tmpfs(self.directory / name / "etc", "4m")
            node = self.add_node(name, mappings, standins.FRR if NATIVE else "")
            for device in ("all", "default", "uplink", *BRIDGES):
                node.host.sysctl(f"net/ipv4/conf/{device}/rp_filter", "0")
            for family in ("ipv4", "ipv6"):
                for bridge in BRIDGES:
                    node.host.sysctl(f"net/{family}/neigh/{bridge}/proxy_delay", "0")
            self.leaf.host.sysctl(f"net/ipv6/conf/{name}/keep_addr_on_down", "1")
            if NATIVE:
                standins.add_vrf(node)
            self.daemons[name] = Daemon(node, self.central, drivers[name])
        if NATIVE:
            standins.add_tunnel_cable(*self.nodes)

    def node(self, name: str) -> Node:
        return self.daemons[name].node
