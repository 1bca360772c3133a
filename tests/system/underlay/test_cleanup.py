"""`cleanup` on a node of the underlay."""

import signal

import pytest

import traces
from rig.agent import WITH_ADDRESSES, WITH_ROUTES, Peer
from rig.frr import PROGRAMS
from rig.leaf import NODE_AS
from rig.wait import until
from versions import NORTHBOUND_GATEWAYS

SUBNETS = {"advertisement_method_tenant_networks": "subnet"}
BUILT = ["bgp-nic", "bgp-set-", "br-ex.101", "lookup br-ex", "PERMANENT", "proxy", "cookie=0x3e7"]
IN_FRR = ["import vrf bgp-vrf", "import vrf route-map", "route-map ovn-reconciler-attributes"]


@pytest.fixture
def before(site):
    site.wipe()
    with traces.operators_objects(site.node):
        yield traces.Baseline(site.node)
    site.wipe()


@pytest.fixture
def staticd(site):
    host = site.node.host
    host.spawn("staticd", str(PROGRAMS / "staticd"), "--vty_port=0", "--log=stdout")
    host.wait_for_socket("staticd", host.path("/run/frr/staticd.vty"))
    yield
    host.stop("staticd", signal.SIGTERM)


def await_convergence(agent):
    check = ("plan", "--check", "--no-daemon")
    until("an empty plan", lambda: agent.command(*check, check=False).returncode == 0)


@pytest.mark.parametrize(
    ("driver", "options"),
    [
        pytest.param("sb", WITH_ROUTES, id="sb-routes"),
        pytest.param("sb", WITH_ADDRESSES | SUBNETS, id="sb-addresses", marks=pytest.mark.full),
        pytest.param(
            "nb", WITH_ADDRESSES, id="nb-addresses", marks=[NORTHBOUND_GATEWAYS, pytest.mark.full]
        ),
        pytest.param(
            "nb",
            WITH_ROUTES | SUBNETS,
            id="nb-routes",
            marks=[NORTHBOUND_GATEWAYS, pytest.mark.full],
        ),
    ],
)
def test_the_node_is_as_before_the_first_start_while_ovn_is_gone(site, before, driver, options):
    agent = site.agent(driver, **options)
    agent.set_rules(traces.RULES)
    with agent:
        await_convergence(agent)
        site.reach("203.0.113.11", "2001:db8:2::11")
        with site.lab.central.unreachable():
            before.clean_up(agent, *BUILT, *IN_FRR)
    assert before.changed_sysctls == set()
    site.leaf.expect({})


@pytest.mark.full
def test_what_holds_something_of_the_operators_stays_until_that_is_gone(site, before):
    agent, host, frr = site.agent("sb"), site.node.host, site.node.frr
    agent.command("apply")
    objects = [
        ("address", "198.18.8.1/31 dev bgp-vrf"),
        ("address", "3fff:88::1/64 dev br-ex.101"),
        ("route", "198.18.9.0/24 dev br-ex"),
        ("route", "198.18.10.0/24 dev bgp-nic table 10 proto static"),
        ("route", "blackhole 198.18.11.0/24 table 200"),
    ]
    instance = f"router bgp {NODE_AS} vrf bgp-vrf"
    host.ip(*(f"{kind} add {rest}" for kind, rest in objects))
    frr.configure(instance, "neighbor 198.18.99.1 remote-as 1")

    kept = agent.command("cleanup").stdout.partition("Not ours, left alone:")[2]
    holders = ["link bgp-vrf", "link bgp-nic", "link br-ex.101", "address 169.254.1.1/32"]
    for holder in [*holders, "rt_tables line", f"frr {instance}  "]:
        assert any(holder in line and "it stays for" in line for line in kept.splitlines()), kept
    site.leaf.expect({"198.18.8.0/31": {site.node.name}})
    assert "neighbor 198.18.99.1" in before.added()

    # Each of these commands fails if its object is gone.
    host.ip(*(f"{kind} del {rest}" for kind, rest in objects))
    frr.configure(instance, "no neighbor 198.18.99.1")
    agent.command("cleanup")
    # Without its markers, nothing shows that the operator's former device was once ours.
    host.ip("link del br-ex.101")
    before.expect_again()


@pytest.mark.full
@pytest.mark.usefixtures("staticd")
def test_a_vrf_stays_for_a_static_route_that_is_only_in_frrs_configuration(site, before):
    agent, host = site.agent("sb"), site.node.host
    in_vrf = ("vtysh", "-c", "configure terminal", "-c", "vrf bgp-vrf", "-c")
    agent.command("apply")
    # The next hop cannot be reached, so the kernel never has the route.
    route = "ip route 198.18.13.0/24 198.18.99.1"
    host.run(*in_vrf, route)
    kept = agent.command("cleanup").stdout.partition("Not ours, left alone:")[2]
    assert 'it stays for your lines in FRR\'s "vrf bgp-vrf"' in kept

    host.run(*in_vrf, f"no {route}")
    assert "- link bgp-vrf" in agent.command("cleanup").stdout
    before.expect_again()


@pytest.mark.full
def test_a_vrf_that_zebra_could_crash_without_stays_until_frr_has_restarted(site, before):
    agent, host, frr = site.agent("sb"), site.node.host, site.node.frr
    route = "blackhole 198.18.12.0/24 table 10 proto static"
    host.ip(f"route add {route}")
    summary = "show zebra router table summary"
    until("zebra to file the table", lambda: " 10  " in frr.command(summary, daemon="zebra"))
    agent.command("apply")

    first = agent.command("cleanup", check=False)
    assert first.returncode == 1
    assert "could crash if bgp-vrf went: restart FRR" in first.stdout.partition("This is left")[2]
    assert host.running("zebra")
    # What is saved has an empty block for the VRF, which must go with it.
    saved = host.path("/etc/frr/frr.conf")
    original = saved.read_text()
    saved.write_text(host.run("vtysh", "-c", "show running-config no-header").stdout)
    frr.stop()
    frr.start()
    saved.write_text(original)

    assert "- link bgp-vrf" in agent.command("cleanup").stdout
    host.ip(f"route del {route}")
    before.expect_again()
    assert host.running("zebra")


@pytest.mark.full
def test_it_refuses_beside_ovn_bgp_agent_and_then_removes_what_that_has_built(site):
    # The operator has no objects here, as the agent would delete their VLAN device.
    site.wipe()
    site.node.host.ip("link set br-ex up")
    before, agent = traces.Baseline(site.node), site.agent("sb")
    with site.agent("sb", Peer) as old:
        old.wait_for_syncs(1)
        old.wait_for_syncs(1, "frr_sync")
        refusal = agent.command("cleanup", check=False)
        assert (refusal.returncode, refusal.stdout) == (2, "")
        assert "ovn-bgp-agent is running" in refusal.stderr
        site.expect_service()
    agent.command("cleanup")
    before.expect_again()
    site.wipe()
