"""VMs on two nodes with one AS number, under an eBGP leaf, with the manual's FRR lines alone."""

import contextlib
import re
from pathlib import Path

import pytest

from rig import ping
from rig.lab import Lab
from rig.leaf import LEAF_AS, LEAF_V4, NODE_AS
from versions import NORTHBOUND_GATEWAYS

from .laws import Mode
from .site import LEAF_FRR, RED, Site

pytestmark = pytest.mark.full

MANUAL = Path(__file__).parents[3] / "docs/modes.md"
PEER, ENDPOINT = "100.64.1.1", "198.19.255.1"


def manuals_lines(number):
    """Return the manual's lines for plain BGP and for EVPN, with the addresses of one node."""
    text = MANUAL.read_text()
    sections = (text.split(f"\n## {title}\n")[1] for title in ("`underlay`", "The EVPN modes"))
    lines = "".join(re.search(r"```text\n(.*?)```", part, re.DOTALL)[1] for part in sections)
    assert PEER in lines and ENDPOINT in lines and f"remote-as {LEAF_AS}" in lines
    return lines.replace(PEER, f"100.64.{number}.1").replace(ENDPOINT, f"198.19.255.{number}")


@pytest.fixture(scope="module")
def site():
    own_endpoint = f"router bgp {LEAF_AS}\n address-family ipv4 unicast\n  network {LEAF_V4}/32\n"
    with Lab(leaf_frr=f"{LEAF_FRR}{own_endpoint} exit-address-family\nexit\n") as lab:
        site = Site(lab)
        lab.add_node("node-2", "physnet1:br-ex")
        for number, node in enumerate(lab.nodes, 1):
            node.host.path("/etc/frr/frr.conf").write_text(manuals_lines(number))
            # The way to the other node must come from those lines too.
            node.host.ip("route del default")
            node.frr.stop()
            node.frr.start()
        yield site


class Member(Mode):
    """One node's share of the cloud: a VM on each network."""

    def __init__(self, site, node, method, networks):
        self.options, self.networks = {"exposing_method": method}, networks
        super().__init__(site, node)

    def build(self):
        host = self.node.loopback.split(".")[-1]
        for network in self.networks:
            address = network.cidrs[0].replace("0/24", f"1{host}")
            self.boot(address, network, address)

    def expect_service(self):
        """The leaf has no part in these networks, so a node that is alone can only be ready."""
        self.expect_ready()


@contextlib.contextmanager
def both_serving(site, method, networks):
    first, second = (Member(site, node, method, networks) for node in site.lab.nodes)
    with first.serving(), second.serving():
        yield first, second


def expect_pings(first, second):
    for source, target in (first, second), (second, first):
        ping.reach(source.vms[0].host, *(vm.port.ips[0] for vm in target.vms))


@contextlib.contextmanager
def without(node, family, line):
    block = (f"router bgp {NODE_AS}", f"address-family {family}")
    node.frr.configure(*block, f"no {line}")
    yield
    node.frr.configure(*block, line)


def expect_check_to_name_a_missing_allowas_in(first, second):
    first.expect_findings()
    with without(first.node, "l2vpn evpn", f"neighbor {PEER} allowas-in 1"):
        first.expect_check_to_report("as a loop")
    with without(first.node, "ipv4 unicast", f"neighbor {PEER} allowas-in 1"):
        first.expect_check_to_report(f"no route to {second.node.loopback}")
    expect_pings(first, second)
    first.expect_findings()


@NORTHBOUND_GATEWAYS
def test_vms_on_two_nodes_ping_each_other_in_vrf(site):
    cloud = site.cloud
    networks = [
        cloud.network("flat", "203.0.113.0/24", physnet="physnet1"),
        cloud.network("vlan", "198.51.100.0/24", physnet="physnet1", tag=101),
    ]
    for network in networks:
        cloud.enable_dhcp(network)
        cloud.annotate(network, type="l3", vni=RED.vni)
    with both_serving(site, "vrf", networks) as members:
        expect_pings(*members)
        expect_check_to_name_a_missing_allowas_in(*members)


def test_vms_on_two_nodes_ping_each_other_in_l2vni(site):
    network = site.cloud.network("segment", "192.0.2.0/24", physnet="physnet1", tag=101)
    site.cloud.annotate(network, type="l2", vni=2001)
    with both_serving(site, "l2vni", [network]) as members:
        expect_pings(*members)
        expect_check_to_name_a_missing_allowas_in(*members)
