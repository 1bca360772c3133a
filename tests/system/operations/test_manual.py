"""The commands that the manual gives for a node, read from its pages and run as they stand."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from rig import ping
from rig.agent import Agent
from rig.lab import Lab
from rig.wait import until

from .conftest import ADDRESSES, ROUTE, add_node_with_vm
from .systemd import Systemd

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[3]
HOME = Path("/root/checkout")
AGENTS_FILE = Path("/etc/ovn-bgp-agent/bgp-agent.conf")


def written(page, start):
    """Return the command on a page, in a block or in running text, that starts with `start`."""
    text = (ROOT / page).read_text()
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    lines = blocks.replace("\\\n", "").splitlines()
    for commands in (lines, re.findall(r"`([^`\n]+)`", text)):
        if found := {command for command in commands if command.startswith(start)}:
            return min(found, key=len)
    raise AssertionError(f"{page} no longer has: {start}")


class User:
    """Root at a shell, in a checkout where the package has been built."""

    def __init__(self, systemd):
        self.systemd = systemd

    def shell(self, line):
        return ("bash", "-c", f"cd {HOME} && PATH=/usr/sbin:/usr/bin && {line}")

    def types(self, page, start, status=0, **placeholders):
        line = written(page, start)
        for name, value in placeholders.items():
            line = line.replace(name, value)
        result = self.systemd.run(*self.shell(line), check=False)
        print(f"$ {line}\n{result.stdout}{result.stderr}[{result.returncode}]")
        assert status is None or result.returncode == status
        return result.stdout


@pytest.fixture(scope="module")
def lab():
    """Yield a rig in which no other module has run a daemon."""
    with Lab() as lab:
        add_node_with_vm(lab)
        for database in (lab.central.nb, lab.central.sb):
            database.path.chmod(0o666)
        yield lab


@pytest.fixture(scope="module")
def user(lab):
    host = lab.nodes[0].host
    (HOME / "target/packages").mkdir(parents=True)
    shutil.copy(os.environ["DEBIAN_PACKAGE"], HOME / "target/packages")
    with Systemd(host, journal=True) as systemd:
        user = User(systemd)
        user.types("docs/operations.md", "dpkg --install")
        yield user
        systemd.run("dpkg", "--purge", "ovn-reconciler")
    shutil.rmtree(HOME)


def test_installing_watching_and_recovering(lab, node, user):
    page = "docs/operations.md"
    user.types(page, "ovn-reconciler check")
    assert f"+ route {ROUTE}" in user.types(page, "ovn-reconciler plan")
    user.types(page, "systemctl enable --now ovn-reconciler")
    until("readiness", lambda: user.types(page, "ovn-reconciler status", None).startswith("Ready"))
    ping.reach(lab.leaf.host, *ADDRESSES)

    trouble = "docs/troubleshooting.md"
    user.types(trouble, "ovn-reconciler status")
    assert "advertise" in user.types(trouble, "ovn-reconciler explain")
    user.types(trouble, "ovn-reconciler check")
    assert "Established" in user.types(trouble, "vtysh -c")
    assert "203.0.113.11/32" in user.types(trouble, "journalctl")
    assert '"ovn-reconciler"' in user.types(trouble, "ss -xlp")
    user.types(trouble, "ovn-reconciler snapshot")
    assert (HOME / "snapshot.json").stat().st_size
    assert "bgp-nic" in user.types("docs/bgp.md", "ovn-reconciler desired")
    assert "import vrf" in user.types("docs/modes.md", "ovn-reconciler desired --format frr")
    assert "--check" in user.types("docs/commands.md", "ovn-reconciler help", COMMAND="plan")

    user.types(page, "ovn-reconciler snapshot")
    user.systemd.control("stop", "ovn-reconciler")
    user.types(page, "ovn-reconciler apply")
    assert "200 br-ex" in node.host.path("/etc/iproute2/rt_tables").read_text()
    node.host.ip(f"route del {ROUTE}")
    with lab.central.unreachable():
        assert f"+ route {ROUTE}" in user.types(page, "ovn-reconciler apply --dry-run")
        user.types(page, "ovn-reconciler apply --from")
    ping.reach(lab.leaf.host, *ADDRESSES)


def test_removing_it(lab, node, user):
    page = "docs/maintenance.md"
    user.systemd.control("enable", "--now", "ovn-reconciler")
    ping.reach(lab.leaf.host, *ADDRESSES)
    assert f"- route {ROUTE}" in user.types(page, "ovn-reconciler cleanup --dry-run")
    user.types(page, "systemctl disable")
    assert "Nothing is left" in user.types(page, "ovn-reconciler cleanup")
    lab.leaf.expect({})
    assert "proxy_ndp = 0" in user.types(page, "sysctl net.")


@pytest.mark.parametrize("page", ["README.md", "docs/migrating.md"])
def test_running_from_the_replaced_agents_file(lab, node, user, page):
    AGENTS_FILE.parent.mkdir(exist_ok=True)
    shutil.copy(Agent(node, "sb").config, AGENTS_FILE)
    node.host.run("ip", "link", "del", "bgp-nic", check=False)
    assert "+ address 203.0.113.11/32 dev bgp-nic" in user.types(page, "ovn-reconciler plan")
    node.host.spawn("typed", *user.shell("exec " + written(page, "ovn-reconciler run")))
    try:
        ping.reach(lab.leaf.host, *ADDRESSES)
        until("an empty plan", lambda: "No changes." in user.types(page, "ovn-reconciler plan"))
        user.types(page, "ovn-reconciler explain", ADDRESS=ADDRESSES[0])
    finally:
        assert node.host.stop("typed", signal.SIGTERM) == 0


def test_converting_the_replaced_agents_file(node, user):
    AGENTS_FILE.parent.mkdir(exist_ok=True)
    shutil.copy(Agent(node, "nb").config, AGENTS_FILE)
    user.types("docs/migrating.md", "ovn-reconciler config")
    again = user.types("docs/configuration.md", "ovn-reconciler config", FILE="ovn-reconciler.toml")
    assert again == (HOME / "ovn-reconciler.toml").read_text()
    assert 'driver = "nb_ovn_bgp_driver"' in again


def test_annotating_for_the_other_modes(lab, node, user):
    page, nb = "docs/modes.md", lab.central.nb
    # Where ovn-nbctl looks on a controller.
    node.host.path("/run/ovn/ovnnb_db.sock").symlink_to(nb.path)
    network = lab.cloud.network("annotated", "198.51.100.0/24", physnet="physnet1", tag=7)
    port = lab.cloud.port("annotated port", network, "198.51.100.5")
    lab.boot(port, node)
    user.types(page, "ovn-nbctl set Logical_Switch ", NETWORK_ID=network.id)
    user.types(page, "ovn-nbctl set Logical_Switch_Port", PORT_ID=port.id)
    keys = nb.get("Logical_Switch_Port", "external_ids", name=port.id)
    assert (keys["neutron_bgpvpn:vni"], keys["neutron_bgpvpn:as"]) == ("1001", "64999")

    agent = Agent(node, "nb", exposing_method="dynamic", evpn_local_ip=node.loopback)
    print(agent.command("apply", check=False))
    assert "vrf-1001" in user.types(page, "ip link show group")

    user.types(page, "ovs-vsctl set")
    keys = node.switch.db.get("Open_vSwitch", "external_ids")
    assert keys["ovn-bridge-mappings-bgp"] == "cloud:br-ex,uplink1:br-up1,uplink2:br-up2"
