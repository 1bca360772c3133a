"""The router that the nodes peer with, and from which the outside world pings."""

from .frr import Frr
from .host import Host
from .wait import until, until_equal

LEAF_AS, NODE_AS = 65000, 64999
#: The leaf's own addresses, which every node reaches by its default routes.
LEAF_V4, LEAF_V6 = "198.19.255.254", "2001:db8:ffff::fe"

CONFIG = f"""\
debug bgp updates in
router bgp {LEAF_AS}
 bgp router-id {LEAF_V4}
 no bgp ebgp-requires-policy
 no bgp default ipv4-unicast
 coalesce-time 0
 neighbor v4 peer-group
 neighbor v4 remote-as {NODE_AS}
 neighbor v6 peer-group
 neighbor v6 remote-as {NODE_AS}
 bgp listen range 100.64.0.0/16 peer-group v4
 bgp listen range 2001:db8:ffff::/48 peer-group v6
 address-family ipv4 unicast
  neighbor v4 activate
 exit-address-family
 address-family ipv6 unicast
  neighbor v6 activate
 exit-address-family
exit
"""


class Leaf:
    """`frr` is added to its frr.conf. The link to each node is named after that node."""

    def __init__(self, host: Host, frr: str = "") -> None:
        self.host = host
        self._peers: dict[str, str] = {}
        host.forward()
        host.ip("link set lo up", f"address add {LEAF_V4} dev lo", f"address add {LEAF_V6} dev lo")
        self.frr = Frr(host, CONFIG + frr)

    def connect(self, node: Host, number: int, loopback: str) -> str:
        """Cable a node, and return the lines of its `router bgp` that peer with this leaf."""
        v4, v6 = f"100.64.{number}.", f"2001:db8:ffff:{number}::"
        self.host.ip(
            f"link add {node.name} up mtu 1600 type veth peer name uplink mtu 1600"
            f" netns {node.netns}",
            f"address add {v4}1/30 dev {node.name}",
            f"address add {v6}1/64 dev {node.name}",
        )
        node.ip(
            "link set uplink up",
            f"address add {v4}2/30 dev uplink",
            f"address add {v6}2/64 dev uplink",
            f"route add default via {v4}1",
            f"route add default via {v6}1",
        )
        # zebra hears of links and of routes by two sockets, and drops a route that comes first.
        until(
            f"the leaf's zebra to have the link to {node.name}",
            lambda: f"{v4}0/30" in self.frr.show("ip route connected", daemon="zebra"),
        )
        self.host.ip(f"route add {loopback} via {v4}2")
        self._peers |= {f"{v4}2": node.name, f"{v6}2": node.name}
        return "".join(
            f" neighbor {peer} remote-as {LEAF_AS}\n neighbor {peer} timers connect 1\n"
            f" address-family {family} unicast\n  neighbor {peer} activate\n exit-address-family\n"
            for family, peer in (("ipv4", f"{v4}1"), ("ipv6", f"{v6}1"))
        )

    def learnt(self) -> dict[str, set[str]]:
        """Return each prefix in the BGP table, with every node that announces it."""
        return {
            prefix: {self._peers.get(path["peerId"], path["peerId"]) for path in paths}
            for prefix, paths in self.frr.paths().items()
        }

    def next_hops(self) -> dict[str, set[str]]:
        """Return each prefix that BGP put in the kernel, with the nodes that it is forwarded to."""
        hops = {}
        for route in self.host.bgp_routes():
            to = route["dst"]
            prefix = to if "/" in to else f"{to}/{128 if ':' in to else 32}"
            hops[prefix] = {hop["dev"] for hop in route.get("nexthops", [route])}
        return hops

    def expect(self, routes: dict[str, set[str]]) -> None:
        """Wait until exactly these routes are learnt and in use."""
        until_equal("the leaf's BGP table", self.learnt, routes)
        until_equal("the leaf's kernel routes", self.next_hops, routes)
