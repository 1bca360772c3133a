"""`exposing_method = dynamic`: each provider network by the method that its annotations name."""

import signal
from typing import ClassVar

import pytest

from announce_rules import Trial
from rig import ping
from rig.cloud import host_prefix
from rig.wait import until

from .laws import Laws, Mode
from .site import GREEN, RED

PLAIN, ROUTED, BRIDGED, MOVING = "203.0.113.11", "198.51.100.11", "192.0.2.11", "192.0.2.211"


class Dynamic(Mode):
    options: ClassVar = {"exposing_method": "dynamic"}
    vni = RED.vni

    def build(self):
        cloud = self.cloud
        plain = cloud.network("plain", "203.0.113.0/24", physnet="physnet1", tag=100)
        routed = cloud.network("routed", "198.51.100.0/24", physnet="physnet1", tag=101)
        bridged = cloud.network("bridged", "192.0.2.0/25", physnet="physnet1")
        self.moving = cloud.network("moving", "192.0.2.128/25", physnet="physnet1", tag=102)
        cloud.annotate(routed, type="l3", vni=RED.vni)
        cloud.annotate(bridged, type="l2", vni=2001)
        for network, address in (
            (plain, PLAIN),
            (routed, ROUTED),
            (bridged, BRIDGED),
            (self.moving, MOVING),
        ):
            cloud.enable_dhcp(network)
            self.boot(address, network, address)

    def expect_underlay(self, *addresses):
        self.site.leaf.expect({host_prefix(address): {self.node.name} for address in addresses})
        ping.reach(self.site.leaf.host, *addresses)

    def expect_service(self):
        self.expect_underlay(PLAIN, MOVING)
        self.site.expect(RED, [ROUTED, "198.51.100.1"])
        self.site.reach(RED, ROUTED)
        ping.reach(self.site.remote, BRIDGED)


@pytest.fixture(scope="module")
def mode(site):
    with Dynamic(site).serving() as mode:
        yield mode


def test_one_node_serves_an_underlay_a_routed_and_a_bridged_network(mode):
    mode.expect_service()


def test_a_network_moves_with_its_annotations_and_the_others_lose_no_packet(mode, site):
    with (
        ping.lossless(site.leaf.host, PLAIN),
        ping.lossless(site.leaf.host, ROUTED, **RED.source(ROUTED)),
        ping.lossless(site.remote, BRIDGED),
    ):
        mode.cloud.annotate(mode.moving, type="l3", vni=GREEN.vni)
        mode.expect_underlay(PLAIN)
        site.expect(GREEN, [MOVING, "192.0.2.129"])
        site.reach(GREEN, MOVING)

        mode.cloud.annotate(mode.moving, type="l2", vni=2002, rt="65000:88")
        site.expect(GREEN, [])
        ping.reach(site.remote, MOVING)

        mode.cloud.annotate(mode.moving)
        mode.expect_service()


def test_a_vni_that_comes_and_goes_while_zebra_lags_does_it_no_harm(mode, site):
    host = mode.node.host
    # A VRF is not made while its earlier block is still being removed, which takes zebra.
    mode.expect_nothing_to_do()
    host.send("zebra", signal.SIGSTOP)
    try:
        mode.cloud.annotate(mode.moving, type="l3", vni=GREEN.vni)
        until("the VRF", lambda: f"vrf-{GREEN.vni}" in host.ip("link show type vrf"))
    finally:
        host.send("zebra", signal.SIGCONT)
    site.reach(GREEN, MOVING)
    mode.cloud.annotate(mode.moving)
    mode.expect_service()


@pytest.mark.full
def test_a_vni_changes_between_routed_and_bridged(mode, site):
    mode.cloud.annotate(mode.moving, type="l2", vni=GREEN.vni, rt="65000:88")
    mode.expect_underlay(PLAIN)
    mode.expect_nothing_to_do()
    mode.cloud.annotate(mode.moving, type="l3", vni=GREEN.vni)
    site.reach(GREEN, MOVING)
    mode.cloud.annotate(mode.moving, type="l3", vni=2002)
    site.expect(GREEN, [])
    mode.expect_nothing_to_do()
    mode.cloud.annotate(mode.moving, type="l2", vni=2002, rt="65000:88")
    ping.reach(site.remote, MOVING)
    mode.cloud.annotate(mode.moving)
    mode.expect_service()


@pytest.mark.full
@pytest.mark.routes
def test_routes_announce_the_underlay_networks_and_all_three_kinds_are_served(mode, site):
    with mode.with_routes(PLAIN, MOVING):
        mode.expect_service()
        with ping.lossless(site.leaf.host, PLAIN):
            mode.cloud.annotate(mode.moving, type="l3", vni=GREEN.vni)
            mode.expect_underlay(PLAIN)
            site.reach(GREEN, MOVING)
            mode.cloud.annotate(mode.moving)
            mode.expect_service()


@pytest.mark.full
@pytest.mark.parametrize("vrf", ["default", RED.name])
def test_rules_set_attributes_in_the_underlay_and_in_a_vrf(mode, site, vrf):
    mode.expect_service()
    with (
        ping.lossless(site.leaf.host, PLAIN, interval=0.5),
        ping.lossless(site.leaf.host, ROUTED, interval=0.5, **RED.source(ROUTED)),
    ):
        Trial(mode.agent, site.leaf.frr, [PLAIN, ROUTED], vrf).change_attributes()


@pytest.mark.full
class TestLaws(Laws):
    pass
