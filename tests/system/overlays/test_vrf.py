"""`exposing_method = vrf`: provider networks in VRFs, announced as EVPN type 5."""

import contextlib
import json
import signal
import socket
import time
from typing import ClassVar

import pytest

from announce_rules import Trial, internal_peer
from rig import ping
from rig.ovsdb import Ref, insert, mutate, update
from rig.wait import until, until_equal
from versions import NORTHBOUND_GATEWAYS

from .laws import Laws, Mode
from .site import BLUE, RED

pytestmark = NORTHBOUND_GATEWAYS

IN_RED = {
    "vm": "203.0.113.11",
    "vm-ipv6": "2001:db8:1::11",
    "vlan-vm": "198.51.100.11",
    "vlan-vm-ipv6": "2001:db8:2::11",
    "floating-ip": "203.0.113.101",
    "gateway": "203.0.113.2",
    "gateway-ipv6": "2001:db8:1::2",
    "tenant-vm": "10.0.0.11",
    "tenant-vm-ipv6": "3fff:1000::11",
    "balancer": "203.0.113.50",
}
# The anycast gateways, the router's inside addresses, and the address behind the floating IP.
ALSO_IN_RED = ["203.0.113.1", "198.51.100.1", "10.0.0.1", "3fff:1000::", "10.0.0.12"]
IN_BLUE = ["192.0.2.1", "192.0.2.2", "10.0.0.1", "10.0.0.11"]
DAMAGE = [
    "del vrf-1001",
    "del br-1001",
    "del vxlan-1001",
    "set br-1001 down",
    "set br-1001 nomaster",
    "set vxlan-1001 down",
    "set vxlan-1001 nomaster",
    # The device is made again, as it is when the node's endpoint changes.
    "set vxlan-1001 type vxlan local 198.19.255.99",
]


class Vrf(Mode):
    options: ClassVar = {
        "exposing_method": "vrf",
        "expose_tenant_networks": True,
        "protected_prefixes": "198.18.0.0/15",
    }
    vni = RED.vni

    def build(self):
        cloud = self.cloud
        public = cloud.network("public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1")
        vlan = cloud.network(
            "vlan", "198.51.100.0/24", "2001:db8:2::/64", physnet="physnet1", tag=101
        )
        self.other = cloud.network("other", "192.0.2.0/24", physnet="physnet2", tag=102)
        for network in public, vlan, self.other:
            cloud.enable_dhcp(network, dns_server="{2001:db8::53}")
            cloud.annotate(network, type="l3", vni=RED.vni)
        cloud.annotate(self.other, type="l3", vni=BLUE.vni, rt=[BLUE.target], rd=["64999:3"])
        private = cloud.network("private", "10.0.0.0/24", "3fff:1000::/64")
        same = cloud.network("same range", "10.0.0.0/24")
        router = self.router("red", public, ["203.0.113.2", "2001:db8:1::2"], private)
        self.router("blue", self.other, ["192.0.2.2"], same)
        self.vm = self.boot("flat", public, "203.0.113.11", "2001:db8:1::11")
        self.boot("vlan", vlan, "198.51.100.11", "2001:db8:2::11")
        self.member = self.boot("red", private, "10.0.0.11", "3fff:1000::11")
        self.boot("blue", same, "10.0.0.11")
        floating = self.boot("floating", private, "10.0.0.12").port
        cloud.floating_ip(router, IN_RED["floating-ip"], floating, distributed=True)
        vip = cloud.port("vip", public, IN_RED["balancer"])
        keys = {"lr_ref": router.name, "neutron:vip": vip.ips[0], "neutron:vip_port_id": vip.id}
        cloud.nb.transact(
            insert(
                "Load_Balancer", "lb", name="lb", vips={vip.ips[0]: "10.0.0.11"}, external_ids=keys
            ),
            mutate("Logical_Router", router.name, "load_balancer", ("insert", Ref("lb"))),
            # As Neutron does for a VIP: the router answers for it, not the port.
            update("Logical_Switch_Port", vip.id, addresses=[], port_security=[]),
        )

    def expect_service(self):
        self.site.expect(RED, [*IN_RED.values(), *ALSO_IN_RED])
        self.site.expect(BLUE, IN_BLUE)
        self.site.reach(RED, *IN_RED.values())
        # Only the VM behind this VRF has a way back to its client.
        self.site.reach(BLUE, "10.0.0.11")


@pytest.fixture(scope="module")
def mode(site):
    with Vrf(site).serving() as mode:
        yield mode


