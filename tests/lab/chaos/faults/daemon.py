"""Faults of the daemon's process, and of what the system gives it."""

import contextlib
import errno
import os
import resource
import select
import signal
import socket
import struct
import time
from pathlib import Path

from rig import NATIVE, state
from rig.host import libc
from rig.recorder import SO_RCVBUFFORCE
from rig.wait import until

from ..checker import Violation
from ..kernel_monitor import GROUPS, tripwire
from ..scene import Scene, fault

SYS_PIDFD_GETFD, SO_MEMINFO = 438, 55
YEAR = 366 * 86400


@fault()
def daemon_killed(scene: Scene) -> None:
    scene.churn(0)
    with scene.daemon.dead():
        scene.churn()


@fault()
def daemon_stopped(scene: Scene) -> None:
    if status := scene.daemon.stop():
        raise Violation(f"SIGTERM ended the daemon with status {status}")
    scene.churn()
    scene.daemon.start()


@fault()
def daemon_frozen(scene: Scene) -> None:
    with scene.daemon.frozen():
        scene.churn(2)
        until("OVN to bind each port", scene.world.is_bound)


def _interrupt_plan(scene: Scene, number: int) -> None:
    """Have the kernel signal the daemon from inside its first write of some kind."""
    kind = scene.random.choice(sorted(GROUPS))
    if kind == "rule" and scene.node.name in scene.world.model.by_table:
        kind = "route"
    if kind == "address":
        kind = scene.world.model.form(scene.node.name)
    scene.note(f"at the first {kind}")
    with scene.daemon.frozen():
        scene.churn(2)
        scene.world.swap_canaries()
        until("OVN to bind each port", scene.world.is_bound)
        wire = tripwire(scene.node.host, GROUPS[kind][0], scene.daemon.daemon, number)
    with wire:
        until("the daemon to write", lambda: select.select([wire], [], [], 0)[0])


@fault()
def daemon_killed_in_mid_plan(scene: Scene) -> None:
    _interrupt_plan(scene, signal.SIGKILL)
    until("the daemon to die", lambda: not scene.daemon.running())
    scene.churn(0)
    scene.daemon.start()


@fault()
def daemon_frozen_in_mid_plan(scene: Scene) -> None:
    _interrupt_plan(scene, signal.SIGSTOP)
    status = Path(f"/proc/{scene.node.host.pid(scene.daemon.daemon)}/status")
    until("the daemon to stop", lambda: "(stopped)" in status.read_text())
    scene.churn()
    scene.daemon.signal(signal.SIGCONT)


@fault()
def driver_changed(scene: Scene) -> None:
    driver = "nb" if scene.daemon.driver == "sb" else "sb"
    with scene.daemon.dead():
        scene.daemon.use_driver(driver)
        scene.world.model.drivers[scene.node.name] = driver
        scene.world.history.note()


@fault()
def configuration_reloaded(scene: Scene) -> None:
    """Reload the daemon with the other kind of steering."""
    by_table = scene.world.model.by_table
    by_table ^= {scene.node.name}
    scene.churn(0)
    scene.daemon.reload(steering="table" if scene.node.name in by_table else None)
    scene.churn(0)


@fault()
def configuration_spoilt(scene: Scene) -> None:
    config = scene.daemon.config
    text = config.read_text()
    config.write_text(text.replace("bgp_AS = ", f"bgp_AS = {scene.random.random()}-"))
    with scene.daemon.expect_log("reload refused"):
        scene.daemon.signal(signal.SIGHUP)
    config.write_text(text)
    scene.churn()


@fault()
def second_writer(scene: Scene) -> None:
    scene.churn()
    if (status := scene.daemon.command("apply", check=False).returncode) != 2:
        raise Violation(f"a second writer ended with status {status}")


@fault()
def clock_jump(scene: Scene) -> None:
    """Natively only the daemon's clock jumps, through libfaketime."""
    daemon, offset = scene.daemon, scene.node.host.directory / "clock"
    jump = scene.random.choice([-10, -1, 1, 10]) * YEAR
    scene.note(f"by {jump // YEAR} years")
    then = time.strftime("%Y-%m-", time.gmtime(time.time() + jump))
    if NATIVE:
        [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        offset.write_text("+0\n")
        variables = [f"LD_PRELOAD={library}", f"FAKETIME_TIMESTAMP_FILE={offset}"]
        variables += ["FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
        daemon.stop()
        with daemon.expect_log("reconciling this node"):
            scene.node.host.spawn(daemon.daemon, "env", *variables, *daemon.arguments("run"))

    def shift(seconds: int, total: int) -> None:
        if NATIVE:
            offset.with_suffix(".new").write_text(f"{total:+}\n")
            offset.with_suffix(".new").rename(offset)
        else:
            time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)

    with daemon.expect_log(then):
        shift(jump, jump)
        scene.churn()
        scene.expect_addresses()
    shift(-jump, 0)


@fault()
def disk_full(scene: Scene) -> None:
    """The daemon starts with no room for its log, or for the names of its tables."""
    daemon = scene.daemon
    with daemon.expect_log("No space left"), daemon.dead():
        (daemon.disk / "daemon.log").write_text("")
        tables = scene.node.host.path("/etc/iproute2/rt_tables")
        tables.unlink()
        if scene.random.random() < 0.5:
            scene.note("with room for half a line")
            tables.write_text("#" * (resource.getpagesize() - 7) + "\n")
        with (daemon.disk / "ballast").open("wb", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
    scene.churn()
    scene.expect_addresses()
    (daemon.disk / "ballast").unlink()


def _notification_socket(pid: int) -> socket.socket:
    """Return a copy of the netlink socket on which a daemon listens."""
    process = os.pidfd_open(pid)
    try:
        for file in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(file).startswith("socket:"):
                    number = libc("syscall", SYS_PIDFD_GETFD, process, int(file.name), 0)
                    found = socket.socket(fileno=number)
                    if found.family == socket.AF_NETLINK and found.getsockname()[1]:
                        return found
                    found.close()
    finally:
        os.close(process)
    raise RuntimeError("the daemon has no netlink subscription")


@fault("victim")
def netlink_overrun(scene: Scene) -> None:
    """Its queue is shrunk and filled, so that the kernel drops the news of real damage."""
    rules = sorted(item for item in scene.node_checker.ours() if item.kind == "rule")
    scene.node_checker.damage.wiring = True
    pid = scene.node.host.pid(scene.daemon.daemon)
    with _notification_socket(pid) as queue, scene.daemon.frozen():

        def drops() -> int:
            return int(struct.unpack("9I", queue.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36))[8])

        size, before = queue.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF), drops()
        queue.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4096)
        noise = [f"route {verb} blackhole 10.97.0.0/24 table 78" for verb in ("add", "del")]
        scene.node.host.ip(*noise * 50)
        if drops() == before:
            raise RuntimeError("the daemon's netlink queue did not overflow")
        state.remove(scene.node, scene.random.sample(rules, 2))
        queue.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, size // 2)
