"""`exposing_method = vrf`: what FRR keeps out of EVPN on purpose is no fault."""

import json

import pytest

from rig.leaf import NODE_AS
from rig.wait import until_equal
from versions import NORTHBOUND_GATEWAYS

from .one_vm import ADDRESSES, OneVm
from .site import BLUE

pytestmark = [NORTHBOUND_GATEWAYS, pytest.mark.full]

VM, OTHERS = ADDRESSES[0], [ADDRESSES[1], "203.0.113.1"]
ROUTER = f"router bgp {NODE_AS} vrf vrf-{BLUE.vni}"
IPV4, EVPN = (ROUTER, "address-family ipv4"), (ROUTER, "address-family l2vpn evpn")
AGGREGATE = "aggregate-address 203.0.113.0/24 summary-only"


@pytest.fixture(scope="module")
def mode(site):
    with OneVm(site).serving() as mode:
        mode.node.frr.configure(
            "bgp route-map delay-timer 1",
            f"ip prefix-list vm permit {VM}/32",
            *("route-map others deny 10", "match ip address prefix-list vm"),
            "route-map others permit 20",
            *("route-map mark permit 10", "match ip address prefix-list vm"),
            *("set community no-export", "route-map mark permit 20"),
        )
        yield mode
        mode.node.frr.configure(
            *("no route-map others", "no route-map mark", "no ip prefix-list vm"),
            "no bgp route-map delay-timer",
        )


@pytest.mark.parametrize(
    ("kind", "place", "line", "option", "learnt"),
    [
        ("redistribute", IPV4, "redistribute kernel", "route-map others", OTHERS),
        ("evpn", EVPN, "advertise ipv4 unicast", "route-map others", OTHERS),
        ("community", IPV4, "redistribute kernel", "route-map mark", OTHERS),
        ("aggregate", IPV4, "", AGGREGATE, [ADDRESSES[1], "203.0.113.0/24"]),
    ],
    ids=["redistribute", "evpn", "community", "aggregate"],
)
def test_each_filter_is_named_and_leaves_the_node_ready(mode, kind, place, line, option, learnt):
    def seen():
        now = json.loads(mode.agent.command("status", "--format=json", check=False).stdout)
        listed = (now["node"]["bgp"] or {}).get("filtered", [])
        return now["problems"], {entry["prefix"]: entry["by"] for entry in listed}

    mode.node.frr.configure(*place, f"{line} {option}")
    try:
        mode.site.expect(BLUE, learnt)
        until_equal("the problems and the filtered addresses", seen, ([], {f"{VM}/32": kind}))
        mode.agent.command("check")
        if kind == "aggregate":
            mode.vms[0].host.ip("neighbour flush dev eth0")
            mode.site.reach(BLUE, VM)
    finally:
        mode.node.frr.configure(*place, *([f"no {line}", line] if line else [f"no {option}"]))
    mode.expect_service()
    until_equal("the filter to be forgotten", seen, ([], {}))
    assert "FRR has missed" not in mode.agent.log()
