"""Addresses move between two nodes with real ovn-controllers, and the leaf follows."""

import pytest

from rig import state
from rig.wait import until

from .site import BEHIND_NAT, DRIVERS, GATEWAY_KINDS, KINDS


@pytest.fixture(scope="module", params=DRIVERS)
def driver(site, other, request):
    with site.agent(request.param), site.agent(request.param, node=other):
        site.leaf.expect(site.routes())
        yield request.param


def migrate(site, vm, destination, during=lambda: None):
    """Move a VM by the steps that Nova and Neutron take."""
    site.cloud.bind(vm.port, vm.node, migrating_to=destination)
    moved = site.lab.paused_vm(vm.port, destination)
    site.lab.central.settle()
    during()
    vm.host.ip("link set eth0 down")
    moved.resume()
    site.cloud.bind(vm.port, destination)
    vm.destroy()
    until("the port to move", lambda: destination.holds(vm.port.id))
    return moved


def test_a_vm_migrates(site, other, driver):
    addresses = site.vms["flat"].port.ips

    def during():
        # The Northbound database does not say which of the two has the running VM.
        nodes = {site.node.name, other.name} if driver == "nb" else {site.node.name}
        both = {prefix: nodes for prefix in site.routes() if prefix.split("/")[0] in addresses}
        until("the announcers", lambda: site.leaf.learnt() == site.routes() | both)

    site.vms["flat"] = migrate(site, site.vms["flat"], other, during)
    try:
        site.leaf.expect(site.routes(dict.fromkeys(addresses, other)))
        site.reach(*addresses)
    finally:
        site.vms["flat"] = migrate(site, site.vms["flat"], site.node)
    site.leaf.expect(site.routes())
    site.reach(*addresses)


def test_a_distributed_floating_ip_migrates_with_its_vm(site, other, driver):
    address = KINDS["distributed-floating-ip"]

    def during():
        # OVN takes it in on the source alone, until the destination becomes the port's chassis.
        wanted = site.agent(driver, node=other).command("desired", "--format", "prefixes").stdout
        assert f"{address}/32" not in wanted.split()
        site.leaf.expect(site.routes())
        site.reach(address)

    site.vms["distributed"] = migrate(site, site.vms["distributed"], other, during)
    try:
        site.leaf.expect(site.routes({address: other}))
        site.reach(address)
    finally:
        site.vms["distributed"] = migrate(site, site.vms["distributed"], site.node)
    site.leaf.expect(site.routes())
    site.reach(address)


@pytest.mark.full
def test_an_address_reused_elsewhere_while_the_daemon_was_down_is_given_up(
    site, other, driver, undo
):
    address, agent = "203.0.113.150", site.agent(driver)
    site.cloud.floating_ip(site.router, address, site.vms["tenant"].port, distributed=True)
    try:
        site.leaf.expect(site.routes({address: site.node}))
        agent.stop()
    finally:
        site.cloud.delete_floating_ip(site.router, address)
    port = site.cloud.port("new owner", site.public, address)
    undo(site.cloud.delete_port, port)
    undo(site.lab.boot(port, other).destroy)
    site.leaf.expect(site.routes() | {f"{address}/32": {site.node.name, other.name}})

    agent.start()
    site.leaf.expect(site.routes({address: other}))
    until("its objects to go", lambda: address not in str(state.read(site.node)))
    site.reach(address)


def test_a_gateway_fails_over_with_its_centralised_floating_ips(site, other, driver, undo):
    reachable = [KINDS[kind] for kind in GATEWAY_KINDS]
    undo(site.cloud.schedule, site.router, site.node)
    site.cloud.schedule(site.router, other, site.node)
    site.leaf.expect(site.routes(dict.fromkeys(reachable + BEHIND_NAT, other)))
    site.reach(*KINDS.values())

    undo(other.start_controller)
    other.stop_controller(unregister=True)
    site.expect_service()


def test_a_virtual_ip_changes_hands_with_its_floating_ip(site, other, driver, undo):
    cloud, nodes = site.cloud, (site.node, other)
    vips = {site.public: "203.0.113.30", site.private: "192.0.2.30"}
    floating = "203.0.113.130"
    fixed, pairs = {}, []
    for network, vip in vips.items():
        vms = []
        for number, node in enumerate(nodes, 1):
            address = f"{vip[:-1]}{number}"
            port = cloud.port(f"vrrp {address}", network, address, pairs=(vip,))
            vms.append(site.lab.boot(port, node))
            undo(cloud.delete_port, port)
            undo(vms[-1].destroy)
            # The gateway announces tenant addresses, wherever they are.
            fixed[address] = node if network == site.public else site.node
        virtual = cloud.virtual_port(f"vip {vip}", network, vip, *(vm.port for vm in vms))
        undo(cloud.delete_port, virtual)
        pairs.append((virtual, vms))
    cloud.floating_ip(site.router, floating, pairs[1][0], distributed=True)
    undo(cloud.delete_floating_ip, site.router, floating)
    site.leaf.expect(site.routes(fixed))

    for index, node in enumerate(nodes):
        for virtual, vms in pairs:
            if index:
                vms[0].host.ip(f"address del {virtual.ips[0]}/32 dev eth0")
            take(site, vms[index], virtual)
        held = {vips[site.public]: node, floating: node, vips[site.private]: site.node}
        site.leaf.expect(site.routes(fixed | held))
        site.reach(vips[site.public], floating)


def take(site, vm, virtual):
    [address] = virtual.ips
    vm.host.ip(f"address add {address}/32 dev eth0")

    def claimed():
        vm.announce(address)
        return vm.node.holds(virtual.id)

    until(f"{vm.node.name} to claim {address}", claimed)
    site.cloud.note_holder(virtual, vm.node)
