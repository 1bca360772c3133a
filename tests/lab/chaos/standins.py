"""What takes the place of the VRF, the dummy and the kernel's Geneve in a native run."""

from rig.host import Host
from rig.leaf import NODE_AS
from rig.node import Node

TUNNEL_SWITCH = "tunnels"
#: With no VRF to leak from, the default instance takes bgp-nic's addresses and routes itself.
FRR = f"""\
bgp route-map delay-timer 0
route-map announced permit 1
 match interface bgp-nic
exit
router bgp {NODE_AS}
 address-family ipv4 unicast
  redistribute connected route-map announced
  redistribute kernel route-map announced
 exit-address-family
 address-family ipv6 unicast
  redistribute connected route-map announced
  redistribute kernel route-map announced
 exit-address-family
exit
"""


def add_vrf(node: Node) -> None:
    """A VRF keeps its addresses from being the node's own, so that packets for them go on.

    Here the local table is looked up after the daemon's rules instead. A packet that lacks its
    rule then reaches the node itself, which must not answer in the VM's place.
    """
    host = node.host
    host.ip(
        "link add bgp-vrf up type bridge",
        "link add bgp-nic up master bgp-vrf type veth peer name nic-end",
        "link set nic-end up",
    )
    for family in ("-4", "-6"):
        host.ip("rule add pref 32500 table local", "rule del pref 0", options=(family,))
    host.sysctl("net/ipv4/icmp_echo_ignore_all", "1")
    host.sysctl("net/ipv6/icmp/echo_ignore_all", "1")
    host.sysctl("net/ipv4/conf/all/accept_local", "1")
    # The userspace datapath leaves each packet to the kernel too.
    host.sysctl("net/ipv4/conf/all/arp_ignore", "1")


def add_tunnel_switch(host: Host) -> None:
    host.ip(f"link add {TUNNEL_SWITCH} up type bridge")


def add_tunnel_cable(node: Node, switch: Host) -> None:
    """The userspace datapath ends its tunnels on a bridge."""
    switch.ip(
        f"link add to-{node.name} up master {TUNNEL_SWITCH} type veth"
        f" peer name cable netns {node.host.netns}"
    )
    # Geneve that is sent to the cable's own MAC address never reaches the end of the tunnel.
    node.host.sysctl("net/ipv4/conf/cable/arp_ignore", "1")
    number = int(node.loopback.rpartition(".")[2])
    node.switch.add_bridge("br-phy", f"02:00:00:00:{number:02x}:fe")
    node.switch.add_port("br-phy", "cable")
    node.host.ip(
        "link set cable up", "link set br-phy up", f"address add {node.loopback}/29 dev br-phy"
    )
