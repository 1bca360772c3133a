"""Handing back to the replaced provider."""

import re

import pytest
from elaborate import elaborate_balancer
from observe import all_rows, assert_all_active, at_8080, backends, port_groups, row_of, rows
from scenarios import FIP, VIP, VIP6, web
from world import NEAR, WEB6_2, WEB_1, WEB_2, eventually


def test_replaced_provider_updates_and_deletes_our_balancers(world, tenant, reconciler, finish):
    lb = tenant.balancer(
        VIP, tenant.service_of("TCP", 80, WEB_1, WEB_2), tenant.service_of("UDP", 53, WEB_1)
    )
    listener, pool = lb.nested(80)
    monitor = pool.monitor()
    dual, _, _ = web(tenant, vip="10.0.1.51", members=[WEB_1, WEB6_2], more=[VIP6])
    uuid = row_of(lb)["_uuid"]
    reconciler.stop()
    assert reconciler.run("hand-back") == "Converted: 0. Left as they are: 0.\n"
    world.use_provider("replaced")

    pool.member(NEAR)
    pool.members()[WEB_1].update(admin_state_up=False)
    monitor.update(delay=7)
    row = row_of(lb)
    assert (row["_uuid"], backends(row)) == (uuid, {f"{VIP}:80": at_8080(WEB_2, NEAR)})
    assert row["checks"][f"{VIP}:80"][0]["interval"] == "7"
    dual.update(admin_state_up=False)
    assert row_of(dual)["vips"] == {}
    assert_all_active(world)

    for item in (monitor, *pool.members().values(), pool, listener):
        item.delete()
    assert list(rows(world, lb.id)) == [(lb.id, "udp")]
    assert backends(row_of(lb, "udp")) == {f"{VIP}:53": at_8080(WEB_1)}
    finish(lb, dual)


@pytest.mark.full
def test_hand_back_lets_it_manage_a_balancer_that_used_every_feature(
    world, tenant, reconciler, finish
):
    lb = elaborate_balancer(tenant)
    reconciler.stop()
    before = all_rows(world), port_groups(world)
    assert "--open-to-everyone" in reconciler.run("hand-back", status=1)
    assert (all_rows(world), port_groups(world)) == before
    assert world.client.ask("TCP", VIP, 80) is None

    output = reconciler.run("hand-back", "--open-to-everyone")
    lost = ("allowed_cidrs", "weights", "backups", "monitor_address", "an algorithm for each pool")
    assert all(re.search(f"loses .*{loss}", output) for loss in lost), output
    assert (list(all_rows(world)), port_groups(world)) == ([(lb.id, "tcp")], {})
    assert not [acl for acl in world.rows("nb", "ACL") if "ovn-reconciler" in str(acl)]
    world.sql("use octavia; " + " ".join(re.findall("^(?:UPDATE|DELETE) .*", output, re.MULTILINE)))
    world.use_provider("replaced")

    (listener, pool), (secure, sticky) = lb.nested(80), lb.nested(443)
    pool.members()[NEAR].delete()
    pool.members()[WEB_1].update(admin_state_up=False)
    sticky.members()[WEB_1].update(admin_state_up=False)
    secure.disable_and_enable()
    # That provider takes a member for disabled once its probes stop, so these stay enabled.
    for item in (listener, lb):
        item.update(admin_state_up=True)
    fronts = [(address, port) for address in (VIP, FIP) for port in (80, 443)]
    assert backends(row_of(lb)) == {f"{address}:{port}": at_8080(WEB_2) for address, port in fronts}
    assert_all_active(world)

    def serves():
        assert [world.client.ask("TCP", *front) for front in fronts] == ["web-2"] * 4

    eventually(serves)
    finish(lb)
