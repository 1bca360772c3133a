"""Notices a daemon that hangs, by listening to what it would tell systemd's watchdog."""

from __future__ import annotations

import contextlib
import logging
import socket
import time
from pathlib import Path

LOG = logging.getLogger(__name__)
# This is `WatchdogSec` of the separate service.
WATCHDOG_SECONDS = 120
# A longer time between two looks means that this process was paused, and the daemon may have been.
LONGEST_STEP_SECONDS = 1


class Watchdog:
    """Counts only the time in which it would have heard the daemon."""

    def __init__(self, directory: Path) -> None:
        """Listen in a directory that the caller has locked, so that a socket in it is stale."""
        self.path = directory / "notify.sock"
        self.socket: socket.socket | None = None
        self.inode: int | None = None
        self.silence, self.last_look = 0.0, time.monotonic()
        try:
            self.path.unlink(missing_ok=True)
            self.listen()
        except OSError as error:
            LOG.warning(
                "A daemon that hangs is not restarted while %s cannot be made: %s", self.path, error
            )

    def listen(self) -> None:
        self.close()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.socket.bind(str(self.path))
        self.inode = self.path.stat().st_ino

    def is_reachable(self) -> bool:
        """Make the socket again if it has been removed, and leave one that another has made."""
        try:
            if not self.path.exists():
                self.listen()
            return self.path.stat().st_ino == self.inode
        except OSError:
            return False

    def was_fed(self) -> bool:
        lines: list[bytes] = []
        with contextlib.suppress(BlockingIOError):
            while self.socket:
                lines += self.socket.recv(4096).splitlines()
        return b"WATCHDOG=1" in lines

    def has_expired(self) -> bool:
        previous, self.last_look = self.last_look, time.monotonic()
        self.silence += min(self.last_look - previous, LONGEST_STEP_SECONDS)
        if self.was_fed() or not self.is_reachable():
            self.silence = 0
        return self.silence > WATCHDOG_SECONDS

    def close(self) -> None:
        if self.socket:
            self.socket.close()
        self.socket = self.inode = None
