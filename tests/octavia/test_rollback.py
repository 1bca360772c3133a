"""Handing back to the replaced provider."""

from observe import assert_all_active, at_8080, backends, row_of, rows
from scenarios import VIP, VIP6, web
from world import NEAR, WEB6_2, WEB_1, WEB_2


def test_replaced_provider_updates_and_deletes_our_balancers(world, tenant, reconciler, finish):
    lb = tenant.balancer(
        VIP, tenant.service_of("TCP", 80, WEB_1, WEB_2), tenant.service_of("UDP", 53, WEB_1)
    )
    listener, pool = lb.nested(80)
    monitor = pool.monitor()
    dual, _, _ = web(tenant, vip="10.0.1.51", members=[WEB_1, WEB6_2], more=[VIP6])
    uuid = row_of(lb)["_uuid"]
    reconciler.stop()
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
