"""Real packets through ovn-controller and Open vSwitch, to members on two chassis."""

import re
import subprocess
from pathlib import Path

import pytest
from observe import assert_all_active, assert_operating, row_of
from scenarios import FIP, VIP, VIP6
from world import WEB6_1, WEB6_2, WEB_1, WEB_2, eventually

from cloud_api import NEUTRON

BOTH = {"web-1", "web-2"}


def assert_served_by(world, names, *fronts):
    """Of thirty flows each, none is lost, and exactly these members answer."""
    for front in fronts:
        answers = set()
        for _ in range(30):
            answers.add(world.client.ask(*front))
            assert answers <= names, front
        assert answers == names, front


def test_stopped_member_is_avoided_and_then_recovers(world, tenant, finish):
    lb = tenant.balancer(
        VIP,
        tenant.service_of("TCP", 80, WEB_1, WEB_2, monitored=True),
        tenant.service_of("UDP", 53, WEB_1, WEB_2, monitored=True),
    )
    world.floating_ip(FIP, lb.fields["vip_port_id"])
    fronts = [(p, a, port) for p, port in (("TCP", 80), ("UDP", 53)) for a in (VIP, FIP)]
    services = [lb.nested(80), lb.nested(53)]
    parents = [lb, *(item for service in services for item in service)]
    first, second = ([pool.members()[a] for _, pool in services] for a in (WEB_1, WEB_2))
    healthy = dict.fromkeys([*parents, *first, *second], "ONLINE")

    eventually(lambda: assert_served_by(world, BOTH, *fronts))
    eventually(lambda: assert_operating(healthy))

    world.web_1.stop()
    degraded = healthy | dict.fromkeys(parents, "DEGRADED") | dict.fromkeys(first, "ERROR")
    eventually(lambda: assert_operating(degraded))
    eventually(lambda: assert_served_by(world, {"web-2"}, *fronts))
    assert_all_active(world)

    world.web_1.start()
    eventually(lambda: assert_operating(healthy))
    eventually(lambda: assert_served_by(world, BOTH, *fronts))
    finish(lb)


def test_disabled_member_gets_no_ipv6_traffic_until_it_is_enabled(world, tenant, finish):
    lb = tenant.balancer(VIP6, tenant.service_of("TCP", 80, WEB6_1, WEB6_2, monitored=True))
    member = lb.nested(80)[1].members()[WEB6_1]
    member.update(admin_state_up=False)
    assert_operating({member: "OFFLINE"})
    assert list(row_of(lb)["ip_port_mappings"]) == [f"[{WEB6_2}]"]
    eventually(lambda: assert_served_by(world, {"web-2"}, ("TCP", VIP6, 80)))

    member.update(admin_state_up=True)
    eventually(lambda: assert_served_by(world, BOTH, ("TCP", VIP6, 80)))
    eventually(lambda: assert_operating({member: "ONLINE", lb: "ONLINE"}))
    finish(lb)


@pytest.mark.full
def test_balancer_without_a_working_router_serves_nobody_and_says_so(
    world, tenant, reconciler, finish
):
    server = world.machine("islander", "gw-1", "10.0.5.11")
    client = world.machine("visitor", "cmp-1", "10.0.5.21")
    lb = tenant.balancer("10.0.5.50", tenant.service_of("TCP", 80, "10.0.5.11"))
    router = world.create("router", name="island")
    subnet = world.subnet_of("10.0.5.1")["id"]

    def is_answered_by(name, status):
        assert client.ask("TCP", "10.0.5.11", 8080) == server.name
        assert client.ask("TCP", "10.0.5.50", 80) == name
        assert_operating({lb: status})

    eventually(lambda: is_answered_by(None, "ERROR"))
    assert "only a router answers for a VIP" in reconciler.run("plan")
    world.interface("add", router, subnet_id=subnet)
    eventually(lambda: is_answered_by(server.name, "ONLINE"))
    world.call("PUT", f"{NEUTRON}/routers/{router['id']}", {"router": {"admin_state_up": False}})
    eventually(lambda: is_answered_by(None, "ERROR"))
    assert "is disabled" in reconciler.run("plan")
    finish(lb)
    world.interface("remove", router, subnet_id=subnet)
    world.delete("router", router)


@pytest.mark.full
def test_routers_vlan_network_keeps_its_traffic_and_is_served_on_request(world, tenant, finish):
    world.wire_physnet()
    vlan = {"network_type": "vlan", "physical_network": "physnet1", "segmentation_id": 8}
    fields = {f"provider:{key}": value for key, value in vlan.items()}
    network = world.network("tagged", "10.0.8.0/24", **fields)
    subnet = world.subnet_of("10.0.8.1")["id"]
    world.interface("add", world.router, subnet_id=subnet)
    near = world.machine("near-vlan", "cmp-1", "10.0.8.11")
    far = world.machine("far-vlan", "gw-1", "10.0.8.12")
    lb = tenant.balancer(
        VIP, tenant.service_of("TCP", 80, WEB_2), tenant.service_of("TCP", 81, "10.0.8.11")
    )

    def reaches(machine, address, port, name):
        assert machine.ask("TCP", address, port) == name

    # Both of these are lost while any load balancer is on the network's switch.
    assert "tagged" not in row_of(lb)["attached"]
    eventually(lambda: assert_served_by(world, {"near-vlan"}, ("TCP", VIP, 81)))
    eventually(lambda: reaches(far, WEB_1, 8080, "web-1"))

    manual = (Path(__file__).parents[2] / "docs/load-balancers.md").read_text()
    [command] = re.findall("^ovn-nbctl set Logical_Switch .*", manual, re.MULTILINE)
    subprocess.check_call(command.replace("NETWORK_ID", network["id"]), shell=True)
    # Neutron leaves the key alone.
    world.call("PUT", f"{NEUTRON}/networks/{network['id']}", {"network": {"name": "invited"}})
    eventually(lambda: reaches(near, VIP, 80, "web-2"))
    assert "invited" in row_of(lb)["attached"]
    finish(lb)
    world.interface("remove", world.router, subnet_id=subnet)
