"""Every call ends in ACTIVE or gone, with the right rows."""

import json
import os
import subprocess

import pytest
from observe import (
    assert_all_active,
    assert_nothing_left,
    at_8080,
    await_backends,
    backends,
    row_of,
    rows,
)
from scenarios import FIP, SCENARIOS, VIP, VIP6, web
from tenant import Balancer, Tenant
from world import NEAR, WEB6_2, WEB_1, WEB_2, eventually

from cloud_api import NEUTRON

FIVE_TUPLE = {"ip_src", "ip_dst", "tp_src", "tp_dst"}


def openstack(words):
    """The command-line client, as a user without the admin role."""
    env = {**os.environ, "OS_USERNAME": "tenant", "OS_PROJECT_NAME": "tenant"}
    argv = ["openstack", "loadbalancer", *words.split()]
    if "create" in argv:
        return json.loads(subprocess.check_output([*argv, "-f", "json"], env=env))
    return subprocess.check_call(argv, env=env)


def test_each_object_created_updated_and_deleted_with_the_openstack_client(world, tenant):
    front, back = world.subnet_of(VIP), world.subnet_of(WEB_1)
    created = openstack(f"create --vip-subnet-id {front['id']} --vip-address {VIP}")
    lb = Balancer(tenant, created["id"], "loadbalancers", created)

    def settled(protocol="tcp"):
        tenant.settle(lb.id)
        assert_all_active(world)
        assert list(rows(world)) == [(lb.id, protocol)]
        return row_of(lb, protocol)

    first = settled("")
    assert first["attached"] == {"main", "front", "back", "clients"}
    assert first["external_ids"] == {
        "enabled": "True",
        "neutron:vip": VIP,
        "neutron:vip_port_id": created["vip_port_id"],
        "ls_refs": {f"neutron-{front['network_id']}": 1},
        "lr_ref": f"neutron-{world.router['id']}",
    }
    port = world.get(f"{NEUTRON}/ports/{created['vip_port_id']}")
    marks = port["name"], port["device_owner"], port["device_id"], port["project_id"]
    assert marks == (f"ovn-lb-vip-{lb.id}", "ovn-lb:vip", f"lb-{lb.id}", world.project)

    listener = openstack(f"listener create --protocol TCP --protocol-port 80 {lb.id}")["id"]
    row = settled()
    assert (row["_uuid"], row["external_ids"][f"listener_{listener}"]) == (first["_uuid"], "80:")
    options = "--protocol TCP --lb-algorithm SOURCE_IP_PORT"
    pool = openstack(f"pool create {options} --listener {listener}")["id"]
    row = settled()
    assert row["external_ids"][f"listener_{listener}"] == f"80:pool_{pool}"
    assert (row["vips"], row["selection_fields"]) == ({}, FIVE_TUPLE)
    options = f"--address {WEB_1} --protocol-port 8080 --subnet-id {back['id']}"
    member = openstack(f"member create {options} {pool}")["id"]
    row = settled()
    assert row["vips"] == {f"{VIP}:80": f"{WEB_1}:8080"}
    assert row["external_ids"][f"pool_{pool}"] == f"member_{member}_{WEB_1}:8080_{back['id']}"
    options = "--type TCP --delay 3 --timeout 2 --max-retries 1 --max-retries-down 4"
    monitor = openstack(f"healthmonitor create {options} {pool}")["id"]
    row = settled()
    timers = {"interval": "3", "timeout": "2", "success_count": "1", "failure_count": "4"}
    ids = {"octavia:healthmonitor": monitor, "octavia:pool_id": pool, "octavia:vip": VIP}
    assert row["checks"] == {f"{VIP}:80": (timers, ids)}
    [source] = world.get(f"{NEUTRON}/ports?name=ovn-lb-hm-{back['id']}")
    mapping = f"{world.web_1.port['id']}:{source['fixed_ips'][0]['ip_address']}"
    assert row["ip_port_mappings"] == {WEB_1: mapping}

    openstack(f"healthmonitor set --delay 5 {monitor}")
    assert settled()["checks"][f"{VIP}:80"][0] == {**timers, "interval": "5"}
    openstack(f"pool set --lb-algorithm SOURCE_IP --session-persistence type=SOURCE_IP {pool}")
    row = settled()
    assert (row["selection_fields"], row["options"]) == ({"ip_src", "ip_dst"}, {})
    openstack(f"member set --disable {pool} {member}")
    row = settled()
    assert row["vips"] == {f"{VIP}:80": ""}
    assert row["external_ids"]["neutron:member_status"] == {member: "OFFLINE"}
    openstack(f"listener set --disable {listener}")
    assert settled()["external_ids"][f"listener_{listener}:D"] == f"80:pool_{pool}"
    openstack(f"set --disable {lb.id}")
    assert settled()["external_ids"]["enabled"] == "False"

    openstack(f"healthmonitor delete {monitor}")
    row = settled()
    assert (row["checks"], row["ip_port_mappings"]) == ({}, {})
    openstack(f"member delete {pool} {member}")
    assert settled()["external_ids"][f"pool_{pool}"] == ""
    openstack(f"pool delete {pool}")
    assert f"pool_{pool}" not in settled()["external_ids"]
    openstack(f"listener delete {listener}")
    row = settled("")
    assert row["_uuid"] == first["_uuid"]
    assert row["external_ids"] == {**first["external_ids"], "enabled": "False"}
    openstack(f"delete {lb.id}")
    eventually(lambda: assert_nothing_left(world))


