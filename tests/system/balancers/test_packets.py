"""Persistence, draining and source ranges, by each path and in both families."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from ipaddress import ip_network

import pytest

from rig.expect import (
    assert_admits,
    assert_alive,
    assert_closed,
    assert_served,
    first_placement,
    holding,
    placement,
)
from rig.traffic import Flow

from .balancer import TCP, UDP
from .site import FIP, MEMBERS, VIP

pytestmark = pytest.mark.full

IPV6_HASHING = pytest.mark.needs("OVN", "25.03", "before it, no IPv6 address can be hashed")
WAYS_TO_LEAVE = {
    "drained": {"weight": 0},
    "disabled": {"admin_state_up": False},
    "deleted": {"provisioning_status": "PENDING_DELETE"},
}


@IPV6_HASHING
def test_persistence_loses_no_first_packet_and_clients_stay(site, balancer):
    balancer.update("pools", session_persistence={"type": "SOURCE_IP"})
    for path in site.paths:
        for service in (TCP, UDP):
            first = first_placement(path, *service)
            assert set(first.values()) == set(MEMBERS), path.name
            assert placement(path, *service, flows=2) == first, path.name


@pytest.mark.parametrize("way", WAYS_TO_LEAVE)
def test_members_that_leave_keep_their_connections(site, balancer, way):
    paths = site.paths
    with holding(paths, "web-1", count=3) as first, holding(paths, "web-2", count=3) as last:
        balancer.update("members", "web-1", **WAYS_TO_LEAVE[way])
        assert_served(paths, {"web-2"}, count=16)
        assert_alive(first)
        assert_alive(last)

        balancer.update("members", "web-2", **WAYS_TO_LEAVE[way])
        assert_closed([path.only(path.sources[0]) for path in paths], TCP)
        assert_alive(first)
        assert_alive(last)


def test_only_clients_in_the_ranges_are_served(site, balancer):
    to_floating_ip = [
        replace(path, name=path.name.replace(VIP, FIP), target=FIP)
        for path in site.paths
        if path.target == VIP
    ]
    paths = [path.only(*path.sources[2:6]) for path in (*site.paths, *to_floating_ip)]
    for index in (0, 2):
        ranges = sorted({str(ip_network(path.sources[index]).supernet()) for path in paths})
        balancer.update("listeners", allowed_cidrs=ranges)
        assert_admits(paths, ranges, TCP, UDP)
    balancer.update("listeners", allowed_cidrs=None)
    assert_served(paths, set(MEMBERS), count=20)


def test_fragments_reach_a_member_only_from_clients_in_the_ranges(site, balancer):
    size, (port, protocol) = 4000, UDP
    allowed, denied = ([(path, path.sources[index]) for path in site.paths] for index in (0, 1))
    balancer.update("listeners", allowed_cidrs=[str(ip_network(client)) for _, client in allowed])

    def send(path, source):
        with Flow(path.namespace, protocol, path.target, port, source, bytes(size)) as flow:
            return flow.member

    with ThreadPoolExecutor(len(allowed + denied)) as pool:
        tries = {source: pool.submit(send, path, source) for path, source in denied + allowed}
    answered = {source for source, answer in tries.items() if answer.result()}
    arrived = {source for each in site.services for source, n in each.datagrams if n == size}
    assert arrived == answered == {source for _, source in allowed}
