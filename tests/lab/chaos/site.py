"""The machines of a run: two clusters, a leaf, and two nodes with a daemon each."""

import contextlib
import functools
import signal
from collections.abc import Iterator
from pathlib import Path

from rig import NATIVE
from rig.agent import DRIVERS, Agent
from rig.host import Host, mount_tmpfs
from rig.lab import Lab
from rig.node import Node
from rig.ovsdb import set_keys
from rig.relay import Relay
from rig.switch import TOP
from rig.wait import until

from . import standins
from .cluster import Cluster, Clustered

NODES = ("node-1", "node-2")
BRIDGES = ("br-ex", "br-two")
CONNECTION_TIMEOUT = 2 if NATIVE else 15


def other(node: str) -> str:
    return NODES[1 - NODES.index(node)]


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
            ovsdb_connection_timeout=CONNECTION_TIMEOUT,
            use_stderr=True,
            log_file=self.disk / "daemon.log",
        )
        self.driver = driver
        count = len(self.cluster.members)
        self.relay = Relay([node.host.directory / f"relay-{n}.sock" for n in range(count)], [])
        self.use_driver(driver)

    @property
    def cluster(self) -> Cluster:
        return self._central.nb if self.driver == "nb" else self._central.sb

    def use_remote(self, *paths: Path) -> None:
        """Name these servers in its file, as those of the database that its driver reads."""
        remotes = {"nb": self._central.nb.remote, "sb": self._central.sb.remote}
        remotes[self.driver] = ",".join(f"unix:{path}" for path in paths)
        lines = (f"ovn_{name}_connection = {remote}\n" for name, remote in remotes.items())
        start, section, _ = self.config.read_text().partition("[ovn]\n")
        self.config.write_text("".join([start, section, *lines]))

    def use_driver(self, driver: str) -> None:
        self.driver = driver
        self.configure(driver=DRIVERS[driver])
        self.use_remote(*self.relay.paths)
        self.reconnect()

    def restart(self, **options: object) -> None:
        with self.expect_log("reconciling this node"), self.dead():
            self.configure(**options)

    def reconnect(self) -> None:
        self.relay.targets = [member.path for member in self.cluster.members]

    def reports(self, text: str) -> bool:
        """Return true if its status has this text. Unlike the log, that hides no repeats."""
        return text in self.command("status", "--format", "json", check=False).stdout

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
    def silenced(self) -> Iterator[None]:
        """Its connection stays open and carries nothing, and it gets no other."""
        clients = until("a connection", lambda: self.relay.clients[:])
        self.relay.targets = [None] * len(self.relay.paths)
        for client in clients:
            client.muted = True
        yield
        self.reconnect()
        self.relay.disconnect_clients()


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
        #: The machine that every tunnel passes through.
        self._tunnel_host = self.add_host("tunnels") if NATIVE else self.leaf.host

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
            standins.add_tunnel_switch(self._tunnel_host)
            for node in self.nodes:
                standins.add_tunnel_cable(node, self._tunnel_host)
        # The first is the default of Open vSwitch. A stalled guest must not look like a dead node.
        timers = {"bfd-mult": "3" if NATIVE else "20"}
        self.central.nb.transact(set_keys("NB_Global", None, "options", timers))

    @functools.cached_property
    def witness(self) -> Node:
        """A third chassis, without a daemon. Its ovn-controller runs only when a fault needs it.

        OVN makes a standby active only if that still has a BFD session within its group.
        """
        node = self.add_node("witness", "")
        self.nodes.remove(node)
        node.frr.stop()
        node.stop_controller(unregister=True)
        if NATIVE:
            standins.add_tunnel_cable(node, self._tunnel_host)
        return node

    @contextlib.contextmanager
    def tunnels_cut(self, node: Node) -> Iterator[None]:
        """Drop Geneve from and to a node. Its BGP sessions and its other packets go on."""
        if NATIVE:
            cut = [f"link set to-{node.name} nomaster"]
            mend = [f"link set to-{node.name} master {standins.TUNNEL_SWITCH}"]
        else:
            rule = f"{node.loopback} ipproto udp dport 6081 blackhole"
            cut, mend = (
                [f"rule {verb} {end} {rule}" for end in ("from", "to")] for verb in ("add", "del")
            )
        self._tunnel_host.ip(*cut)
        yield
        self._tunnel_host.ip(*mend)

    @contextlib.contextmanager
    def controller_cut_off(self, node: Node) -> Iterator[None]:
        def use(remote: str) -> None:
            node.switch.db.transact(set_keys(TOP, None, "external_ids", {"ovn-remote": remote}))

        use(f"unix:{node.host.directory / 'no-server.sock'}")
        until(
            f"ovn-controller on {node.name} to lose OVN",
            lambda: node.control_controller("connection-status").strip() != "connected",
        )
        yield
        use(self.central.sb.remote)

    def packet_paths(self) -> Iterator[tuple[str, str]]:
        """Yield titled sections that show where a ping without an answer may have ended."""
        kernel = ["ip -stats address", "ip route show table all", "ip neighbour"]
        switch = ["ovs-appctl --target /run/openvswitch/vswitchd.ctl dpctl/dump-flows"]
        for bridge in "br-int", *BRIDGES:
            switch += [f"ovs-ofctl {verb} {bridge}" for verb in ("show", "dump-flows")]
        switches = [node.host for node in self.nodes]
        for host in self._hosts:
            for command in kernel + switch * (host in switches):
                shown = host.run(*command.split(), check=False)
                yield f"{host.name}: {command}", shown.stdout + shown.stderr

    def node(self, name: str) -> Node:
        return self.daemons[name].node