def test_tree_in_one_call_then_batch_update_then_cascade(world, tenant, reconciler):
    # The client has no command for the first two.
    many = [f"10.0.2.{n}" for n in range(20, 40)]
    lb = tenant.balancer(
        VIP,
        tenant.service_of("TCP", 80, WEB_1, WEB6_2, monitored=True),
        tenant.service_of("UDP", 53, *many),
        tenant.service_of("SCTP", 3868, NEAR),
        more=[VIP6],
    )
    assert len(assert_all_active(world)["members"]) == 23
    await_backends(lb, {f"{VIP}:80": at_8080(WEB_1), f"[{VIP6}]:80": at_8080(WEB6_2)})
    tcp = row_of(lb)
    assert tcp["checks"].keys() == tcp["vips"].keys()
    assert tcp["attached"] == {"main", "front", "back", "clients", "six"}
    assert backends(row_of(lb, "udp")) == {f"{VIP}:53": at_8080(*many)}
    assert backends(row_of(lb, "sctp")) == {f"{VIP}:3868": at_8080(NEAR)}

    _, pool = lb.nested(53)
    pool.replace_members(
        tenant.member_of(many[0], subnet_id=None),
        tenant.member_of(many[1], admin_state_up=False),
        tenant.member_of(WEB_2),
        tenant.member_of(WEB_1, admin_state_up=False),
    )
    assert len(assert_all_active(world)["members"]) == 7
    assert backends(row_of(lb, "udp")) == {f"{VIP}:53": at_8080(many[0], WEB_2)}
    eventually(reconciler.nothing_to_do)

    openstack(f"delete --cascade {lb.id}")
    eventually(lambda: assert_nothing_left(world))
    assert world.quota_in_use() == [0] * 5


def test_users_port_keeps_its_second_address_its_floating_ip_and_its_life(world, tenant, finish):
    port = world.port("mine", "10.0.1.49", VIP)
    asked = port["fixed_ips"][1]["ip_address"]
    world.floating_ip(FIP, port["id"], fixed_ip_address=asked)
    lb, _, _ = web(tenant, vip=None, vip_port_id=port["id"], vip_address=asked)
    assert row_of(lb)["vips"].keys() == {f"{asked}:80", f"{FIP}:80"}
    finish(lb)
    kept = world.get(f"{NEUTRON}/ports/{port['id']}")
    assert (kept["name"], kept["device_owner"], kept["device_id"]) == ("mine", "", "")
    world.delete("port", port)


def test_member_without_a_subnet_is_served_and_can_be_deleted(tenant, finish):
    lb, _, pool = web(tenant, members=[])
    member = pool.member(NEAR, subnet_id=None)
    assert backends(row_of(lb)) == {f"{VIP}:80": at_8080(NEAR)}
    member.delete()
    assert (pool.members(), backends(row_of(lb))) == ({}, {})
    finish(lb)


def test_members_subnet_can_be_deleted_right_after_the_balancer(world, tenant):
    network = world.network("brief", "10.0.7.0/24")
    # With neither port security nor DHCP, OVN's only address for the port is "unknown".
    port = world.port("brief", "10.0.7.11", port_security_enabled=False)
    lb, _, _ = web(tenant, members=["10.0.7.11"], monitored=True)
    assert list(row_of(lb)["ip_port_mappings"]) == ["10.0.7.11"]
    lb.cascade()
    world.delete("port", port)
    world.delete("subnet", world.subnets.pop("10.0.7.0/24"))
    world.delete("network", network)
    assert_nothing_left(world)


@pytest.mark.full
# Our plug-in refuses a monitor on an SCTP pool.
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "sctp-with-a-monitor"])
def test_recorded_scenario_leaves_nothing_pending_or_to_do(world, tenant, reconciler, name):
    class Checking(Tenant):
        def settle(self, balancer_id):
            super().settle(balancer_id)
            assert_all_active(world)
            eventually(reconciler.nothing_to_do)

    SCENARIOS[name](Checking(world))
    eventually(lambda: assert_nothing_left(world))
