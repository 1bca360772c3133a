"""A member that leaves gets no new connection, and keeps those that it has."""

import time
from collections import Counter

import pytest
from scenarios import SOURCE_IP
from world import WEB_1, WEB_2, eventually

from rig.expect import assert_alive, assert_closed, assert_served, holding
from rig.traffic import Load
from rig.wait import until

from .common import (
    BOTH,
    FIRST,
    SECOND,
    TCP,
    assert_only,
    await_served,
    await_status,
    members_at,
    show,
)

pytestmark = pytest.mark.full

WAYS_TO_LEAVE = {
    "drained": lambda member: member.update(weight=0),
    "disabled": lambda member: member.update(admin_state_up=False),
    "deleted": lambda member: member.delete(),
}


@pytest.fixture(params=WAYS_TO_LEAVE)
def retire(request, world, reconciler):
    """Take the first machine out of a pool, and wait for all that follows from that."""

    def take_out(pool, addresses=FIRST):
        for member in members_at(pool, addresses):
            WAYS_TO_LEAVE[request.param](member)
        reconciler.run("apply")
        world.settle(1)
        world.await_flows()

    return take_out


@pytest.mark.parametrize("monitored", [False, True], ids=["unmonitored", "monitored"])
def test_one_of_two_members_keeps_its_connections(
    tenant, publish, paths, retire, finish, monitored
):
    lb = publish(tenant.service_of("TCP", 80, *FIRST, *SECOND, monitored=monitored))
    await_served(paths, BOTH)
    with holding(paths, "web-1") as leaving, holding(paths, "web-2") as staying:
        retire(lb.nested(80)[1])
        assert_served(paths, {"web-2"})
        assert_alive(leaving)
        assert_alive(staying)
    finish(lb)


def test_last_member_keeps_its_connections(tenant, publish, paths, retire, finish):
    lb = publish(tenant.service_of("TCP", 80, *FIRST))
    await_served(paths, {"web-1"})
    with holding(paths, "web-1") as held:
        retire(lb.nested(80)[1])
        assert_closed([path.only(*path.sources[:4]) for path in paths], TCP)
        assert_alive(held)
    finish(lb)


def test_member_with_a_floating_ip_keeps_its_connections(
    world, tenant, publish, paths_4, retire, finish
):
    world.floating_ip("203.0.113.51", world.web_1.port["id"], fixed_ip_address=WEB_1)

    def is_distributed():
        assert any(r["logical_ip"] == WEB_1 and r["external_mac"] for r in world.rows("nb", "NAT"))

    # While it is, the member's answers leave by its own chassis and miss the gateway's NAT.
    eventually(is_distributed)
    lb = publish(tenant.service_of("TCP", 80, WEB_1, WEB_2))
    await_served(paths_4, BOTH)
    with holding(paths_4, "web-1") as held:
        retire(lb.nested(80)[1], [WEB_1])
        assert_served(paths_4, {"web-2"})
        assert_alive(held)
    finish(lb)
    eventually(is_distributed)


def test_member_of_a_persistent_pool_beside_another_keeps_its_connections(
    tenant, publish, paths_4, retire, finish
):
    lb = publish(
        tenant.service_of("TCP", 80, WEB_1, WEB_2, session_persistence=SOURCE_IP),
        tenant.service_of("TCP", 81, WEB_2),
    )
    await_served(paths_4, BOTH)
    with holding(paths_4, "web-1") as held:
        retire(lb.nested(80)[1], [WEB_1])
        assert_served(paths_4, {"web-2"})
        assert_alive(held)
    finish(lb)


def test_rolling_replacement_under_load_fails_no_connection(
    world, tenant, publish, paths_4, boot, finish
):
    successors = {
        world.web_1: boot("new-1", "gw-1", "10.0.2.41"),
        world.web_2: boot("new-2", "cmp-1", "10.0.2.42"),
    }
    for new in successors.values():
        new.stop()
    lb = publish(tenant.service_of("TCP", 80, WEB_1, WEB_2, monitored=True))
    _, pool = lb.nested(80)
    await_served(paths_4, BOTH)

    with Load(paths_4) as brief, Load(paths_4 * 4, seconds=3) as lasting:
        for (old, new), address in zip(successors.items(), (WEB_1, WEB_2), strict=True):
            joining = pool.member(new.addresses[0])
            time.sleep(10)
            new.start()
            await_status("ONLINE", joining)

            [leaving] = members_at(pool, [address])
            leaving.update(weight=0)
            await_status("DRAINING", leaving)
            world.await_flows()
            until("its connections to end", lambda old=old: not old.service.connections)
            leaving.delete()
            old.stop()
        lasting.await_more(16)

    for kind, load in (("brief", brief), ("3 s", lasting)):
        found = sum(load.tallies().values(), Counter())
        show(f"{kind} connections that failed", f"{found[None]} of {found.total()}")
    assert_only(brief, BOTH | {"new-1", "new-2"})
    assert not any(None in tally for tally in lasting.tallies().values()), lasting.tallies()
    assert_served(paths_4, {"new-1", "new-2"})
    finish(lb)
