"""The wheels, in clean virtual environments. tests/octavia runs the plug-in's in Octavia."""

import subprocess
import sys

import pytest

from release import VERSION, expect_plan, files, run

WHEELS = files("amd64")


@pytest.fixture
def commands(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv/bin"


def install(commands, *arguments, status=0):
    return run(commands / "pip", "install", "--no-index", "--no-deps", *arguments, status=status)


def test_the_node_wheel_has_both_commands(commands, tmp_path):
    install(commands, WHEELS["node-wheel"])
    expect_plan(tmp_path, commands / "ovn-reconciler")
    assert run(commands / "ovn-reconciler", "--version") == f"ovn-reconciler {VERSION}\n"
    assert "--nouse-syslog" in run(commands / "ovn-bgp-agent", "--help")
    assert "absent.conf" in run(commands / "ovn-bgp-agent", "--config-file=absent.conf", status=2)


def test_the_command_is_the_binarys_own_process_so_a_unit_can_signal_it(commands):
    install(commands, WHEELS["node-wheel"])
    command = (commands / "ovn-reconciler", "config", "--config-file", "/dev/stdin")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        # A pipe holds less, so this returns only when the binary reads.
        process.stdin.write(b"#\n" * 100_000)
        process.stdin.flush()
        assert run("readlink", f"/proc/{process.pid}/exe").endswith("/bin/ovn-reconciler\n")
        process.communicate()


def test_the_plug_ins_wheel_has_the_command_too(commands, tmp_path):
    install(commands, WHEELS["wheel"])
    expect_plan(tmp_path, commands / "ovn-reconciler")


@pytest.mark.parametrize("kind", ["wheel", "node-wheel"])
def test_pip_refuses_a_wheel_on_another_platform(commands, tmp_path, kind):
    def on(platform, status):
        where = ("--target", tmp_path / platform, "--platform", platform)
        return install(commands, *where, WHEELS[kind], status=status)

    for platform in ("manylinux_2_34_aarch64", "manylinux_2_28_x86_64", "musllinux_1_2_x86_64"):
        assert "not a supported wheel on this platform" in on(platform, 1)
    on("manylinux_2_34_x86_64", 0)
