"""What FRR holds back on purpose is no fault, and an aggregate that cuts VMs off is one."""

import contextlib
import json
import re

import pytest

from rig import ping
from rig.cloud import host_prefix
from rig.leaf import NODE_AS
from rig.wait import until, until_equal

from .site import KINDS

VM, GATEWAY = KINDS["vm"], "203.0.113.1"
ATTRIBUTES = "ovn-reconciler-attributes"
NO_RULES = "# No rules.\n"
DEFAULT = (f"router bgp {NODE_AS}", "address-family ipv4")
IN_VRF = (f"router bgp {NODE_AS} vrf bgp-vrf", "address-family ipv4")


def status(agent):
    return json.loads(agent.command("status", "--format=json", check=False).stdout or "{}")


def start(agent):
    """Start the daemon, and wait until it answers and so takes signals too."""
    agent.start()
    until("the daemon to answer", lambda: status(agent))


def expect_ready_with(agent, filtered):
    """Wait until the node is ready, and has exactly these prefixes filtered, each in this way."""

    def seen():
        now = status(agent)
        listed = (now.get("node", {}).get("bgp") or {}).get("filtered", [])
        return now.get("problems"), {entry["prefix"]: entry["by"] for entry in listed}

    until_equal("the problems and the filtered addresses", seen, ([], filtered))


@contextlib.contextmanager
def configured(node, place, line, undo=None):
    node.frr.configure(*place, line)
    try:
        yield
    finally:
        node.frr.configure(*place, *(undo or [f"no {line}"]))


@pytest.fixture(scope="module")
def agent(site, form):
    frr = site.node.frr
    agent = site.agent("sb")
    agent.set_rules(NO_RULES)
    with agent:
        site.expect_service()
        frr.configure(
            "bgp route-map delay-timer 1",
            f"ip prefix-list vm permit {VM}/32",
            *("route-map others deny 10", "match ip address prefix-list vm"),
            "route-map others permit 20",
        )
        yield agent
        frr.configure("no route-map others", "no ip prefix-list vm", "no bgp route-map delay-timer")
        site.expect_service()


def test_a_route_map_on_the_import_filters_without_a_fault(site, agent):
    with configured(site.node, DEFAULT, "import vrf route-map others"):
        site.leaf.expect(site.routes({VM: None}))
        expect_ready_with(agent, {host_prefix(VM): "import"})
    site.leaf.expect(site.routes())


@pytest.mark.full
@pytest.mark.needs("FRR", "10.0", "before it, noprefixroute does not hide an address from zebra")
def test_a_route_map_on_redistribute_filters_and_hides_no_loss_in_zebra(site, agent, form):
    plain, lost = "redistribute connected", KINDS["vlan-vm"]
    # The daemon reads FRR's configuration when it starts, and otherwise once an hour.
    agent.stop()
    with configured(site.node, IN_VRF, f"{plain} route-map others", [f"no {plain}", plain]):
        if form == "address":
            # zebra makes no connected route for an address with this flag.
            address = f"{lost}/32 dev bgp-nic"
            site.node.host.ip(f"address del {address}", f"address add {address} noprefixroute")
        else:
            # zebra takes a twin of the route for the route itself, and forgets both with the twin.
            twin = f"{lost} dev bgp-nic table 10 metric 16777216 proto static"
            site.node.host.ip(f"route append {twin}", f"route del {twin}")
        until("the leaf to lose it", lambda: host_prefix(lost) not in site.leaf.learnt())
        known = len(agent.log())
        start(agent)
        site.leaf.expect(site.routes({VM: None}))
        expect_ready_with(agent, {host_prefix(VM): "redistribute"})
        [repeat] = re.findall(r"FRR has missed.*", agent.log()[known:])
        assert lost in repeat
        agent.stop()
    start(agent)
    site.leaf.expect(site.routes())


@pytest.mark.full
def test_a_rules_community_filters_and_so_does_a_route_map_that_calls_ours(site, agent):
    plain, kept = "redistribute connected", KINDS["vlan-vm"]
    marked = f'[[announce]]\nname = "kept"\nmatch = {{ prefix = ["{kept}/32", "{VM}/32"] }}\n'
    agent.set_rules(marked + 'set = { communities = ["no-export"] }\n')
    agent.reload()
    try:
        site.leaf.expect(site.routes({VM: None, kept: None}))
        expect_ready_with(agent, dict.fromkeys([f"{VM}/32", f"{kept}/32"], "community"))
        calling = configured(site.node, ["route-map others permit 20"], f"call {ATTRIBUTES}")
        agent.stop()
        with calling, configured(site.node, IN_VRF, f"{plain} route-map others", [f"no {plain}"]):
            start(agent)
            expect_ready_with(agent, {f"{VM}/32": "redistribute", f"{kept}/32": "community"})
            agent.stop()
    finally:
        agent.set_rules(NO_RULES)
        if agent.running():
            agent.stop()
        start(agent)
    site.leaf.expect(site.routes())


def test_an_aggregate_over_the_gateway_cuts_a_vm_off_until_the_fix_is_applied(site, agent, undo):
    node, vm = site.node, site.vms["flat"].host
    aggregate = "aggregate-address 203.0.113.0/24 summary-only"
    covered = {prefix: "aggregate" for prefix in site.routes() if prefix.startswith("203.0.113.")}

    with configured(node, DEFAULT, aggregate):
        until_equal(
            "the problem", lambda: [it["kind"] for it in status(agent)["problems"]], ["blackhole"]
        )
        [problem] = status(agent)["problems"]
        vm.ip("neighbour flush dev eth0")
        with contextlib.closing(ping.Ping(site.leaf.host, VM)) as stream:
            stream.send()
            until("the VM's ARP to fail", lambda: "FAILED" in vm.ip(f"neighbour show {GATEWAY}"))
            assert stream.collect() == 0

        route_map, distance, line = re.findall(r'"(.*?)"', problem["text"])
        node.frr.configure(route_map, distance, *DEFAULT, line)
        undo(node.frr.configure, f"no {route_map}")
        expect_ready_with(agent, covered)
        assert site.leaf.learnt().keys() == site.routes().keys() - covered.keys() | {
            "203.0.113.0/24"
        }
        site.reach(*KINDS.values())
    site.leaf.expect(site.routes())


@pytest.mark.full
def test_an_aggregate_that_spares_the_gateway_is_no_fault_and_loses_no_ping(site, agent, undo):
    node, vm = site.node, site.vms["flat"].host
    # The first aggregate ends short of the gateway. The second covers it, but it has a route.
    for prefix in "203.0.113.8/29", "203.0.113.0/28":
        if prefix.endswith("/28"):
            node.host.ip(f"route add {GATEWAY}/32 via 100.64.1.1")
            undo(node.host.ip, f"route del {GATEWAY}/32")
        with configured(node, DEFAULT, f"aggregate-address {prefix} summary-only"):
            until("the blackhole", lambda p=prefix: f"blackhole {p}" in node.host.ip("route"))
            until("the leaf to lose the VM", lambda: host_prefix(VM) not in site.leaf.learnt())
            vm.ip("neighbour flush dev eth0")
            site.reach(VM)
            assert (
                f"{VM}/32: FRR advertises the aggregate {prefix}" in agent.command("check").stdout
            )
        site.leaf.expect(site.routes())
