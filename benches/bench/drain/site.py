"""Two gateways, a compute node and a leaf in namespaces, with OVN's default BFD timers."""

import signal

from chaos import standins
from rig import ping
from rig.agent import Agent
from rig.cloud import host_prefix
from rig.frr import DAEMONS
from rig.lab import Lab
from rig.node import Node
from rig.ovsdb import mutate
from rig.wait import until_equal

#: So many routers have a VM that is pinged. More streams would load the userspace datapath.
PINGED = 5
PROCESSES = (Agent.daemon, "ovn-controller", "ovs-vswitchd", *DAEMONS)


def _tunnels_up(node: Node) -> int:
    rows = node.switch.db.select("Interface", "name", "bfd_status")
    return sum(row["bfd_status"].get("state") == "up" for row in rows)


class Site:
    """Each router has a tenant network and a centralised floating IP, and prefers `gw-1`."""

    def __init__(self, lab: Lab, routers: int, driver: str) -> None:
        self.lab, self.leaf = lab, lab.leaf
        lab.central.nb.transact(mutate("NB_Global", None, "options", ("delete", ["bfd-mult"])))
        self._underlay = lab.add_host("underlay")
        self._underlay.ip("link add switch up type bridge")
        self.nodes = [self._add_node(name) for name in ("gw-1", "gw-2", "cmp-1")]
        self.first, self.second, compute = self.nodes

        cloud = lab.cloud
        public = cloud.network("public", "198.18.0.0/16", physnet="physnet1")
        self.addresses: list[str] = []
        self.pinged: list[str] = []
        for number in range(routers):
            gateway, floating = (f"198.18.{number + 1}.{host}" for host in (1, 2))
            private = cloud.network(f"private-{number}", "192.0.2.0/24")
            router = cloud.router(f"router-{number}", public, gateway)
            cloud.attach(router, private)
            cloud.schedule(router, self.first, self.second)
            port = cloud.port(f"vm-{number}", private, "192.0.2.11")
            cloud.floating_ip(router, floating, port, distributed=False)
            self.addresses += [gateway, floating]
            if number * PINGED % routers < PINGED:
                lab.boot(port, compute)
                self.pinged.append(floating)
        self.agents = {node: Agent(node, driver) for node in (self.first, self.second)}
        for agent in self.agents.values():
            agent.start()
        self.await_service(self.first)

    def _add_node(self, name: str) -> Node:
        node = self.lab.add_node(name, frr=standins.FRR)
        for device in ("all", "default", "uplink", "br-ex"):
            node.host.sysctl(f"net/ipv4/conf/{device}/rp_filter", "0")
        self.leaf.host.sysctl(f"net/ipv6/conf/{name}/keep_addr_on_down", "1")
        standins.add_vrf(node)
        # The userspace datapath ends its tunnels on a bridge.
        self._underlay.ip(
            f"link add {name} up master switch type veth peer name cable netns {node.host.netns}"
        )
        node.switch.add_bridge("br-phy", f"02:00:00:00:{len(self.lab.nodes):02x}:fe")
        node.switch.add_port("br-phy", "cable")
        node.host.ip(
            "link set cable up", "link set br-phy up", f"address add {node.loopback}/29 dev br-phy"
        )
        return node

    def await_service(self, active: Node) -> None:
        """Wait until BFD is up, and every address is routed to this gateway alone."""
        until_equal("BFD", lambda: list(map(_tunnels_up, self.nodes)), [2] * 3)
        self.lab.central.settle()
        self.leaf.expect({host_prefix(address): {active.name} for address in self.addresses})
        ping.reach(self.leaf.host, *self.pinged)

    def is_routed_to(self, node: Node) -> bool:
        return self.leaf.next_hops() == {host_prefix(it): {node.name} for it in self.addresses}

    def kill(self, node: Node) -> None:
        """Halt every process of the node and cut both its links, as a loss of power does."""
        self._power(node, signal.SIGSTOP, "down")

    def revive(self, node: Node) -> None:
        self._power(node, signal.SIGCONT, "up")

    def _power(self, node: Node, number: int, links: str) -> None:
        for process in PROCESSES:
            node.host.send(process, number)
        for far_end in self.leaf.host, self._underlay:
            far_end.ip(f"link set {node.name} {links}")
