"""`[[announce]]` rules in the underlay, with addresses and with routes."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from announce_rules import Trial, internal_peer, rule, within
from rig import ping, recorder, state
from rig.cloud import host_prefix
from rig.leaf import NODE_AS
from rig.wait import until, until_equal
from versions import NORTHBOUND_GATEWAYS, STAND_INS

from .site import KINDS, PROBE

PUBLIC = ["203.0.113.0/24", "2001:db8:1::/64"]
TENANT = ["192.0.2.0/26", "3fff:1000:0:1::/64"]
CALL = "call ovn-reconciler-attributes"
FORMS = ["address", pytest.param("route", marks=pytest.mark.routes)]


@contextlib.contextmanager
def trial(site, ranges, driver="sb", prepare=None, **options):
    site.wipe()
    agent = site.agent(driver, **options)
    agent.set_rules("# No rules.\n")
    agent.command("apply")
    if prepare:
        prepare()
    site.node.host.log(agent.daemon).write_text("")
    try:
        with agent:
            site.probe()
            if prepare:
                until("the operator's filter", lambda: len(site.leaf.learnt()) < len(site.routes()))
            yield Trial(agent, site.leaf.frr, ranges)
        assert "FRR has missed an announcement" not in agent.log()
    finally:
        site.wipe()


def pings(site, kinds=KINDS):
    return ping.lossless(site.leaf.host, *(KINDS[kind] for kind in kinds), interval=0.5)


@pytest.mark.full
def test_an_address_gets_each_new_class_on_any_version_of_frr(site):
    with trial(site, PUBLIC) as it:
        it.load_first()
        it.expect_first()
        it.load(rule(PUBLIC, "set = { med = 5 }"))
        it.expect(med=5)
        it.load("# No rules.\n")
        it.expect()


@pytest.mark.parametrize("form", [pytest.param("address", marks=STAND_INS), FORMS[1]])
def test_a_reload_changes_attributes_and_withdraws_only_what_is_left_out(site, form):
    with (
        trial(site, PUBLIC, announce_with=form) as it,
        internal_peer(site.lab, site.node, f"internal-{form}") as internal,
    ):
        before = state.read(site.node)
        with pings(site):
            it.change_attributes(internal)
        # The tenants' VMs stay in service although their gateway's own address goes.
        with (
            pings(site, ["vlan-vm", "vlan-vm-ipv6", "tenant-vm", "tenant-vm-ipv6"]),
            it.leaving_out(),
        ):
            assert KINDS["vm"] not in str(state.read(site.node))
        assert state.read(site.node) == before


@pytest.mark.full
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ranges", [PUBLIC, TENANT], ids=["gateway", "subnets"])
@NORTHBOUND_GATEWAYS
def test_subnets_and_their_gateway_have_rules_of_their_own(site, form, ranges):
    options = {"announce_with": form, "advertisement_method_tenant_networks": "subnet"}
    with trial(site, ranges, "nb", **options) as it:
        with pings(site):
            it.change_attributes()
        rest = [
            kind for kind, address in KINDS.items() if not within([host_prefix(address)], ranges)
        ]
        with pings(site, rest), it.leaving_out():
            pass


@pytest.mark.full
@pytest.mark.parametrize("form", FORMS)
def test_addresses_and_restarts_change_nothing_in_frr(site, form):
    with trial(site, PUBLIC, announce_with=form) as it:
        it.load_first()
        it.expect_first()
        # The probe comes and goes inside the rule's range.
        with recorder.writes(site.node) as writes, it.withdrawing([host_prefix(PROBE)]):
            it.agent.stop()
            it.agent.start()
            site.probe()
        assert {write.subject.removesuffix("/32") for write in writes} == {PROBE}, writes
        site.node.frr.stop()
        site.node.frr.start()
        it.expect_first()


def give_the_operator_a_route_map(frr):
    """It keeps the VLAN network's IPv4 VM in, and tags all else."""
    frr.configure(f"ip prefix-list inside permit {host_prefix(KINDS['vlan-vm'])}")
    frr.configure("route-map own deny 10", "match ip address prefix-list inside")
    frr.configure("route-map tagged permit 10", "set community 64999:7")
    frr.configure("route-map own permit 20", "set community 64999:7")
    for family, name in ("ipv4", "own"), ("ipv6", "tagged"):
        frr.configure(
            f"router bgp {NODE_AS} vrf bgp-vrf",
            f"address-family {family} unicast",
            f"redistribute connected route-map {name}",
        )


@pytest.mark.parametrize(
    "form", ["address", pytest.param("route", marks=[pytest.mark.routes, pytest.mark.full])]
)
def test_the_operators_route_map_goes_on_applying_and_calls_ours(site, form):
    frr = site.node.frr
    options = {"announce_with": form, "frr_reconcile_interval": 1}
    with trial(site, PUBLIC, prepare=lambda: give_the_operator_a_route_map(frr), **options) as it:
        assert host_prefix(KINDS["vlan-vm"]) not in it.plain
        assert {sent["communities"] for sent in it.plain.values()} == {"64999:7"}

        def fixes():
            findings = json.loads(it.agent.command("check", "--format", "json", check=False).stdout)
            return sorted(it["fix"] for it in findings["checks"] if "not served" in it["text"])

        with it.withdrawing([host_prefix(PROBE)]):
            it.load_first()
            advice = [
                f'add "{CALL}" to each permit entry of route-map {m}' for m in ("own", "tagged")
            ]
            until_equal("the advice", fixes, advice)
            it.expect()
            frr.configure("route-map own permit 20", CALL)
            frr.configure("route-map tagged permit 10", CALL)
            it.expect(communities="64999:7 64999:100 64999:1:7", med=10)
            assert fixes() == []
            # Their calls stay when our map goes, and must not make FRR deny anything.
            it.load("# No rules.\n")
            until(
                "our map to go",
                lambda: "route-map ovn-reconciler-attr" not in frr.command("show running-config"),
            )
            site.probe()
            it.expect()


@pytest.mark.full
def test_the_manuals_outbound_map_hands_no_export_to_an_ebgp_leaf(site):
    page = (Path(__file__).parents[3] / "docs/policy.md").read_text()
    [lines] = re.findall(r"```text\n(bgp community-list.*?)```", page, re.DOTALL)
    with trial(site, PUBLIC) as it:
        site.node.frr.configure(*lines.splitlines())
        it.load(rule(PUBLIC, 'set = { communities = ["64999:666"] }'))
        vm = host_prefix(KINDS["vm"])
        until_equal("the mark", lambda: it.seen()[vm]["communities"], "64999:666 no-export")
        site.reach(KINDS["vm"])
