"""The instruments see what other tests rely on them not to see."""

import pytest

from rig import ping, recorder, state
from rig.leaf import NODE_AS
from rig.wait import until


def test_the_recorder_sees_writes_that_change_nothing(site):
    node = site.node
    before = state.read(node)
    with recorder.writes(node) as writes:
        node.host.ip(
            "link set uplink up",
            f"address replace {node.loopback} dev lo",
            "route replace 0.0.0.0/0 via 100.64.1.1",
            "rule add to 192.0.2.200 pref 5",
            "rule del to 192.0.2.200 pref 5",
            "neighbour add proxy 2001:db8::5 dev uplink",
            "neighbour del proxy 2001:db8::5 dev uplink",
        )
        node.host.sysctl("net/ipv4/conf/uplink/proxy_arp", "0")
        node.host.path("/etc/iproute2/note").write_text("#")
        for version in ("OpenFlow10", "OpenFlow13"):
            node.host.run(
                "ovs-ofctl", "-O", version, "add-flow", "br-ex", "priority=0,action=normal"
            )
        node.frr.configure(f"router bgp {NODE_AS}", "no bgp ebgp-requires-policy")
    assert state.read(node) == before
    assert set(writes) >= state.items("""
        link uplink add
        address 198.19.255.1/32 add
        route 0.0.0.0/0 add
        rule 192.0.2.200/32 add
        rule 192.0.2.200/32 delete
        neighbour 2001:db8::5 add
        neighbour 2001:db8::5 delete
        sysctl net/ipv4/conf/uplink/proxy_arp set
        table - set
        frr bgpd no bgp ebgp-requires-policy
    """)
    assert [write.kind for write in writes].count("flow") == 2


def test_the_recorder_sees_announcements_and_withdrawals(site):
    network = state.items("""
        frr default no bgp network import-check
        frr default address-family ipv4 unicast / network 192.0.2.200/32
        frr default address-family ipv6 unicast / network 2001:db8::5/128
    """)
    prefixes = {"192.0.2.200/32", "2001:db8::5/128"}
    until("both sessions", lambda: len(site.leaf.frr.show("bgp neighbors")) == 2)
    with recorder.updates(site.leaf) as updates:
        state.add(site.node, network)
        until("the announcements", lambda: prefixes <= site.leaf.learnt().keys())
        state.remove(site.node, network)
        until("the withdrawals", lambda: not prefixes & site.leaf.learnt().keys())
    assert set(updates) >= {(verb, p) for verb in ("announce", "withdraw") for p in prefixes}


def test_a_continuous_ping_notices_a_short_outage(site):
    block = f"to {site.node.loopback} pref 5 blackhole"
    with (
        pytest.raises(AssertionError, match="lost"),
        ping.lossless(site.leaf.host, site.node.loopback, grace=1) as [stream],
    ):
        site.leaf.host.ip(f"rule add {block}")
        sent = stream.sent
        until("two more requests", lambda: stream.sent > sent + 2)
        site.leaf.host.ip(f"rule del {block}")
