"""The commands that the manual gives for load balancers, read from it and run as they stand."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from observe import at_8080, backends, destroy, row_of, rows
from reconciler import PROGRAM
from scenarios import FIP, VIP
from world import WEB_1, WEB_2, eventually

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "packaging/octavia-driver/README.md", *ROOT.glob("docs/*.md")]
COMMAND = re.compile(r"(ovn-reconciler|pip|systemctl) |[a-z]+-ovn-db-sync-util|packaging/build-")
TOPIC = re.compile("octavia|balancers|wheel")
# systemd runs only in the guest, where tests/system/operations starts the service. A drain needs
# the second gateway of test_drain.py. tests/packages builds the node's wheel.
ELSEWHERE = {
    "packaging/build-node-wheel",
    "systemctl enable --now ovn-reconciler-octavia",
    "ovn-reconciler drain gw-1 --octavia-config /etc/octavia/octavia.conf",
}
CONTROLLER = """
mount -t overlay -o "lowerdir=/etc,upperdir=$0/etc,workdir=$(mktemp -d -p "$0")" overlay /etc
mount --bind "$0/run" /run
exec bash -c "$1"
"""


def manual():
    """Every command about load balancers, in a block or in running text."""
    found = set()
    for page in PAGES:
        text = page.read_text().replace("\\\n", "")
        blocks = re.findall(r"^ *```.*?^ *```", text, re.MULTILINE | re.DOTALL)
        for line in "\n".join(blocks).splitlines() + re.findall(r"`([^`\n]+)`", text):
            found.add(" ".join(line.partition(" #")[0].removeprefix("$ ").split()))
    return {line for line in found if COMMAND.match(line) and TOPIC.search(line)}


class Operator:
    """Root on a controller, in a checkout, with Octavia's Python environment active."""

    def __init__(self, world, home):
        self.home, self.left = home, manual() - ELSEWHERE
        (home / "run").mkdir()
        for service in ("octavia", "neutron"):
            (home / "etc" / service).mkdir(parents=True)
            (home / f"etc/{service}/{service}.conf").symlink_to(world.state / f"etc/{service}.conf")
        (home / "octavia.conf").symlink_to(world.state / "etc/octavia.conf")
        (home / "packaging").symlink_to(ROOT / "packaging")
        wheel = Path(os.environ["WHEEL"])
        (home / wheel.name).symlink_to(wheel)
        subprocess.check_call([sys.executable, "-m", "venv", home / "venv"])
        [self.packages] = home.glob("venv/lib/*/site-packages")
        (self.packages / "openstack.pth").write_text(sysconfig.get_path("purelib"))
        self.variables = os.environ | {
            "PATH": f"{home}/venv/bin:{Path(PROGRAM).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(self.packages),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(Path(sys.prefix).with_name("wheels")),
        }

    def start(self, line, output=subprocess.PIPE):
        return subprocess.Popen(
            ["unshare", "--mount", "sh", "-ec", CONTROLLER, self.home, line],
            cwd=self.home,
            env=self.variables,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def written(self, pattern):
        [line] = [line for line in manual() if re.match(pattern, line)]
        self.left.discard(line)
        return line

    def runs(self, line, status=0):
        process = self.start(line)
        output, _ = process.communicate("y\n", timeout=300)
        print(f"$ {line}\n{output[-1500:]}[{process.returncode}]")
        assert process.returncode == status
        return output

    def types(self, pattern, status=0):
        return self.runs(self.written(pattern), status)


def test_adopting_operating_and_rolling_back(world, bare_tenant, finish, tmp_path):
    operator = Operator(world, tmp_path)
    operator.runs("pip install ovn-octavia-provider")
    world.use_provider("replaced")
    lb = bare_tenant.balancer(VIP)
    pool = lb.pool("TCP", lb.listener("TCP", 80))
    pool.member(WEB_1)
    world.floating_ip(FIP, lb.fields["vip_port_id"])

    def serves(*members):
        assert backends(row_of(lb)) == {f"{front}:80": at_8080(*members) for front in (VIP, FIP)}

    eventually(lambda: serves(WEB_1))
    operator.types("ovn-reconciler plan --octavia-config /etc")
    world.control("stop", "octavia-driver-agent")
    operator.types("pip uninstall ovn-octavia-provider &&")
    world.control("provider", str(operator.packages))
    member = pool.member(WEB_2)
    assert operator.types("ovn-reconciler status").startswith("Ready: leading")

    without_agent = "[driver_agent]\nenabled_provider_agents =\n"
    with world.outage("octavia-driver-agent"):
        (world.state / "etc/driver-agent.d/no-agent.conf").write_text(without_agent)
    assert "no daemon answers" in operator.types("ovn-reconciler status", status=2)
    with (world.state / "log/ovn-reconciler-typed.log").open("w") as log:
        daemon = operator.start("exec " + operator.written("ovn-reconciler run"), log)
    try:
        member.update(name="second")
        serves(WEB_1, WEB_2)
        assert operator.types("ovn-reconciler plan --check") == "No changes.\n"
        assert operator.types("ovn-reconciler status").startswith("Ready: leading")
        assert "see every project" in operator.types("ovn-reconciler check")
        shown = operator.written("ovn-reconciler config").replace("FILE", "octavia.conf")
        assert "ovn_nb_connection" in operator.runs(shown)
        assert f"{lb.id} is in service" in operator.types("ovn-reconciler explain")
        assert f"{FIP}:80 to {WEB_1}:8080" in operator.types("ovn-reconciler desired")
        destroy(world, lb)
        assert "Nothing is left to do." in operator.types("ovn-reconciler apply --octavia")
        serves(WEB_1, WEB_2)

        forgotten = bare_tenant.balancer("10.0.1.51")
        world.force_status("DELETED", {"loadbalancers": [forgotten.id]})
        assert "2 to remove" in operator.types("ovn-reconciler plan --prune")
        assert "Nothing is left to do." in operator.types("ovn-reconciler apply --prune")
        assert rows(world, forgotten.id) == {}
        serves(WEB_1, WEB_2)
    finally:
        daemon.terminate()
    assert daemon.wait(60) == 0

    bare_tenant.submit("DELETE", member.path)
    plan = operator.types("ovn-reconciler plan --octavia-config octavia.conf")
    assert f"~ status of member {member.id}: DELETED" in plan
    operator.types("ovn-reconciler snapshot")
    assert operator.types("ovn-reconciler plan --from") == plan
    for tool in ("octavia", "neutron"):
        destroy(world, lb)
        operator.types(f"{tool}-ovn-db-sync-util")
        serves(WEB_1)
    assert list(pool.members()) == [WEB_1]

    bare_tenant.submit("PUT", pool.members()[WEB_1].path, {"member": {"weight": 2}})
    operator.types("ovn-reconciler apply --octavia")
    assert "To convert: 1." in operator.types("ovn-reconciler hand-back --dry-run")
    assert "Converted: 1." in operator.types("ovn-reconciler hand-back --octavia")
    operator.types("pip uninstall ovn-reconciler-octavia &&")
    world.control("provider", str(operator.packages))
    pool.member(WEB_2)
    serves(WEB_1, WEB_2)
    finish(lb)
    assert rows(world) == {}

    operator.types("pip uninstall ovn-octavia-provider$")
    sources = {"ovn_reconciler_octavia": True, r'"\$\(packaging/': True, "packaging/": False}
    for source, has_binary in sources.items():
        installed = operator.types(f"pip install {source}")
        assert "Successfully installed ovn-reconciler-octavia" in installed
        assert (tmp_path / "venv/bin/ovn-reconciler").exists() == has_binary
        assert (operator.packages / "ovn_reconciler_octavia/bin").exists() == has_binary
        operator.runs("pip uninstall ovn-reconciler-octavia")
    assert Path(operator.types("packaging/build-wheel").splitlines()[-1]).is_file()
    assert not operator.left
    world.use_provider("ours")
