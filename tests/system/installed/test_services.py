"""The packages' services under systemd: the RPM's, and an upgrade from the last release."""

import json
import subprocess
from pathlib import Path

import pytest

from operations.conftest import ADDRESSES
from operations.systemd import Systemd
from operations.test_package import CAP_NET_ADMIN, CONFIG, NODE, PROGRAM, run, until_ready
from rig import ping, recorder, state


@pytest.fixture(autouse=True)
def open_databases(lab):
    """A cloud's databases are on the network, where they do not ask who the user is."""
    for database in (lab.central.nb, lab.central.sb):
        database.path.chmod(0o666)


@pytest.fixture
def rpm_files(packages):
    """The guest has no rpm, so this only unpacks the package."""
    names = run("tar", "-xvf", packages / "rpm.tar.gz", "--keep-directory-symlink", "-C", "/")
    CONFIG.parent.mkdir()
    CONFIG.write_bytes(Path("/usr/share/ovn-reconciler", CONFIG.name).read_bytes())
    yield
    ours = [Path("/", name) for name in names.stdout.split()]
    subprocess.run(["rm", "-r", "-f", CONFIG.parent, *ours], check=True)


@pytest.mark.usefixtures("rpm_files")
def test_the_rpms_service_needs_no_change_to_open_vswitchs_sockets(lab, node):
    """They are as an RPM distribution has them: only their owner may write."""
    run("groupadd", "--system", "hugetlbfs")
    run("systemd-sysusers", "ovn-reconciler.conf")
    files = [*node.host.path("/run/openvswitch").iterdir(), *node.host.path("/run/ovn").iterdir()]
    sockets = [file for file in files if file.is_socket()]
    run("chown", "openvswitch:hugetlbfs", *sockets)
    run("chmod", "750", *sockets)
    try:
        with Systemd(node.host) as systemd:
            systemd.control("start", NODE)
            ping.reach(lab.leaf.host, *ADDRESSES)
            until_ready(systemd)
            assert systemd.privileges(NODE) == ("openvswitch", {CAP_NET_ADMIN})
        assert {socket.stat().st_mode & 0o777 for socket in sockets} == {0o750}
    finally:
        run("chown", "root:root", *sockets)


def running_version(systemd):
    return json.loads(systemd.run(PROGRAM, "status", "--format=json").stdout)["version"]


@pytest.mark.full
@pytest.mark.parametrize(
    "settings", ["", 'driver = "nb_ovn_bgp_driver"\n'], ids=["as-is", "edited"]
)
def test_an_upgrade_from_the_last_release_withdraws_nothing(lab, node, packages, settings):
    run("dpkg", "--install", packages / "last-release.deb")
    try:
        text = settings + CONFIG.read_text()
        CONFIG.write_text(text)
        with Systemd(node.host) as systemd:
            systemd.control("enable", "--now", NODE)
            ping.reach(lab.leaf.host, *ADDRESSES)
            until_ready(systemd)
            old, before = running_version(systemd), state.read(node)
            with ping.lossless(lab.leaf.host, *ADDRESSES), recorder.updates(lab.leaf) as updates:
                systemd.run("dpkg", "--install", *packages.glob("ovn-reconciler_*_amd64.deb"))
                until_ready(systemd)
                systemd.run(PROGRAM, "plan", "--check")
            assert old != running_version(systemd) == run(PROGRAM, "--version").stdout.split()[1]
            assert updates == []
            assert before - state.read(node) == set()
            assert CONFIG.read_text() == text
    finally:
        run("dpkg", "--purge", "ovn-reconciler")
