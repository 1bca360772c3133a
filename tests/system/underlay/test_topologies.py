"""Trunks, external ports, and pinned, nested and disabled routers, on two nodes."""

import contextlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig.vm import Machine, Subport
from rig.wait import until

from .site import DRIVERS

MIGRATING = Path(__file__).parents[3] / "docs/migrating.md"
PARENT, SUBPORT, SUBPORT_FLOATING = "203.0.113.40", "198.51.100.41", "203.0.113.142"
SUBPORT_IPV6, SUBPORT_TENANT = "2001:db8:2::41", "192.0.2.42"
PINNED_GATEWAY, PINNED_FLOATING, BEHIND_PINNED = "203.0.113.4", "203.0.113.144", "192.0.2.75"


def boot_behind(site, router, subnet, address, undo):
    """Give a new router a network with a VM on node-1. `undo` deletes all three."""
    cloud = site.cloud
    network = cloud.network(subnet, subnet)
    undo(cloud.delete_network, network)
    undo(cloud.delete_router, router)
    cloud.attach(router, network)
    vm = site.lab.boot(cloud.port(address, network, address), site.node)
    undo(vm.destroy)
    return vm


@pytest.fixture(scope="module")
def parts(site, other):
    """A trunk on node-2, whose router is on node-1; and the reverse, with a pinned router."""
    cloud, lab = site.cloud, site.lab
    with contextlib.ExitStack() as stack:
        undo = stack.callback
        # The daemons are killed before the cloud is put back, so the nodes must catch up.
        for node in site.node, other:
            undo(site.agent("sb", node=node).command, "apply", check=False)
        undo(lab.central.settle)
        trunk = cloud.port("trunk", site.public, PARENT)
        undo(cloud.delete_port, trunk)
        parent = lab.boot(trunk, other)
        undo(parent.destroy)
        for tag, network, ips in [
            (7, site.vlan, [SUBPORT, SUBPORT_IPV6]),
            (8, site.private, [SUBPORT_TENANT]),
        ]:
            port = cloud.subport(f"subport {tag}", network, *ips, parent=trunk, tag=tag)
            undo(cloud.delete_port, port)
            Subport(lab.add_host(f"subport-{tag}"), port, parent, tag).resume()
        cloud.floating_ip(site.router, SUBPORT_FLOATING, port, distributed=True)
        undo(cloud.delete_floating_ip, site.router, SUBPORT_FLOATING)

        pinned = cloud.router("pinned", site.public, PINNED_GATEWAY, pinned=True)
        cloud.schedule(pinned, other)
        vm = boot_behind(site, pinned, "192.0.2.64/26", BEHIND_PINNED, undo)
        # Neutron writes such a row as if it were distributed, and OVN ignores that.
        cloud.floating_ip(pinned, PINNED_FLOATING, vm.port, distributed=True)

        on_trunk = [PARENT, SUBPORT, SUBPORT_IPV6, SUBPORT_FLOATING]
        at_pinned = [PINNED_GATEWAY, PINNED_FLOATING, BEHIND_PINNED]
        places = dict.fromkeys(on_trunk + at_pinned, other) | {SUBPORT_TENANT: site.node}
        yield SimpleNamespace(
            places=places, parent=parent, pinned=pinned, on_trunk=on_trunk, at_pinned=at_pinned
        )


@pytest.fixture(scope="module", params=DRIVERS)
def driver(site, other, parts, request):
    with site.agent(request.param), site.agent(request.param, node=other):
        site.leaf.expect(site.routes(parts.places))
        yield request.param


def test_the_leaf_reaches_a_subport_and_a_subports_floating_ip(site, driver):
    site.reach(SUBPORT, SUBPORT_IPV6, SUBPORT_FLOATING)


def test_the_leaf_reaches_a_pinned_router_and_a_floating_ip_behind_it(site, driver):
    site.reach(PINNED_GATEWAY, PINNED_FLOATING)


@pytest.mark.full
def test_subports_go_and_come_with_their_parent(site, parts, driver):
    parts.parent.unplug()
    try:
        gone = dict.fromkeys([*parts.on_trunk, SUBPORT_TENANT])
        site.leaf.expect(site.routes(parts.places | gone))
    finally:
        parts.parent.plug()
    site.leaf.expect(site.routes(parts.places))
    site.reach(SUBPORT, SUBPORT_FLOATING)


