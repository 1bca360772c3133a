"""Weights and backup members: what share of the connections each member gets."""

import pytest
from observe import assert_operating
from world import WEB_1, WEB_2

from rig.expect import assert_alive, assert_served, holding

from .common import BOTH, FIRST, OWN_NAME, SECOND, await_served, await_status, members_at, show


@pytest.mark.full
@pytest.mark.parametrize("monitored", [False, True], ids=["unmonitored", "monitored"])
def test_weights_of_nine_to_one_give_85_to_95_percent(tenant, publish, paths, finish, monitored):
    weights = dict.fromkeys(FIRST, 9) | dict.fromkeys(SECOND, 1)
    members = (tenant.member_of(address, weight=weight) for address, weight in weights.items())
    lb = publish(tenant.service_of("TCP", 80, *members, monitored=monitored))
    await_served(paths, BOTH)
    for path in paths:
        found = path.tally(1000)
        show(f"{path.name}, 1,000 connections", dict(found))
        assert set(found) == BOTH and 850 <= found["web-1"] <= 950, path.name
    finish(lb)


def test_weight_of_zero_gets_no_new_connection_and_loses_no_old_one(
    world, tenant, publish, paths_4, finish
):
    lb = publish(tenant.service_of("TCP", 80, WEB_1, WEB_2), provider=OWN_NAME)
    [member] = members_at(lb.nested(80)[1], [WEB_1])
    await_served(paths_4, BOTH)
    with holding(paths_4, "web-1") as held:
        member.update(weight=0)
        world.await_flows()
        assert_operating({member: "DRAINING"})
        assert_served(paths_4, {"web-2"})
        assert_alive(held)

        member.update(weight=1)
        world.await_flows()
        assert_operating({member: "NO_MONITOR"})
        assert_served(paths_4, BOTH)
        assert_alive(held)
    finish(lb)


@pytest.mark.full
def test_backup_serves_only_while_no_primary_is_healthy(
    world, tenant, publish, paths, boot, finish
):
    spare = boot("spare", "cmp-1", "10.0.2.41", "fd00:2::41")
    backups = (tenant.member_of(address, backup=True) for address in spare.addresses)
    lb = publish(tenant.service_of("TCP", 80, *FIRST, *SECOND, *backups, monitored=True))
    _, pool = lb.nested(80)
    await_status("ONLINE", *pool.members().values())
    await_served(paths, BOTH)
    assert_served(paths, BOTH, count=300)

    world.web_1.stop()
    await_status("ERROR", *members_at(pool, FIRST))
    world.await_flows()
    assert_served(paths, {"web-2"}, count=300)

    world.web_2.stop()
    show("seconds until the backup served", f"{await_served(paths, {'spare'}):.1f}")
    with holding(paths, "spare") as held:
        world.web_1.start()
        show("seconds until a primary served again", f"{await_served(paths, {'web-1'}):.1f}")
        assert_served(paths, {"web-1"}, count=300)
        assert_alive(held)
    finish(lb)


@pytest.mark.full
def test_backup_of_an_unmonitored_pool_serves_once_the_primary_is_disabled(
    world, tenant, publish, paths_4, finish
):
    lb = publish(tenant.service_of("TCP", 80, WEB_1, tenant.member_of(WEB_2, backup=True)))
    [primary] = members_at(lb.nested(80)[1], [WEB_1])
    await_served(paths_4, {"web-1"})
    assert_served(paths_4, {"web-1"})
    for enabled, serving in ((False, "web-2"), (True, "web-1")):
        primary.update(admin_state_up=enabled)
        world.await_flows()
        assert_served(paths_4, {serving})
    finish(lb)
