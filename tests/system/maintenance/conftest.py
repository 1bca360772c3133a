"""The fleet, in which systemd runs the active gateway's and the compute node's services.

They are the packages' own units, but for Open vSwitch, which the rig keeps.
"""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from operations.systemd import Systemd
from rig.agent import DRIVERS, Agent
from rig.fleet import Fleet
from rig.lab import Lab
from rig.leaf import LEAF_AS, LEAF_V4
from rig.wait import until

PAGE = Path(__file__).parents[3] / "docs/maintenance.md"
CONFIG = Path("/etc/ovn-reconciler/ovn-reconciler.toml")
DEFAULT_ROUTE = f"""\
router bgp {LEAF_AS}
 address-family ipv4 unicast
  neighbor v4 default-originate
 exit-address-family
exit
"""


def blocks(title, language="sh"):
    """Return the code blocks of one of the page's sections."""
    section = PAGE.read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", section, re.MULTILINE | re.DOTALL)
    assert found, f"{title} has no commands"
    return found


class Machine(Systemd):
    def __init__(self, node):
        self.node = node
        node.stop_controller(unregister=False)
        node.frr.stop()
        daemons = Path("/etc/frr/daemons").read_text().replace("bgpd=no", "bgpd=yes")
        # watchfrr would wait for minutes between two restarts of bgpd.
        daemons += 'watchfrr_options="--min-restart-interval=1"\n'
        node.host.path("/etc/frr/daemons").write_text(daemons)
        super().__init__(node.host)

    def types(self, lines, status=0):
        """Run commands at root's shell, up to the first that fails."""
        result = self.run("env", "PATH=/usr/sbin:/usr/bin", "bash", "-ec", lines, check=False)
        print(f"{self.host}$ {lines}{result.stdout}{result.stderr}[{result.returncode}]")
        assert result.returncode == status
        return result.stdout

    def await_ready(self):
        def is_ready():
            return not self.run("/usr/bin/ovn-reconciler", "status", check=False).returncode

        until(f"{self.host} to be ready", is_ready, pause=1)


class Site:
    def __init__(self, lab, stack):
        self.started = time.monotonic()
        self.fleet = fleet = Fleet(lab)
        self.driver = "sb"
        for database in (lab.central.nb, lab.central.sb):
            database.path.chmod(0o666)
        self.standby = stack.enter_context(Agent(fleet.standby, self.driver))
        self.gateway = stack.enter_context(Machine(fleet.active))
        self.compute = stack.enter_context(Machine(fleet.compute))

        # The VMs' answers take a route that FRR has learnt, as they do in a routed fabric.
        fleet.source = {"source": LEAF_V4}
        fleet.compute.host.ip("route del default")
        with fleet.compute.host.path("/etc/frr/frr.conf").open("a") as conf:
            conf.write(*blocks("Preparing a compute node", "text"))
        self.compute.types(*blocks("Preparing a compute node"))
        for machine in self.gateway, self.compute:
            machine.begin_boot()
        for machine in self.gateway, self.compute:
            machine.await_boot()

    def use(self, driver):
        """Have the compute node use a driver, and wait until the cloud serves."""
        if driver != self.driver:
            text = re.sub(r"(?m)^driver = .*\n", "", CONFIG.read_text())
            CONFIG.write_text(f'driver = "{DRIVERS[driver]}"\n{text}')
            self.compute.control("restart", "ovn-reconciler")
            self.driver = driver
        self.fleet.settle()
        self.fleet.expect_service()
        self.compute.await_ready()


@pytest.fixture(scope="package")
def site():
    with contextlib.ExitStack() as stack:
        subprocess.run(["dpkg", "--install", os.environ["DEBIAN_PACKAGE"]], check=True)
        stack.callback(subprocess.run, ["dpkg", "--purge", "ovn-reconciler"], check=True)
        yield Site(stack.enter_context(Lab(leaf_frr=DEFAULT_ROUTE)), stack)


@pytest.fixture
def fleet(site):
    return site.fleet
