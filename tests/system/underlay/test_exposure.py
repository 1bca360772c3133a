"""From a bare node, the leaf learns each kind of address and reaches it."""

import pytest

from rig import state
from rig.wait import until_equal

from .site import BEHIND_NAT, KINDS

TENANT_HOSTS = [KINDS["tenant-vm"], KINDS["tenant-vm-ipv6"], *BEHIND_NAT]


@pytest.fixture(scope="module", params=["sb", "nb"])
def driver(request):
    return request.param


@pytest.fixture(scope="module")
def agent(site, driver):
    site.wipe()
    with site.agent(driver) as agent:
        yield agent


def test_the_leaf_learns_the_addresses_of_the_node_and_no_others(site, agent):
    site.leaf.expect(site.routes())


@pytest.mark.parametrize("kind", KINDS)
def test_the_leaf_reaches(site, agent, kind):
    site.reach(KINDS[kind])


def test_a_vm_started_later_is_reached_and_leaves_no_trace_once_unplugged(site, agent, driver):
    site.leaf.expect(site.routes())
    before = state.read(site.node)
    port = site.cloud.port(f"late {driver}", site.vlan, "198.51.100.13", "2001:db8:2::13")
    vm = site.lab.boot(port, site.node)
    try:
        site.leaf.expect(site.routes(dict.fromkeys(port.ips, site.node)))
        site.reach(*port.ips)
        vm.destroy()
        site.leaf.expect(site.routes())
        until_equal("the VM's objects to go", lambda: state.read(site.node), before)
    finally:
        site.cloud.delete_port(port)


def test_a_vlan_device_comes_and_goes_with_its_network(site, agent):
    site.leaf.expect(site.routes())
    before = state.read(site.node)
    network = site.cloud.network("short-lived", "198.18.0.0/24", physnet="physnet1", tag=300)
    device = state.items("""
        link br-ex.300 up link br-ex type vlan id 300
        address 169.254.1.44/32 dev br-ex.300 scope 0
        address fd53:d91e:400:7f17::1:2c/128 dev br-ex.300 scope 0
        sysctl net/ipv4/conf/br-ex.300/proxy_arp 1
        sysctl net/ipv6/conf/br-ex.300/proxy_ndp 1
    """)
    try:
        until_equal("the device", lambda: state.read(site.node), before | device)
    finally:
        site.cloud.delete_network(network)
    until_equal("the device to go", lambda: state.read(site.node), before)


@pytest.fixture
def reconfigure(site, agent, driver):
    """Restart the daemon with other options, until the end of the test."""

    def restart(**options):
        agent.stop()
        site.agent(driver, **options).start()

    yield restart
    restart()


def test_tenant_networks_are_withdrawn_when_the_option_is_turned_off(site, reconfigure):
    reconfigure(expose_tenant_networks=False)
    site.leaf.expect(site.routes(dict.fromkeys(TENANT_HOSTS)))


def test_a_tenant_network_announced_as_a_subnet_is_reached(site, reconfigure, driver):
    reconfigure(advertisement_method_tenant_networks="subnet")
    # The Southbound driver announces the hosts as well.
    hosts = site.routes(dict.fromkeys(TENANT_HOSTS) if driver == "nb" else {})
    site.leaf.expect(hosts | {cidr: {site.node.name} for cidr in site.private.cidrs})
    site.reach(KINDS["tenant-vm"], KINDS["tenant-vm-ipv6"])
