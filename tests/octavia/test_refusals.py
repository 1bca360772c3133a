"""Each refusal gives its HTTP status, names what works, and leaves no trace."""

import pytest
from observe import assert_all_active, rows
from scenarios import VIP, VIP6, web
from tenant import monitor_of, pool_of
from world import NEAR, WEB6_1, WEB_1

from cloud_api import OCTAVIA, Refused

CIDRS = {"allowed_cidrs": ["10.0.3.0/24"]}, "security groups"
BAD_LISTENERS = [({"protocol": "HTTP"}, "TCP or UDP or SCTP"), CIDRS]
BAD_POOL_OPTIONS = [
    ({"lb_algorithm": "ROUND_ROBIN"}, "SOURCE_IP_PORT or SOURCE_IP"),
    ({"session_persistence": {"type": "HTTP_COOKIE"}}, "Use SOURCE_IP"),
]
BAD_POOLS = [({"protocol": "HTTP"}, "TCP or UDP or SCTP"), *BAD_POOL_OPTIONS]
BAD_MEMBER_OPTIONS = [
    ({"monitor_port": 81}, "Leave out monitor_address and monitor_port"),
    ({"monitor_address": NEAR}, "Leave out monitor_address and monitor_port"),
]
BAD_MONITOR = monitor_of("TCP", type="HTTP")


def bad_members(tenant):
    return [
        *((tenant.member_of(NEAR, **fields), hint) for fields, hint in BAD_MEMBER_OPTIONS),
        (tenant.member_of(WEB6_1), "additional IPv6 VIP"),
        (tenant.member_of("10.0.2.13", subnet_id=None), "Give its subnet_id"),
    ]


def assert_refused(world, method, path, body, hint, status=501):
    with pytest.raises(Refused) as caught:
        world.call(method, f"{OCTAVIA}/{path}", body)
    assert caught.value.status == status and hint in str(caught.value), f"{body}: {caught.value}"


def test_unsupported_changes_leave_the_balancer_as_it_was(world, tenant, finish):
    lb, listener, pool = web(tenant, members=[WEB_1])
    before = world.tree(), rows(world), world.provider_ports()
    own = {"loadbalancer_id": lb.id}
    for fields, hint in BAD_LISTENERS:
        body = {"listener": {**own, "protocol": "TCP", "protocol_port": 81, **fields}}
        assert_refused(world, "POST", "listeners", body, hint)
    assert_refused(world, "PUT", listener.path, {"listener": CIDRS[0]}, CIDRS[1])
    for fields, hint in BAD_POOLS:
        assert_refused(world, "POST", "pools", {"pool": {**pool_of("TCP"), **own, **fields}}, hint)
    for fields, hint in BAD_POOL_OPTIONS:
        assert_refused(world, "PUT", pool.path, {"pool": fields}, hint)
    for member, hint in bad_members(tenant):
        batch = [tenant.member_of("10.0.2.14"), member]
        assert_refused(world, "POST", f"{pool.path}/members", {"member": member}, hint)
        assert_refused(world, "PUT", f"{pool.path}/members", {"members": batch}, hint)
    for fields, hint in BAD_MEMBER_OPTIONS:
        assert_refused(world, "PUT", pool.members()[WEB_1].path, {"member": fields}, hint)
    body = {"healthmonitor": {**BAD_MONITOR, "pool_id": pool.id}}
    assert_refused(world, "POST", "healthmonitors", body, "TCP or UDP-CONNECT")
    assert (assert_all_active(world), rows(world), world.provider_ports()) == before
    finish(lb)


def test_tree_with_one_unsupported_object_leaks_no_port(world, tenant):
    def nested(**fields):
        return {"pools": [{**pool_of("TCP", name="pool"), **fields}]}

    trees = [
        *(
            ({"listeners": [{"protocol": "TCP", "protocol_port": 80, **f}]}, hint)
            for f, hint in BAD_LISTENERS
        ),
        *((nested(**fields), hint) for fields, hint in BAD_POOLS),
        *((nested(members=[member]), hint) for member, hint in bad_members(tenant)),
        ({**nested(healthmonitor=BAD_MONITOR), "more": [VIP6]}, "TCP or UDP-CONNECT"),
    ]
    for fields, hint in trees:
        assert_refused(world, "POST", "loadbalancers", tenant.balancer_of(VIP, **fields), hint)
        assert world.provider_ports() == []
    assert (world.tree()["loadbalancers"], rows(world)) == ([], {})


def test_taken_address_is_a_conflict_and_leaks_no_port(world, tenant):
    for body in (tenant.balancer_of(NEAR), tenant.balancer_of(VIP6, more=[NEAR])):
        assert_refused(world, "POST", "loadbalancers", body, NEAR, status=409)
        assert world.provider_ports() == []
