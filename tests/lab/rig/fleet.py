"""Two gateways and a compute node, with OVN's default BFD timers between them."""

import contextlib
import itertools
import re
from collections.abc import Iterator

from . import ping, recorder
from .agent import Agent
from .cloud import host_prefix
from .lab import Lab
from .node import Node
from .ovsdb import mutate
from .wait import until, until_equal

PROVIDER_VM, DISTRIBUTED_FIP = "203.0.113.11", "203.0.113.101"
GATEWAY, CENTRALISED_FIP = "203.0.113.2", "203.0.113.102"
ON_COMPUTE, ON_GATEWAY = (PROVIDER_VM, DISTRIBUTED_FIP), (GATEWAY, CENTRALISED_FIP)
PING_INTERVAL = 0.05
# This matches both a unicast route and an EVPN one in the leaf's log.
WITHDRAWAL = re.compile(r"rcvd UPDATE about .*?(203\.0\.113\.\d+).*withdrawn")


class Fleet:
    """`gw-1` is the router's active gateway, `gw-2` its standby, and `cmp-1` has the VMs.

    `frr` is added to each node's frr.conf, with `{number}` replaced by the node's number.
    """

    def __init__(self, lab: Lab, frr: str = "") -> None:
        self.lab, self.cloud, self.leaf = lab, lab.cloud, lab.leaf
        #: The device and the address that the leaf pings from, if not its usual ones.
        self.source: dict[str, str] = {}
        lab.central.nb.transact(mutate("NB_Global", None, "options", ("delete", ["bfd-mult"])))
        self.nodes = [
            lab.add_node(name, frr=frr.replace("{number}", str(number)))
            for number, name in enumerate(["gw-1", "gw-2", "cmp-1"], 1)
        ]
        self.active, self.standby, self.compute = self.nodes
        # OVN 23.03 leaves a tunnel's source to the route, and the far end takes only the endpoint.
        for (number, here), (_, there) in itertools.permutations(enumerate(self.nodes, 1), 2):
            here.host.ip(f"route add {there.loopback} via 100.64.{number}.1 src {here.loopback}")

        cloud = self.cloud
        self.public = cloud.network("public", "203.0.113.0/24", physnet="physnet1")
        self.private = cloud.network("private", "192.0.2.0/26")
        self.router = cloud.router("router", self.public, GATEWAY)
        cloud.attach(self.router, self.private)
        cloud.schedule(self.router, self.active, self.standby)
        self.vms = {
            name: lab.boot(cloud.port(name, network, address), self.compute)
            for name, network, address in [
                ("provider", self.public, PROVIDER_VM),
                ("distributed", self.private, "192.0.2.11"),
                ("centralised", self.private, "192.0.2.12"),
            ]
        }
        for name, address in ("distributed", DISTRIBUTED_FIP), ("centralised", CENTRALISED_FIP):
            port = self.vms[name].port
            cloud.floating_ip(self.router, address, port, distributed=name == "distributed")
        self.settle()

    def settle(self) -> None:
        """Wait until every tunnel's BFD is up, and the gateway is active on `gw-1`."""
        until_equal("BFD", lambda: [bfd_states(node) for node in self.nodes], [["up"] * 2] * 3)
        until("the gateway to be active", lambda: self.active.holds(self.router.redirect_port))
        self.lab.central.settle()

    @contextlib.contextmanager
    def agents(self, driver: str, **options: object) -> Iterator[dict[Node, Agent]]:
        """Run a daemon on each node."""
        with contextlib.ExitStack() as stack:
            yield {node: stack.enter_context(Agent(node, driver, **options)) for node in self.nodes}

    def routes(self, moved: dict[str, Node | None] | None = None) -> dict[str, set[str]]:
        """Return what the leaf should know. `moved` maps addresses to another node, or to None."""
        usual = dict.fromkeys(ON_COMPUTE, self.compute) | dict.fromkeys(ON_GATEWAY, self.active)
        places = {**usual, **(moved or {})}
        return {host_prefix(address): {node.name} for address, node in places.items() if node}

    def expect_service(self, moved: dict[str, Node | None] | None = None) -> None:
        """Wait until the leaf has exactly these routes, and each of their addresses answers."""
        routes = self.routes(moved)
        self.expect_routes(routes)
        ping.reach(self.leaf.host, *(prefix.split("/")[0] for prefix in routes), **self.source)

    def expect_routes(self, routes: dict[str, set[str]]) -> None:
        self.leaf.expect(routes)

    @contextlib.contextmanager
    def withdrawals(self) -> Iterator[set[str]]:
        """Yield a set that gains, at the block's end, each address that was withdrawn in it."""
        withdrawn: set[str] = set()
        log = self.leaf.host.log("bgpd")
        start = log.stat().st_size
        with recorder.updates(self.leaf):
            yield withdrawn
        withdrawn.update(WITHDRAWAL.findall(log.read_bytes()[start:].decode(errors="replace")))

    def lossless(self, *addresses: str) -> contextlib.AbstractContextManager[list[ping.Ping]]:
        device, source = (self.source.get(key, "") for key in ("device", "source"))
        return ping.lossless(
            self.leaf.host, *addresses, device=device, source=source, interval=PING_INTERVAL
        )


def bfd_states(node: Node) -> list[str]:
    """Return the state of each of the node's BFD sessions."""
    rows = node.switch.db.select("Interface", "name", "bfd_status")
    return [row["bfd_status"]["state"] for row in rows if "state" in row["bfd_status"]]
