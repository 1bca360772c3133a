"""A serving network goes on as it is when an annotation is wrong, its own or a newcomer's."""

import contextlib
import signal
from typing import ClassVar

import pytest

from rig import ping
from rig.cloud import PORT, host_prefix
from rig.leaf import NODE_AS
from rig.ovsdb import set_keys
from rig.wait import until_equal

from .laws import Mode
from .site import BLUE, RED, SEGMENT_TARGET
from .test_router_vrfs import RouterVrfs

pytestmark = pytest.mark.full

PLAIN, ROUTED, BRIDGED = "203.0.113.11", "198.51.100.11", "192.0.2.211"
L3 = {"type": "l3", "vni": BLUE.vni, "rt": BLUE.target}
L2 = {"type": "l2", "vni": 2002, "rt": SEGMENT_TARGET}


class ThreeNetworks(Mode):
    options: ClassVar = {"exposing_method": "dynamic"}

    def build(self):
        cloud = self.cloud
        self.plain = cloud.network("plain", "203.0.113.0/24", physnet="physnet1", tag=100)
        self.routed = cloud.network("routed", "198.51.100.0/24", physnet="physnet1", tag=101)
        self.bridged = cloud.network("bridged", "192.0.2.128/25", physnet="physnet1", tag=102)
        self.annotate()
        for network, ip in (self.plain, PLAIN), (self.routed, ROUTED), (self.bridged, BRIDGED):
            cloud.enable_dhcp(network)
            self.boot(ip, network, ip)

    def annotate(self):
        self.cloud.annotate(self.plain)
        self.cloud.annotate(self.routed, **L3)
        self.cloud.annotate(self.bridged, **L2)

    def expect_service(self):
        self.site.leaf.expect({host_prefix(PLAIN): {self.node.name}})
        self.site.expect(BLUE, [ROUTED, "198.51.100.1"])
        self.site.reach(BLUE, ROUTED)
        ping.reach(self.site.remote, BRIDGED)

    @contextlib.contextmanager
    def lossless(self):
        with (
            ping.lossless(self.site.leaf.host, PLAIN),
            ping.lossless(self.site.leaf.host, ROUTED, **BLUE.source(ROUTED)),
            ping.lossless(self.site.remote, BRIDGED),
        ):
            yield


def restart(mode):
    mode.agent.stop(signal.SIGKILL)
    mode.agent.start()


class TestNetworks:
    @pytest.fixture(scope="class")
    def mode(self, site):
        with ThreeNetworks(site).serving() as mode:
            mode.good = mode.read()
            yield mode

    def test_newcomers_do_not_take_the_vnis(self, mode):
        cloud = mode.cloud
        newcomers = [
            cloud.network(f"new {tag}", f"10.{tag}.0.0/24", physnet="physnet1", tag=tag)
            for tag in (110, 111)
        ]
        # The order of the names must not decide.
        assert newcomers[0].switch < mode.routed.switch
        with mode.lossless():
            cloud.annotate(newcomers[0], **L3 | {"rt": "65000:1"})
            cloud.annotate(newcomers[1], **L2)
            mode.expect_problem(newcomers[0].switch)
            restart(mode)
            mode.expect_problem(newcomers[1].switch)
            assert mode.read() == mode.good
            for network in newcomers:
                cloud.delete_network(network)
            mode.expect_ready()

    def test_mistyped_values_change_nothing_through_restarts_of_the_daemon_and_frr(self, mode):
        with mode.lossless():
            mode.cloud.annotate(mode.plain, type="l3")
            mode.cloud.annotate(mode.routed, **L3 | {"rt": "65000;77"})
            mode.cloud.annotate(mode.bridged, **L2 | {"vni": "2OO2"})
            mode.expect_problem("65000;77")
            restart(mode)
            mode.expect_problem("2OO2")
            assert mode.read() == mode.good
        mode.node.frr.stop()
        mode.node.frr.start()
        until_equal("the same targets", mode.read, mode.good)
        mode.expect_service()
        with mode.lossless():
            mode.annotate()
            mode.expect_ready()
            mode.expect_nothing_to_do()


def test_a_router_goes_on_when_its_gateway_or_an_interface_is_mistyped(site):
    with RouterVrfs(site).serving() as mode:
        good = mode.read()
        ports = [
            row["name"]
            for row in mode.cloud.nb.select(PORT, "name", "external_ids", type="router")
            if row["external_ids"]["neutron_bgpvpn:vni"] == str(RED.vni)
        ]
        assert len(ports) == 3

        def annotate(port, vni, asn):
            keys = {"neutron_bgpvpn:vni": str(vni), "neutron_bgpvpn:as": str(asn)}
            mode.cloud.nb.transact(set_keys(PORT, port, "external_ids", keys))

        with ping.lossless(site.leaf.host, "10.0.0.11", **RED.source("10.0.0.11")):
            for port in ports:
                annotate(port, "1OO1", NODE_AS)
                mode.expect_problem(port)
            restart(mode)
            mode.expect_problem("1OO1")
            assert mode.read() == good
            for port in ports:
                annotate(port, RED.vni, NODE_AS)
            mode.expect_ready()
