"""The provider agent, between scripts in the places of the driver agent and the daemon."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from ovn_reconciler_octavia import agent

DAEMON = """
import contextlib, json, os, signal, socket, sys, time
def note(number, _):
    print(f"2027-01-01T00:00:00.000000Z WARN  got {signal.Signals(number).name}", flush=True)
    if number != signal.SIGHUP and not os.path.exists("deaf"):
        sys.exit(0)
if os.path.exists("broken"):
    sys.exit("error: octavia.conf:3: a bad value")
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, note)
facts = {"pid": os.getpid(), "parent": os.getppid(), "words": sys.argv[1:], "env": [*os.environ]}
facts["notifies"] = os.environ["NOTIFY_SOCKET"]
print("2027-01-01T00:00:00.000000Z INFO  running", json.dumps(facts), flush=True)
systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
while True:
    word = b"STATUS=Ready" if os.path.exists("stuck") else b"WATCHDOG=1\\n"
    with contextlib.suppress(OSError):
        systemd.sendto(word, facts["notifies"])
    time.sleep(0.1)
"""
DRIVER_AGENT = """
import logging, multiprocessing, os, pathlib, signal, sys
from oslo_config import cfg
from ovn_reconciler_octavia import agent, child, program, watchdog
cfg.CONF.register_opt(cfg.StrOpt("status_socket_path"), "driver_agent")
cfg.CONF(sys.argv[1:], default_config_dirs=[])
logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
program.BUNDLED = pathlib.Path("daemon").absolute()
agent.FIRST_PAUSE_SECONDS, agent.LONGEST_PAUSE_SECONDS, child.STOP_SECONDS = 0.1, 0.4, 2
watchdog.WATCHDOG_SECONDS = int(os.environ.get("PATIENCE", 120))
context = multiprocessing.get_context("fork")
event = context.Event()
signal.signal(signal.SIGINT, signal.SIG_IGN)
process = context.Process(target=agent.provider_agent, args=[event])
process.start()
signal.signal(signal.SIGTERM, lambda *_: event.set())
def jam(*_):
    # This is how `event.set()` leaves the event if one of Octavia's listeners has been killed.
    event._cond.acquire()
    logging.info("jammed")
signal.signal(signal.SIGUSR1, jam)
process.join()
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class DriverAgent:
    def __init__(self, home, name, variables):
        self.log = home / name
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", DRIVER_AGENT, "--config-file", home / "octavia.conf"],
                cwd=home,
                env={**os.environ, "PYTHONPATH": str(Path(agent.__file__).parents[1]), **variables},
                stderr=log,
                start_new_session=True,
            )

    def said(self, pattern):
        return re.findall(pattern, self.log.read_text(), re.MULTILINE)

    def daemon(self, number=1):
        """Wait for the daemon's start of this number, and return what it says of itself."""
        return json.loads(until(lambda: self.said(r"^INFO running (.*)\n")[number - 1 :])[0])


@pytest.fixture
def start(tmp_path, config):
    config.write_text(f"[driver_agent]\nstatus_socket_path = {tmp_path}/status.sock\n")
    (tmp_path / "daemon").write_text(f"#!{sys.executable}{DAEMON}")
    (tmp_path / "daemon").chmod(0o755)
    started = []

    def one(**variables):
        started.append(DriverAgent(tmp_path, f"{len(started)}.log", variables))
        return started[-1]

    yield one
    for each in started:
        print(each.log.read_text())
        if each.process.poll() is None:
            os.killpg(each.process.pid, signal.SIGKILL)
            each.process.wait()


