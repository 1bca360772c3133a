"""Each refusal gives its HTTP status, names what works, and leaves no trace."""

import contextlib

import pytest
from observe import assert_all_active, rows
from scenarios import VIP, VIP6, web
from tenant import monitor_of, pool_of
from world import NEAR, WEB6_1, WEB_1

from cloud_api import OCTAVIA, Refused

# Without the other three, Octavia itself fails on a whole tree before it asks the provider.
TLS = {
    "tls_enabled": True,
    "tls_ciphers": "TLS_AES_256_GCM_SHA384",
    "tls_versions": ["TLSv1.3"],
    "alpn_protocols": ["h2"],
}
BAD_LISTENERS = [({"protocol": "HTTP"}, "TCP or UDP or SCTP or HTTPS")]
BAD_POOL_OPTIONS = [
    ({"lb_algorithm": "LEAST_CONNECTIONS"}, "ROUND_ROBIN or SOURCE_IP_PORT or SOURCE_IP"),
    ({"session_persistence": {"type": "HTTP_COOKIE"}}, "Use SOURCE_IP"),
    (TLS, "HTTPS or TCP listener"),
]
WIDE = {"type": "SOURCE_IP", "persistence_granularity": "255.255.255.0"}
BAD_POOLS = [
    ({"protocol": "HTTP"}, "TCP or UDP or SCTP or HTTPS"),
    ({"protocol": "UDP", "session_persistence": WIDE}, "255.255.255.255"),
    *BAD_POOL_OPTIONS,
]
BAD_MONITORS = [
    ("TCP", "HTTP", "TCP or UDP-CONNECT"),
    ("UDP", "TCP", "Use a UDP-CONNECT"),
    ("SCTP", "UDP-CONNECT", "only TCP, HTTPS and UDP pools"),
]
PROXY_OPTIONS = {
    "connection_limit": (100, -1),
    "timeout_client_data": (1000, 50000),
    "timeout_member_connect": (1000, 5000),
    "timeout_member_data": (1000, 50000),
    "timeout_tcp_inspect": (1000, 0),
}


def bad_members(tenant):
    return [(tenant.member_of(WEB6_1), "additional IPv6 VIP")]


def ranges(count):
    return [f"172.16.{2 * number}.0/24" for number in range(count)]


def weighted(tenant, *weights):
    return [tenant.member_of(WEB_1, 8000 + n, weight=weight) for n, weight in enumerate(weights)]


@contextlib.contextmanager
def no_trace(world):
    def state():
        return assert_all_active(world), rows(world), world.provider_ports(), world.quota_in_use()

    before = state()
    yield
    assert state() == before


def assert_refused(world, method, path, body, hint, status=501):
    with pytest.raises(Refused) as caught:
        world.call(method, f"{OCTAVIA}/{path}", body)
    assert caught.value.status == status and hint in str(caught.value), f"{body}: {caught.value}"


def test_unsupported_changes_leave_the_balancer_as_it_was(world, tenant, finish):
    others = (tenant.service_of("UDP", 81), tenant.service_of("SCTP", 82))
    lb = tenant.balancer(VIP, tenant.service_of("TCP", 80, WEB_1), *others)
    pools = {"TCP": lb.nested(80)[1], "UDP": lb.nested(81)[1], "SCTP": lb.nested(82)[1]}
    pool, own = pools["TCP"], {"loadbalancer_id": lb.id}
    with no_trace(world):
        body = {"loadbalancer": {"vip_sg_ids": [world.open_group]}}
        assert_refused(world, "PUT", lb.path, body, "allowed_cidrs")
        for fields, hint in BAD_LISTENERS:
            body = {"listener": {**own, "protocol": "TCP", "protocol_port": 83, **fields}}
            assert_refused(world, "POST", "listeners", body, hint)
        for fields, hint in BAD_POOLS:
            body = {"pool": {**pool_of("TCP"), **own, **fields}}
            assert_refused(world, "POST", "pools", body, hint)
        for fields, hint in BAD_POOL_OPTIONS:
            assert_refused(world, "PUT", pool.path, {"pool": fields}, hint)
        body = {"pool": {"session_persistence": WIDE}}
        assert_refused(world, "PUT", pools["UDP"].path, body, "host mask")
        for member, hint in bad_members(tenant):
            batch = [tenant.member_of("10.0.2.14"), member]
            assert_refused(world, "POST", f"{pool.path}/members", {"member": member}, hint)
            assert_refused(world, "PUT", f"{pool.path}/members", {"members": batch}, hint)
        for protocol, kind, hint in BAD_MONITORS:
            body = {"healthmonitor": monitor_of(protocol, type=kind, pool_id=pools[protocol].id)}
            assert_refused(world, "POST", "healthmonitors", body, hint)
    finish(lb)


@pytest.mark.full
def test_setting_from_before_adoption_may_be_repeated_and_cleared(world, tenant, finish):
    lb, _, pool = web(tenant, members=[WEB_1])
    world.sql(
        f"insert into octavia.vip_security_group (load_balancer_id, sg_id) "
        f"values ('{lb.id}', '{world.open_group}'); "
        f"update octavia.pool set tls_enabled = 1 where id = '{pool.id}'"
    )
    for groups in ([world.open_group], []):
        lb.update(vip_sg_ids=groups)
        assert lb.read()["vip_sg_ids"] == groups
    for enabled in (True, False):
        pool.update(tls_enabled=enabled)
        assert pool.read()["tls_enabled"] == enabled
    finish(lb)


