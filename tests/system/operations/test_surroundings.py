"""Each fault that `check` knows is set up, and then named by it."""

import contextlib
import json
import platform
import signal
from pathlib import Path

import pytest

from rig.agent import Agent, Peer
from rig.leaf import NODE_AS
from rig.ovsdb import Database, insert
from rig.wait import until, until_equal

ROUTER, PEER = f"router bgp {NODE_AS}", "100.64.1.1"


def findings(agent, verdict, *arguments, wrapper=()):
    command = agent.arguments("check", "--format=json", *arguments)
    result = agent.node.host.run(*wrapper, *command, check=False)
    checks = json.loads(result.stdout)["checks"]
    assert result.returncode == any(check["verdict"] == "problem" for check in checks)
    found = (check for check in checks if check["verdict"] == verdict)
    return {check["check"]: f"{check['text']}; fix: {check['fix']}" for check in found}


def problems(agent, *arguments):
    return findings(agent, "problem", *arguments)


def expect_warning(agent, check, words):
    until(f"the warning {words}", lambda: words in findings(agent, "warning").get(check, ""))


def expect(agent, check, *words, arguments=()):
    def named():
        found = problems(agent, *arguments)
        return {name: all(word in text for word in words) or text for name, text in found.items()}

    until_equal("the problems", named, {check: True})


@pytest.fixture(scope="module")
def agent(lab):
    """On a sound node, which is so again once every fault has been undone."""
    agent = Agent(lab.nodes[0], "sb")
    agent.command("apply")
    agent.node.frr.configure("bgp route-map delay-timer 1")
    until_equal("the problems", lambda: problems(agent), {})
    yield agent
    until_equal("the problems", lambda: problems(agent), {})


@contextlib.contextmanager
def configured(node, lines, undo):
    node.frr.configure(*lines)
    try:
        yield
    finally:
        node.frr.configure(*undo)
        until("all to be advertised again", lambda: not problems(Agent(node, "sb")))


@pytest.mark.parametrize(
    ("key", "wrong", "check", "word"),
    [
        ("net/ipv4/conf/all/forwarding", "0", "forwarding", "IPv4"),
        ("net/ipv4/conf/br-ex/forwarding", "0", "forwarding", "on br-ex"),
        ("net/ipv6/conf/all/forwarding", "0", "forwarding", "IPv6"),
        ("net/ipv4/conf/all/rp_filter", "1", "rp_filter", "strict on br-ex"),
    ],
)
def test_a_wrong_sysctl_is_named_with_a_command_that_mends_it(agent, key, wrong, check, word):
    agent.node.host.sysctl(key, wrong)
    [(name, text)] = problems(agent).items()
    assert name == check
    assert word in text
    agent.node.host.run(*text.partition("fix: ")[2].partition(",")[0].split())
    assert problems(agent) == {}


def test_a_list_that_filters_an_address_is_named_and_is_no_problem(agent, node):
    lines = [
        "ip prefix-list fabric deny 203.0.113.11/32",
        "ip prefix-list fabric permit any",
        *(ROUTER, "address-family ipv4", f"neighbor {PEER} prefix-list fabric out"),
    ]
    with configured(node, lines, [ROUTER, "address-family ipv4", f"no {lines[-1]}"]):
        words = "203.0.113.11/32: outbound policy keeps it from every peer (the prefix list fabric)"
        until("the filter to be named", lambda: words in findings(agent, "ok").get("filtered", ""))
        assert problems(agent) == {}


def test_the_default_that_demands_a_policy_is_named(agent, node):
    demand, clear = "bgp ebgp-requires-policy", "do clear bgp * soft out"
    with configured(node, [ROUTER, demand, clear], [ROUTER, f"no {demand}", clear]):
        expect(agent, "advertised", f"no {demand}")


def test_a_lack_of_established_peers_is_named(agent, node):
    # FRR 8.4 does not start its sessions again after "no bgp shutdown".
    shutdown = [f"neighbor {peer} shutdown" for peer in (PEER, "2001:db8:ffff:1::1")]
    with configured(node, [ROUTER, *shutdown], [ROUTER, *(f"no {line}" for line in shutdown)]):
        expect(agent, "bgp-peers", "no session is established", PEER)


def test_a_missing_bgp_instance_and_a_wrong_as_are_named(lab, agent, node):
    expect(Agent(node, "sb", bgp_AS=65123), "bgp-instance", f"set bgp_AS = {NODE_AS}")
    bare = lab.add_host("bare")
    bare.path("/run/frr").mkdir()
    bare.path("/run/frr").chmod(0o777)
    bare.spawn("bgpd", "/usr/lib/frr/bgpd", "--vty_port=0", "--no_zebra")
    bare.wait_for_socket("bgpd", bare.path("/run/frr/bgpd.vty"))
    unconfigured = Agent(agent.node, "sb", frr_socket_dir=bare.path("/run/frr"))
    found = problems(unconfigured)
    assert "no default BGP instance" in found["bgp-instance"]
    assert "no BGP neighbour" in found["bgp-peers"]
    bare.stop("bgpd")
    expect(unconfigured, "frr", "check that FRR runs")


