"""The provider agent `ovn`, which keeps the daemon running inside Octavia's driver agent."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event, Thread

from oslo_config import cfg

from . import program
from .child import Child
from .config_paths import config_paths
from .watchdog import Watchdog

LOG = logging.getLogger(__name__)
TICK_SECONDS = 0.2
FIRST_PAUSE_SECONDS = 1
LONGEST_PAUSE_SECONDS = 30
# After a run of this length, the pauses begin again with the first.
STEADY_SECONDS = 60


def state_dir() -> Path:
    """Return a directory that this user can make, and in which `ovn-reconciler status` looks."""
    beside = Path(cfg.CONF.driver_agent.status_socket_path).with_name(program.NAME)
    return Path(os.environ.get("OS_DEFAULT__STATE_DIR") or beside)


def command() -> list[str]:
    paths = config_paths(cfg.CONF)
    # Unless a directory is named, the daemon also reads FILE.d, which the driver agent has not.
    # The state directory holds no configuration, so naming it only turns that off.
    if not any(path.is_dir() for path in paths):
        paths.append(state_dir())
    words = [str(program.BUNDLED), "run", f"--state-dir={state_dir()}"]
    words += [f"--octavia-config={path}" for path in paths]
    return [*words, "--debug"] if LOG.isEnabledFor(logging.DEBUG) else words


class NotStartedError(Exception):
    """The daemon could not be started this time."""


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[int]:
    """Hold the state directory, so that two driver agents which share it run one daemon."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise NotStartedError(
            f"Cannot use the state directory {directory}: {error.strerror}. "
            "Let the driver agent's user write there."
        ) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NotStartedError(
                f"Another driver agent runs {program.NAME} in {directory}. Stop one of the two."
            ) from None
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def mirrored(exit_event: Event) -> Iterator[Event]:
    """Yield an event of this process alone that follows Octavia's.

    Once any process that waits for Octavia's event has been killed, setting it never returns and
    keeps its lock. So this polls, and does so in a thread that may be left behind.
    """
    mirror = Event()

    def poll() -> None:
        while not mirror.wait(TICK_SECONDS):
            if exit_event.is_set():
                mirror.set()

    thread = Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield mirror
    finally:
        mirror.set()
        # The process must not end while the thread holds the lock.
        thread.join(1)


class Supervisor:
    def __init__(self, exit_event: Event) -> None:
        self.exit_event = exit_event
        parent = multiprocessing.parent_process()
        self.driver_agent = parent.pid if parent else os.getppid()
        self.stop_signal: int | None = None
        self.has_hangup = False

    def note_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self.has_hangup = True
        else:
            self.stop_signal = number

    def must_stop(self) -> bool:
        is_orphan = os.getppid() != self.driver_agent
        return bool(self.stop_signal) or is_orphan or self.exit_event.is_set()

    def run_once(self) -> str:
        """Run the daemon until it ends or must stop, and say how it ended."""
        with locked(state_dir()) as lock, contextlib.closing(Watchdog(state_dir())) as watchdog:
            self.has_hangup = False
            try:
                child = Child(words := command(), lock, watchdog.path)
            except OSError as error:
                raise NotStartedError(program.cannot_run(error)) from error
            try:
                LOG.info("Started %s as process %d", " ".join(words), child.process.pid)
                while not self.must_stop() and child.relay(TICK_SECONDS):
                    if self.has_hangup:
                        self.has_hangup = False
                        child.process.send_signal(signal.SIGHUP)
                    if watchdog.has_expired():
                        LOG.error("%s hangs, and is killed.", program.NAME)
                        child.process.kill()
                        break
            finally:
                status = child.stop(self.stop_signal or signal.SIGTERM)
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"{program.NAME} {how}."

    def run(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while not self.must_stop():
            started = time.monotonic()
            try:
                outcome = self.run_once()
            except NotStartedError as error:
                outcome = str(error)
            if self.must_stop():
                LOG.info("%s It starts again with the driver agent.", outcome)
                return
            if time.monotonic() - started >= STEADY_SECONDS:
                pause = FIRST_PAUSE_SECONDS
            LOG.error("%s The next start is in %g s.", outcome, pause)
            self.rest(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def rest(self, seconds: float) -> None:
        """Wait, unless SIGHUP says that the configuration has been mended."""
        deadline = time.monotonic() + seconds
        while not (self.must_stop() or self.has_hangup) and time.monotonic() < deadline:
            time.sleep(TICK_SECONDS)
        self.has_hangup = False


def provider_agent(exit_event: Event) -> None:
    """Run the daemon until the driver agent ends. Octavia calls this in a process of its own."""
    if not program.bundled():
        LOG.info(
            "This package has no %s binary, so load balancers need the separate service. "
            "Install the platform wheel to have the driver agent run it.",
            program.NAME,
        )
        exit_event.wait()
        return
    with mirrored(exit_event) as mirror:
        supervisor = Supervisor(mirror)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, supervisor.note_signal)
        supervisor.run()
