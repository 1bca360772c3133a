"""`exposing_method = ovn`: a second OVN routes for the node, whose kernel forwards nothing."""

import contextlib
import select
import socket
from typing import ClassVar

import pytest

from announce_rules import Trial
from rig import ping, state
from rig.leaf import LEAF_V4, LEAF_V6
from rig.wait import until, until_equal
from versions import NORTHBOUND_GATEWAYS

from . import second_ovn
from .laws import Laws, Mode
from .second_ovn import PEERS, UPLINKS

pytestmark = NORTHBOUND_GATEWAYS

VM, TENANT = ["203.0.113.11", "2001:db8:1::11"], ["10.0.0.11", "3fff:1000::11"]
GATEWAY = ["203.0.113.2", "2001:db8:1::2"]
# Enough flows that some are hashed to each uplink.
CLIENTS = [f"198.18.1.{n}" for n in range(1, 25)]
TABLES = {
    "Logical_Router": ["name"],
    "Logical_Switch_Port": ["name"],
    "Logical_Router_Port": ["name", "mac"],
    "Logical_Router_Static_Route": ["ip_prefix", "nexthop"],
    "Logical_Router_Policy": ["match"],
    "Static_MAC_Binding": ["ip", "mac"],
}


class LocalOvn(Mode):
    options: ClassVar = {
        "exposing_method": "ovn",
        "expose_tenant_networks": True,
        "protected_prefixes": "198.18.0.0/15",
    }

    usual_findings = tuple(
        f"warning bgp-peers {peer} is Idle (Admin)" for peer in ("100.64.2.1", "2001:db8:ffff:2::1")
    )

    def __init__(self, site):
        node, self.own = second_ovn.add_node(site.lab)
        site.leaf.host.ip(*(f"address add {client} dev lo" for client in CLIENTS))
        super().__init__(site, node)

    def make_agent(self):
        agent = super().make_agent()
        with agent.config.open("a") as config:
            config.write(
                f"[local_ovn_cluster]\novn_nb_connection = {self.own.nb.remote}\n"
                f"external_nics = nic1,nic2\npeer_ips = {','.join(PEERS)}\n"
                "provider_networks_pool_prefixes = 203.0.113.0/24,2001:db8:1::/64\n"
            )
        self.prepare(agent)
        return agent

    def prepare(self, agent):
        """The uplinks' flows wait for the patch ports that the first rows bring."""
        agent.command("apply")
        patches = [f"patch-uplink{n}-localnet-to-br-bgp" for n in UPLINKS]
        until("the patch ports", lambda: all(map(self.node.switch.ofport, patches)))

    def build(self):
        public = self.cloud.network(
            "public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet9"
        )
        private = self.cloud.network("private", "10.0.0.0/24", "3fff:1000::/64")
        self.router("router", public, GATEWAY, private)
        self.boot("vm", public, *VM)
        self.boot("tenant", private, *TENANT)

    def read(self):
        found = {item for item in super().read() if item.subject != "br-bgp"}
        for table, columns in TABLES.items():
            found |= {
                state.Item("row", table, str(sorted(row.items())))
                for row in self.own.nb.select(table, *columns)
            }
        return found

    def versions(self):
        return super().versions(), [self.own.nb.select(table, "_version") for table in TABLES]

    def expect_sessions(self, peers):
        def up():
            return {row["dst_ip"] for row in self.own.nb.select("BFD", "dst_ip", status="up")}

        until_equal("the BFD sessions", up, set(peers))

    def expect_uplinks(self, *numbers):
        routes = {
            f"{ip}/{128 if ':' in ip else 32}": {f"up{n}" for n in numbers}
            for ip in VM + TENANT + GATEWAY
        }
        until_equal("the leaf's routes", self.site.leaf.next_hops, routes)

    def expect_service(self):
        self.expect_sessions(PEERS)
        self.expect_uplinks(*UPLINKS)
        for address in VM + TENANT:
            ping.reach(self.site.leaf.host, address, source=LEAF_V6 if ":" in address else LEAF_V4)

    def answering_uplinks(self):
        """Ping from every client, and return the leaf's links on which the replies came."""
        leaf, links = self.site.leaf.host, set()
        with (
            leaf.call(
                lambda: socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x0800))
            ) as wire,
            contextlib.ExitStack() as stack,
        ):
            pings = [
                stack.enter_context(contextlib.closing(ping.Ping(leaf, VM[0], source=client)))
                for client in CLIENTS
            ]

            def all_answered():
                for each in pings:
                    if not each.collect():
                        each.send()
                while select.select([wire], [], [], 0)[0]:
                    packet, (link, *_) = leaf.call(lambda: wire.recvfrom(128))
                    if socket.inet_ntoa(packet[12:16]) == VM[0]:
                        links.add(link)
                return all(each.answered for each in pings)

            until("every client to be answered", all_answered)
        return links


@pytest.fixture(scope="module")
def mode(site):
    with LocalOvn(site).serving() as mode:
        yield mode


def test_the_leaf_reaches_a_vm_and_a_tenant_host_over_both_uplinks(mode):
    mode.expect_service()
    mode.own.settle()
    until_equal("replies on both uplinks", mode.answering_uplinks, {"up1", "up2"})
    assert mode.node.host.run("sysctl", "-n", "net.ipv4.ip_forward").stdout == "0\n"


@pytest.mark.full
def test_traffic_goes_on_over_one_uplink_when_the_other_is_cut(mode, site):
    site.leaf.host.sysctl("net/ipv6/conf/up1/keep_addr_on_down", "1")
    site.leaf.host.ip("link set up1 down")
    try:
        mode.expect_sessions(peer for peer in PEERS if "102" in peer)
        mode.expect_uplinks(2)
        assert mode.answering_uplinks() == {"up2"}
        checked = mode.agent.command("check", check=False).stdout
        assert "warning  bfd             the session with 100.64.101.1 is not up" in checked
    finally:
        site.leaf.host.ip("link set up1 up")
    mode.expect_service()


@pytest.mark.full
@pytest.mark.routes
def test_the_leaf_reaches_the_hosts_that_routes_announce(mode):
    with mode.with_routes(*VM, *TENANT, *GATEWAY):
        mode.expect_service()


@pytest.mark.full
def test_rules_set_attributes_and_leave_hosts_out(mode, site):
    it = Trial(mode.agent, site.leaf.frr, VM)
    with ping.lossless(site.leaf.host, TENANT[0], interval=0.5, source=LEAF_V4):
        with ping.lossless(site.leaf.host, VM[0], interval=0.5, source=LEAF_V4):
            it.change_attributes()
        with it.leaving_out():
            pass
    mode.expect_service()


@pytest.mark.full
class TestLaws(Laws):
    pass