def test_a_kernel_without_vlans_is_named_once_a_network_needs_them(lab, agent, node):
    [module] = Path("/lib/modules", platform.release()).glob("kernel/net/8021q/8021q.ko*")
    node.host.run("rmmod", "8021q")
    hidden = module.rename(module.with_name("hidden"))
    try:
        assert problems(agent) == {}
        lab.cloud.network("vlan", "198.51.100.0/24", physnet="physnet1", tag=101)
        expect(agent, "kernel", "lacks the module 8021q")
        # As in a container.
        unlisted = (
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount -t tmpfs none /lib/modules && "$@"',
            "-",
        )
        assert "does not list the modules" in findings(agent, "warning", wrapper=unlisted)["kernel"]
    finally:
        hidden.rename(module)
    assert problems(agent) == {}
    agent.command("apply")


def test_a_northbound_database_that_is_too_old_for_the_driver_is_named(lab, agent):
    schema = json.loads(Path("/usr/share/ovn/ovn-nb.ovsschema").read_text())
    schema["tables"]["Logical_Router_Port"]["columns"].pop("status", None)
    del schema["cksum"]
    host = lab.add_host("old")
    (source := host.directory / "nb.ovsschema").write_text(json.dumps(schema))
    old = Database(host, "OVN_Northbound", source, host.directory / "nb.sock")
    northbound = Agent(agent.node, "nb")
    expect(northbound, "databases", "no NB_Global row", arguments=("--nb", old.remote))
    old.transact(insert("NB_Global", "top"))
    found = problems(northbound, "--nb", old.remote)
    assert found.keys() == {"databases", "ovn-version"}
    assert "empty or another cloud's" in found["databases"]
    assert "23.09" in found["ovn-version"]


@pytest.mark.full
def test_a_kernel_without_ipv6_and_sources_out_of_reach_are_named(agent, node):
    node.host.sysctl("net/ipv6/conf/default/disable_ipv6", "1")
    try:
        expect(agent, "kernel", "IPv6 is disabled")
    finally:
        node.host.sysctl("net/ipv6/conf/default/disable_ipv6", "0")
    expect(Agent(node, "sb", ovs_run_dir="/run/empty"), "host", "the flows of br-ex")
    expect(agent, "databases", "/run/no.sock", arguments=("--sb", "unix:/run/no.sock"))


@pytest.mark.full
def test_what_the_load_balancer_role_cannot_reach_is_named(agent, node):
    conf = node.host.directory / "octavia.conf"
    api = "auth_type = none\nendpoint_override = http://127.0.0.1:9876\n"
    conf.write_text(
        f"[service_auth]\n{api}[neutron]\n{api}"
        "[ovn]\novn_nb_connection = unix:/run/no-nb\novn_sb_connection = unix:/run/no-sb\n"
        "[driver_agent]\nstatus_socket_path = /run/status.sock\n"
    )
    found = problems(agent, "--octavia-config", str(conf))
    assert "/run/no-nb" in found["northbound"]
    assert "/run/no-sb" in found["southbound"]
    assert "there is no socket at /run/status.sock" in found["driver-agent"]
    assert len(found) == 5, found

    node.host.path("/run/status.sock").touch(0o400)
    stranger = ("setpriv", "--bounding-set=-dac_override")
    found = findings(agent, "problem", "--octavia-config", str(conf), wrapper=stranger)
    assert "this user may not use /run/status.sock" in found["driver-agent"]


@pytest.mark.full
def test_what_may_be_meant_on_the_host_is_a_warning(agent, node):
    assert findings(agent, "warning") == {}
    powerless = ("setpriv", "--bounding-set=-net_admin")
    assert "CAP_NET_ADMIN" in findings(agent, "warning", wrapper=powerless)["privileges"]

    node.host.ip(
        "route add 192.0.2.0/24 dev br-ex table 200 proto static",
        "address del 203.0.113.11/32 dev bgp-nic",
    )
    node.host.sysctl("net/ipv4/conf/all/rp_filter", "0")
    node.host.sysctl("net/ipv4/conf/uplink/rp_filter", "1")
    found = findings(agent, "warning")
    node.host.sysctl("net/ipv4/conf/uplink/rp_filter", "0")
    node.host.ip("route del 192.0.2.0/24 table 200")
    agent.command("apply")
    assert "192.0.2.0/24" in found["plan"]
    assert "1 address that is not in place" in found["advertised"]
    assert "strict on uplink" in found["rp_filter"]


@pytest.mark.full
def test_a_second_peer_that_is_down_or_filtered_is_a_warning(lab, agent, node):
    second = "100.64.200.1"
    lines = [
        "ip prefix-list nothing deny any",
        *(ROUTER, f"neighbor {second} remote-as external", f"neighbor {second} timers connect 1"),
        *("address-family ipv4", f"neighbor {second} activate"),
        f"neighbor {second} prefix-list nothing out",
    ]
    with configured(node, lines, [ROUTER, f"no neighbor {second}"]):
        expect_warning(agent, "bgp-peers", f"{second} is ")
        lab.leaf.host.ip(f"address add {second}/30 dev {node.name}")
        node.host.ip("address add 100.64.200.2/30 dev uplink")
        expect_warning(agent, "advertised", f"203.0.113.11/32: not sent to {second}")
    node.host.ip("address del 100.64.200.2/30 dev uplink")
    lab.leaf.host.ip(f"address del {second}/30 dev {node.name}")


def test_the_replaced_agent_is_named_while_it_runs(agent, node):
    with Peer(node, "sb") as peer:
        peer.node.host.send(peer.daemon, signal.SIGSTOP)
        expect(agent, "replaced-agent", "ovn-bgp-agent is running")
