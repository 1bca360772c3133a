"""Octavia's database is restored from a backup while its load balancers serve."""

import json
import re
import subprocess
import urllib.request
from pathlib import Path

import pytest
from observe import rows
from scenarios import FIP, VIP
from world import WEB_1, WEB_2, eventually

from cloud_api import NEUTRON

pytestmark = pytest.mark.full

METRICS = "127.0.0.1:9193"
ALERTS = Path(__file__).parents[2] / "packaging/prometheus/alerts.yml"


def back_up(world):
    socket = world.state / "sql.sock"
    return subprocess.check_output(["mariadb-dump", "--no-defaults", "-S", socket, "octavia"])


def restore(world, backup):
    argv = ["mariadb", "--no-defaults", "-S", world.state / "sql.sock", "octavia"]
    with world.outage("octavia-api"):
        subprocess.run(argv, input=backup, check=True)


def assert_alerts(expected, folder):
    """Exactly these fire once the daemon's present metrics have lasted for ten minutes."""
    page = urllib.request.urlopen(f"http://{METRICS}/metrics").read().decode()
    samples = re.findall(r"^(\w\S*) (\S+)$", page, re.MULTILINE)
    firing = {
        "eval_time": "10m",
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in expected],
    }
    series = [{"series": name, "values": f"{value}x10"} for name, value in samples]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    file = folder / "alerts_test.yml"
    file.write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.fixture
def status(world, bare_tenant, reconciler):
    """Starts a daemon that audits often, and gives a function that asks for its status."""
    world.use_provider("ours")
    with reconciler.configured("[ovn_reconciler]\naudit_interval = 3\n"):
        daemon = reconciler.start("--metrics-listen", METRICS)
    eventually(reconciler.leader)
    state = f"/proc/{daemon.process.pid}/root/run/ovn-reconciler-octavia"
    return lambda *more: reconciler.run("status", "--state-dir", state, *more)


def await_serving(world, fronts):
    def serves():
        assert {front: world.client.ask("TCP", *front) for front in fronts} == fronts

    eventually(serves)


def serve_through_two_audits(world, status, fronts):
    """No connection may fail. The audit that is under way does not count."""
    eventually(status)
    audits = set()

    def audited():
        for front, member in fronts.items():
            if world.client.ask("TCP", *front) != member:
                pytest.fail(f"{front} has stopped serving")
        audits.add(json.loads(status("--format=json"))["load_balancers"]["last_audit"])
        assert len(audits) > 3

    eventually(audited)


def test_forgotten_balancers_serve_until_they_are_pruned(
    world, bare_tenant, reconciler, status, finish, tmp_path
):
    tenant = bare_tenant
    known = tenant.balancer(VIP, tenant.service_of("TCP", 80, WEB_1))
    backup, rows_before, ports_before = back_up(world), rows(world), world.provider_ports()
    vips = [f"10.0.1.{host}" for host in range(60, 70)]
    ten = [
        tenant.balancer(vip, tenant.service_of("TCP", 80, WEB_2, monitored=vip in vips[:2]))
        for vip in vips
    ]
    world.floating_ip(FIP, ten[0].fields["vip_port_id"])
    fronts = {(VIP, 80): "web-1"} | {(address, 80): "web-2" for address in (*vips, FIP)}
    await_serving(world, fronts)
    eventually(reconciler.nothing_to_do)
    assert_alerts([], tmp_path)
    serving = rows(world), world.provider_ports()

    restore(world, backup)
    assert [lb["id"] for lb in world.tree()["loadbalancers"]] == [known.id]
    serve_through_two_audits(world, status, fronts)
    said = [reconciler.run("apply", status=1), reconciler.run("check", status=1), status()]
    serve_through_two_audits(world, status, fronts)
    assert (rows(world), world.provider_ports()) == serving
    assert all(lb.id in text for lb in ten for text in said), said
    assert_alerts(["OvnReconcilerLoadBalancerUnknown"], tmp_path)

    # Each has a row and a VIP port, and two of them share the source port of their probes.
    assert "0 to add, 0 to change, 21 to remove." in reconciler.run("plan", "--prune")
    reconciler.run("apply", "--prune")
    assert (rows(world), world.provider_ports()) == (rows_before, ports_before)
    assert world.client.ask("TCP", VIP, 80) == "web-1"
    eventually(lambda: assert_alerts([], tmp_path))
    finish(known)


def test_forgotten_listener_and_member_serve_until_they_are_pruned(
    world, bare_tenant, reconciler, status, finish
):
    lb = bare_tenant.balancer(VIP)
    pool = lb.pool("TCP", lb.listener("TCP", 80))
    assert world.get(f"{NEUTRON}/ports/{lb.fields['vip_port_id']}")["description"] == ""
    backup = back_up(world)
    member = pool.member(WEB_1)
    listener = lb.listener("TCP", 443)
    second = lb.pool("TCP", listener)
    second.member(WEB_2)
    second.monitor()
    fronts = {(VIP, 80): "web-1", (VIP, 443): "web-2"}
    await_serving(world, fronts)

    restore(world, backup)
    lb.update(name="a request after the restore")
    serve_through_two_audits(world, status, fronts)
    assert member.id in status() and listener.id in status()
    reconciler.run("apply", "--prune")
    assert [row["vips"] for row in rows(world).values()] == [{}]
    assert len(world.provider_ports()) == 1
    finish(lb)
