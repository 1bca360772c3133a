"""Notices a daemon that hangs, by listening to what it would tell systemd's watchdog."""

from __future__ import annotations

import contextlib
import socket
import time
from pathlib import Path

# This is `WatchdogSec` of the separate service.
WATCHDOG_SECONDS = 120


class Watchdog:
    def __init__(self, directory: Path) -> None:
        """Listen in a directory that the caller has locked, so that a socket in it is stale."""
        self.path = directory / "notify.sock"
        self.path.unlink(missing_ok=True)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.socket.bind(str(self.path))
        self.last_fed = time.monotonic()

    def has_expired(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            while True:
                if b"WATCHDOG=1" in self.socket.recv(4096).splitlines():
                    self.last_fed = time.monotonic()
        return time.monotonic() - self.last_fed > WATCHDOG_SECONDS

    def close(self) -> None:
        self.socket.close()
        self.path.unlink(missing_ok=True)
