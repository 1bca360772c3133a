"""`exposing_method = l2vni`: provider segments bridged over EVPN type 2."""

from typing import ClassVar

import pytest

from rig import ping
from rig.leaf import NODE_AS
from rig.wait import until_equal

from .laws import Laws, Mode
from .site import SEGMENT_TARGET

VMS = {2001: "192.0.2.11", 2002: "192.0.2.211"}


class L2vni(Mode):
    options: ClassVar = {"exposing_method": "l2vni"}

    def build(self):
        flat = self.cloud.network("flat", "192.0.2.0/25", physnet="physnet1")
        vlan = self.cloud.network("vlan", "192.0.2.128/25", physnet="physnet1", tag=101)
        self.cloud.annotate(flat, type="l2", vni=2001)
        self.cloud.annotate(vlan, type="l2", vni=2002, rt=[SEGMENT_TARGET], rd=["64999:2"])
        self.macs = {
            2001: self.boot("flat", flat, VMS[2001]).port.mac,
            2002: self.boot("vlan", vlan, VMS[2002]).port.mac,
        }

    def remote_macs(self, vni):
        macs = self.site.leaf.frr.show(f"evpn mac vni {vni}", daemon="zebra").get("macs", {})
        return {
            mac
            for mac, row in macs.items()
            if row["type"] == "remote" and mac in self.macs.values()
        }

    def expect_service(self):
        for vni, address in VMS.items():
            ping.reach(self.site.remote, address)
            until_equal(
                f"the MACs of VNI {vni}", lambda vni=vni: self.remote_macs(vni), {self.macs[vni]}
            )


@pytest.fixture(scope="module")
def mode(site):
    with L2vni(site).serving() as mode:
        yield mode


def test_a_host_behind_the_leaf_reaches_a_vm_on_its_segment_flat_and_vlan(mode):
    mode.expect_service()


@pytest.mark.full
def test_an_uplink_stops_the_bridging_and_the_same_port_as_a_mirror_does_not(mode):
    node = mode.node

    def tunnels():
        return node.host.ip("link show group 999 type vxlan").count("vxlan-")

    node.host.ip("link add probe up type dummy")
    node.switch.add_port("br-ex", "probe")
    try:
        until_equal("the tunnels to go", tunnels, 0)
        mirror = "--id=@p get Port probe -- --id=@m create Mirror name=m output-port=@p"
        node.host.run("ovs-vsctl", *f"-- {mirror} -- set Bridge br-ex mirrors=@m".split())
        mode.expect_service()
    finally:
        node.switch.delete_port("probe")
        node.host.run("ovs-vsctl", "clear", "Bridge", "br-ex", "mirrors")
        node.host.ip("link del probe")


@pytest.mark.full
@pytest.mark.parametrize(
    ("line", "finding"),
    [
        ("advertise-all-vni", "FRR announces no VNI"),
        ("neighbor 100.64.1.1 activate", "no EVPN session is established"),
    ],
)
def test_check_names_what_the_operator_has_left_out_of_frr(mode, line, finding):
    block = (f"router bgp {NODE_AS}", "address-family l2vpn evpn")
    mode.node.frr.configure(*block, f"no {line}")
    try:
        mode.expect_findings(f"problem evpn {finding}")
    finally:
        mode.node.frr.configure(*block, line)
    mode.expect_service()


@pytest.mark.full
def test_check_names_a_vni_that_bgpd_lacks(mode):
    mode.agent.stop()
    mode.node.host.ip("link set vxlan-2001 down")
    try:
        mode.expect_findings("problem evpn bgpd does not have VNI 2001")
    finally:
        mode.agent.start()
    mode.expect_service()


@pytest.mark.full
class TestLaws(Laws):
    pass
