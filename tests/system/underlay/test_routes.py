"""`announce_with = route`: the fabric cannot tell routes from addresses, and a reload switches."""

import collections
import contextlib

import pytest

from rig import ping, recorder, state
from rig.agent import WITH_ADDRESSES, WITH_ROUTES, Peer
from rig.cloud import host_prefix
from rig.leaf import LEAF_V4, LEAF_V6, NODE_AS
from rig.wait import until_equal
from versions import NORTHBOUND_GATEWAYS

from .site import DRIVERS, KINDS, PROBE, TENANT_HOSTS

pytestmark = pytest.mark.routes

REPEAT = "FRR has missed an announcement"
INSTANCE = f"router bgp {NODE_AS} vrf bgp-vrf"
FILTERED = [KINDS["vlan-vm"], KINDS["vlan-vm-ipv6"]]
MARKED = [KINDS["vm"], KINDS["vm-ipv6"]]
OPERATORS_ROUTES = state.items("""
    link own up master bgp-vrf type dummy
    route 0.0.0.0/0 table 10 proto 3 metric 4278198272 type unreachable
    route ::/0 dev lo table 10 proto 3 metric 4278198272 type unreachable
    route 198.18.1.1/32 dev own table 10 proto 3 scope 253
    route 2001:db8:9::1/128 dev own table 10 proto 3 metric 1024
    route 198.18.2.0/24 dev bgp-nic table 10 proto 4 scope 253
    route 2001:db8:a::/64 dev bgp-nic table 10 proto 4 metric 1024
    route 198.18.3.1/32 dev bgp-nic table 10 proto 4 scope 253
    route 2001:db8:b::1/128 dev bgp-nic table 10 proto 4 metric 1024
""")


@contextlib.contextmanager
def running(agent):
    """Run a daemon that must never need to make an announcement again."""
    log = agent.node.host.log(agent.daemon)
    log.write_text("")
    with agent:
        yield agent
        assert agent.stop() == 0
    assert REPEAT not in agent.log()


def hosts_and_subnets(site, driver, tenants):
    """Return what the leaf should know. The Southbound driver announces a subnet's hosts too."""
    if tenants == "host":
        return site.routes(), {}
    hosts = site.routes(dict.fromkeys(TENANT_HOSTS) if driver == "nb" else {})
    return hosts, {cidr: {site.node.name} for cidr in site.private.cidrs}


def attributes(site):
    """Return what the leaf is sent, and the node's local preference, which stays within its AS."""
    own = site.node.frr.attributes()
    return {
        prefix: sent | {"locPrf": own.get(prefix, {}).get("locPrf")}
        for prefix, sent in site.leaf.frr.attributes().items()
    }


@pytest.fixture
def bare(site):
    """Give the test a node that no agent has run on, and take the operator's changes away again."""
    site.wipe()
    yield
    site.wipe()


@pytest.mark.parametrize(
    ("driver", "tenants"),
    [
        ("sb", "host"),
        pytest.param("sb", "subnet", marks=pytest.mark.full),
        pytest.param("nb", "host", marks=[pytest.mark.full, NORTHBOUND_GATEWAYS]),
        pytest.param("nb", "subnet", marks=[pytest.mark.full, NORTHBOUND_GATEWAYS]),
    ],
)
def test_a_switch_either_way_changes_no_attribute_and_loses_at_most_one_ping(site, driver, tenants):
    hosts, subnets = hosts_and_subnets(site, driver, tenants)
    with running(site.agent(driver, advertisement_method_tenant_networks=tenants)) as agent:
        site.leaf.expect(hosts | subnets)
        site.probe()
        before, sent = state.read(site.node), attributes(site)
        assert all({"origin", "metric", "aspath", "nexthops"} <= set(it) for it in sent.values())
        for form in "route", "address":
            # This is the pace of `ping`. A faster one would measure the emulator.
            with (
                ping.lossless(site.leaf.host, *KINDS.values(), interval=1, but=1),
                recorder.updates(site.leaf) as updates,
            ):
                agent.reload(announce_with=form)
                site.expect_form(form, hosts)
                site.probe()
                assert attributes(site) == sent
            print(f"to each {form}: {updates}")
            assert {prefix for _, prefix in updates} <= {*sent, host_prefix(PROBE)}
            withdrawals = collections.Counter(it for it in updates if it[0] == "withdraw")
            assert set(withdrawals.values()) == {1}, withdrawals
            assert form == "route" or not {prefix for _, prefix in withdrawals} & {*hosts}
        until_equal("the node as it was", lambda: state.read(site.node), before)


