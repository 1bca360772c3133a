"""`ovn_evpn_driver`: a VRF for each annotated router."""

import pytest

from announce_rules import Trial
from rig.agent import Agent
from rig.leaf import NODE_AS
from rig.wait import until_equal
from versions import STAND_INS

from .laws import Laws, Mode
from .site import GREEN, RED

HOSTS = {RED: ["10.0.0.11", "3fff:1000::11"], GREEN: ["10.0.0.11", "3fff:1000::12"]}


class RouterVrfs(Mode):
    driver = "ovn_evpn_driver"
    stale_object = "flow br-ex cookie=0x3e6,priority=1000,ip,in_port=999 actions=NORMAL"
    vni = RED.vni
    # This node lacks `allowas-in`, and this driver cannot tell that it has no other node to hear.
    usual_findings = (
        "warning evpn no VNI has a route of another node:"
        " FRR drops as a loop the routes from 100.64.1.1 that have its own AS",
    )

    def build(self):
        cloud = self.cloud
        flat = cloud.network("flat", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1")
        vlan = cloud.network(
            "vlan", "198.51.100.0/24", "2001:db8:2::/64", physnet="physnet1", tag=101
        )
        for vrf, outside, ips in [
            (RED, flat, ["203.0.113.2", "2001:db8:1::2"]),
            (GREEN, vlan, ["198.51.100.2", "2001:db8:2::2"]),
        ]:
            inside = cloud.network(vrf.name, "10.0.0.0/24", "3fff:1000::/64")
            router = self.router(vrf.name, outside, ips, inside)
            cloud.annotate_router(router, {"vni": vrf.vni, "as": NODE_AS})
            self.boot(f"vm {vrf.name}", inside, *HOSTS[vrf])

    def expect_service(self):
        for vrf, addresses in HOSTS.items():
            self.site.expect(vrf, addresses)
            self.site.reach(vrf, *addresses)


@pytest.fixture(scope="module")
def mode(site):
    with RouterVrfs(site).serving() as mode:
        yield mode


def test_the_leaf_reaches_tenant_vms_over_a_flat_and_a_vlan_network(mode):
    mode.expect_service()


@pytest.mark.full
def test_the_tunnels_move_to_evpn_local_ip_and_back(mode, site):
    endpoint = "100.64.1.2"
    mode.agent.stop()
    try:
        Agent(mode.node, mode.driver, evpn_local_ip=endpoint).command("apply")
        assert f"local {endpoint} " in mode.node.host.ip("link show vxlan-1001", options=("-d",))
        assert f"rd {endpoint}:1001" in mode.node.frr.command("show running-config")
        mode.expect_service()
    finally:
        mode.agent.start()
    mode.expect_nothing_to_do()
    mode.expect_service()


@pytest.mark.full
@STAND_INS
def test_rules_set_attributes_in_each_vrf_and_leave_hosts_out(mode, site):
    before = mode.read()
    it = Trial(mode.agent, site.leaf.frr, ["10.0.0.0/24", "3fff:1000::/64"], RED.name)
    it.change_attributes()
    mode.expect_service()
    # The other VRF loses its hosts too.
    with it.leaving_out(also=["10.0.0.11/32", "3fff:1000::12/128"]):
        pass
    until_equal("the node as it was", mode.read, before)
    mode.expect_service()


@pytest.mark.full
class TestLaws(Laws):
    pass
