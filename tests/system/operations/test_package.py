"""The Debian package, on a host that has never had it."""

import os
import subprocess
from pathlib import Path

import pytest

from rig import ping, recorder
from rig.wait import until

from .conftest import ADDRESSES, ROUTE
from .systemd import INSTALLED, Systemd

PROGRAM = "/usr/bin/ovn-reconciler"
CONFIG = Path("/etc/ovn-reconciler/ovn-reconciler.toml")
NODE, BALANCERS = "ovn-reconciler", "ovn-reconciler-octavia"
CAP_NET_ADMIN = 1 << 12


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def package():
    path = os.environ["DEBIAN_PACKAGE"]
    run("dpkg", "--install", path)
    yield path
    run("dpkg", "--purge", "ovn-reconciler")
    assert not CONFIG.parent.exists()


@pytest.fixture(scope="module")
def systemd(lab, package):
    # A cloud's databases are on the network, where they do not ask who the user is.
    for database in (lab.central.nb, lab.central.sb):
        database.path.chmod(0o666)
    with Systemd(lab.nodes[0].host) as systemd:
        yield systemd


def until_ready(systemd, *arguments):
    until(
        "readiness", lambda: not systemd.run(PROGRAM, "status", *arguments, check=False).returncode
    )


@pytest.mark.full
@pytest.mark.routes
def test_an_upgrade_keeps_a_file_that_the_old_package_brought_and_nobody_changed(tmp_path):
    """dpkg would replace it if it were still a conffile. This comes before `package` installs."""
    text = '#driver = "nb_ovn_bgp_driver"\n'
    for name, content in {
        "DEBIAN/control": "Package: ovn-reconciler\nVersion: 0\nArchitecture: all\n"
        "Maintainer: root <root@localhost>\nDescription: an old release\n",
        "DEBIAN/conffiles": f"{CONFIG}\n",
        CONFIG.relative_to("/"): text,
    }.items():
        (tmp_path / "old" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "old" / name).write_text(content)
    run("dpkg-deb", "--build", tmp_path / "old")
    try:
        for path in tmp_path / "old.deb", os.environ["DEBIAN_PACKAGE"]:
            run("dpkg", "--install", path)
        assert CONFIG.read_text() == text
        assert 'announce_with = "address"' in run(PROGRAM, "config").stdout
    finally:
        run("dpkg", "--purge", "ovn-reconciler")
    assert not CONFIG.parent.exists()


def test_systemd_accepts_the_units_and_the_package_has_its_manual_and_completions(package):
    units = [INSTALLED / f"{name}.service" for name in (NODE, BALANCERS)]
    verified = run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *units)
    assert verified.stdout + verified.stderr == ""
    contents = run("dpkg-query", "--listfiles", "ovn-reconciler").stdout.split()
    assert "/usr/share/man/man1/ovn-reconciler-status.1.gz" in contents
    script = "source /usr/share/bash-completion/completions/ovn-reconciler; complete -p"
    assert "ovn-reconciler" in run("bash", "-c", script).stdout


def test_the_unit_makes_no_ordering_cycle_with_the_distributions(package, tmp_path):
    def cycles(*lines):
        target = tmp_path / "node.target"
        services = (NODE, "frr", "openvswitch-switch", "ovn-host", "ovn-central")
        wanted = " ".join(f"{name}.service" for name in services)
        target.write_text("\n".join(["[Unit]", f"Wants=multi-user.target {wanted}", *lines, ""]))
        command = ("systemd-analyze", "verify", "--man=no", "--generators=no", target)
        output = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        return [line for line in output.splitlines() if "ordering cycle" in line]

    assert cycles() == []
    # This closes one, since our unit is before ovn-controller.
    assert cycles("After=ovn-controller.service", f"Before={NODE}.service")