@pytest.mark.full
@pytest.mark.usefixtures("bare")
@pytest.mark.parametrize("tenants", ["host", "subnet"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_cold_start_is_advertised_without_a_repeat(site, driver, tenants):
    hosts, subnets = hosts_and_subnets(site, driver, tenants)
    with running(site.agent(driver, advertisement_method_tenant_networks=tenants, **WITH_ROUTES)):
        site.leaf.expect(hosts | subnets)
        site.expect_form("route", hosts)
        site.reach(*KINDS.values())


def set_policy(frr):
    """Have `redistribute connected` filter two addresses, mark two, and give all a metric."""
    for family, word, filtered, marked in zip(
        ("ipv4", "ipv6"), ("ip", "ipv6"), FILTERED, MARKED, strict=True
    ):
        frr.configure(
            f"{word} prefix-list filtered permit {host_prefix(filtered)}",
            f"{word} prefix-list marked permit {host_prefix(marked)}",
        )
        frr.configure(f"route-map {family} deny 10", f"match {word} address prefix-list filtered")
        frr.configure(
            f"route-map {family} permit 20",
            f"match {word} address prefix-list marked",
            "set community 64999:7",
            "set local-preference 300",
            "set metric +5",
            "set origin igp",
            "set as-path prepend 64998",
        )
        frr.configure(f"route-map {family} permit 30")
        frr.configure(
            INSTANCE,
            f"address-family {family} unicast",
            f"redistribute connected metric 50 route-map {family}",
        )


@pytest.mark.full
@pytest.mark.usefixtures("bare")
def test_the_operators_route_map_and_metric_treat_routes_as_they_do_addresses(site):
    site.agent("sb").command("apply")
    set_policy(site.node.frr)
    allowed = site.routes(dict.fromkeys(FILTERED))
    metrics = {prefix: 55 if prefix in map(host_prefix, MARKED) else 50 for prefix in allowed}
    until_equal(
        "the metrics", lambda: {p: it["metric"] for p, it in attributes(site).items()}, metrics
    )
    sent = attributes(site)
    for marked in (sent[host_prefix(address)] for address in MARKED):
        assert (marked["community"]["string"], marked["locPrf"]) == ("64999:7", 300)

    with site.agent("sb") as agent, recorder.updates(site.leaf) as updates:
        site.probe()
        for form in "route", "address":
            agent.reload(announce_with=form)
            site.expect_form(form)
            site.probe()
            assert attributes(site) == sent
    assert {prefix for _, prefix in updates} <= {*allowed, host_prefix(PROBE)}


@pytest.mark.full
@pytest.mark.usefixtures("bare")
def test_addresses_stay_where_the_operator_redistributes_kernel_routes_differently(site):
    site.agent("sb").command("apply")
    site.node.frr.configure(INSTANCE, "address-family ipv6 unicast", "redistribute kernel metric 9")
    before = state.read(site.node)
    report = site.agent("sb", announce_with="route").command("apply").stdout
    assert "addresses stay on bgp-nic" in report
    assert state.read(site.node) == before


@pytest.mark.full
@pytest.mark.usefixtures("bare")
def test_the_operators_routes_in_the_vrf_stay_and_are_not_sent(site):
    site.agent("sb").command("apply")
    site.leaf.expect(site.routes())
    state.add(site.node, OPERATORS_ROUTES)
    with recorder.updates(site.leaf) as updates, running(site.agent("sb", **WITH_ROUTES)):
        theirs = state.announcements(OPERATORS_ROUTES)
        ours = {state.announcement(prefix, "route") for prefix in site.routes()}
        until_equal("the routes", lambda: state.announcements(state.read(site.node)), ours | theirs)
        site.probe()
        site.expect_service()
    assert {prefix for _, prefix in updates} <= {*site.routes(), host_prefix(PROBE)}
    assert state.read(site.node) >= OPERATORS_ROUTES


@pytest.mark.full
@pytest.mark.usefixtures("bare")
@pytest.mark.parametrize("steering", ["address", "table"])
def test_the_leaked_copies_draw_no_packet_from_the_provider_bridge(site, steering):
    host = site.node.host
    site.agent("sb", announce_with="route", steering=steering).command("apply")
    until_equal(
        "the leaked copies",
        lambda: {host_prefix(route["dst"]) for route in host.bgp_routes()},
        set(site.routes()),
    )
    for kind, address in KINDS.items():
        device = "br-ex.101" if kind.startswith("vlan") else "br-ex"
        forwarded = f"from {LEAF_V6 if ':' in address else LEAF_V4} iif uplink"
        for way in host.ip(f"route get {address}"), host.ip(f"route get {address} {forwarded}"):
            assert f" dev {device} " in way
    for address in KINDS.values():
        source = "2001:db8:ffff:1::2" if ":" in address else site.node.loopback
        ping.reach(host, address, source=source)


@pytest.mark.full
@pytest.mark.usefixtures("bare")
def test_switching_back_leaves_nothing_and_the_replaced_agent_takes_over(site):
    site.agent("sb").command("apply")
    with_addresses = state.read(site.node)
    site.wipe()
    with running(site.agent("sb", **WITH_ROUTES)) as agent:
        site.expect_service()
        site.probe()
        agent.reload(**WITH_ADDRESSES)
        until_equal("the switch", lambda: state.read(site.node), with_addresses)
        site.probe()
    with (
        ping.lossless(site.leaf.host, *KINDS.values(), interval=1),
        recorder.updates(site.leaf) as updates,
        site.agent("sb", Peer) as old,
    ):
        old.wait_for_syncs(1)
        site.expect_a_new_vm_to_be_announced()
    assert {prefix for _, prefix in updates} == {host_prefix(PROBE)}
