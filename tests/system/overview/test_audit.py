"""The manual's nightly audit finds a node whose daemon was stopped while its VM moved."""

import json
import re
import shutil
from pathlib import Path

import pytest

from rig.agent import DRIVERS, Agent
from rig.lab import Lab
from rig.wait import until_equal

PAGE = Path(__file__).parents[3] / "docs/overview.md"
HOME = Path("/var/lib/ovn-audit")
MOVER = ["203.0.113.11/32", "2001:db8:1::11/128"]
STAYER = ["203.0.113.12/32", "2001:db8:1::12/128"]


class Auditor:
    """Runs the manual's script on the leaf, where a stand-in for `ssh` has nowhere else to go."""

    def __init__(self, lab):
        self.lab = lab
        (script,) = re.findall(r"^```sh\n(#!/bin/sh\n.*?)^```", PAGE.read_text(), re.M | re.S)
        for name, text in ("audit", script), ("ssh", '#!/bin/sh\nshift\nexec sh -c "$*"\n'):
            (HOME / name).write_text(text)
            (HOME / name).chmod(0o755)
        self.use("sb")

    def use(self, driver):
        (HOME / "agent.conf").write_text(
            f"[DEFAULT]\ndriver = {DRIVERS[driver]}\n[ovn]\n"
            f"ovn_nb_connection = unix:{self.lab.central.nb.path}\n"
            f"ovn_sb_connection = unix:{self.lab.central.sb.path}\n"
        )

    def nightly(self):
        result = self.lab.leaf.host.run("sh", "-c", f"PATH={HOME}:$PATH audit", check=False)
        print(result.stdout, result.stderr)
        return result.returncode, result.stdout

    def save_table(self):
        shown = (f"show bgp {family} unicast json" for family in ("ipv4", "ipv6"))
        (HOME / "leaf-1.json").write_text("".join(map(self.lab.leaf.frr.command, shown)))

    def findings(self):
        """Return the kind, prefix and chassis of each finding on the table that was last saved."""
        flags = f"--config-file={HOME}/agent.conf", f"--compare={HOME}/leaf-1.json"
        command = "ovn-reconciler", "overview", "--format=json", *flags
        result = self.lab.leaf.host.run(*command, check=False)
        found = json.loads(result.stdout)["findings"]
        assert result.returncode == bool(found)
        return {(it["kind"], it["prefix"], it["chassis"]) for it in found}


@pytest.fixture
def lab():
    HOME.mkdir()
    with Lab() as lab:
        yield lab
    shutil.rmtree(HOME)


def test_a_node_whose_daemon_was_stopped_while_a_vm_moved_is_found(lab):
    old, new = lab.add_node("node-1"), lab.add_node("node-2")
    public = lab.cloud.network("public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1")
    vm = lab.boot(lab.cloud.port("mover", public, "203.0.113.11", "2001:db8:1::11"), old)
    lab.boot(lab.cloud.port("stayer", public, "203.0.113.12", "2001:db8:1::12"), old)
    auditor = Auditor(lab)

    def leaf_has(*nodes):
        routes = {prefix: {node.name for node in nodes} for prefix in MOVER}
        routes |= {prefix: {old.name} for prefix in STAYER}
        until_equal("the leaf's table", lab.leaf.learnt, routes)

    def about_mover(kind, node):
        return {(kind, prefix, node and node.name) for prefix in MOVER}

    # An empty table does not say which family it is for.
    auditor.save_table()
    assert auditor.findings() == {("missing", prefix, old.name) for prefix in MOVER + STAYER}

    with Agent(old, "sb") as on_old:
        leaf_has(old)
        assert auditor.nightly() == (0, "")

        # With both daemons stopped, the only route leads to the wrong node.
        on_old.stop()
        vm.destroy()
        lab.boot(vm.port, new)
        lab.central.settle()
        auditor.save_table()
        assert auditor.findings() == about_mover("unexpected", old) | about_mover("missing", new)

        with Agent(new, "sb"):
            # Now both announce it, so the prefixes alone would look right.
            leaf_has(old, new)
            status, report = auditor.nightly()
            assert status == 1
            assert report.startswith("2 findings lose traffic.")
            assert f"the fabric has {MOVER[0]} from node-1, but it belongs to" in report
            assert "from node-1" in (HOME / "overview.html").read_text()
            for driver in DRIVERS:
                auditor.use(driver)
                assert auditor.findings() == about_mover("unexpected", old)

            # Not every BGP speaker tells its host name.
            table = HOME / "leaf-1.json"
            table.write_text(table.read_text().replace('"hostname"', '"unknown"'))
            assert auditor.findings() == about_mover("unexpected", None)

            on_old.start()
            leaf_has(new)
            auditor.save_table()
            assert auditor.findings() == set()
