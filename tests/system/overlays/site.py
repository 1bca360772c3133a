"""A node, and a leaf that is the far end of its VNIs."""

from dataclasses import dataclass

from rig import ping
from rig.frr import DAEMONS
from rig.leaf import LEAF_AS, LEAF_V4, NODE_AS
from rig.wait import until_equal


@dataclass(frozen=True)
class Vrf:
    """A VRF of the leaf, with a client that only this VRF has a route to."""

    name: str
    vni: int
    ipv4: str
    ipv6: str
    target: str = ""

    def config(self):
        targets = f"  route-target both {self.target}\n" if self.target else ""
        return f"""\
vrf {self.name}
 vni {self.vni}
exit-vrf
router bgp {LEAF_AS} vrf {self.name}
 address-family ipv4 unicast
  redistribute connected
 exit-address-family
 address-family ipv6 unicast
  redistribute connected
 exit-address-family
 address-family l2vpn evpn
  advertise ipv4 unicast
  advertise ipv6 unicast
{targets} exit-address-family
exit
"""

    def source(self, address):
        return {"device": self.name, "source": self.ipv6 if ":" in address else self.ipv4}


RED = Vrf("red", 1001, "198.18.0.1", "2001:db8:aaaa::1")
GREEN = Vrf("green", 1002, "198.18.0.2", "2001:db8:aaaa::2")
BLUE = Vrf("blue", 1003, "198.18.0.3", "2001:db8:aaaa::3", target="65000:77")
#: The bridged VNIs, each with the address of a host behind the leaf.
SEGMENTS = {2001: "192.0.2.100", 2002: "192.0.2.200"}
SEGMENT_TARGET = "65000:88"

LEAF_FRR = f"""\
router bgp {LEAF_AS}
 address-family l2vpn evpn
  neighbor v4 activate
  advertise-all-vni
  vni 2002
   route-target both {SEGMENT_TARGET}
  exit-vni
 exit-address-family
exit
{RED.config()}{GREEN.config()}{BLUE.config()}"""

# The operator's part for a node that is alone. test_two_nodes.py uses the manual's own lines.
NODE_FRR = f"""\
router bgp {NODE_AS}
 address-family l2vpn evpn
  neighbor 100.64.1.1 activate
  advertise-all-vni
 exit-address-family
exit
"""


def _tunnel(vni):
    return (
        f"link add vx{vni} up master br{vni} type vxlan"
        f" id {vni} local {LEAF_V4} dstport 4789 nolearning"
    )


class Site:
    def __init__(self, lab):
        self.lab, self.cloud, self.leaf = lab, lab.cloud, lab.leaf
        self.remote = lab.add_host("remote")
        lines = []
        for vrf in RED, GREEN, BLUE:
            lines += [
                f"link add {vrf.name} up type vrf table {vrf.vni}",
                f"link add br{vrf.vni} up master {vrf.name} type bridge",
                _tunnel(vrf.vni),
                f"link add in-{vrf.name} up master {vrf.name} type dummy",
                *(f"address add {ip} dev in-{vrf.name}" for ip in (vrf.ipv4, vrf.ipv6)),
            ]
        for vni in SEGMENTS:
            lines += [
                f"link add br{vni} up type bridge",
                _tunnel(vni),
                f"link add to{vni} up master br{vni} type veth"
                f" peer name eth{vni} netns {self.remote.netns}",
            ]
        self.leaf.host.ip(*lines)
        self.remote.ip(
            *(f"link set eth{vni} up" for vni in SEGMENTS),
            *(f"address add {ip}/25 dev eth{vni}" for vni, ip in SEGMENTS.items()),
        )
        # Of the VRFs that come after their configuration, FRR 8.4 advertises only the first.
        # With any release, a restart keeps them from racing with bgpd's connection to zebra.
        self.leaf.frr.stop()
        self.leaf.frr.start()
        self.node = lab.add_node("node-1", "physnet1:br-ex,physnet2:br-two", NODE_FRR)
        # FRR does not resolve a tunnel's far end by a default route.
        self.node.host.ip(f"route add {LEAF_V4} via 100.64.1.1")

    def learnt(self, vrf):
        """Return what a VRF of the leaf sends to the node, less the gateway's filler addresses."""
        found = {route["dst"] for route in self.leaf.host.bgp_routes(vrf.vni)}
        return {prefix for prefix in found if not prefix.startswith(("169.254.", "fd53:"))}

    def expect(self, vrf, prefixes):
        until_equal(f"the routes of {vrf.name}", lambda: self.learnt(vrf), set(prefixes))

    def reach(self, vrf, *addresses):
        for address in addresses:
            ping.reach(self.leaf.host, address, **vrf.source(address))

    def expect_sound_frr(self):
        """No daemon has crashed, and zebra has given no VNI's table to the default VRF."""
        for node in self.lab.nodes:
            for daemon in DAEMONS:
                assert node.host.running(daemon), f"{daemon} has ended"
                assert "Received signal" not in node.host.log(daemon).read_text(errors="replace")
            shown = node.frr.command("show zebra router table summary", daemon="zebra")
            owners = {(row[0], row[-2]) for row in map(str.split, shown.splitlines()) if row[2:]}
            assert ("default", "254") in owners
            assert not owners & {("default", str(vrf.vni)) for vrf in (RED, GREEN, BLUE)}

    def describe(self):
        script = """
            ovs-vsctl show; ip -br link; ip neighbour; bridge fdb | grep -v '^33:33\\|^01:00'
            ip route show table all | grep -v 'table local\\|^multicast\\|fe80'
            vtysh -c 'show running-config' -c 'show evpn vni' -c 'show bgp summary'
            vtysh -c 'show zebra router table summary'
            vtysh -c 'show ip route vrf all' -c 'show ipv6 route vrf all'
            for bridge in $(ovs-vsctl list-br | grep -v 'br-int\\|br-bgp'); do
                ovs-ofctl dump-flows $bridge
            done
            ovs-dpctl dump-flows --names | cut -c1-330
        """
        shown = self.lab.nodes[-1].host.run("sh", "-c", script, check=False).stdout
        return shown + self.leaf.frr.command("show bgp l2vpn evpn")[-3000:]
