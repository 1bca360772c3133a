"""The provider network is in a VRF, from which the leaf pings."""

import pytest

from delivery import test_fencing, test_holding
from delivery.conftest import agents, undo  # noqa: F401
from delivery.test_fencing import local_vm  # noqa: F401
from overlays.site import LEAF_FRR, NODE_FRR, RED
from rig.fleet import Fleet
from rig.lab import Lab
from rig.leaf import LEAF_V4
from rig.wait import until_equal
from versions import NORTHBOUND_GATEWAYS

pytestmark = [NORTHBOUND_GATEWAYS, pytest.mark.full]


class VrfFleet(Fleet):
    def __init__(self, lab):
        lab.leaf.host.ip(
            f"link add {RED.name} up type vrf table {RED.vni}",
            f"link add br{RED.vni} up master {RED.name} type bridge",
            f"link add vx{RED.vni} up master br{RED.vni} type vxlan"
            f" id {RED.vni} local {LEAF_V4} dstport 4789 nolearning",
            f"link add inside up master {RED.name} type dummy",
            f"address add {RED.ipv4} dev inside",
        )
        super().__init__(lab, NODE_FRR.replace("100.64.1.1", "100.64.{number}.1"))
        self.source = RED.source(RED.ipv4)
        for number, node in enumerate(self.nodes, 1):
            # FRR does not resolve a tunnel's far end by a default route.
            node.host.ip(f"route add {LEAF_V4} via 100.64.{number}.1")
        self.cloud.enable_dhcp(self.public)
        self.cloud.annotate(self.public, type="l3", vni=RED.vni)

    def agents(self, driver, **options):
        return super().agents(driver, exposing_method="vrf", **options)

    def expect_routes(self, routes):
        names = {node.loopback: node.name for node in self.nodes}

        def learnt():
            table = self.leaf.frr.show(f"bgp vrf {RED.name} ipv4 unicast").get("routes", {})
            return {
                prefix: {names[path["nexthops"][0]["ip"]] for path in paths}
                for prefix, paths in table.items()
                # Every node announces the network's anycast gateway.
                if prefix.startswith("203.0.113.") and prefix != "203.0.113.1/32"
            }

        until_equal(f"the routes of {RED.name}", learnt, routes)


@pytest.fixture(scope="module")
def fleet():
    with Lab(leaf_frr=LEAF_FRR) as lab:
        yield VrfFleet(lab)


@pytest.fixture
def driver():
    return "nb"


test_a_stop = test_holding.test_a_stop_of_ovn_controller_costs_a_compute_node_no_ping
test_a_wipe = test_holding.test_a_wiped_southbound_database_withdraws_nothing
test_a_cut = test_fencing.test_a_gateway_that_loses_ovn_and_its_tunnels_is_fenced
