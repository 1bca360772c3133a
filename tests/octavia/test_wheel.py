"""Octavia with only the platform wheel added. Its API cannot reach the driver agent's sockets."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from observe import row_of
from scenarios import FIP, VIP
from tenant import monitor_of
from test_packets import BOTH, assert_served_by
from world import WEB6_1, WEB_1, WEB_2, eventually

from cloud_api import Refused

ADDITIONAL = "10.0.11.50"
METRICS = "127.0.0.1:9477"


class Installation:
    def __init__(self, world):
        self.state = world.state
        self.log = world.state / "log/octavia-driver-agent.log"

    def process(self, name):
        return int((self.state / "pid" / name).read_text().split()[0])

    def daemons(self):
        """The processes that run the wheel's binary as a daemon."""
        pattern = f"^{self.state}/environment/.*/bin/ovn-reconciler run "
        found = subprocess.run(["pgrep", "-f", pattern], capture_output=True, check=False)
        return [int(word) for word in found.stdout.split()]

    def daemon(self, other_than=None):
        found = self.daemons()
        assert len(found) == 1 and found != [other_than], found
        return found[0]

    def status(self, beside):
        """Ask with the wheel's command, from the mounts of this process."""
        command = [self.state / "environment/bin/ovn-reconciler", "status", "--format=json"]
        command += ["--octavia-config", self.state / "etc/octavia.conf"]
        done = subprocess.run(
            ["nsenter", "--mount", f"--target={beside}", *command], capture_output=True, check=False
        )
        assert done.returncode == 0, done
        return json.loads(done.stdout)

    def leads(self):
        assert self.status(self.process("octavia-driver-agent"))["load_balancers"]["leader"]


@pytest.fixture
def installed(world):
    world.use_provider("wheel")
    installation = Installation(world)
    eventually(installation.leads)
    api = installation.process("octavia-api")
    assert os.listdir(f"/proc/{api}/root{world.state}/octavia") == []
    return installation


def test_balancer_carries_packets_and_a_killed_daemon_comes_back(
    world, installed, bare_tenant, finish
):
    subnet = world.subnet(world.networks["front"], "10.0.11.0/24")
    world.interface("add", world.router, subnet_id=subnet["id"])
    lb = bare_tenant.balancer(VIP, more=[ADDITIONAL])
    [additional] = lb.read()["additional_vips"]
    assert ("port_id" in additional) == (os.environ.get("OCTAVIA") not in ("15", "16"))
    [port] = [port for port in world.provider_ports() if "additional" in port["name"]]
    world.floating_ip(FIP, port["id"])
    pool = lb.pool("TCP", lb.listener("TCP", 80))
    pool.member(WEB_1)
    fronts = [("TCP", address, 80) for address in (VIP, ADDITIONAL, FIP)]
    eventually(lambda: assert_served_by(world, {"web-1"}, *fronts))
    assert row_of(lb)["external_ids"]["neutron:additional_vip_port_ids"] == port["id"]

    killed = installed.daemon()
    os.kill(killed, signal.SIGKILL)
    pool.member(WEB_2)
    eventually(lambda: assert_served_by(world, BOTH, *fronts))
    daemon = installed.daemon(other_than=killed)
    lb.update(name="renamed")
    assert lb.read()["provisioning_status"] == "ACTIVE"
    log = installed.log.read_text()
    assert re.search("ERROR .* ovn-reconciler was killed by signal 9", log)
    assert re.search(f"INFO .* changed .*{lb.id}", log)

    os.kill(parent_of(daemon), signal.SIGHUP)
    eventually(lambda: has_reloaded(installed.status(daemon)))
    finish(lb)
    world.interface("remove", world.router, subnet_id=subnet["id"])
    world.delete("subnet", subnet)


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def has_reloaded(status):
    assert status["last_reload"] and not status["last_reload"].get("error")


