"""Rows that were lost or changed come back, and Neutron's own rows are left alone."""

import subprocess

import pytest
from elaborate import elaborate_balancer
from observe import (
    all_rows,
    assert_all_active,
    assert_operating,
    at_8080,
    await_backends,
    backends,
    destroy,
    port_groups,
    row_of,
    rows,
    without,
)
from scenarios import FIP, VIP, VIP6, web
from world import WEB6_2, WEB_1, WEB_2, eventually


def content(world):
    return without(rows(world), "_uuid", "_version", "health_check")


def forwarding(world):
    return {key: row for key, row in rows(world).items() if key[0].startswith("pf-")}


def test_destroyed_rows_come_back_and_port_forwarding_is_untouched(world, tenant, reconciler):
    world.forward(world.floating_ip("203.0.113.70"), world.web_1.port)
    neutrons = forwarding(world)
    assert len(neutrons) == 1
    big = tenant.balancer(
        VIP,
        tenant.service_of("TCP", 80, WEB_1, WEB6_2, monitored=True),
        tenant.service_of("UDP", 53, WEB_1, WEB_2),
        more=[VIP6],
    )
    big.nested(53)[1].members()[WEB_1].update(admin_state_up=False)
    world.floating_ip(FIP, big.fields["vip_port_id"])
    balancers = big, tenant.balancer("10.0.1.51")
    served = {f"{front}:80": at_8080(WEB_1) for front in (VIP, FIP)}
    await_backends(big, served | {f"[{VIP6}]:80": at_8080(WEB6_2)})
    eventually(
        lambda: assert_operating(dict.fromkeys(big.nested(80)[1].members().values(), "ONLINE"))
    )
    eventually(reconciler.nothing_to_do)
    before, ports = content(world), world.provider_ports()
    assert len(before) == 4 and f"{FIP}:80" in before[big.id, "tcp"]["checks"]

    def restored():
        assert content(world) == before
        assert forwarding(world) == neutrons
        assert world.provider_ports() == ports

    # Beside a leader, which does the pass.
    destroy(world, *balancers)
    reconciler.run("apply")
    restored()

    reconciler.stop()
    destroy(world, *balancers)
    reconciler.run("plan", "--check", status=1)
    assert rows(world) == neutrons
    reconciler.run("apply")
    restored()
    reconciler.nothing_to_do()
    assert_all_active(world)


@pytest.mark.parametrize(
    "command",
    [
        "octavia-ovn-db-sync-util --config-file octavia.conf",
        "neutron-ovn-db-sync-util --config-file neutron.conf"
        " --ovn-neutron_sync_mode repair --sync_plugin octavia_ovn_sync",
    ],
    ids=["octavia", "neutron"],
)
def test_sync_tool_restores_a_lost_row(world, tenant, reconciler, command):
    lb, _, _ = web(tenant)
    before = content(world)
    reconciler.stop()
    destroy(world, lb)
    provider = world.state / "provider"
    path = ["sh", "-c", f'PATH={provider}/bin:"$PATH" exec {command}']
    reconciler.run(f"PYTHONPATH={provider}", *path, program="env")
    assert content(world) == before


@pytest.mark.full
def test_neutrons_repair_tool_leaves_helper_rows_and_port_groups_alone(world, tenant, reconciler):
    lb = elaborate_balancer(tenant)
    reconciler.stop()
    before = all_rows(world), port_groups(world)
    assert (len(before[0]), len(before[1])) == (4, 2)
    # The tool removes this one, which shows that it has repaired.
    switch = f"neutron-{lb.fields['vip_network_id']}"
    subprocess.check_call(
        ["ovn-nbctl", "acl-add", switch, "from-lport", "1", "udp.dst == 9", "drop"]
    )
    words = (
        "--config-file neutron.conf --ovn-neutron_sync_mode repair --sync_plugin neutron_nb_sync"
    )
    reconciler.run(*words.split(), program="neutron-ovn-db-sync-util")
    assert subprocess.check_output(["ovn-nbctl", "acl-list", switch]) == b""
    assert (all_rows(world), port_groups(world)) == before


def test_failover_is_the_way_out_of_error(world, tenant, finish):
    lb, listener, pool = web(tenant)
    broken = {"loadbalancers": [lb.id], "listeners": [listener.id], "pools": [pool.id]}
    world.force_status("ERROR", broken)
    assert world.provisioning_status(lb.id) == "ERROR"
    lb.send("PUT", f"{lb.path}/failover")
    assert_all_active(world)
    assert backends(row_of(lb)) == {f"{VIP}:80": at_8080(WEB_1, WEB_2)}
    finish(lb)


def test_changes_made_while_no_daemon_runs_are_caught_up(world, tenant, reconciler, finish):
    lb, _, pool = web(tenant)
    reconciler.stop()
    world.floating_ip(FIP, lb.fields["vip_port_id"])
    tenant.submit("DELETE", pool.members()[WEB_1].path)
    assert world.provisioning_status(lb.id) == "PENDING_UPDATE"
    reconciler.start()
    tenant.settle(lb.id)
    assert backends(row_of(lb)) == {f"{VIP}:80": at_8080(WEB_2), f"{FIP}:80": at_8080(WEB_2)}
    finish(lb)
