"""A listener's `allowed_cidrs` decide who may connect, by every path and to every address."""

from ipaddress import ip_network

import pytest
from scenarios import FIP, VIP
from world import WEB_1, WEB_2, eventually

from cloud_api import NEUTRON
from rig.expect import assert_admits, assert_alive, assert_closed, assert_served, holding

from .common import BOTH, FIRST, OWN_NAME, SECOND, TCP, UDP, await_served

pytestmark = pytest.mark.full


@pytest.fixture
def all_paths(world, paths):
    """Add the inner clients' way to the floating IP, and the outer ones' way to the VIP."""
    clients = world.clients
    return [*paths, clients.same_switch(FIP), clients.through_router(FIP), clients.outside(VIP)]


def ranges_of(paths, index):
    """Return, for each path, the range of eight addresses around one of its clients."""
    hosts = (ip_network(path.sources[index]) for path in paths)
    return sorted({str(host.supernet(3)) for host in hosts})


def limited(service, ranges):
    return service | {"allowed_cidrs": ranges}


def test_only_clients_in_the_ranges_are_served(world, tenant, publish, all_paths, finish):
    ranges = ranges_of(all_paths, 4)
    lb = publish(
        limited(tenant.service_of("TCP", 80, *FIRST, *SECOND, monitored=True), ranges),
        limited(tenant.service_of("UDP", 53, *FIRST, *SECOND), ranges),
        tenant.service_of("TCP", 53, *FIRST, *SECOND),
        tenant.service_of("UDP", 80, *FIRST, *SECOND),
        provider=OWN_NAME,
    )
    # These two listeners share a port with one that is limited, and a protocol with the other.
    await_served(all_paths, BOTH, 53, "TCP")
    await_served(all_paths, BOTH, 80, "UDP")
    await_served([path.split(ranges)[0] for path in all_paths], BOTH)
    assert_admits(all_paths, ranges, TCP, UDP)
    finish(lb)


def test_ranges_can_be_added_changed_and_removed(world, tenant, publish, all_paths, finish):
    lb = publish(*(tenant.service_of(kind, port, *FIRST, *SECOND) for port, kind in (TCP, UDP)))
    await_served(all_paths, BOTH)

    def allow(ranges):
        for port, _ in (TCP, UDP):
            lb.nested(port)[0].update(allowed_cidrs=ranges)
        world.await_flows()

    always = sorted({str(ip_network(path.sources[-1])) for path in all_paths})
    with holding([path.split(always)[0] for path in all_paths], "web-1", count=2) as held:
        for index in (4, 20):
            ranges = ranges_of(all_paths, index) + always
            allow(ranges)
            assert_admits(all_paths, ranges, TCP, UDP)
            assert_alive(held)
        allow([])
        assert_alive(held)
    for service in (TCP, UDP):
        assert_served(all_paths, BOTH, *service)
    finish(lb)


def test_family_without_a_range_is_closed(world, tenant, publish, paths_4, paths_6, finish):
    lb = publish(limited(tenant.service_of("TCP", 80, *FIRST, *SECOND), ["0.0.0.0/0"]))
    await_served(paths_4, BOTH)
    assert_closed(paths_6, TCP)

    lb.nested(80)[0].update(allowed_cidrs=["::/0"])
    await_served(paths_6, BOTH)
    assert_closed(paths_4, TCP)
    finish(lb)


@pytest.mark.parametrize("fate", ["stays", "is-deleted"])
def test_next_owner_of_the_floating_ip_is_open_to_all(world, tenant, publish, finish, fate):
    clients = world.clients
    paths = [clients.same_switch(FIP), clients.through_router(FIP), clients.outside(FIP)]
    ranges = ranges_of(paths, 4)
    # The listener has the port on which the next owner serves.
    lb = publish(limited(tenant.service_of("TCP", 8080, WEB_1), ranges))
    await_served([path.split(ranges)[0] for path in paths], {"web-1"}, 8080)
    assert_admits(paths, ranges, (8080, "TCP"))

    if fate == "is-deleted":
        finish(lb)
    [fip] = world.get(f"{NEUTRON}/floatingips")
    for owner in (
        {"port_id": None},
        {"port_id": world.web_2.port["id"], "fixed_ip_address": WEB_2},
    ):
        world.call("PUT", f"{NEUTRON}/floatingips/{fip['id']}", {"floatingip": owner})
    eventually(lambda: assert_served(paths, {"web-2"}, 8080))
    if fate == "stays":
        inner = [clients.same_switch(VIP), clients.through_router(VIP), clients.outside(VIP)]
        assert_admits(inner, ranges, (8080, "TCP"))
        finish(lb)
