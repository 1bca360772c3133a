"""From a bare node, the leaf learns each kind of address and reaches it."""

import pytest

from rig import state
from rig.leaf import NODE_AS
from rig.wait import until, until_equal

from .site import DRIVERS, KINDS, TENANT_HOSTS


@pytest.fixture(scope="module", params=DRIVERS)
def driver(request):
    return request.param


@pytest.fixture(scope="module")
def agent(site, driver, form):
    site.wipe()
    with site.agent(driver) as agent:
        site.leaf.expect(site.routes())
        yield agent


def test_the_leaf_learns_the_addresses_of_the_node_and_no_others(site, agent, form):
    site.leaf.expect(site.routes())
    site.expect_form(form)


@pytest.mark.parametrize("kind", KINDS)
def test_the_leaf_reaches(site, agent, kind):
    site.reach(KINDS[kind])


@pytest.mark.parametrize("network", ["flat", "vlan"])
def test_a_vm_that_must_resolve_its_subnets_ipv6_gateway_is_reached(site, agent, network):
    """Only the flat network has a router, and neither has anything at that address."""
    vm = site.vms[network]
    site.leaf.expect(site.routes())
    vm.host.ip(f"route replace default via {vm.port.network.gateways[1]} dev eth0")
    try:
        site.reach(vm.port.ips[1])
    finally:
        vm.host.ip(
            "route replace default via fe80::1 dev eth0",
            f"neighbour flush to {vm.port.network.gateways[1]} dev eth0",
        )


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


def vlan_device(tag):
    """Tags 300, 556 and 812 share their low byte, and so their markers."""
    return state.items(f"""
        link br-ex.{tag} up link br-ex type vlan id {tag}
        address 169.254.1.44/32 dev br-ex.{tag} scope 0
        address fd53:d91e:400:7f17::1:2c/128 dev br-ex.{tag} scope 0
        sysctl net/ipv4/conf/br-ex.{tag}/proxy_arp 1
        sysctl net/ipv6/conf/br-ex.{tag}/proxy_ndp 1
    """)


def test_a_network_made_again_with_another_tag_leaves_no_old_vlan_device(site, agent):
    site.leaf.expect(site.routes())
    before = state.read(site.node)
    for tag in 300, 556, 812:
        network = site.cloud.network("short-lived", "198.18.0.0/24", physnet="physnet1", tag=tag)
        try:
            if not agent.running():
                agent.start()
            until_equal("one device", lambda: state.read(site.node), before | vlan_device(tag))
            if tag == 556:
                agent.stop()
        finally:
            site.cloud.delete_network(network)
    until_equal("the device to go", lambda: state.read(site.node), before)


def test_a_vlan_device_stays_while_the_operator_routes_through_it(site, agent):
    site.leaf.expect(site.routes())
    before = state.read(site.node)
    routes = "198.18.8.0/24 dev br-ex.300", "2001:db8:8::/64 dev br-ex.300"
    network = site.cloud.network("short-lived", "198.18.0.0/24", physnet="physnet1", tag=300)
    try:
        until_equal("the device", lambda: state.read(site.node), before | vlan_device(300))
        site.node.host.ip(*(f"route add {route}" for route in routes))
    finally:
        site.cloud.delete_network(network)
    for route in routes:
        refusal = f"route {route} would go with it"
        until(
            "the refusal",
            lambda refusal=refusal: refusal in agent.command("status", check=False).stdout,
        )
        # The kernel announces an IPv4 route's removal just before it removes the route.
        with site.node.host.preempting(agent.daemon):
            # This fails if it is gone.
            site.node.host.ip(f"route del {route}")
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


@pytest.mark.full
def test_the_operators_link_neighbour_and_routes_outlast_a_clean_up(site, reconfigure):
    node, instance = site.node, f"router bgp {NODE_AS} vrf bgp-vrf"
    routes = ["198.18.7.0/24 dev br-ex", "2001:db8:7::/64 dev br-ex", "198.18.8.0/24 dev br-ex.101"]
    before = state.read(node)
    node.host.ip("link add own up master bgp-vrf type dummy", *(f"route add {r}" for r in routes))
    node.frr.configure(instance, "neighbor 198.18.9.1 remote-as 65001")
    try:
        theirs = state.read(node) - before
        assert {"link", "frr"} <= {item.kind for item in theirs}
        reconfigure(expose_tenant_networks=False, clear_vrf_routes_on_startup=True)
        site.leaf.expect(site.routes(dict.fromkeys(TENANT_HOSTS)))
        until("the tenant's wiring to go", lambda: "192.0.2.0/26" not in str(state.read(node)))
        assert theirs <= state.read(node)
    finally:
        node.frr.configure(instance, "no neighbor 198.18.9.1")
        # This fails if one is gone.
        node.host.ip("link del own", *(f"route del {route}" for route in routes))
