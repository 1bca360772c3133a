"""Session persistence and the algorithms: which member each client gets."""

import pytest
from scenarios import SOURCE_IP
from world import WEB_1, WEB_2

from rig.expect import assert_served, first_placement, placement

from .common import (
    BOTH,
    FIRST,
    OWN_NAME,
    SECOND,
    TCP,
    UDP,
    await_served,
    await_status,
    members_at,
    show,
)


def assert_clients_stay(paths, *service):
    for path in paths:
        assert set(placement(path, *service).values()) == BOTH, path.name


def assert_clients_wander(paths, *service):
    assert_served([path.only(path.sources[0]) for path in paths], BOTH, *service, count=32)


def test_persistence_loses_no_first_packet_and_clients_stay(
    world, tenant, publish, paths_4, finish
):
    lb = publish(*(tenant.service_of(kind, port, WEB_1, WEB_2) for port, kind in (TCP, UDP)))
    # This resolves every neighbour, so that no later loss can be put down to ARP.
    await_served(paths_4, BOTH)
    for port, _ in (TCP, UDP):
        lb.nested(port)[1].update(session_persistence=SOURCE_IP)
    world.await_flows()
    for path in paths_4:
        for service in (TCP, UDP):
            first = first_placement(path, *service)
            assert set(first.values()) == BOTH, path.name
            assert placement(path, *service, flows=2) == first, path.name
    finish(lb)


@pytest.mark.full
@pytest.mark.parametrize(
    "setting",
    [{"lb_algorithm": "SOURCE_IP"}, {"session_persistence": SOURCE_IP}],
    ids=["algorithm", "persistence"],
)
def test_ipv6_clients_are_spread_and_stay(world, tenant, publish, paths_6, finish, setting):
    lb = publish(*(tenant.service_of(kind, port, *FIRST, *SECOND) for port, kind in (TCP, UDP)))
    await_served(paths_6, BOTH)
    for port, _ in (TCP, UDP):
        lb.nested(port)[1].update(**setting)
    world.await_flows()
    for path in paths_6:
        for service in (TCP, UDP):
            first = first_placement(path, *service)
            members = list(first.values())
            shares = [members.count(member) for member in sorted(BOTH)]
            show(f"{path.name}, {service[1]} clients of each member", shares)
            assert min(shares) >= 6, path.name
            assert placement(path, *service) == first, path.name
    finish(lb)


@pytest.mark.full
def test_persistent_clients_leave_a_dead_member_until_it_recovers(
    world, tenant, publish, paths, finish
):
    fields = {"monitored": True, "session_persistence": SOURCE_IP}
    lb = publish(tenant.service_of("TCP", 80, *FIRST, *SECOND, **fields))
    await_served(paths, BOTH)
    before = [placement(path) for path in paths]

    world.web_1.stop()
    show("seconds until its clients had moved", f"{await_served(paths, {'web-2'}):.1f}")
    assert_served(paths, {"web-2"})

    world.web_1.start()
    await_status("ONLINE", *lb.nested(80)[1].members().values())
    await_served(paths, BOTH)
    assert [placement(path) for path in paths] == before
    finish(lb)


@pytest.mark.full
@pytest.mark.parametrize("monitored", [False, True], ids=["unmonitored", "monitored"])
def test_each_pool_has_its_own_algorithm_and_persistence(
    world, tenant, publish, paths, finish, monitored
):
    settings = {
        80: {"session_persistence": SOURCE_IP},
        81: {"lb_algorithm": "SOURCE_IP"},
        82: {"lb_algorithm": "SOURCE_IP_PORT"},
    }
    lb = publish(
        *(
            tenant.service_of("TCP", port, *FIRST, *SECOND, monitored=monitored, **fields)
            for port, fields in settings.items()
        ),
        provider=OWN_NAME,
    )
    for port in settings:
        await_served(paths, BOTH, port)
    assert_clients_stay(paths, 80)
    assert_clients_stay(paths, 81)
    assert_clients_wander(paths, 82)

    lb.nested(80)[1].update(session_persistence=None)
    lb.nested(82)[1].update(session_persistence=SOURCE_IP)
    world.await_flows()
    assert_clients_wander(paths, 80)
    assert_clients_stay(paths, 81)
    assert_clients_stay(paths, 82)
    finish(lb)


@pytest.mark.full
def test_round_robin_spreads_one_clients_connections_evenly(tenant, publish, paths, finish):
    lb = publish(tenant.service_of("TCP", 80, *FIRST, *SECOND, lb_algorithm="ROUND_ROBIN"))
    await_served(paths, BOTH)
    for path in paths:
        found = path.only(path.sources[0]).tally(1000)
        show(f"{path.name}, 1,000 connections", dict(found))
        assert set(found) == BOTH and 420 <= found["web-1"] <= 580, path.name
    finish(lb)


@pytest.mark.full
def test_persistent_clients_settle_again_when_members_come_and_go(
    world, tenant, publish, paths_4, listen, finish
):
    lb = publish(tenant.service_of("TCP", 80, WEB_1, monitored=True, session_persistence=SOURCE_IP))
    _, pool = lb.nested(80)
    [first] = members_at(pool, [WEB_1])
    await_served(paths_4, {"web-1"})

    def add(number):
        listen(world.web_2, f"member-{number}", 8080 + number)
        member = pool.member(WEB_2, 8080 + number)
        await_status("ONLINE", member)
        return member

    def places():
        world.settle(1)
        world.await_flows()
        return {path.name: placement(path, flows=2) for path in paths_4}

    def members(found):
        return {member for clients in found.values() for member in clients.values()}

    def show_moves(event, before, after, first="web-1"):
        for name, clients in before.items():
            moved = [member for client, member in clients.items() if after[name][client] != member]
            figure = f"{len(moved)} of {len(clients)}, {moved.count(first)} from the first member"
            show(f"{name}, clients that moved {event}", figure)

    for number in (2, 3, 4):
        add(number)
    with_four = places()
    fifth = add(5)
    with_five = places()
    show_moves("when a fifth member came", with_four, with_five)
    assert members(with_five) - members(with_four) == {"member-5"}

    world.web_1.stop()
    await_status("ERROR", first)
    first_dead = places()
    show_moves("when the first of five died", with_five, first_dead)
    assert members(with_five) - members(first_dead) == {"web-1"}

    world.web_1.start()
    await_status("ONLINE", first)
    recovered = places()
    show_moves("when it recovered", first_dead, recovered)
    assert members(recovered) == members(with_five)

    # The member that recovered is now the last, and the fifth has taken its place at the front.
    fifth.delete()
    fifth_deleted = places()
    show_moves("when the first of five was deleted", recovered, fifth_deleted, "member-5")
    assert members(recovered) - members(fifth_deleted) == {"member-5"}
    finish(lb)
