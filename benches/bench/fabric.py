"""Measurements that need a neighbour: a leaf with its own FRR, at the end of an uplink."""

import socket
import time
from pathlib import Path

from rig.frr import Frr
from rig.host import Host
from rig.leaf import LEAF_AS, NODE_AS

from .netlink import RTM_NEWADDR, Failed, RouteStopwatch, Stopwatch
from .node import HOSTS, NIC, Node
from .program import Agent
from .trials import Samples, Trial, come_and_go, fail_over, start, warm_up

PACKETS = 20_000
NODE_ADDRESSES = "198.19.1.1", "2001:db8:ffff::1"
LEAF_ADDRESSES = "198.19.1.2", "2001:db8:ffff::2"
# The leaf's routes to these show that both sessions are up.
LOOPBACKS = "198.19.0.1", "2001:db8:fffe::1"
# These cost bgpd what the program's own do in a VRF. Each is named after its family.
ROUTE_MAPS = [
    line
    for family, word, hosts in (("ipv4", "ip", "0.0.0.0/0 ge 32"), ("ipv6", "ipv6", "::/0 ge 128"))
    for line in (
        "bgp route-map delay-timer 0",
        f"{word} prefix-list hosts permit {hosts}",
        f"route-map {family} permit 10",
        f"match interface {NIC}",
        f"match {word} address prefix-list hosts",
        "exit",
    )
]


def add_leaf(node: Node) -> Host:
    host = Host("leaf", HOSTS)
    node.host.ip(f"link add uplink type veth peer name downlink netns {host.netns}")
    for end, device, (ipv4, ipv6) in (
        (node.host, "uplink", NODE_ADDRESSES),
        (host, "downlink", LEAF_ADDRESSES),
    ):
        addresses = (
            f"address add {address} dev {device}" for address in (f"{ipv4}/30", f"{ipv6}/64")
        )
        end.ip(*addresses, f"link set {device} up")
    return host


def peering(own_as: int, neighbours: tuple[str, str], *sources: str) -> list[str]:
    lines = [f"router bgp {own_as}", "no bgp ebgp-requires-policy", "no bgp default ipv4-unicast"]
    for neighbour in neighbours:
        lines += [
            f"neighbor {neighbour} remote-as external",
            f"neighbor {neighbour} timers connect 1",
        ]
    for family, neighbour in zip(("ipv4", "ipv6"), neighbours, strict=True):
        lines += [f"address-family {family} unicast", f"neighbor {neighbour} activate"]
        lines += [
            *(f"redistribute {source.format(family)}" for source in sources),
            "exit-address-family",
        ]
    return lines


def peer_with_leaf(trial: Trial) -> Stopwatch:
    """Add a leaf with a session for each family, and return a stopwatch for its kernel's routes."""
    host = add_leaf(trial.node)
    Frr(host, "\n".join([*peering(LEAF_AS, NODE_ADDRESSES), "exit", ""]), log_commands=False)
    stopwatch = host.call(lambda: RouteStopwatch("downlink", trial.timeout))
    # Without a real VRF the announcements are the default instance's own, so it redistributes them.
    lines = [*ROUTE_MAPS, *peering(NODE_AS, LEAF_ADDRESSES, "connected", "kernel route-map {}")]
    trial.node.host.ip(*(f"address add {address} dev lo" for address in LOOPBACKS))
    stopwatch.time(lambda: trial.node.frr.configure(*lines), RTM_NEWADDR, LOOPBACKS)
    return stopwatch


def leaf(trial: Trial, _: Stopwatch) -> Samples:
    """A VM starts and stops. The clock runs until the leaf's kernel has, or lacks, its route."""
    stopwatch, agent = peer_with_leaf(trial), Agent(trial.program)
    start(trial, stopwatch, agent)
    warm_up(trial)
    return come_and_go(trial, stopwatch, agent, trial.cloud.local)


def forwarded() -> int:
    names, values = Path("/proc/thread-self/net/snmp").read_text().splitlines()[:2]
    return int(values.split()[names.split().index("ForwDatagrams")])


def forwarding(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """Time one packet from the leaf into the provider bridge, over all addresses.

    A veth hands the packet over within the call that sends it.
    """
    host, node = add_leaf(trial.node), trial.node.host
    host.ip(f"route add 100.64.0.0/10 via {NODE_ADDRESSES[0]}")
    node.sysctl("net/ipv4/ip_forward", "1")
    # Without a real VRF, the packets must meet the agent's rules before the table `local`.
    node.ip("rule add pref 32500 lookup local", "rule del pref 0")
    agent = Agent(trial.program)
    fail_over(trial, stopwatch, agent)
    addresses = trial.cloud.failover.addresses
    targets = [(addresses[number % len(addresses)], 9) for number in range(PACKETS)]
    sender = host.call(lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    sender.sendto(b"resolves the node's MAC", targets[0])
    agent.settle(trial.timeout)
    samples = []
    for _ in range(5):
        before, started = forwarded(), time.perf_counter()
        for target in targets:
            sender.sendto(b"packet", target)
        samples.append((time.perf_counter() - started) / PACKETS)
        if (count := forwarded() - before) < PACKETS * 0.99:
            raise Failed(f"the node forwarded {count} of {PACKETS} packets")
    return {"packet": samples}