def test_a_reload_changes_attributes_and_withdraws_only_what_is_left_out(mode, site):
    def pings(*kinds):
        addresses = [IN_RED[kind] for kind in kinds]
        stack = contextlib.ExitStack()
        for address in addresses:
            source = RED.source(address)
            stack.enter_context(ping.lossless(site.leaf.host, address, interval=0.5, **source))
        return stack

    before = mode.read()
    # These have the gateway's addresses, and not the anycast gateway's.
    ranges = ["203.0.113.2/31", "203.0.113.8/29", "203.0.113.96/27", "2001:db8:1::/64"]
    it = Trial(mode.agent, site.leaf.frr, [*ranges, "3fff:1000::/64"], RED.name)
    with internal_peer(site.lab, site.node, "internal") as internal, pings(*IN_RED):
        it.change_attributes(internal)
    it = Trial(mode.agent, site.leaf.frr, ranges, RED.name)
    with pings("vlan-vm", "tenant-vm", "tenant-vm-ipv6"), it.leaving_out():
        pass
    until_equal("the node as it was", mode.read, before)


def test_the_leaf_reaches_every_kind_of_address_and_two_vnis_keep_one_range_apart(mode):
    mode.expect_service()


def test_a_vm_learns_the_anycast_gateway_from_a_router_advertisement(mode):
    def solicit():
        with socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as wire:
            wire.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
            wire.sendto(bytes([133, *bytes(7)]), ("ff02::2", 0, 0, socket.if_nametoindex("eth0")))

    def learnt():
        mode.vm.host.call(solicit)
        return "via fe80::200:3e9:0 " in mode.vm.host.ip("route show proto ra", options=("-6",))

    until("a default route from an advertisement", learnt)


@pytest.mark.full
def test_the_routes_follow_a_change_of_targets(mode):
    good = mode.read()
    mode.cloud.annotate(mode.other, type="l3", vni=BLUE.vni, rt="65000:78")
    mode.site.expect(BLUE, [])
    mode.cloud.annotate(mode.other, type="l3", vni=BLUE.vni, rt=BLUE.target, rd="64999:3")
    mode.site.expect(BLUE, IN_BLUE)
    until_equal("the old targets to go", mode.read, good)


@pytest.mark.full
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tunnel_carries_traffic_again_although_bgpd_is_busy(mode, damage):
    """bgpd then hears in one go that the VNI has left and returned, as after any quick repair."""

    def times_taken():
        return mode.agent.log().count('changed action=add object="frr vrf vrf-1001 > vni 1001"')

    good, before, host = mode.read(), times_taken(), mode.node.host
    host.send("bgpd", signal.SIGSTOP)
    try:
        host.ip(f"link {damage}")
        # If this is too short for the daemon to act, the test only shows less.
        time.sleep(1)
    finally:
        host.send("bgpd", signal.SIGCONT)
    # FRR has the line before the daemon knows it, and the next test's damage must not come between.
    until("the daemon to end its repair", lambda: times_taken() > before)
    until_equal("the repair", mode.read, good)
    mode.expect_service()


@pytest.mark.full
def test_a_route_that_zebra_has_lost_is_announced_again(mode):
    """zebra takes a twin of the route for the route itself, and forgets both with the twin."""
    gateway, host = IN_RED["gateway"], mode.node.host
    [route] = json.loads(host.ip(f"route show {gateway} table {RED.vni}", options=("-j",)))
    twin = f"{gateway} dev {route['dev']} table {RED.vni} proto static"
    host.ip(f"route append {twin}", f"route del {twin}")
    mode.site.expect(RED, {*IN_RED.values(), *ALSO_IN_RED} - {gateway})
    with ping.lossless(mode.site.leaf.host, IN_RED["tenant-vm"], **RED.source(gateway)):
        mode.expect_service()
    assert "FRR has missed an announcement" in mode.agent.log()


@pytest.mark.full
def test_a_node_that_boots_with_our_statements_saved_in_frr_conf_serves_and_stops_serving(mode):
    node, good = mode.node, mode.read()
    saved = node.host.path("/etc/frr/frr.conf")
    own = saved.read_text()
    saved.write_text(node.host.run("vtysh", "-c", "show running-config no-header").stdout)
    mode.agent.stop()
    node.frr.stop()
    node.host.ip("link del group 999")
    node.frr.start()
    saved.write_text(own)
    mode.agent.start()
    until_equal("the repair", mode.read, good)
    mode.expect_service()

    mode.clear()
    until_equal("all of ours to go", mode.read, mode.idle)
    mode.build()
    mode.expect_service()


class TestLaws(Laws):
    pass
