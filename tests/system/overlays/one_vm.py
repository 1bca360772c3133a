"""The smallest cloud with a routed VNI: one VM, whose port a test binds and unbinds."""

import contextlib
from typing import ClassVar

from rig.agent import Agent
from rig.frr import DAEMONS
from rig.ovsdb import set_keys, update
from rig.relay import Relay
from rig.wait import until_equal

from .laws import Mode
from .site import BLUE

ADDRESSES = ["203.0.113.11", "2001:db8:1::11"]


class OneVm(Mode):
    options: ClassVar = {"exposing_method": "vrf"}

    def make_agent(self):
        """The agent reaches FRR through a relay, so that a test can delay one command."""
        host, sockets = self.node.host, [f"{daemon}.vty" for daemon in (*DAEMONS, "staticd")]
        directory = host.directory / "relay"
        directory.mkdir(exist_ok=True)
        self.relay = Relay(
            [directory / name for name in sockets], [host.path(f"/run/frr/{n}") for n in sockets]
        )
        return Agent(self.node, self.driver, frr_socket_dir=directory, **self.options)

    @contextlib.contextmanager
    def serving(self):
        with contextlib.closing(self.relay), super().serving():
            yield self

    def build(self):
        network = self.cloud.network(
            "public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1"
        )
        self.cloud.enable_dhcp(network)
        self.cloud.annotate(network, type="l3", vni=BLUE.vni, rt=BLUE.target)
        self.port = self.boot("vm", network, *ADDRESSES).port

    def leave(self):
        table, elsewhere = "Logical_Switch_Port", "elsewhere.example.org"
        self.cloud.nb.transact(
            update(table, self.port.id, options={"requested-chassis": elsewhere}),
            set_keys(table, self.port.id, "external_ids", {"neutron:host_id": elsewhere}),
        )

    def come_back(self):
        self.cloud.bind(self.port, self.node)

    def expect_idle(self):
        def left():
            return {item for item in self.read() - self.idle if self.vms[0].tap not in repr(item)}

        until_equal("the VNI to go", left, set())

    def expect_service(self):
        self.site.expect(BLUE, [*ADDRESSES, "203.0.113.1"])
        self.site.reach(BLUE, *ADDRESSES)