def test_the_leaf_reaches_a_vm_through_a_service_that_has_one_capability(lab, node, systemd):
    systemd.run(PROGRAM, "check")
    assert f"+ route {ROUTE}" in systemd.run(PROGRAM, "plan").stdout
    assert lab.leaf.learnt() == {}
    systemd.control("start", NODE)
    ping.reach(lab.leaf.host, *ADDRESSES)
    assert ADDRESSES[0] not in node.host.ip("address show bgp-nic", "rule")
    assert systemd.privileges(NODE) == ("ovn-reconciler", {CAP_NET_ADMIN})
    until_ready(systemd)
    until("the unit's status", lambda: systemd.show(NODE, "StatusText").startswith("Ready: 2 "))
    assert systemd.show(NODE, "WatchdogTimestampMonotonic") != "0"
    assert "failed" not in node.host.log(NODE).read_text()
    systemd.run(PROGRAM, "plan", "--check")

    stranger = systemd.run("runuser", "-u", "nobody", PROGRAM, "status", check=False)
    assert stranger.returncode == 2
    assert "permission denied" in stranger.stderr


def test_a_reload_a_refused_reload_and_an_upgrade_lose_no_packet(lab, systemd, package):
    systemd.control("start", NODE)
    first, good = systemd.show(NODE, "MainPID"), CONFIG.read_text()
    with ping.lossless(lab.leaf.host, *ADDRESSES), recorder.updates(lab.leaf) as updates:
        CONFIG.write_text('bgp_AS = "many"\n')
        assert systemd.control("reload", NODE, check=False).returncode
        until("the refusal", lambda: "was refused" in systemd.run(PROGRAM, "status").stdout)
        CONFIG.write_text("expose_tenant_networks = true\n" + good)
        systemd.control("reload", NODE)
        until(
            "the reload",
            lambda: "refused" not in systemd.run(PROGRAM, "status", check=False).stdout,
        )
        assert systemd.show(NODE, "MainPID") == first

        systemd.run("dpkg", "--install", package)
        assert systemd.show(NODE, "MainPID") not in (first, "0")
        until_ready(systemd)
    assert updates == []
    assert CONFIG.read_text() == "expose_tenant_networks = true\n" + good


def test_a_snapshot_brings_back_an_address_and_an_enabled_service_takes_over(lab, node, systemd):
    backup = "/var/backups/ovn-reconciler.json"
    systemd.run(PROGRAM, "snapshot", "--output", backup)
    systemd.control("stop", NODE)
    node.host.ip(f"route del {ROUTE}")
    with lab.central.unreachable():
        systemd.run(PROGRAM, "apply", "--from", backup)
    ping.reach(lab.leaf.host, *ADDRESSES)
    systemd.control("enable", "--now", NODE)
    assert Path(f"/etc/systemd/system/multi-user.target.wants/{NODE}.service").is_symlink()
    until_ready(systemd)


def test_the_load_balancer_service_runs_beside_it_with_no_capability(lab, systemd):
    run("useradd", "--system", "octavia")
    conf = Path("/etc/octavia/octavia.conf")
    conf.parent.mkdir()
    conf.write_text(
        "[service_auth]\nauth_type = none\nendpoint_override = http://127.0.0.1:9876\n"
        "[neutron]\nauth_type = none\nendpoint_override = http://127.0.0.1:9696\n"
    )
    drop_ins = conf.with_name("octavia.conf.d")
    drop_ins.mkdir()
    (drop_ins / "ovn.conf").write_text(
        f"[ovn]\novn_nb_connection = {lab.central.nb.remote}\n"
        f"ovn_sb_connection = {lab.central.sb.remote}\n"
    )
    systemd.control("enable", "--now", BALANCERS)
    assert systemd.privileges(BALANCERS) == ("octavia", {0})
    status = (PROGRAM, "status", "--octavia-config", str(conf))
    until("it to lead", lambda: "(leader)" in systemd.run(*status, check=False).stdout)
    systemd.control("reload", BALANCERS)
    systemd.control("disable", "--now", BALANCERS)


@pytest.mark.full
@pytest.mark.usefixtures("package")
def test_open_vswitch_as_debian_starts_it_opens_new_sockets_to_the_service(lab):
    with Systemd(lab.add_host("fresh")) as systemd:
        systemd.control("start", "ovs-vswitchd")
        as_service = ("runuser", "-u", "ovn-reconciler", "--")
        systemd.run("ovs-vsctl", "add-br", "br-new")
        assert systemd.run(*as_service, "ovs-vsctl", "list-br").stdout == "br-new\n"
        assert "NORMAL" in systemd.run(*as_service, "ovs-ofctl", "dump-flows", "br-new").stdout