@pytest.mark.full
def test_a_pinned_router_takes_its_addresses_to_another_chassis(site, other, parts, driver):
    for node in site.node, other:
        site.cloud.schedule(parts.pinned, node)
        site.leaf.expect(site.routes(parts.places | dict.fromkeys(parts.at_pinned, node)))
        site.reach(PINNED_GATEWAY, PINNED_FLOATING)


@pytest.mark.full
def test_a_disabled_router_is_withdrawn_with_its_distributed_floating_ips(site, parts, driver):
    site.cloud.set_enabled(site.router, False)
    try:
        own = ["203.0.113.11", "2001:db8:1::11", "198.51.100.11", "2001:db8:2::11"]
        kept = {*own, PARENT, SUBPORT, SUBPORT_IPV6, *parts.at_pinned}
        routes = site.routes(parts.places).items()
        site.leaf.expect({prefix: on for prefix, on in routes if prefix.split("/")[0] in kept})
    finally:
        site.cloud.set_enabled(site.router, True)
    site.leaf.expect(site.routes(parts.places))
    site.reach(SUBPORT_FLOATING)


@pytest.mark.full
@pytest.mark.parametrize("pinned", [True, False], ids=["pinned", "distributed"])
def test_a_router_on_an_exposed_tenant_network_is_reached_with_its_floating_ip(
    site, other, parts, driver, undo, pinned
):
    # The outer router remembers the MAC that an address last had, so each case has its own.
    first = 50 + 2 * pinned + 4 * (driver == "nb")
    cloud, gateway, floating = site.cloud, f"192.0.2.{first}", f"192.0.2.{first + 1}"
    router = cloud.router("inner", site.private, gateway, pinned=pinned)
    cloud.schedule(router, other)
    vm = boot_behind(site, router, "192.0.2.128/26", "192.0.2.140", undo)
    cloud.floating_ip(router, floating, vm.port, distributed=False)
    site.leaf.expect(site.routes(parts.places | {gateway: site.node, floating: site.node}))
    site.reach(gateway, floating)


@pytest.mark.full
@pytest.mark.parametrize("distributed", [False, True], ids=["centralised", "distributed"])
def test_the_floating_ip_of_a_bare_metal_machine_is_reached_or_reported(
    site, other, parts, driver, undo, distributed
):
    cloud, fixed, floating = site.cloud, "192.0.2.200", "203.0.113.160"
    claimer = other if distributed else site.node
    network = cloud.network("metal", "192.0.2.192/27", physnet="physnet1", tag=102)
    undo(cloud.delete_network, network)
    cloud.attach(site.router, network)
    undo(cloud.detach, site.router, network)
    port = cloud.external_port("metal", network, fixed, claimer=claimer)
    undo(cloud.delete_external_port, port)
    machine = Machine(site.lab.add_host(f"metal-{driver}-{claimer.name[-1]}"), port, claimer, 102)
    undo(machine.destroy)
    machine.resume()
    cloud.floating_ip(site.router, floating, port, distributed=distributed)
    undo(cloud.delete_floating_ip, site.router, floating)
    until(f"{claimer.name} to claim the port", lambda: claimer.holds(port.id))

    is_placed = driver == "sb" or not distributed
    places = {fixed: site.node, floating: claimer if is_placed else None}
    agent, warning = site.agent(driver), f"{floating}, the distributed floating IP"
    until(
        "a warning, only if no node can announce it",
        lambda: (warning in agent.command("status", check=False).stdout) != is_placed,
    )
    site.leaf.expect(site.routes(parts.places | places))
    if is_placed:
        site.reach(floating)


@pytest.mark.full
def test_the_manuals_command_removes_only_the_flows_of_external_ports(site, parts, driver):
    switch, agent = site.node.switch, site.agent(driver)
    command = re.search(r"`(ovs-ofctl del-flows [^`]*)`", MIGRATING.read_text())[1]
    agent.stop()
    try:
        before = switch.flows("br-ex")
        flow = "cookie=999,priority=910,in_port=1,dl_dst=fa:16:3e:00:00:01,actions=NORMAL"
        site.node.host.run("ovs-ofctl", "add-flow", "br-ex", flow)
        site.node.host.run(*command.replace("BRIDGE", "br-ex").split())
        assert switch.flows("br-ex") == before
    finally:
        agent.start()
