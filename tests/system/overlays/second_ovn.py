"""The operator's part of `exposing_method = ovn`: a second OVN and two uplinks."""

from rig.central import Central
from rig.frr import PROGRAMS
from rig.leaf import LEAF_AS, NODE_AS
from rig.ovsdb import set_keys

UPLINKS = (1, 2)
#: The leaf's end of each uplink is address 1, and the node's is address 2.
PREFIXES = {
    (n, family): prefix
    for n in UPLINKS
    for family, prefix in (("ipv4", f"100.64.10{n}."), ("ipv6", f"2001:db8:ffff:10{n}::"))
}
LENGTHS = {"ipv4": 30, "ipv6": 64}
PEERS = [f"{prefix}1" for prefix in PREFIXES.values()]


def _peering():
    """BGP runs over the uplinks alone."""
    lines = [
        f"router bgp {NODE_AS}",
        " neighbor 100.64.2.1 shutdown",
        " neighbor 2001:db8:ffff:2::1 shutdown",
    ]
    for (_, family), prefix in PREFIXES.items():
        lines += [
            f" neighbor {prefix}1 remote-as {LEAF_AS}",
            f" neighbor {prefix}1 timers connect 1",
            f" address-family {family} unicast",
            f"  neighbor {prefix}1 activate",
            " exit-address-family",
        ]
    return "\n".join([*lines, "exit", ""])


def add_node(lab):
    """Return the node, and the databases of its own OVN."""
    node, leaf = lab.add_node("node-2", "physnet9:br-ex", _peering()), lab.leaf
    own = Central(lab.add_host("own-ovn"))
    node.host.sysctl("net/ipv4/ip_forward", "0")
    node.host.sysctl("net/ipv6/conf/all/forwarding", "0")
    node.switch.add_bridge("br-bgp", "02:00:00:00:02:fe", fail_mode="secure")
    for n in UPLINKS:
        leaf.host.ip(f"link add up{n} up type veth peer name nic{n} netns {node.host.netns}")
        node.switch.add_bridge(f"br-up{n}", f"02:00:00:00:02:1{n}")
        node.switch.add_port(f"br-up{n}", f"nic{n}")
    links = [(n, prefix, LENGTHS[family]) for (n, family), prefix in PREFIXES.items()]
    leaf.host.ip(*(f"address add {prefix}1/{length} dev up{n}" for n, prefix, length in links))
    node.host.ip(
        *(f"link set {device}{n} up" for n in UPLINKS for device in ("nic", "br-up")),
        *(f"address add {prefix}2/{length} dev br-up{n}" for n, prefix, length in links),
    )
    settings = {
        "ovn-bridge-bgp": "br-bgp",
        "ovn-remote-bgp": own.sb.remote,
        "ovn-encap-ip-bgp": "127.0.0.1",
        "ovn-encap-type-bgp": "geneve",
        "ovn-bridge-mappings-bgp": "cloud:br-ex,uplink1:br-up1,uplink2:br-up2",
    }
    node.switch.change(set_keys("Open_vSwitch", None, "external_ids", settings))
    node.host.spawn(
        "own-controller",
        "ovn-controller",
        "-n",
        "bgp",
        "-vsyslog:off",
        "--unixctl=/run/own-controller.ctl",
    )

    leaf.host.spawn("bfdd", str(PROGRAMS / "bfdd"), "--vty_port=0", "--log=stdout")
    leaf.host.wait_for_socket("bfdd", leaf.host.path("/run/frr/bfdd.vty"))
    sessions = [
        (f"peer {prefix}2 local-address {prefix}1 interface up{n}", "detect-multiplier 10", "exit")
        for n, prefix, _ in links
    ]
    leaf.frr.command(
        "configure terminal",
        "bfd",
        *(line for lines in sessions for line in lines),
        "end",
        daemon="bfdd",
    )
    return node, own
