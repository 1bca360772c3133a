"""Probes decide which members get traffic: before they join, and for as long as they serve."""

import time

import pytest
from observe import assert_operating
from scenarios import SOURCE_IP
from world import WEB_1, WEB_2

from rig.expect import assert_served
from rig.traffic import Load
from rig.wait import until

from .common import (
    BOTH,
    FIRST,
    OWN_NAME,
    SECOND,
    TCP,
    UDP,
    assert_only,
    await_served,
    await_status,
    members_at,
    show,
)

pytestmark = pytest.mark.full

PAIR = "10.0.2.45"


@pytest.mark.parametrize("service", [TCP, UDP], ids=["TCP", "UDP"])
def test_new_member_gets_no_traffic_before_its_first_good_probe(
    world, tenant, publish, paths, finish, service
):
    port, protocol = service
    lb = publish(tenant.service_of(protocol, port, *FIRST, monitored=True))
    await_served(paths, {"web-1"}, *service)
    world.web_2.stop()
    with Load(paths, *service) as load:
        joining = [lb.nested(port)[1].member(address) for address in SECOND]
        assert {member.read()["operating_status"] for member in joining} <= {"OFFLINE", "ERROR"}
        await_status("ERROR", *joining)
        load.await_more(30)
        assert_only(load, {"web-1"})

        world.web_2.start()
        await_status("ONLINE", *joining)
        world.await_flows()
        load.await_more(40)
    assert_only(load, BOTH)
    finish(lb)


def test_member_on_an_unbound_port_gets_no_traffic(world, tenant, publish, paths, undo, finish):
    addresses = "10.0.2.41", "fd00:2::41"
    undo(world.delete, "port", world.port("unbound", *addresses))
    lb = publish(tenant.service_of("TCP", 80, *FIRST, monitored=True))
    await_served(paths, {"web-1"})
    with Load(paths) as load:
        joining = [lb.nested(80)[1].member(address) for address in addresses]
        # This outlasts the time in which first probes are expected.
        time.sleep(15)
    assert_only(load, {"web-1"})
    assert {member.read()["operating_status"] for member in joining} <= {"OFFLINE", "ERROR"}
    finish(lb)


def test_admitted_members_serve_on_when_their_statuses_are_wiped(
    world, tenant, reconciler, publish, paths, finish
):
    lb = publish(tenant.service_of("TCP", 80, *FIRST))
    _, pool = lb.nested(80)
    # A status takes four probes to come back, which gives the daemon time to act on its absence.
    pool.monitor(max_retries=4)
    joining = [pool.member(address) for address in SECOND]
    await_status("ONLINE", *joining)
    await_served(paths, BOTH)

    def statuses():
        return {row["status"] or None for row in world.rows("sb", "Service_Monitor")}

    with Load(paths) as load:
        world.transact("sb", {"op": "delete", "table": "Service_Monitor", "where": []})
        until("the monitors to be back, with no status", lambda: statuses() == {None})
        reconciler.run("apply")
        world.await_flows()
        assert_served(paths, BOTH, count=24)
        until("the statuses to be back", lambda: statuses() == {"online"})
    assert_only(load, BOTH)
    await_status("ONLINE", *pool.members().values())
    finish(lb)


def test_dead_member_is_avoided_with_every_daemon_stopped(
    world, tenant, reconciler, publish, paths, finish
):
    weighted = [tenant.member_of(address, weight=2) for address in FIRST]
    lb = publish(
        tenant.service_of("TCP", 80, *weighted, *SECOND, monitored=True),
        tenant.service_of("TCP", 81, *SECOND, monitored=True, session_persistence=SOURCE_IP),
        tenant.service_of("UDP", 53, *FIRST, *SECOND, monitored=True),
    )
    for address in FIRST:
        lb.nested(81)[1].member(address)
    services = TCP, (81, "TCP"), UDP
    for service in services:
        await_served(paths, BOTH, *service)

    reconciler.stop()
    world.web_1.stop()
    show("seconds until it was avoided", f"{await_served(paths, {'web-2'}):.1f}")
    world.set_health(world.web_1, "offline")
    world.await_flows()
    for service in services:
        assert_served(paths, {"web-2"}, *service)
    world.web_1.start()
    for service in services:
        await_served(paths, BOTH, *service)
    reconciler.start()
    finish(lb)


@pytest.mark.parametrize("reserved", [False, True], ids=["unreserved", "reserved"])
def test_allowed_address_pair_is_probed_through_its_port(
    world, tenant, publish, paths_4, boot, undo, finish, reserved
):
    if reserved:
        undo(world.delete, "port", world.port("reservation", PAIR))
    holder = boot("holder", "cmp-1", "10.0.2.41", allowed_address_pairs=[{"ip_address": PAIR}])
    lb = publish(tenant.service_of("TCP", 80, WEB_2, monitored=True))
    await_served(paths_4, {"web-2"})
    holder.take_over(PAIR)
    member = lb.nested(80)[1].member(PAIR)
    assert_follows(world, member, holder.service, paths_4, "holder")
    finish(lb)


@pytest.mark.parametrize(
    ("address", "port"),
    [(None, 9090), ("10.0.2.41", None), ("10.0.3.41", 9090)],
    ids=["port", "address", "address-on-another-network"],
)
def test_member_is_probed_at_its_monitor_address_and_port(
    world, tenant, publish, paths_4, boot, listen, finish, address, port
):
    machine = boot("sentinel", "gw-1", address) if address else world.web_1
    probed = listen(machine, "health", port) if port else machine.service
    member = tenant.member_of(WEB_1, monitor_address=address, monitor_port=port)
    lb = publish(tenant.service_of("TCP", 80, member, WEB_2, monitored=True), provider=OWN_NAME)
    assert_follows(world, lb.nested(80)[1].members()[WEB_1], probed, paths_4, "web-1")
    finish(lb)


def test_member_without_a_subnet_is_found_on_another_network(
    world, tenant, publish, paths_4, finish
):
    lb = publish(tenant.service_of("TCP", 80, tenant.member_of(WEB_2, subnet_id=None)))
    _, pool = lb.nested(80)
    await_served(paths_4, {"web-2"})
    pool.monitor()
    member = pool.member(WEB_1, subnet_id=None)
    assert_follows(world, member, world.web_1.service, paths_4, "web-1")
    assert_operating(dict.fromkeys(members_at(pool, [WEB_2]), "ONLINE"))
    finish(lb)


def assert_follows(world, member, probed, paths, name):
    """The member serves beside web-2 while the probed service runs, and only then."""
    await_status("ONLINE", member)
    await_served(paths, {name, "web-2"})

    probed.stop()
    await_status("ERROR", member)
    world.await_flows()
    assert_served(paths, {"web-2"})

    probed.start()
    await_status("ONLINE", member)
    world.await_flows()
    assert_served(paths, {name, "web-2"})
