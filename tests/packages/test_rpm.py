"""The RPM's life in a clean root, with its scripts."""

import shutil

import pytest

from release import PACKAGES, VERSION, expect_plan, files, run

CONFIG = "etc/ovn-reconciler/ovn-reconciler.toml"
#: A package of this spec tells rpm what the root has, by the names that RPM distributions use.
BASE = """Name: base
Version: 1
Release: 1
Summary: The base system
License: None
Provides: /bin/sh coreutils rtld(GNU_HASH)
{libraries}
%description
%files
"""


def rpm(root, *arguments, status=0):
    return run("rpm", "--root", root, "--dbpath", "/var/lib/rpm", *arguments, status=status)


def paths(root):
    found = {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}
    return {path for path in found if not path.startswith("var/lib/rpm")}


@pytest.fixture
def root(tmp_path):
    """The image's system without the program: a shell, coreutils and the C library."""
    root = tmp_path / "root"
    run("cp", "-a", PACKAGES / "bundle/rootfs", root)
    run("sh", "-c", "rm -r usr/bin/ovn-* usr/share/doc/ovn-reconciler usr/local/bin/*", cwd=root)
    assert "is needed by" in rpm(root, "--install", files("amd64")["rpm"], status=1)
    libraries = sorted(root.glob("lib/x86_64-linux-gnu/l*.so.?"))
    provided = set(run("/usr/lib/rpm/elfdeps", "--provides", *libraries).split())
    spec = tmp_path / "base.spec"
    spec.write_text(BASE.format(libraries="\n".join(f"Provides: {name}" for name in provided)))
    run("rpmbuild", "-bb", "--dbpath", tmp_path / "db", "--define", f"_topdir {tmp_path}", spec)
    rpm(root, "--install", *tmp_path.glob("RPMS/*/base-*.rpm"))
    return root


def test_it_installs_upgrades_and_goes_and_the_configuration_stays(root):
    (root / "inputs").mkdir()
    before = paths(root)
    rpm(root, "--install", files("amd64")["rpm"])
    rpm(root, "--verify", "ovn-reconciler")
    expect_plan(root / "inputs", "chroot", root, "env", "--chdir=/inputs", "ovn-reconciler")
    shutil.rmtree(root / "inputs")
    assert 'announce_with = "route"' in run("chroot", root, "/usr/bin/ovn-reconciler", "config")
    assert {"usr/share/man/man1/ovn-reconciler-status.1.gz", CONFIG} < paths(root)

    edited = {root / CONFIG: "bgp_AS = 65001\n", root / "etc/default/ovn-reconciler-octavia": "#\n"}
    for path, text in edited.items():
        path.write_text(text)
    enabled = root / "etc/systemd/system/multi-user.target.wants/ovn-reconciler.service"
    enabled.parent.mkdir(parents=True)
    enabled.symlink_to("/usr/lib/systemd/system/ovn-reconciler.service")
    rpm(root, "--upgrade", *PACKAGES.glob("next/*.rpm"))
    assert rpm(root, "--query", "ovn-reconciler") == f"ovn-reconciler-{VERSION}-2.x86_64\n"
    assert {path: path.read_text() for path in edited} == edited
    assert enabled.is_symlink()

    rpm(root, "--erase", "ovn-reconciler")
    assert paths(root) ^ before == {CONFIG, "etc/default/ovn-reconciler-octavia.rpmsave"}
    assert not list(root.glob("usr/**/*ovn-reconciler*"))


def test_only_an_upgrade_restarts_the_services_and_a_removal_stops_them(root):
    (root / "run/systemd/system").mkdir(parents=True)
    for name in ("systemctl", "systemd-sysusers"):
        (root / "usr/bin" / name).write_text(f'#!/bin/sh\necho {name} "$@" >>/calls\n')
        (root / "usr/bin" / name).chmod(0o755)

    def calls(*arguments):
        (root / "calls").write_text("")
        rpm(root, *arguments)
        return [it for it in (root / "calls").read_text().splitlines() if "daemon-reload" not in it]

    users = "systemd-sysusers ovn-reconciler.conf"
    units = "ovn-reconciler.service ovn-reconciler-octavia.service"
    assert calls("--install", files("amd64")["rpm"]) == [users]
    upgrade = calls("--upgrade", *PACKAGES.glob("next/*.rpm"))
    assert upgrade == [users, f"systemctl try-restart {units}"]
    assert calls("--erase", "ovn-reconciler") == [f"systemctl stop {units}"]
