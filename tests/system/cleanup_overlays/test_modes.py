"""In each mode, the node is after `cleanup` as it was before the first start."""

import contextlib

import pytest

import traces
from overlays.site import LEAF_FRR, Site
from overlays.test_dynamic import Dynamic
from overlays.test_l2vni import L2vni
from overlays.test_router_vrfs import RouterVrfs
from overlays.test_stretched import segment
from overlays.test_vrf import Vrf
from overlays.test_with_second_ovn import TABLES, LocalOvn
from rig.lab import Lab
from rig.wait import until
from versions import NORTHBOUND_GATEWAYS, STAND_INS

pytestmark = pytest.mark.full

OF_A_VRF = ["vrf-1001", "vxlan-1001", "vrf vrf-1001 > vni 1001", "advertise ipv4 unicast"]


@pytest.fixture(scope="module")
def site():
    with Lab(leaf_frr=LEAF_FRR) as lab:
        yield Site(lab)


@contextlib.contextmanager
def served(mode, rules=traces.RULES):
    """Build the cloud, and yield the node's baseline once its first daemon serves."""
    try:
        mode.build()
        mode.site.lab.central.settle()
        with traces.operators_objects(mode.node):
            before = traces.Baseline(mode.node)
            mode.agent.set_rules(rules)
            with mode.agent:
                mode.expect_service()
                mode.expect_nothing_to_do()
                yield before
        mode.site.expect_sound_frr()
    finally:
        mode.clear()

        def has_no_patch_port():
            return "patch-provnet" not in str(mode.node.switch.db.select("Port", "name"))

        # They would otherwise go between the next test's two dumps.
        until("the patch ports to go", has_no_patch_port)


@pytest.mark.parametrize(
    ("kind", "built"),
    [
        pytest.param(
            Vrf,
            [*OF_A_VRF, "ipv6 nd prefix", "route-map ovn-reconciler-attributes"],
            marks=NORTHBOUND_GATEWAYS,
            id="vrf",
        ),
        pytest.param(L2vni, ["vxlan-2001", "vni 2002 > rd", "Port ovs"], id="l2vni"),
        pytest.param(Dynamic, [*OF_A_VRF, "vxlan-2001", "bgp-set-", "br-ex.100"], id="dynamic"),
        pytest.param(
            RouterVrfs,
            [*OF_A_VRF, "lo-1001-", "cookie=0x3e6", "br-ex.101", "attributes-1001"],
            marks=STAND_INS,
            id="ovn_evpn_driver",
        ),
    ],
)
def test_an_evpn_mode(site, kind, built):
    mode = kind(site)
    with served(mode, "# No rules.\n" if kind is L2vni else traces.RULES) as before:
        with site.lab.central.unreachable():
            before.clean_up(mode.agent, *built)
        assert before.changed_sysctls == set()


def test_the_stretched_driver(site):
    with segment(site) as mode, served(mode) as before:
        before.clean_up(mode.agent, "bgp-nic", "10.0.0.0/24 via", "import vrf route-map")
        assert before.changed_sysctls == set()


@NORTHBOUND_GATEWAYS
def test_a_second_ovn(site):
    class NotStarted(LocalOvn):
        def prepare(self, agent):
            """The daemon is to be the first that writes."""

    mode = NotStarted(site)
    with served(mode) as before:
        assert mode.own.nb.select("Logical_Router", "name")
        before.clean_up(mode.agent, "bgp-set-", "br-up1 cookie=0x3e7", "patch-uplink1-localnet")
        assert before.changed_sysctls == set()
        for table in [*TABLES, "Logical_Switch", "BFD", "Gateway_Chassis"]:
            assert mode.own.nb.select(table, "_uuid") == [], table
