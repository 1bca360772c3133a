"""A gateway's maintenance beside the real Neutron, which reschedules as the chassis goes."""

import json
import re

import pytest
from world import eventually

from cloud_api import NEUTRON, as_list, plain

REPAIR = "neutron-ovn-db-sync-util --config-file neutron.conf --ovn-neutron_sync_mode repair"
GATEWAYS = {"gw-1", "cmp-1"}


def select(world, *tables):
    """Read some Northbound tables in one transaction."""
    results = world.transact("nb", *({"op": "select", "table": t, "where": []} for t in tables))
    return [[{k: plain(v) for k, v in row.items()} for row in each["rows"]] for each in results]


def groups(world):
    """Return each group's chassis with their priorities, the preferred one first."""
    tables = ("HA_Chassis_Group", "HA_Chassis")
    found, rows = select(world, *tables)
    members = {row["_uuid"]: (row["chassis_name"], row["priority"]) for row in rows}

    def ranked(uuids):
        return sorted(map(members.get, as_list(uuids)), key=lambda member: -member[1])

    return {group["name"]: ranked(group["ha_chassis"]) for group in found}


def orders(world):
    return {name: [chassis for chassis, _ in members] for name, members in groups(world).items()}


def assert_members(world, expected):
    assert all(set(order) == expected for order in orders(world).values()), orders(world)


def places(world):
    """Return the chassis of each gateway port and external port."""
    moving = {p["logical_port"] for p in world.rows("sb", "Port_Binding") if p["ha_chassis_group"]}
    return {port: world.bindings().get(port) for port in moving}


def repair(reconciler):
    """Run the repair tool, which ends by scheduling every gateway, and return its complaints."""
    log = reconciler.run("-c", f"{REPAIR} --debug 2>&1", program="sh")
    assert "OVN-Southbound DB sync process completed" in log, log[-3000:]
    return set(re.findall(r" (?:WARNING|ERROR) \S+ \[.*?\] (.*)", log))


def assert_nothing_to_mend(world, reconciler, usual):
    tables = ("HA_Chassis_Group", "HA_Chassis", "Logical_Router", "Logical_Router_Port")

    def rows():
        return [{row["_uuid"]: row for row in table} for table in select(world, *tables)]

    world.settle(1)
    before = rows()
    assert repair(reconciler) - usual == set()
    assert rows() == before


@pytest.fixture
def second_gateway(world):
    """Let cmp-1 be a gateway too, and add a router that prefers it and an external port."""
    option = "external_ids:ovn-cms-options=enable-chassis-as-gw"
    world.control("on", "cmp-1", "ovs-vsctl", "set", "Open_vSwitch", ".", option)
    eventually(lambda: assert_members(world, GATEWAYS))
    gateway = {"network_id": world.public["id"]}
    router = world.create("router", name="second", external_gateway_info=gateway)
    port = world.port("metal", "10.0.3.31", **{"binding:vnic_type": "direct"})
    yield
    world.delete("port", port)
    world.call("DELETE", f"{NEUTRON}/routers/{router['id']}")
    remove = ("remove", "Open_vSwitch", ".", "external_ids", "ovn-cms-options")
    world.control("on", "cmp-1", "ovs-vsctl", *remove)
    eventually(lambda: assert_members(world, {"gw-1"}))


@pytest.mark.full
@pytest.mark.usefixtures("second_gateway")
def test_gateways_are_back_after_maintenance_and_neutron_agrees(world, reconciler):
    def assert_placed():
        assert sorted(map(str, places(world).values())) == ["cmp-1", "gw-1", "gw-1"]

    eventually(assert_placed)
    # It has some complaints of any cloud, such as of subnets without DHCP.
    usual = repair(reconciler)
    first_orders, first_places = orders(world), places(world)

    # One of the machines is on gw-1.
    drained = json.loads(reconciler.run("drain", "gw-1", "--format=json", status=1))
    assert [entry["kind"] for entry in drained["staying"]] == ["vm"]
    assert not drained["unfinished"] and set(places(world).values()) == {"cmp-1"}
    assert_nothing_to_mend(world, reconciler, usual)

    world.control("on", "gw-1", "ovn-appctl", "-t", "ovn-controller", "exit")
    try:
        eventually(lambda: assert_members(world, {"cmp-1"}))
    finally:
        world.control("stop", "gw-1-controller")
        world.control("start", "gw-1-controller")
    # This does not wait for Neutron, so the command has to.
    reconciler.run("undrain", "gw-1")

    assert places(world) == first_places
    assert_nothing_to_mend(world, reconciler, usual)
    assert (orders(world), places(world)) == (first_orders, first_places)
    keys = [key for row in world.rows("nb", "HA_Chassis_Group") for key in row["external_ids"]]
    assert all(key.startswith("neutron:") for key in keys)
