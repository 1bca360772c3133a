"""A gateway and a compute node that reach OVN over the fabric, and a tenant who covers it."""

import contextlib
import json
import signal

import pytest

from rig import ping, recorder, state
from rig.agent import Agent
from rig.cloud import host_prefix
from rig.lab import Lab
from rig.ovsdb import mutate, request, set_keys
from rig.wait import until
from versions import NORTHBOUND_GATEWAYS

pytestmark = pytest.mark.full

SERVER_V4, SERVER_V6 = "198.18.0.2", "2001:db8:fffe::2"
FLOATING_IP, PROVIDER_VM_V6 = "203.0.113.101", "2001:db8:1::11"
# These hosts are on the compute node, so their packets cross the tunnel from the gateway.
TENANT_HOSTS = ("192.0.2.13", "3fff:1000:0:1::13")
# Each of the tenant's subnets, with the address of the tenant's VM in it and the reported cause.
RANGES = {
    "198.18.0.0/24": (SERVER_V4, "an OVN database server"),
    "2001:db8:fffe::/64": (SERVER_V6, "an OVN database server"),
    "100.64.0.0/22": ("100.64.1.1", "of this node"),
    "2001:db8:ffff:1::/64": ("2001:db8:ffff:1::1", "of this node"),
    "198.19.255.0/28": ("198.19.255.2", "198.19.255."),
    "203.0.113.96/27": (FLOATING_IP, "on a provider network"),
    "2001:db8:1::/112": (PROVIDER_VM_V6, "on a provider network"),
}
DRIVERS = ["sb", pytest.param("nb", marks=NORTHBOUND_GATEWAYS)]


class Site:
    def __init__(self, lab):
        self.lab, self.cloud, self.leaf = lab, lab.cloud, lab.leaf
        cloud = self.cloud
        self.gateway, self.compute = lab.add_node("gateway"), lab.add_node("compute")
        self._serve_databases_over_the_fabric()

        public = cloud.network("public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1")
        other = cloud.network(
            "other", "198.51.100.0/24", "2001:db8:2::/64", physnet="physnet1", tag=101
        )
        private = cloud.network("private", "192.0.2.0/26", "3fff:1000:0:1::/64")
        router = cloud.router("router", public, "203.0.113.2", "2001:db8:1::2")
        cloud.attach(router, private)
        # Neutron lets a subnet overlap any provider network but that of its own router's gateway.
        self.intruder = cloud.router("intruder", other, "198.51.100.2", "2001:db8:2::2")
        for each in router, self.intruder:
            cloud.schedule(each, self.gateway)
        lab.boot(cloud.port("tenant", private, *TENANT_HOSTS), self.compute)
        lab.boot(cloud.port("provider", public, "203.0.113.11", PROVIDER_VM_V6), self.compute)
        floating = lab.boot(cloud.port("floating", private, "192.0.2.11"), self.compute)
        cloud.floating_ip(router, FLOATING_IP, floating.port, distributed=True)
        lab.central.settle()

        at_gateway = ["203.0.113.2", "2001:db8:1::2", "198.51.100.2", "2001:db8:2::2", "192.0.2.11"]
        on_compute = [FLOATING_IP, "203.0.113.11", PROVIDER_VM_V6]
        self.routes = {host_prefix(ip): {"gateway"} for ip in [*at_gateway, *TENANT_HOSTS]}
        self.routes |= {host_prefix(ip): {"compute"} for ip in on_compute}

    def _serve_databases_over_the_fabric(self):
        central = self.lab.central
        self.leaf.host.ip(
            f"link add central up type veth peer name uplink netns {central.host.netns}",
            "address add 198.18.0.1/24 dev central",
            "address add 2001:db8:fffe::1/64 dev central",
        )
        central.host.ip(
            "link set uplink up",
            f"address add {SERVER_V4}/24 dev uplink",
            f"address add {SERVER_V6}/64 dev uplink",
            "route add default via 198.18.0.1",
            "route add default via 2001:db8:fffe::1",
        )
        self.remotes = {central.sb: f"{SERVER_V4}:6642", central.nb: f"[{SERVER_V6}]:6641"}
        for database, remote in self.remotes.items():
            address, port = remote.rsplit(":", 1)
            control = database.path.with_name(f"{database.path.name}.ctl")
            request(control, "ovsdb-server/add-remote", f"ptcp:{port}:{address}")
        setting = {"ovn-remote": f"tcp:{SERVER_V4}:6642"}
        self.gateway.switch.change(set_keys("Open_vSwitch", None, "external_ids", setting))

    def agent(self, node, driver, **options):
        agent = Agent(node, driver, expose_tenant_networks=True, **options)
        text = agent.config.read_text()
        for database, remote in self.remotes.items():
            text = text.replace(database.remote, f"tcp:{remote}")
        agent.config.write_text(text)
        return agent

    @contextlib.contextmanager
    def intrusion(self, *subnets):
        """The tenant attaches these subnets, and boots a VM with the addresses that it covets."""
        cloud = self.cloud
        network = cloud.network("coveted", *subnets)
        before = cloud.nb.get("Logical_Router", "ports", name=self.intruder.name)
        cloud.attach(self.intruder, network)
        port = cloud.port("intruder", network, *(RANGES[subnet][0] for subnet in subnets))
        cloud.bind(port, self.compute)
        vm = self.lab.paused_vm(port, self.compute)
        try:
            until("the intruder's port to be up", lambda: self.compute.holds(port.id))
            yield
        finally:
            vm.destroy()
            added = cloud.nb.get("Logical_Router", "ports", name=self.intruder.name)
            added.remove(before)
            cloud.nb.transact(
                mutate("Logical_Router", self.intruder.name, "ports", ("delete", added))
            )
            cloud.delete_network(network)

    def expect_service(self):
        self.leaf.expect(self.routes)
        ping.reach(self.leaf.host, FLOATING_IP, PROVIDER_VM_V6, *TENANT_HOSTS)