def test_api_without_a_driver_agent_refuses_by_what_is_committed(installed, bare_tenant, finish):
    tenant = bare_tenant
    heavy = [tenant.member_of(WEB_1, port, weight=256) for port in (1, 2, 3)]
    service = tenant.service_of("UDP", 53, *heavy)
    service["allowed_cidrs"] = [f"10.{number}.0.0/16" for number in range(50)]
    lb = tenant.balancer(VIP, service)
    _, pool = lb.nested(53)

    def is_refused(why, request, *args, **fields):
        with pytest.raises(Refused, match=why) as refusal:
            request(*args, **fields)
        assert refusal.value.status == 501

    is_refused("would have 1023", pool.member, WEB_2, weight=255)
    is_refused("would have 1023", pool.replace_members, *heavy, tenant.member_of(WEB_2, weight=255))
    member = pool.member(WEB_2, weight=128)
    is_refused("would have 1023", member.update, weight=255)
    is_refused("no VIP is", pool.member, WEB6_1, weight=0)
    is_refused("would have 51", lb.listener, "TCP", 80, allowed_cidrs=["192.0.2.0/24"])
    monitor = {"healthmonitor": monitor_of("TCP", pool_id=pool.id)}
    is_refused("Use a UDP-CONNECT", tenant.submit, "POST", "healthmonitors", monitor)
    finish(lb)


def test_separate_service_shares_the_host_and_one_leads(
    world, installed, bare_tenant, reconciler, finish
):
    lb = bare_tenant.balancer(VIP, bare_tenant.service_of("TCP", 80, WEB_1))
    service = reconciler.start("--metrics-listen", METRICS)

    def shows_the_leader_and_names(standby):
        status = installed.status(service.process.pid)
        assert status["load_balancers"]["leader"]
        other = f"another daemon answers at {standby}/status.sock: Ready: standing by"
        assert any(warning.startswith(other) for warning in status["warnings"]), status

    eventually(lambda: shows_the_leader_and_names("/run/ovn-reconciler-octavia"))
    assert service.role() == "standing by"

    # While it cannot start again, the service takes the lead and the metrics port.
    mistake = world.state / "etc/driver-agent.d/mistake.conf"
    mistake.write_text("[ovn_reconciler]\npoll_interval = never\n")
    try:
        os.kill(installed.daemon(), signal.SIGKILL)
        lb.nested(80)[1].member(WEB_2)
        assert reconciler.leader() is service
        eventually(serves_metrics)
        eventually(lambda: has_logged(installed, r"ERROR .*mistake\.conf.*poll_interval"))
    finally:
        mistake.unlink()
    eventually(lambda: shows_the_leader_and_names(world.state / "octavia/ovn-reconciler"))
    eventually(lambda: assert_served_by(world, BOTH, ("TCP", VIP, 80)))
    reconciler.stop()
    finish(lb)


def serves_metrics():
    try:
        with urllib.request.urlopen(f"http://{METRICS}/metrics") as reply:
            assert b"\novn_reconciler_lb_leader 1" in reply.read()
    except OSError as error:
        raise AssertionError from error


def has_logged(installed, pattern):
    assert re.search(pattern, installed.log.read_text())


@pytest.mark.full
def test_no_daemon_outlives_its_agent(world, installed):
    def none_is_left():
        assert installed.daemons() == []

    for victim in ("provider agent", "driver agent"):
        main = installed.process("octavia-driver-agent")
        os.kill(main if victim == "driver agent" else parent_of(installed.daemon()), signal.SIGKILL)
        eventually(none_is_left)
        # Octavia's own listeners outlive it.
        os.killpg(main, signal.SIGKILL)
        with world.outage("octavia-driver-agent"):
            pass
        eventually(installed.leads)
        installed.daemon()


@pytest.mark.full
def test_daemon_that_hangs_is_replaced_two_minutes_after_its_last_word(installed):
    daemon = installed.daemon()
    # Had it never fed the watchdog, the two minutes would count from its start.
    time.sleep(30)
    os.kill(daemon, signal.SIGSTOP)
    time.sleep(100)
    assert installed.daemon() == daemon
    eventually(lambda: installed.daemon(other_than=daemon))
    eventually(installed.leads)
    has_logged(installed, "ERROR .* ovn-reconciler hangs, and is killed")
