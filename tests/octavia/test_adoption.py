"""Taking over from the replaced provider."""

import json

from observe import assert_all_active, assert_operating, at_8080, backends, row_of, rows, without
from scenarios import FIP, SOURCE_IP, VIP, VIP6
from world import WEB6_1, WEB_1, WEB_2, eventually


def test_replaced_providers_balancers_are_adopted_in_place(world, bare_tenant, reconciler, finish):
    tenant = bare_tenant
    world.use_provider("replaced")
    # Piece by piece: that provider's single-call create sometimes loses members.
    monitored = tenant.balancer(VIP)
    pool = monitored.pool("TCP", monitored.listener("TCP", 80))
    pool.member(WEB_1)
    pool.member(WEB_2)
    pool.monitor()
    world.floating_ip(FIP, monitored.fields["vip_port_id"])
    six = tenant.balancer(VIP6)
    six.pool("UDP", six.listener("UDP", 53)).member(WEB6_1)
    # That provider accepts these two options and ignores them. It also leaves the listener pending.
    wrong = tenant.balancer("10.0.1.51")
    ignored = wrong.pool("TCP", wrong.listener("TCP", 80), session_persistence=SOURCE_IP)
    ignored.update(lb_algorithm="SOURCE_IP")

    def at_rest():
        assert row_of(monitored)["checks"].keys() == {f"{VIP}:80", f"{FIP}:80"}
        assert [m["status"] for m in world.rows("sb", "Service_Monitor")] == ["online"] * 2
        assert_operating(dict.fromkeys([monitored, *pool.members().values()], "ONLINE"))

    eventually(at_rest)
    world.use_provider("ours")
    before, ports = rows(world), world.provider_ports()

    actions = json.loads(reconciler.run("plan", "--format", "json"))["actions"]
    assert actions and all(monitored.id not in json.dumps(action) for action in actions), actions
    assert rows(world) == before

    reconciler.start()
    eventually(reconciler.nothing_to_do)
    after = rows(world)
    by_port = {"ip_src", "ip_dst", "ipv6_src", "ipv6_dst", "tp_src", "tp_dst"}
    for key, fields in {(wrong.id, "tcp"): {"ip_src", "ip_dst"}, (six.id, "udp"): by_port}.items():
        expected = {key: before.pop(key) | {"selection_fields": fields}}
        assert without({key: after.pop(key)}, "_version") == without(expected, "_version")
    assert after == before, "rows that were right have been written"
    assert world.provider_ports() == ports
    assert_all_active(world)

    pool.members()[WEB_1].delete()
    assert backends(row_of(monitored))[f"{FIP}:80"] == at_8080(WEB_2)
    finish(monitored, six, wrong)
