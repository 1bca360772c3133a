"""One run of the daemon, as a child that cannot outlive this process and that logs through it."""

from __future__ import annotations

import ctypes
import logging
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

LOG = logging.getLogger("ovn_reconciler")
PR_SET_PDEATHSIG = 1
STOP_SECONDS = 10
LINE = re.compile(r"\S+Z (ERROR|WARN|INFO|DEBUG|TRACE) +(.*)")
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}
# These are meant for the driver agent. The daemon must neither go by its watchdog's settings, nor
# write to its log in a second way.
WITHHELD = re.compile("WATCHDOG_.*|JOURNAL_STREAM|OS_DEFAULT__(LOG_.*|USE_(JSON|JOURNAL|SYSLOG))")


def log_line(line: str) -> None:
    """Log at the daemon's own level. A line without one is a fatal error or a panic."""
    if found := LINE.fullmatch(line):
        LOG.log(LEVELS.get(found[1], logging.DEBUG), "%s", found[2])
    elif line.strip():
        LOG.error("%s", line)


class Child:
    def __init__(self, command: Sequence[str], lock: int, notify_socket: Path) -> None:
        """Start the command. It shares the descriptor `lock`, and so holds that until it ends."""
        prctl, parent = ctypes.CDLL(None).prctl, os.getpid()
        kept = {name: text for name, text in os.environ.items() if not WITHHELD.fullmatch(name)}

        def die_with_parent() -> None:
            # The daemon is safe to kill at any point, and one that hangs would ignore SIGTERM.
            failed = prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if failed or os.getppid() != parent:
                os._exit(1)

        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**kept, "NOTIFY_SOCKET": str(notify_socket)},
            pass_fds=[lock],
            preexec_fn=die_with_parent,  # noqa: PLW1509  (It needs no lock of another thread.)
        )
        assert self.process.stdout
        self.output = self.process.stdout
        self.unfinished = b""

    def relay(self, seconds: float) -> bool:
        """Log what the daemon writes within this time. Return false once it has written all."""
        if not select.select([self.output], [], [], seconds)[0]:
            return True
        data = os.read(self.output.fileno(), 1 << 16)
        *lines, self.unfinished = (self.unfinished + (data or b"\n")).split(b"\n")
        for line in lines:
            log_line(line.decode(errors="replace"))
        return bool(data)

    def stop(self, number: int) -> int:
        """End the daemon with this signal, or else by force, and return its status."""
        self.process.send_signal(number)
        deadline = time.monotonic() + STOP_SECONDS
        while time.monotonic() < deadline and self.relay(0.1):
            pass
        self.output.close()
        try:
            return self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            LOG.warning("The daemon has not stopped within %d s, and is killed.", STOP_SECONDS)
            self.process.kill()
            return self.process.wait()
