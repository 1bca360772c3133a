"""FRR's mgmtd, which before 10.4 discards a commit if any other session ends during it."""

import contextlib
import json
import signal

import pytest

from rig.frr import PROGRAMS
from rig.wait import until
from versions import MGMTD, NORTHBOUND_GATEWAYS

from .one_vm import ADDRESSES, OneVm

pytestmark = [pytest.mark.full, NORTHBOUND_GATEWAYS, MGMTD]

QUESTIONS = [
    ("check",),
    ("plan",),
    ("explain", ADDRESSES[0]),
    ("desired",),
    ("snapshot",),
]
COMMANDS = [*QUESTIONS, *((*question, "--no-daemon") for question in QUESTIONS), ("apply",)]


@pytest.fixture(scope="module")
def mode(site):
    with OneVm(site).serving() as mode:
        yield mode


@contextlib.contextmanager
def daemon(node, name):
    """Run one more daemon that takes its configuration from mgmtd."""
    node.host.spawn(name, str(PROGRAMS / name), "--vty_port=0", "--log=stdout")
    try:
        until(name, lambda: name in node.frr.ask_mgmtd("show mgmt backend-adapter all"))
        until("its start", lambda: "CONFIG" not in node.frr.ask_mgmtd("show mgmt transaction all"))
        yield
    finally:
        node.host.stop(name)


@contextlib.contextmanager
def commit_under_way(mode):
    """Have the daemon build the VNI, and keep that commit open: it waits for ripd too."""
    node = mode.node
    mode.expect_service()
    mode.leave()
    mode.expect_idle()
    with daemon(node, "ripd"):
        with mode.relay.delaying("vni ", mode.come_back):
            node.host.send("ripd", signal.SIGSTOP)
        until("a commit", lambda: "CONFIG" in node.frr.ask_mgmtd("show mgmt transaction all"))
        yield
        node.host.send("ripd", signal.SIGCONT)
        until("its end", lambda: "CONFIG" not in node.frr.ask_mgmtd("show mgmt transaction all"))


def type_into_vrf(node, line):
    """Enter a line as an operator would, and again while mgmtd is configuring a new daemon."""

    def accepted():
        try:
            node.frr.ask_mgmtd("configure terminal", "vrf vrf-1003", line, "end")
        except RuntimeError as error:
            if "could not lock" not in str(error):
                raise
            return False
        return True

    until(f"mgmtd to take `{line}`", accepted)


def sessions_opened(node):
    return node.host.log("mgmtd").read_text(errors="replace").count("> enable")


def test_no_command_and_no_reload_spoils_the_daemons_commit(mode):
    with commit_under_way(mode):
        for command in COMMANDS:
            mode.agent.command(*command, check=False)
        assert "l3vni-id" in mode.node.frr.ask_mgmtd("show mgmt datastore-contents candidate json")
        mode.node.host.send(mode.agent.daemon, signal.SIGHUP)
        until("the reload", lambda: mode.status()["last_reload"])
    mode.expect_service()
    mode.expect_ready()
    assert "does not show it" not in mode.agent.log()


def test_commands_beside_the_daemon_open_no_session_and_see_what_it_sees(mode):
    mode.expect_service()
    mode.expect_ready()
    before = sessions_opened(mode.node)
    assert before > 0
    for command in COMMANDS:
        mode.agent.command(*command, check=command != ("apply",))
    assert sessions_opened(mode.node) == before
    mode.expect_nothing_to_do()


def test_plan_sees_the_operators_lines_that_keep_a_vrf(mode):
    node = mode.node
    with daemon(node, "staticd"):
        for line in "ip route 198.18.99.0/24 blackhole", "ip router-id 198.18.99.1":
            mode.expect_service()
            type_into_vrf(node, line)
            mode.leave()
            until("the tunnel to go", lambda: "br-1003" not in node.host.ip("link show"))
            mode.expect_nothing_to_do()
            assert "vrf-1003" in node.host.ip("link show type vrf")
            type_into_vrf(node, f"no {line}")
            mode.come_back()


def test_a_lock_of_another_session_is_a_problem_with_and_without_the_daemon(mode):
    mode.expect_service()
    mode.node.frr.ask_mgmtd("configure terminal file-lock")
    try:
        mode.expect_problem("mgmtd is locked")
        mode.agent.stop()
        mode.expect_check_to_report("mgmtd is locked")
    finally:
        mode.node.frr.ask_mgmtd("end")
    assert json.loads(mode.agent.command("check", "--format=json").stdout)["ok"]
    mode.agent.start()
    mode.expect_ready()