def test_limit_and_timeouts_are_refused_only_under_the_new_name(world, tenant, finish):
    tcp = {"protocol": "TCP", "protocol_port": 80}
    odd, usual = ({name: pair[n] for name, pair in PROXY_OPTIONS.items()} for n in (0, 1))
    lenient = tenant.balancer(VIP6, tcp | odd)
    strict = tenant.balancer(VIP, tcp | usual, provider="ovn-reconciler")
    path = f"listeners/{strict.fields['listeners'][0]['id']}"
    with no_trace(world):
        for name, value in odd.items():
            listener = {**tcp, "protocol_port": 81, name: value}
            tree = tenant.balancer_of("10.0.1.51", listener, provider="ovn-reconciler")
            assert_refused(world, "POST", "loadbalancers", tree, name)
            body = {"listener": {**listener, "loadbalancer_id": strict.id}}
            assert_refused(world, "POST", "listeners", body, name)
            assert_refused(world, "PUT", path, {"listener": {name: value}}, name)
    finish(lenient, strict)


@pytest.mark.full
def test_source_ranges_are_capped(world, tenant, finish):
    def listener(protocol, port, count):
        return {"protocol": protocol, "protocol_port": port, "allowed_cidrs": ranges(count)}

    hint = "may have 50 source ranges in allowed_cidrs, and this one would have"
    with no_trace(world):
        tree = tenant.balancer_of(VIP, listener("TCP", 80, 30), listener("UDP", 80, 30))
        assert_refused(world, "POST", "loadbalancers", tree, f"{hint} 60")
    lb = tenant.balancer(VIP, listener("TCP", 80, 50))
    shared = lb.listener("HTTPS", 443, allowed_cidrs=ranges(50)[::-1])
    with no_trace(world):
        body = {"listener": {**listener("TCP", 81, 1), "loadbalancer_id": lb.id}}
        assert_refused(world, "POST", "listeners", body, f"{hint} 51")
        body = {"listener": {"allowed_cidrs": ranges(2)}}
        assert_refused(world, "PUT", shared.path, body, f"{hint} 52")
    shared.update(allowed_cidrs=[])
    finish(lb)


@pytest.mark.full
def test_weighted_entries_are_capped(world, tenant, finish):
    def service(*weights):
        pool = pool_of("TCP", name="weighted", members=weighted(tenant, *weights))
        return {"protocol": "TCP", "protocol_port": 80, "default_pool": pool}

    hint = "may have 1000 weighted entries, and this one would have"
    over = 256, 256, 256, 233
    with no_trace(world):
        tree = tenant.balancer_of(VIP, service(*over))
        assert_refused(world, "POST", "loadbalancers", tree, f"{hint} 1001")
    lb = tenant.balancer(VIP, service(256, 256, 255, 233))
    _, pool = lb.nested(80)
    spare, members = lb.listener("TCP", 81), f"{pool.path}/members"
    [lightest] = world.get(f"{OCTAVIA}/{members}?weight=233")
    with no_trace(world):
        one_more = [tenant.member_of(NEAR)]
        for method, path, body, count in [
            ("POST", members, {"member": one_more[0]}, 1001),
            ("PUT", f"{members}/{lightest['id']}", {"member": {"weight": 234}}, 1001),
            ("PUT", members, {"members": weighted(tenant, *over)}, 1001),
            ("PUT", f"{members}?additive_only=true", {"members": one_more}, 1001),
            ("PUT", spare.path, {"listener": {"default_pool_id": pool.id}}, 2000),
        ]:
            assert_refused(world, method, path, body, f"{hint} {count}")
        fields = {"protocol": "TCP", "protocol_port": 82, "default_pool_id": pool.id}
        body = {"listener": {**fields, "loadbalancer_id": lb.id}}
        assert_refused(world, "POST", "listeners", body, f"{hint} 2000")
    pool.replace_members(*weighted(tenant, *[256] * 5))
    spare.update(default_pool_id=pool.id)
    finish(lb)


@pytest.mark.full
def test_member_without_a_subnet_is_refused_only_if_it_is_ambiguous(world, tenant, finish):
    lb, _, pool = web(tenant, members=[WEB_1])
    pool.member("10.0.2.13", subnet_id=None)
    with contextlib.ExitStack() as undo:

        def create(kind, **fields):
            made = world.create(kind, **fields)
            undo.callback(world.delete, kind, made)
            return made

        network = create("network", name="twin")
        twin = create(
            "subnet", network_id=network["id"], cidr="10.0.2.0/24", ip_version=4, enable_dhcp=False
        )
        router = create("router", name="second")
        for side in ({"subnet_id": twin["id"]}, {"port_id": world.port("leg", "10.0.1.2")["id"]}):
            world.interface("add", router, **side)
            undo.callback(world.interface, "remove", router, **side)
        both = " or ".join(sorted([twin["id"], world.subnet_of(WEB_1)["id"]]))
        member = tenant.member_of("10.0.2.14", subnet_id=None)
        assert_refused(world, "POST", f"{pool.path}/members", {"member": member}, both)
        assert set(pool.members()) == {WEB_1, "10.0.2.13"}
        pool.member("10.0.2.14")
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
        *(
            (nested(protocol=p, healthmonitor=monitor_of(p, type=kind)) | {"more": [VIP6]}, hint)
            for p, kind, hint in BAD_MONITORS
        ),
        ({"vip_sg_ids": [world.open_group]}, "allowed_cidrs"),
    ]
    for fields, hint in trees:
        assert_refused(world, "POST", "loadbalancers", tenant.balancer_of(VIP, **fields), hint)
        assert world.provider_ports() == []
    assert (world.tree()["loadbalancers"], rows(world)) == ([], {})


def test_taken_address_is_a_conflict_and_leaks_no_port(world, tenant):
    for body in (tenant.balancer_of(NEAR), tenant.balancer_of(VIP6, more=[NEAR])):
        assert_refused(world, "POST", "loadbalancers", body, NEAR, status=409)
        assert world.provider_ports() == []
