"""`ovn_stretched_l2_bgp_driver`: tenant subnets, announced to a peer on the provider segment."""

import contextlib

import pytest

from announce_rules import Trial
from rig import ping
from rig.frr import Frr
from rig.leaf import NODE_AS
from rig.ovsdb import set_keys
from rig.wait import until_equal

from .laws import Laws, Mode

PEER_AS, SCOPE = 65001, "a0000000-0000-4000-8000-000000000000"
PEER = {"ipv4": "203.0.113.1", "ipv6": "2001:db8:1::1"}
NODE = {"ipv4": "203.0.113.250", "ipv6": "2001:db8:1::250"}


def peering(own_as, other_as, neighbours, extra):
    lines = [f"router bgp {own_as}", " no bgp ebgp-requires-policy", " no bgp default ipv4-unicast"]
    for family, address in neighbours.items():
        lines += [
            f" neighbor {address} remote-as {other_as}",
            f" neighbor {address} timers connect 1",
            f" address-family {family} unicast",
            f"  neighbor {address} activate",
            *(f"  neighbor {address} {line}" for line in extra),
            " exit-address-family",
        ]
    return "\n".join([*lines, "exit", ""])


class Stretched(Mode):
    driver, options = "ovn_stretched_l2_bgp_driver", {"address_scopes": SCOPE}
    stale_object = "route 10.9.0.0/24 dev bgp-nic table 10"

    def build(self):
        cloud = self.cloud
        public = cloud.network("public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet2")
        scoped = cloud.network("scoped", "10.0.0.0/24", "3fff:1000::/64")
        router = self.router("router", public, ["203.0.113.2", "2001:db8:1::2"], scoped)
        scopes = {f"neutron:subnet_pool_addr_scope{version}": SCOPE for version in (4, 6)}
        cloud.nb.transact(set_keys("Logical_Switch_Port", None, "external_ids", scopes))
        cloud.attach(router, cloud.network("unscoped", "10.0.1.0/24"))
        self.boot("vm", scoped, "10.0.0.11", "3fff:1000::11")

    def next_hops(self):
        return {route["dst"]: route.get("gateway") for route in self.peer.bgp_routes()}

    def expect_service(self):
        expected = {"10.0.0.0/24": "203.0.113.2", "3fff:1000::/64": "2001:db8:1::2"}
        until_equal("the peer's routes", self.next_hops, expected)
        ping.reach(self.peer, "10.0.0.11", "3fff:1000::11")


@contextlib.contextmanager
def segment(site):
    """Put a peer on the provider segment, and yield the mode that announces to it."""
    node, peer = site.node, site.lab.add_host("segment")
    node.host.ip(
        f"link add segment up type veth peer name eth0 netns {peer.netns}",
        "link set br-two up",
        f"address add {NODE['ipv4']}/24 dev br-two",
        f"address add {NODE['ipv6']}/64 dev br-two",
    )
    node.switch.add_port("br-two", "segment")
    peer.ip(
        "link set eth0 up",
        f"address add {PEER['ipv4']}/24 dev eth0",
        f"address add {PEER['ipv6']}/64 dev eth0",
    )
    # FRR adds its own link-local address to an IPv6 next hop, and a peer would rather use that.
    prefer_global = "route-map global permit 1\n set ipv6 next-hop prefer-global\nexit\n"
    frr = Frr(peer, prefer_global + peering(PEER_AS, NODE_AS, NODE, ["route-map global in"]))
    # The operator's part, as docs/modes.md gives it.
    saved = node.host.path("/etc/frr/frr.conf")
    before, added = (
        saved.read_text(),
        peering(NODE_AS, PEER_AS, PEER, ["attribute-unchanged next-hop"]),
    )
    saved.write_text(before + added)
    node.frr.configure(*added.splitlines())
    mode = Stretched(site)
    mode.peer, mode.peer_frr = peer, frr
    try:
        yield mode
    finally:
        frr.stop()
        saved.write_text(before)
        node.frr.configure(
            f"router bgp {NODE_AS}", *(f"no neighbor {address}" for address in PEER.values())
        )
        node.switch.delete_port("segment")
        node.host.ip(
            "link del segment",
            f"address del {NODE['ipv4']}/24 dev br-two",
            f"address del {NODE['ipv6']}/64 dev br-two",
        )


@pytest.fixture(scope="module")
def mode(site):
    with segment(site) as mode, mode.serving():
        yield mode


def test_a_peer_on_the_segment_learns_the_scoped_subnets_with_the_gateway_as_next_hop(mode):
    mode.expect_service()


def test_the_devices_link_local_address_is_not_announced(mode):
    mode.expect_service()
    assert "169.254.255.1/32" in mode.node.host.ip("address show dev bgp-nic")
    known = mode.node.host.run("vtysh", "-c", "show bgp vrf all ipv4 unicast").stdout
    assert "10.0.0.0/24" in known
    assert "169.254." not in known


@pytest.mark.full
def test_rules_set_attributes_and_keep_the_next_hops(mode):
    before = mode.read()
    it = Trial(mode.agent, mode.peer_frr, ["10.0.0.0/24", "3fff:1000::/64", "203.0.113.0/24"])
    with ping.lossless(mode.peer, "10.0.0.11", "3fff:1000::11", interval=0.5):
        it.change_attributes()
        with Trial(mode.agent, mode.peer_frr, ["203.0.113.0/24", "2001:db8:1::/64"]).leaving_out():
            mode.expect_service()
    until_equal("the node as it was", mode.read, before)


@pytest.mark.full
class TestLaws(Laws):
    pass
