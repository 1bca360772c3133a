"""The cloud that these tests share: one node that hosts every kind of address."""

import contextlib

import pytest

from rig import ping, recorder, state
from rig.agent import Agent
from rig.cloud import host_prefix
from rig.wait import until, until_equal
from versions import NORTHBOUND_GATEWAYS

KINDS = {
    "vm": "203.0.113.11",
    "vm-ipv6": "2001:db8:1::11",
    "vlan-vm": "198.51.100.11",
    "vlan-vm-ipv6": "2001:db8:2::11",
    "distributed-floating-ip": "203.0.113.101",
    "centralised-floating-ip": "203.0.113.102",
    "gateway": "203.0.113.2",
    "gateway-ipv6": "2001:db8:1::2",
    "tenant-vm": "192.0.2.13",
    "tenant-vm-ipv6": "3fff:1000:0:1::13",
}
# The fixed addresses behind the floating IPs. They are announced, but answer under NAT.
BEHIND_NAT = ["192.0.2.11", "192.0.2.12"]
TENANT_HOSTS = [KINDS["tenant-vm"], KINDS["tenant-vm-ipv6"], *BEHIND_NAT]
PROBE = "203.0.113.199"
GATEWAY_KINDS = [
    "gateway",
    "gateway-ipv6",
    "centralised-floating-ip",
    "tenant-vm",
    "tenant-vm-ipv6",
]
DRIVERS = ["sb", pytest.param("nb", marks=NORTHBOUND_GATEWAYS)]
DRIVERS_NB_IF_FULL = ["sb", pytest.param("nb", marks=[NORTHBOUND_GATEWAYS, pytest.mark.full])]


class Site:
    def __init__(self, lab):
        self.lab, self.cloud, self.leaf = lab, lab.cloud, lab.leaf
        cloud = self.cloud
        self.node = node = lab.add_node("node-1")
        self.public = cloud.network(
            "public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1"
        )
        self.vlan = cloud.network(
            "vlan", "198.51.100.0/24", "2001:db8:2::/64", physnet="physnet1", tag=101
        )
        self.private = cloud.network("private", "192.0.2.0/26", "3fff:1000:0:1::/64")
        self.router = cloud.router("router", self.public, "203.0.113.2", "2001:db8:1::2")
        cloud.attach(self.router, self.private)
        cloud.schedule(self.router, node)
        self.vms = {
            name: lab.boot(cloud.port(name, network, *ips), node)
            for name, network, *ips in [
                ("flat", self.public, "203.0.113.11", "2001:db8:1::11"),
                ("vlan", self.vlan, "198.51.100.11", "2001:db8:2::11"),
                ("distributed", self.private, "192.0.2.11"),
                ("centralised", self.private, "192.0.2.12"),
                ("tenant", self.private, "192.0.2.13", "3fff:1000:0:1::13"),
            ]
        }
        for name in ("distributed", "centralised"):
            address, port = KINDS[f"{name}-floating-ip"], self.vms[name].port
            cloud.floating_ip(self.router, address, port, distributed=name == "distributed")
        lab.central.settle()
        #: The node as it is before any agent has run.
        self.pristine = state.read(node)
        #: Every agent gets these options.
        self.options = {}

    def agent(self, driver, kind=Agent, node=None, **options):
        options = {"expose_tenant_networks": True} | self.options | options
        return kind(node or self.node, driver, **options)

    def routes(self, moved=None):
        """Return what the leaf should know. `moved` maps addresses to another node, or to None."""
        places = dict.fromkeys([*KINDS.values(), *BEHIND_NAT], self.node) | (moved or {})
        return {host_prefix(address): {node.name} for address, node in places.items() if node}

    def reach(self, *addresses):
        ping.reach(self.leaf.host, *addresses)

    def expect_service(self):
        self.leaf.expect(self.routes())
        self.reach(*KINDS.values())

    def expect_form(self, form, prefixes=None):
        """Wait until the node announces its hosts, or these, in this form alone."""
        wanted = {state.announcement(prefix, form) for prefix in prefixes or self.routes()}
        until_equal(f"each {form}", lambda: state.announcements(state.read(self.node)), wanted)

    def expect_a_new_vm_to_be_announced(self):
        """Show that an agent is in charge, and that BGP has carried all that it did before."""
        port = self.cloud.port("after rollback", self.public, PROBE)
        vm = self.lab.boot(port, self.node)
        try:
            self.leaf.expect(self.routes({PROBE: self.node}))
        finally:
            vm.destroy()
            self.cloud.delete_port(port)
        self.leaf.expect(self.routes())

    def wipe(self):
        state.restore(self.node, self.pristine)
        self.leaf.expect({})

    def probe(self):
        """Pass a floating IP through OVN, the agent and BGP, and take it back.

        After that, all that came before has been acted on, with no need to guess at a delay.
        """
        prefix = host_prefix(PROBE)
        self.cloud.floating_ip(self.router, PROBE, self.vms["tenant"].port, distributed=False)
        try:
            until("the leaf to learn the probe", lambda: prefix in self.leaf.learnt())
        finally:
            self.cloud.delete_floating_ip(self.router, PROBE)
        until("the leaf to forget the probe", lambda: prefix not in self.leaf.learnt())
        until("the probe to be unwired", lambda: PROBE not in str(state.read(self.node)))

    @contextlib.contextmanager
    def silence(self):
        """Fail if the block, which must leave a daemon running, causes a write or a BGP update."""
        with recorder.writes(self.node) as writes, recorder.updates(self.leaf) as updates:
            yield
            self.probe()
        assert {write.subject.removesuffix("/32") for write in writes} == {PROBE}, writes
        assert updates == [("announce", host_prefix(PROBE)), ("withdraw", host_prefix(PROBE))]
