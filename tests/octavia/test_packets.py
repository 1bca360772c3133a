"""Real packets through ovn-controller and Open vSwitch, to members on two chassis."""

from observe import assert_all_active, assert_operating, row_of
from scenarios import FIP, VIP, VIP6
from world import WEB6_1, WEB6_2, WEB_1, WEB_2, eventually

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