def test_daemon_gets_the_configuration_and_signals_and_comes_back(start, tmp_path, config):
    running = start(NOTIFY_SOCKET="@none", OS_DEFAULT__USE_JSON="true", OS_OVN__KEPT="1")
    first, state = running.daemon(), tmp_path / "ovn-reconciler"
    paths = [f"--octavia-config={path}" for path in (config, state)]
    assert first["words"] == ["run", f"--state-dir={state}", *paths]
    assert {"OS_DEFAULT__USE_JSON", "OS_OVN__KEPT"} & {*first["env"]} == {"OS_OVN__KEPT"}
    assert first["notifies"] == f"{state}/notify.sock"
    os.kill(first["parent"], signal.SIGHUP)
    until(lambda: running.said("^WARNING got SIGHUP$"))
    assert is_running(first["pid"])

    os.kill(first["pid"], signal.SIGKILL)
    second = running.daemon(2)
    assert running.said("^ERROR ovn-reconciler was killed by signal 9")
    running.process.terminate()
    assert running.process.wait(120) == 0
    assert running.said("got SIGTERM") and not is_running(second["pid"])


def test_daemon_that_stops_feeding_the_watchdog_is_replaced(start, tmp_path):
    (tmp_path / "stuck").touch()
    running = start(PATIENCE="3")
    first = running.daemon()
    running.daemon(2)
    assert running.said("^ERROR ovn-reconciler hangs, and is killed")
    assert not is_running(first["pid"])


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_signal_to_the_provider_agent_stops_even_a_daemon_that_ignores_it(start, tmp_path, name):
    (tmp_path / "deaf").touch()
    running = start()
    daemon = running.daemon()
    os.kill(daemon["parent"], signal.Signals[name])
    assert running.process.wait(120) == 0
    assert running.said("got (SIG.*)") == [name]
    assert running.said("is killed") and not is_running(daemon["pid"])


@pytest.mark.parametrize("victim", ["provider agent", "driver agent"])
def test_killed_agent_leaves_no_daemon_and_a_second_one_waits_for_that(start, victim):
    first = start()
    daemon, second = first.daemon(), start()
    until(lambda: second.said("^ERROR Another driver agent runs"))
    assert not second.said("Started")
    os.kill(daemon["parent"] if victim == "provider agent" else first.process.pid, signal.SIGKILL)
    until(lambda: not is_running(daemon["pid"]) and not is_running(daemon["parent"]))
    assert is_running(second.daemon()["pid"])


def test_event_that_is_locked_for_good_stops_neither_the_log_nor_the_end(start):
    running = start()
    daemon = running.daemon()
    running.process.send_signal(signal.SIGUSR1)
    until(lambda: running.said("jammed"))
    for count in (1, 2):
        os.kill(daemon["parent"], signal.SIGHUP)
        until(lambda count=count: len(running.said("got SIGHUP")) == count)
    running.process.kill()
    until(lambda: not is_running(daemon["pid"]) and not is_running(daemon["parent"]))


def test_each_cause_of_a_failed_start_is_logged_and_the_pauses_grow(start, tmp_path):
    (tmp_path / "broken").touch()
    (tmp_path / "daemon").chmod(0o644)
    (tmp_path / "ovn-reconciler").touch()
    running = start()
    until(lambda: running.said("^ERROR Cannot use the state directory .*: File exists"))
    (tmp_path / "ovn-reconciler").unlink()
    until(lambda: running.said("^ERROR Cannot run .*/daemon: Permission denied"))
    (tmp_path / "daemon").chmod(0o755)
    until(lambda: len(running.said("^ERROR ovn-reconciler ended with status 1")) >= 2)
    assert running.said("^ERROR error: octavia.conf:3: a bad value$")
    assert running.said("next start is in (.*) s")[:4] == ["0.1", "0.2", "0.4", "0.4"]
    (tmp_path / "broken").unlink()
    running.daemon()


def test_package_without_a_binary_starts_nothing_and_says_so(binary, caplog):
    caplog.set_level("INFO")
    exit_event = threading.Event()
    thread = threading.Thread(target=agent.provider_agent, args=[exit_event], daemon=True)
    thread.start()
    until(lambda: "need the separate service" in caplog.text)
    assert thread.is_alive()
    exit_event.set()
    thread.join(60)
    assert not thread.is_alive() and not binary.exists()
