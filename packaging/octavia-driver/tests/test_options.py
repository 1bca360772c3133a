"""Which options and counts are refused, at the edges that a real Octavia is slow to reach."""

import pytest
from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers.exceptions import UnsupportedOptionError
from oslo_config import cfg
from ovn_reconciler_octavia.driver import Driver, StrictDriver
from ovn_reconciler_octavia.limits import entries_of


def ranges(count):
    return [f"10.{number}.0.0/16" for number in range(count)]


def listener(**fields):
    return models.Listener(listener_id="web", loadbalancer_id="lb", protocol="TCP", **fields)


def member(weight, member_id="old"):
    return models.Member(pool_id="pool", member_id=member_id, address="10.0.1.9", weight=weight)


def persistent(mask):
    return models.Pool(session_persistence={"type": "SOURCE_IP", "persistence_granularity": mask})


@pytest.mark.parametrize(
    ("weights", "entries"),
    [([], 0), ([0, 0], 0), ([256] * 9, 0), ([7, 0, 7], 0), ([90, 10], 10), ([256, 0, 255], 511)],
)
def test_entries_of_a_pool(weights, entries):
    assert entries_of(weights) == entries


def test_balancer_past_the_cap_on_entries_may_shrink_but_not_grow(database):
    database["pool"]["members"] += [{"member_id": str(n), "weight": 256} for n in range(5)]
    Driver().member_update(member(256, "0"), member(200, "0"))
    Driver().member_create(member(0, "new"))
    with pytest.raises(UnsupportedOptionError, match=r"1000 weighted.*have 1283.*smaller weights"):
        Driver().member_update(member(1), member(3))


def test_lower_weight_that_raises_the_count_is_refused(database):
    database["pool"]["members"] = [{"member_id": str(n), "weight": 256} for n in range(5)]
    with pytest.raises(UnsupportedOptionError, match="have 1279"):
        Driver().member_update(member(256, "0"), member(255, "0"))


def test_balancer_past_the_cap_on_ranges_may_shrink_but_not_grow(database):
    old = listener(allowed_cidrs=ranges(60))
    database["lb"]["listeners"] = [old.to_dict(recurse=True)]
    Driver().listener_update(old, models.Listener(allowed_cidrs=ranges(55)))
    with pytest.raises(UnsupportedOptionError, match=r"50 source ranges.*have 61.*Merge"):
        Driver().listener_update(old, models.Listener(allowed_cidrs=ranges(61)))


def test_call_that_cannot_raise_a_count_needs_no_database(daemon):
    old = listener(allowed_cidrs=ranges(60), default_pool_id="pool")
    equal = models.Pool(members=[member(5, "a"), member(5, "b")])
    calls = [
        ("listener_create", listener(default_pool_id="pool", default_pool=equal)),
        ("listener_update", old, listener(allowed_cidrs=ranges(60)[::-1], default_pool_id="pool")),
        ("listener_update", old, models.Listener(allowed_cidrs=None, default_pool_id=None)),
        ("member_update", member(5), member(5)),
        ("member_update", member(5), member(0)),
        ("member_update", member(5), models.Member(backup=True, monitor_port=81)),
    ]
    for method, *arguments in calls:
        getattr(Driver(), method)(*arguments)
        assert daemon.recv(10)


def test_timeout_may_be_this_clouds_default_or_the_shipped_one(request):
    cfg.CONF.set_override("timeout_client_data", 90000, "haproxy_amphora")
    request.addfinalizer(lambda: cfg.CONF.clear_override("timeout_client_data", "haproxy_amphora"))
    for value in (90000, 50000, None):
        StrictDriver().listener_create(listener(timeout_client_data=value))
    with pytest.raises(UnsupportedOptionError, match="Leave it at 90000"):
        StrictDriver().listener_create(listener(timeout_client_data=0))


def test_limit_that_a_listener_has_may_be_repeated_but_not_changed():
    old = listener(connection_limit=5, timeout_member_data=7)
    StrictDriver().listener_update(old, old)
    with pytest.raises(UnsupportedOptionError, match="Use -1"):
        StrictDriver().listener_update(old, models.Listener(connection_limit=0))


def test_granularity_may_be_a_host_mask_or_what_it_was():
    for mask in ("255.255.255.255", ":".join(["ffff"] * 8), None, "255.0.0.0"):
        Driver().pool_update(persistent("255.0.0.0"), persistent(mask))
    for mask in ("255.255.255.254", "ffff:ffff::", "0.0.0.0"):
        with pytest.raises(UnsupportedOptionError, match="host mask"):
            Driver().pool_update(persistent("255.0.0.0"), persistent(mask))


def test_security_groups_are_refused_before_any_port_is_made(network):
    vip = {"vip_network_id": "net", "vip_subnet_id": "four", "vip_sg_ids": ["group"]}
    with pytest.raises(UnsupportedOptionError, match="allowed_cidrs"):
        Driver().create_vip_port("lb", "project", vip, [])
    assert network.held == {}