@pytest.fixture(scope="module")
def site():
    with Lab() as lab:
        yield Site(lab)


def refusals(agent):
    """Return the daemon's warnings about the tenant's subnets, by subnet."""
    output = agent.command("status", "--format", "json", check=False).stdout
    warnings = json.loads(output)["warnings"] if output else []
    return {text.split(",")[0]: text for text in warnings if "neither wired nor announced" in text}


@pytest.mark.parametrize("steering", ["address", "table"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_tenant_subnet_over_each_range_costs_no_ping_and_no_session(site, driver, steering):
    agents = [site.agent(node, driver, steering=steering) for node in (site.gateway, site.compute)]
    with agents[0] as agent, agents[1]:
        site.expect_service()
        own = (SERVER_V4, SERVER_V6, "100.64.1.1", "2001:db8:ffff:1::1", site.compute.loopback)
        with (
            ping.lossless(site.leaf.host, FLOATING_IP, PROVIDER_VM_V6, *TENANT_HOSTS),
            ping.lossless(site.gateway.host, *own),
            recorder.updates(site.leaf) as updates,
            site.intrusion(*RANGES),
        ):
            until("each subnet to be refused", lambda: refusals(agent).keys() == RANGES.keys())
            for subnet, text in refusals(agent).items():
                assert RANGES[subnet][1] in text
            assert not [item for item in state.read(site.gateway) if item.subject in RANGES]
            site.expect_service()
        assert updates == []


@pytest.mark.parametrize("steering", ["address", "table"])
@pytest.mark.parametrize(
    ("driver", "subnet", "via"),
    [
        ("sb", "198.18.0.0/24", "198.51.100.2"),
        pytest.param("nb", "2001:db8:fffe::/64", "2001:db8:2::2", marks=NORTHBOUND_GATEWAYS),
    ],
)
def test_a_gateway_that_is_locked_out_of_ovn_recovers(site, driver, subnet, via, steering):
    server, family = RANGES[subnet][0], "-6" if ":" in subnet else "-4"
    agents = [site.agent(node, driver, steering=steering) for node in (site.gateway, site.compute)]
    with agents[0] as agent, agents[1]:
        site.expect_service()
        with site.intrusion(subnet), ping.lossless(site.leaf.host, *TENANT_HOSTS):
            agent.stop(signal.SIGKILL)
            # This is how a program without the guard wires the subnet and announces its host.
            site.gateway.host.ip(
                f"route add {subnet} via {via} dev br-ex.101 table 200",
                *[f"rule add to {subnet} lookup 200 pref 32000"] * (steering == "address"),
                f"address add {server} dev bgp-nic",
                options=(family,),
            )
            assert "dev br-ex.101" in site.gateway.host.ip(f"route get {server}")
            agent.start()
            until("the daemon to hear from OVN again", lambda: subnet in refusals(agent))
            assert "dev uplink" in site.gateway.host.ip(f"route get {server}")
            site.expect_service()
