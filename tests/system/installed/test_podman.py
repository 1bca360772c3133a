"""The image under Podman, with the commands of the manual as they stand."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from operations.conftest import ADDRESSES
from operations.systemd import Systemd
from operations.test_manual import AGENTS_FILE, written
from rig import ping, recorder
from rig.agent import Agent
from rig.relay import Relay
from rig.wait import until

pytestmark = pytest.mark.full

NAME = "ovn-reconciler"


@pytest.fixture
def configured(lab, node):
    """The container sees none of the central host's files, so the databases get sockets here."""
    databases = (lab.central.nb, lab.central.sb)
    sockets = [Path("/run/ovn", database.path.name) for database in databases]
    text = Agent(node, "sb").config.read_text()
    for database, socket in zip(databases, sockets, strict=True):
        text = text.replace(database.remote, f"unix:{socket}")
    AGENTS_FILE.parent.mkdir()
    AGENTS_FILE.write_text(text)
    relay = Relay([node.host.path(str(it)) for it in sockets], [it.path for it in databases])
    yield
    relay.close()
    shutil.rmtree(AGENTS_FILE.parent)


@pytest.fixture
def podman(node, control_groups):
    def run(*words, check=True):
        return node.host.run("podman", *words, check=check)

    yield run
    print(run("logs", NAME, check=False).stderr)
    run("rm", "--all", "--force", "--time=0")


@pytest.fixture
def types(node, packages):
    def run(page, start):
        line = written(page, start).replace("target/packages", str(packages))
        return node.host.run("bash", "-c", line).stdout

    return run


@pytest.mark.usefixtures("configured")
def test_starting_checking_and_removing_it(lab, node, podman, types):
    def state():
        return json.loads(podman("inspect", NAME).stdout)[0]["State"]

    def is_ready():
        return not podman("exec", NAME, NAME, "status", check=False).returncode

    types("docs/installing.md", "podman load")
    types("docs/installing.md", "podman run")
    ping.reach(lab.leaf.host, *ADDRESSES)
    until("the container to be ready", is_ready)
    types("docs/installing.md", "podman exec")
    podman("healthcheck", "run", NAME)

    with ping.lossless(lab.leaf.host, *ADDRESSES), recorder.updates(lab.leaf) as updates:
        first = state()["Pid"]
        os.kill(first, signal.SIGSTOP)
        assert podman("healthcheck", "run", NAME, check=False).returncode == 1
        os.kill(first, signal.SIGKILL)
        until("Podman to start it again", lambda: state()["Pid"] not in (0, first))
        until("the container to be ready", is_ready)
        types("docs/maintenance.md", "podman stop")
    assert updates == []

    assert "Nothing is left" in types("docs/maintenance.md", "podman run")
    lab.leaf.expect({})


@pytest.mark.usefixtures("configured", "podman")
def test_a_unit_replaces_a_container_that_fails_its_health_check(lab, node, types):
    page = "docs/installing.md"
    command = written(page, "podman run").replace(
        written(page, "--detach"), written(page, "--replace")
    )
    # This systemd has no D-Bus, over which crun would ask it for a control group.
    command = command.replace("podman", "podman --cgroup-manager=cgroupfs", 1)
    types(page, "podman load")

    def daemons():
        return node.host.run("pgrep", "--exact", "ovn-bgp-agent", check=False).stdout.split()

    with Systemd(node.host) as systemd:
        unit = f"[Service]\nExecStart=/usr/bin/{command}\nRestart=always\n"
        unit += f"StandardOutput=append:{node.host.log('container')}\nStandardError=inherit\n"
        node.host.path("/run/units/container.service").write_text(unit)
        systemd.control("start", "container")
        ping.reach(lab.leaf.host, *ADDRESSES)
        [hung] = daemons()
        os.kill(int(hung), signal.SIGSTOP)

        def is_replaced():
            # This only spares the wait for Podman's timer.
            systemd.run("podman", "healthcheck", "run", NAME, check=False)
            return set(daemons()) - {hung}

        with ping.lossless(lab.leaf.host, *ADDRESSES):
            until("systemd to start another container", is_replaced)
        assert hung not in daemons()
        systemd.control("stop", "container")
